"""Against dopamine-rl itself: its networks, its updates and its Runner."""

import contextlib
import importlib
import shutil

import dopamine_files
import gin
import jax
import numpy as np
import pytest
from numpy_der import noise
from tiny_runs import TINY

from analysis import api as analysis
from harness.agents import building
from harness.agents.learner import Learning
from harness.bridges import dopamine
from harness.config.load import load
from harness.data.replay import Batch, Replay
from harness.envs.atari import Atari, AtariEnv
from harness.envs.step import Spec
from harness.errors import UserError
from harness.rules.heads import Draws, ImplicitQuantileHead
from harness.storage import trees

SIZE, ACTIONS, GAMMA = 4, 3, 0.9


@pytest.fixture
def run_experiment():
    yield dopamine.import_runner()
    gin.clear_config()


def in_our_layout(theirs, like):
    """Both number their layers in the order of their use."""
    layers = theirs["params"]
    order = sorted(layers, key=lambda name: (name == "final_layer", name))
    dense = [layers[name] for name in order if not name.startswith("Conv")]
    names = [name for name in ("Dense_0", "embedding", "hidden", "output") if name in like]
    ours = {name: {**x, "kernel": x["kernel"].T} for name, x in zip(names, dense, strict=True)}
    return ours | {name: layer for name, layer in layers.items() if name.startswith("Conv")}


def fractions_of(rng, agent):
    """The draws that Dopamine's IQN update makes from this key."""

    def uniform(keys, count):
        return np.stack([jax.random.uniform(key, (count, 1))[:, 0] for key in keys])

    rng, target_rng = jax.random.split(rng)
    keys = np.stack([jax.random.split(key, 3) for key in jax.random.split(target_rng, SIZE)])
    return Draws(
        mean=uniform(keys[:, 1], agent.num_quantile_samples),
        online=uniform(jax.random.split(jax.random.split(rng)[1], SIZE), agent.num_tau_samples),
        target=uniform(keys[:, 2], agent.num_tau_prime_samples),
    )


def their_update(agent, target, batch, terminals, rng):
    """The new weights, and the mean loss."""
    train = importlib.import_module(type(agent).__module__).train
    shared = (agent.network_def, agent.online_params, target, agent.optimizer)
    shared += (agent.optimizer_state, batch.s_tm1, batch.a_tm1, batch.s_t, batch.r_t, terminals)
    if hasattr(agent, "num_tau_samples"):
        counts = (agent.num_tau_samples, agent.num_tau_prime_samples, agent.num_quantile_samples)
        return train(*shared, *counts, GAMMA, False, agent.kappa, rng)[2:]
    if hasattr(agent, "_support"):
        return train(*shared, batch.weights, agent._support, GAMMA)[1::2]
    if hasattr(agent, "_kappa"):
        return train(*shared, agent._kappa, agent._num_atoms, GAMMA)[1::2]
    return train(*shared, GAMMA)[1:]


def their_values(agent, observation, rng):
    if hasattr(agent, "num_tau_samples"):
        output = agent.network_def.apply(agent.online_params, observation, 32, rng)
        return output.quantile_values.mean(axis=0), output.quantiles.T
    support = [agent._support] if hasattr(agent, "_support") else []
    return agent.network_def.apply(agent.online_params, observation, *support).q_values, None


@pytest.mark.parametrize("name", ["dqn", "c51", "qr_dqn", "iqn", "cartpole"])
@pytest.mark.thorough
def test_values_losses_and_updated_weights_equal_dopamines(name, run_experiment, monkeypatch):
    """One gin file configures both. Their networks take frames of any size, so these are small."""
    rng, key = np.random.default_rng(0), jax.random.PRNGKey(1)
    is_atari, file = name != "cartpole", dopamine_files.write(name)
    spec = Spec((20, 20) if is_atari else (4,), np.dtype("u1" if is_atari else "f4"), ACTIONS)
    experiment = load([file], ["ReplayBuffer.max_capacity = 100"]).experiment
    learner = building.for_training(experiment, spec).learner
    owners = ("JaxDQNAgent", "JaxRainbowAgent", "JaxQuantileAgent", "JaxImplicitQuantileAgent")
    small = [f"{owner}.observation_shape = (20, 20)" for owner in owners if is_atari]
    run_experiment.load_gin_configs(
        [file], [*small, "PrioritizedSamplingDistribution.max_capacity = 100"]
    )
    environment = type("Environment", (), {"action_space": type("Space", (), {"n": ACTIONS})})
    agent = run_experiment.create_agent(None, environment)

    def nudged(params):
        return jax.tree.map(lambda x: np.float32(x + rng.normal(0, 0.02, x.shape)), params)

    agent.online_params, target = nudged(agent.online_params), nudged(agent.online_params)
    shape = (2, SIZE, *spec.frame_shape, experiment.agent.stack_size)
    s_tm1, s_t = (rng.random(shape) * (255 if is_atari else 1)).astype(spec.frame_dtype)
    terminals = np.float32([0, 1, 0, 0])
    # Of Dopamine's agents, only Rainbow lets replay weights reach the gradient.
    weights = np.float32([1, 0.5, 0.25, 1] if hasattr(agent, "_support") else [1] * SIZE)
    rewards, discounts = np.float32([1, -1, 0, 0.5]), GAMMA * (1 - terminals)
    batch = Batch(s_tm1, np.array([0, 1, 2, 1]), rewards, discounts, s_t, weights, np.arange(SIZE))

    network = learner.model.network
    like = jax.eval_shape(network.initial_params, key, s_t)
    params = in_our_layout(agent.online_params, like)
    values, fractions = jax.jit(their_values, static_argnums=0)(agent, s_t[0], key)
    [outputs] = jax.jit(network.outputs)(params, s_t[:1], fractions)
    np.testing.assert_allclose(network.head.mean(outputs)[0], values, rtol=1e-4, atol=1e-5)

    monkeypatch.setattr(Replay, "sample", lambda *_: batch)
    if name == "iqn":
        draws = fractions_of(key, agent)
        monkeypatch.setattr(ImplicitQuantileHead, "draw", lambda *_: draws)

    @jax.jit
    def update(params, target):
        state = learner.init(key, params)._replace(target_params=target)
        return learner.learn(1, Learning(params, state, learner.replay.init()))

    updated, state, _ = update(params, in_our_layout(target, like))
    expected, loss = their_update(agent, target, batch, terminals, key)
    assert float(state.loss_sum[0]) == pytest.approx(float(loss), rel=1e-5)
    step = experiment.agent.optimizer.learning_rate
    for before, ours, theirs in zip(
        *map(jax.tree.leaves, (params, updated, in_our_layout(expected, like))), strict=True
    ):
        assert np.abs(theirs - before).max() > 0.5 * step
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.01 * step)


def with_our_top(theirs):
    """Full Rainbow's layers are the hidden one, the advantages' and then the value's."""
    names = {"kernel_mu": "kernel", "bias_mu": "bias"}
    names |= {"kernel_sigma": "kernel_scale", "bias_sigma": "bias_scale"}
    layers = theirs["params"]
    dense = [layers[name] for name in sorted(layers) if not name.startswith("Conv")]
    top = [{names.get(name, name): x.T for name, x in layer.items()} for layer in dense]
    torso = {name: layer for name, layer in layers.items() if name.startswith("Conv")}
    return torso | {"top": dict(zip(("hidden", "output", "value"), top, strict=True))}


@pytest.mark.parametrize("name", ["full_rainbow", "drq_eps"])
@pytest.mark.thorough
def test_full_rainbows_and_drqs_updates_equal_dopamines(name, run_experiment, monkeypatch):
    """Dopamine's agent reads its file, and ours reads ours. Both get the same noise and batch."""
    from dopamine.jax.agents.full_rainbow import full_rainbow_agent
    from dopamine.labs.atari_100k import atari_100k_rainbow_agent, eval_run_experiment  # noqa: F401

    small = ["JaxDQNAgent.observation_shape = (20, 20)", "ReplayBuffer.max_capacity = 100"]
    small += ["PrioritizedSamplingDistribution.max_capacity = 100"]
    run_experiment.load_gin_configs([dopamine_files.write(name)], small)
    is_drq, rng, key = name == "drq_eps", np.random.default_rng(0), jax.random.PRNGKey(1)
    kind = atari_100k_rainbow_agent.Atari100kRainbowAgent
    agent = (kind if is_drq else full_rainbow_agent.JaxFullRainbowAgent)(ACTIONS, seed=0)
    online, target = (
        jax.tree.map(lambda x: np.float32(x + rng.normal(0, 0.02, x.shape)), agent.online_params)
        for _ in range(2)
    )
    # The shifts are random, and are compared with Dopamine's on their own.
    bindings = ["ReplayBuffer.max_capacity = 100", *["Augmentation.enabled = False"] * is_drq]
    experiment = load([f"gin/{name}.gin"], bindings).experiment
    learner = building.for_training(experiment, Spec((20, 20), np.dtype("u1"), ACTIONS)).learner
    s_tm1, s_t = rng.integers(256, size=(2, SIZE, 20, 20, 4), dtype=np.uint8)
    terminals, weights = np.float32([0, 1, 0, 0]), np.float32([1, 0.5, 0.25, 1])
    actions, rewards = np.array([0, 1, 2, 1]), np.float32([1, -1, 0, 2.5])
    batch = Batch(s_tm1, actions, rewards, GAMMA * (1 - terminals), s_t, weights, np.arange(SIZE))
    monkeypatch.setattr(Replay, "sample", lambda *_: batch)
    monkeypatch.setattr(
        jax.random, "normal", lambda _, shape: np.float32(noise(np.prod(shape))).reshape(shape)
    )

    state = learner.init(key, params := with_our_top(online))
    state = state._replace(target_params=with_our_top(target))
    (updated, state, _), _ = jax.jit(learner.update)(Learning(params, state, learner.replay.init()))
    _, expected, _, loss, _ = full_rainbow_agent.train(
        *(agent.network_def, online, target, agent.optimizer, agent.optimizer_state),
        *(agent.preprocess_fn(s_tm1), actions, agent.preprocess_fn(s_t), rewards, terminals),
        *(weights, agent._support, GAMMA, agent._double_dqn, agent._distributional),
        *(agent._mse_loss, key),
    )
    assert float(state.loss_sum[0]) == pytest.approx(float(loss), rel=1e-5)
    step = experiment.agent.optimizer.learning_rate
    every_array = map(jax.tree.leaves, (params, updated, with_our_top(expected)))
    for before, ours, theirs in zip(*every_array, strict=True):
        assert np.abs(theirs - before).max() > 0.5 * step
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.01 * step)


class Corridor:
    """Odd episodes end by themselves after 3 steps. Observations are (episode, step)."""

    def __init__(self, episode=0):
        from gymnasium import spaces

        self.observation_space, self.action_space = spaces.Box(0, 999, (2,)), spaces.Discrete(2)
        self.episode = episode

    def reset(self):
        self.episode, self.time, self.game_over = self.episode + 1, 0, False
        return np.array([self.episode, 0.0])

    def step(self, action):
        self.time += 1
        self.game_over = self.episode % 2 == 1 and self.time == 3
        return np.array([self.episode, self.time]), np.float64(5 + action), self.game_over, {}


def runner_in(run_experiment, folder, iterations, *bindings, episode=0):
    files = ["gin/m_dqn.gin", "gin/envs/classic.gin"]
    return run_experiment.Runner(
        str(folder),
        dopamine.agent_factory(files, [*TINY, "Agent.gamma = 0.5", *bindings]),
        lambda: Corridor(episode),
        num_iterations=iterations,
        training_steps=40,
        evaluation_steps=8,
        max_steps_per_episode=5,
    )


@pytest.mark.thorough
def test_our_agent_in_the_real_runner_with_its_checkpoints_and_logs(run_experiment, tmp_path):
    whole = runner_in(run_experiment, tmp_path / "m_dqn/Corridor-v0/1", 2)
    whole.run_experiment()
    agent = whole._agent
    assert (agent.training_steps, int(agent.agent_state.learner.updates)) == (79, 25)

    replay = agent.agent_state.replay
    rows = np.flatnonzero(replay.priorities[0])
    batch = jax.tree.map(np.array, jax.jit(agent._training.learner.replay.gather)(replay, rows))
    (episodes, times), is_end = batch.s_tm1[..., 0].T, batch.discount_t == 0
    np.testing.assert_equal(is_end, (episodes % 2 == 1) & (times == 2))
    assert set(times[episodes % 2 == 0]) == {0, 1, 2, 3}  # Not the step that was cut off.
    np.testing.assert_equal(batch.s_t[~is_end, :, 0], batch.s_tm1[~is_end, :, 0] + [0, 1])
    assert set(batch.r_t) == {1}
    assert not {11, 12} & set(episodes)  # Those were evaluation's.

    broken = tmp_path / "m_dqn/Corridor-v0/2"
    shutil.copytree(whole._base_dir, broken)  # As if it had died before its second sentinel.
    (broken / "checkpoints/sentinel_checkpoint_complete.1").unlink()
    resumed = runner_in(run_experiment, broken, 2, episode=12)
    assert resumed._start_iteration == 1
    resumed.run_experiment()
    np.testing.assert_equal(*(trees.to_arrays(a.agent_state) for a in (agent, resumed._agent)))
    with pytest.raises(UserError, match=r"Munchausen\.alpha: 0\.9 there, 0\.5 now"):
        runner_in(run_experiment, broken, 3, "Munchausen.alpha = 0.5")

    shutil.rmtree(broken / "logs")  # Which leaves its collector's files.
    logged = whole._logger.data["iteration_1"]
    for phase in ("train", "eval"):
        found = analysis.compare(tmp_path / "m_dqn", scores=phase, frames_per_iteration=40).scores
        assert found[["agent", "game", "seed"]].values.tolist() == [
            ["m_dqn", "Corridor-v0", seed] for seed in "12"
        ]
        assert found.score.tolist() == pytest.approx(logged[f"{phase}_average_return"] * 2)


def test_the_emulators_own_time_limit_is_not_terminal(run_experiment):
    run_experiment.load_gin_configs([], [])  # Which locks gin.
    environment = run_experiment.atari_lib.create_atari_environment("Pong")
    ale = environment.environment.unwrapped.ale
    ale.setInt("max_num_frames_per_episode", 24)
    environment.environment.unwrapped.load_game()
    files = [dopamine_files.write("dqn"), "gin/regularizers/munchausen.gin", "gin/smoke.gin"]
    factory = dopamine.agent_factory(
        files,
        [
            "Network.hidden_units = 8",
            "import user_module",
            "Agent.optimizer = @clipped_sgd()",
            "clipped_sgd.rate = 0.1",
        ],
    )
    runner = run_experiment.TrainRunner("run", factory, lambda: environment)
    assert [runner._run_one_episode()[0] for _ in range(2)] == [6, 6]
    replay = runner._agent.agent_state.replay
    assert environment.game_over
    assert replay.frames.shape[1:] == (84, 84)
    assert (int(replay.written[0]), int(replay.terminal.sum())) == (12, 0)


def test_frames_equal_those_of_dopamines_preprocessing(run_experiment):
    theirs = run_experiment.atari_lib.create_atari_environment("Seaquest", sticky_actions=False)
    theirs.reset()
    with contextlib.closing(AtariEnv("Seaquest", 1, 1000, Atari(0.0))) as ours:
        ours.reset(seed=0)
        for action in np.random.default_rng(0).integers(18, size=100):
            np.testing.assert_equal(
                ours.step(action[None]).frame[0], theirs.step(action)[0][..., 0]
            )


def test_what_the_runner_cannot_drive_is_refused(run_experiment):
    environment = Corridor()
    with pytest.raises(UserError, match="plays one environment"):
        dopamine.agent_factory(["gin/dqn.gin", "gin/fast.gin"])(None, environment)
    environment.action_space = environment.observation_space
    with pytest.raises(UserError, match="Discrete actions"):
        dopamine.agent_factory(["gin/dqn.gin"])(None, environment)
