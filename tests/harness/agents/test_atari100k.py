"""The agents and protocol of Atari 100k, and the settings that they bring to every agent."""

import jax
import jax.numpy as jnp
import numpy as np
import numpy_der
import optax
import pytest
from flax import linen as nn
from tiny_runs import assert_same_run, tiny_config, train

from analysis import api as analysis
from harness import api
from harness.agents import building, saving
from harness.agents.learner import Learning
from harness.config.load import load
from harness.data.replay import Batch, Replay
from harness.envs import atari
from harness.envs.step import Spec
from harness.errors import UserError
from harness.networks.torsos import DataEfficientTorso
from harness.storage import logs
from harness.storage.checkpoints import CheckpointStore
from runners import plan

KEY = jax.random.PRNGKey(0)
VECTORS = Spec((2,), np.dtype("f4"), 3)
QUICK = [
    *("Runner.num_iterations = 2", "Runner.training_steps = 60", "Runner.evaluation_episodes = 3"),
    *("Agent.min_replay_history = 50", "Agent.update_period = 10", "Agent.update_horizon = 2"),
    *("ReplayBuffer.max_capacity = 1000", "ReplayBuffer.batch_size = 2"),
    *("Network.hidden_units = 4", "Checkpoints.max_time_share = 1"),
]


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]).astype(float)


def updated(experiment, spec, batch, monkeypatch, updates=0, scale=1):
    """The online and target weights before one update, and the `Learning` after it."""
    learner = building.for_training(experiment, spec).learner
    monkeypatch.setattr(Replay, "sample", lambda *_: batch)

    @jax.jit
    def update():
        first = (learner.model.initial_params(key, batch.s_t) for key in jax.random.split(KEY))
        online, target = optax.tree.scale(scale, list(first))
        state = learner.init(KEY, online)._replace(target_params=target, updates=jnp.int32(updates))
        return online, target, learner.learn(1, Learning(online, state, learner.replay.init()))

    return update()


def some_batch(spec, stack=1, weights=(1, 1, 1, 1)):
    s_tm1, s_t = np.random.default_rng(0).integers(256, size=(2, 4, *spec.frame_shape, stack))
    rewards, discounts = np.float32([1, -1, 0, 3]), np.float32([0.8, 0, 0.8, 0.9])
    s_tm1, s_t, weights = *(x.astype(spec.frame_dtype) for x in (s_tm1, s_t)), np.float32(weights)
    return Batch(s_tm1, np.array([0, 1, 2, 1]), rewards, discounts, s_t, weights, np.arange(4))


@pytest.mark.parametrize("size", [(25, 49), (84, 50)])
def test_ders_torso_equals_plain_convolutions_of_the_whole_frame(size):
    class Features(nn.Module):
        @nn.compact
        def __call__(self, x):
            return DataEfficientTorso()(x, nn.initializers.lecun_normal())

    x = np.random.default_rng(0).random((2, *size, 4), np.float32)
    found, variables = jax.jit(Features().init_with_output)(KEY, x)
    for layer in variables["params"].values():
        plain = nn.Conv(len(layer["bias"]), (5, 5), strides=5, padding="VALID")
        x = nn.relu(plain.apply({"params": layer}, x))
    np.testing.assert_allclose(found, x, atol=1e-5)


@pytest.mark.thorough
def test_an_update_of_der_equals_numpys(monkeypatch):
    priorities, spec = np.array([1, 4, 9, 2]), atari.frames_spec(3)
    batch = some_batch(spec, stack=4, weights=priorities**-0.5)
    monkeypatch.setattr(jax.random, "normal", lambda _, shape: jnp.float32(numpy_der.noise(*shape)))
    experiment = load(["gin/der.gin"], ["ReplayBuffer.max_capacity = 100"]).experiment
    # Halfway from step 1,600 to 100,000, with weights large enough for the clipping to bind.
    *before, after = updated(experiment, spec, batch, monkeypatch, updates=49_200, scale=3)
    online, target = jax.tree.map(lambda x: np.array(x, float), before)

    steps = zip(*batch[:5], strict=True)
    losses, grads = zip(
        *(numpy_der.loss_and_gradient(online, target, *s) for s in steps), strict=True
    )
    weights = priorities**-0.7 / 4
    gradient = weights @ np.array([flat(one) for one in grads])
    assert np.linalg.norm(gradient) > 12
    gradient *= 10 / np.linalg.norm(gradient)
    expected = flat(online) - 1e-4 * gradient / (np.abs(gradient) + 1.5e-4)
    assert float(after.state.loss_sum[0]) == pytest.approx(weights @ losses, rel=1e-4)
    np.testing.assert_allclose(flat(after.state.optimizer_state[0].mu), gradient / 10, atol=1e-5)
    np.testing.assert_allclose(flat(after.params), expected, rtol=0, atol=2e-6)
    np.testing.assert_allclose(after.replay.priorities[0][0, :4], np.sqrt(losses), rtol=1e-4)


@pytest.mark.parametrize(("updates", "share"), [(0, 1), (25, 0.5), (60, 0)])
def test_the_learning_rate_follows_its_schedule_in_agent_steps(updates, share, monkeypatch):
    """An update every 2 steps, from step 30. Adam's first step moves a weight by its rate."""
    config = tiny_config("Adam.learning_rate = [(30, 0.1), (130, 0)]", "Adam.eps = 1e-9")
    online, _, after = updated(
        config.experiment, VECTORS, some_batch(VECTORS), monkeypatch, updates
    )
    assert np.abs(flat(after.params) - flat(online)).max() == pytest.approx(0.1 * share, abs=1e-5)


@pytest.mark.parametrize(("updates", "rate"), [(9, 0), (10, 0.25)])
def test_a_soft_refresh_moves_the_target_part_of_the_way(updates, rate, monkeypatch):
    experiment = tiny_config("Agent.target_update_rate = 0.25").experiment
    _, target, after = updated(experiment, VECTORS, some_batch(VECTORS), monkeypatch, updates)
    expected = (1 - rate) * flat(target) + rate * flat(after.params)
    np.testing.assert_allclose(flat(after.state.target_params), expected, atol=1e-6)


@pytest.mark.parametrize(("env", "copies"), [("Walk-v0", 1), ("Walk-v0", 8), ("CartPole-v1", 8)])
@pytest.mark.thorough
def test_counts_are_exact_at_eight_updates_per_step(env, copies, tmp_path):
    bindings = ["Agent.update_period = 1", "Agent.updates_per_period = 8"]
    bindings += ["Runner.training_steps = 64", f"Environment.num_envs = {copies}"]
    for iterations in (1, 2):
        run = train(tmp_path / "run", *bindings, f"Runner.num_iterations = {iterations}", env=env)
    counts = [(row["updates"], row["target_refreshes"]) for row in logs.read_metrics(run)]
    assert counts == [(8 * (64 - 29), 1), (8 * (128 - 29), 2)]


class ThreeLives:
    """Each life lasts 5 steps, and its second pays 7. Every pixel holds the life's number."""

    def __init__(self, rom, num_envs, **options):
        self.ale, self.steps = self, np.zeros(num_envs, int)

    get_action_set, send, close = lambda _: range(3), lambda *_: None, lambda _: None

    def frames(self):
        return np.uint8(1 + self.steps // 5)[:, None, None, None] * np.ones((1, 84, 84), np.uint8)

    def reset(self, **options):
        self.steps[:] = 0
        return self.frames(), {}

    def recv(self):
        self.steps = (self.steps + 1) % 15
        over, info = self.steps == 0, {"lives": 3 - self.steps // 5}
        return self.frames(), 7 * (self.steps % 5 == 2), over, np.zeros_like(over), info


@pytest.mark.thorough
def test_a_lost_life_is_terminal_for_the_learner_and_not_for_the_score(monkeypatch, tmp_path):
    monkeypatch.setattr(atari, "AtariVectorEnv", ThreeLives)
    one_game = ["Runner.num_iterations = 3", "Runner.training_steps = 5"]
    one_game += ["Agent.update_horizon = 1"]
    config = load(["gin/der.gin"], [*QUICK, *one_game])
    path = api.train(["gin/der.gin"], [*QUICK, *one_game], base_dir=tmp_path / "run")
    lines = (path / "episodes.csv").read_text().splitlines()[1:]
    assert [line.split(",")[1::3] for line in lines] == [["train", "15"], *[["eval", "15"]] * 3]
    assert {float(line.split(",")[-1]) for line in lines} == {21}
    assert [row["eval_episodes"] for row in logs.read_metrics(path)] == [0, 0, 3]
    comparison = analysis.compare(path)
    assert (comparison.phase, list(comparison.scored.values())) == ("eval", [21])
    assert "29 no-op frames, a lost life is terminal" in comparison.protocols["der"]

    agent = building.for_training(config.experiment, atari.frames_spec(3))
    blank = agent.init(KEY, KEY, KEY)
    state, _ = saving.restore(CheckpointStore(path), blank, agent.learner.replay)
    batch = agent.learner.replay.gather(state.replay, np.flatnonzero(state.replay.priorities[0]))
    assert batch.r_t.tolist() == [0, 1, 0, 0, 0] * 3
    assert (batch.discount_t == 0).tolist() == [False, False, False, False, True] * 3
    expected = [
        [0] * (3 - age) + [life] * min(age + 1, 4) for life in (1, 2, 3) for age in range(5)
    ]
    assert batch.s_tm1[:, 0, 0].tolist() == expected


@pytest.mark.thorough
def test_real_lives_and_no_ops_are_played_again_exactly():
    protocol = atari.Atari(0.0, noop_max=30, terminal_on_life_loss=True)
    env, rebuilt = (atari.AtariEnv("Breakout", 2, 27_000, protocol) for _ in "ab")
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(4, size=(900, 2))
    steps = [env.step(row) for row in actions[:500]]
    first_game = steps[: 1 + next(i for i, step in enumerate(steps) if step.first[0])]
    assert sum(step.for_agent().terminal[0] for step in first_game) == 5
    assert rebuilt.restore(env.snapshot()) is None
    np.testing.assert_equal(*([one.step(row) for row in actions[500:]] for one in (env, rebuilt)))


@pytest.mark.parametrize(("noop_max", "counts"), [(0, {0}), (4, {0, 1, 2, 3})])
def test_a_game_opens_with_fewer_no_op_frames_than_the_setting(noop_max, counts):
    env = atari.AtariEnv("Pong", 4, 1, atari.Atari(noop_max=noop_max))
    resets = (env._pool.reset(seed=4 * seed)[1] for seed in range(5))
    assert {n for info in resets for n in info["episode_frame_number"].tolist()} == counts


@pytest.mark.slow
def test_der_resumes_exactly_between_lives(tmp_path):
    def der(name, *more):
        bindings = [*QUICK, "Agent.epsilon_train = 1", "Runner.max_steps_per_episode = 100", *more]
        bindings.append("Runner.evaluate_only_at_end = False")
        return api.train(["gin/der.gin"], bindings, env="Breakout", base_dir=tmp_path / name)

    begun = der("resumed", "Runner.num_iterations = 1")
    assert logs.read_metrics(begun)[0]["train_episodes"] == 0
    assert CheckpointStore(begun).load_newest().arrays["replay/terminal"].any()
    assert_same_run(der("resumed"), der("unbroken"))


@pytest.mark.parametrize("agent", ["full_rainbow", "der", "drq_eps"])
@pytest.mark.parametrize("added", ["munchausen", "kl", "averaging"])
def test_double_q_learning_gives_way_to_a_second_network_alone(agent, added, tmp_path):
    config = load([f"gin/{agent}.gin", f"gin/regularizers/{added}.gin"])
    assert config.experiment.agent.double_dqn == (added == "munchausen")
    (tmp_path / "config.gin").write_text(config.text)
    assert load(["config.gin"]).experiment == config.experiment


def test_the_suite_brings_its_protocol_to_any_agent(tmp_path):
    request = plan.Request(["m_dqn", "der+munchausen"], suite="atari100k")
    cells = plan.make(request, tmp_path).cells
    assert [cell.config.label for cell in cells] == ["m_dqn"] * 26 + ["der+munchausen"] * 26
    assert [cell.environment for cell in cells[:26]] == analysis.compare(atari100k=True).games
    for experiment in (cell.config.experiment for cell in cells):
        assert (experiment.total_steps, experiment.runner.evaluation_episodes) == (100_000, 100)
        assert experiment.atari == atari.Atari(0.0, 4, False, 30, True)


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        (["Atari.noop_max = 30"], "nothing in this run reads Atari.noop_max"),
        (["Atari.terminal_on_life_loss = True"], "it does not use Atari"),
        (["include 'gin/envs/atari100k.gin'"], "for Atari games, and Walk-v0 is none"),
        (["Runner.evaluation_steps = 5", "Runner.evaluation_episodes = 5"], "not both"),
        (["Runner.evaluate_only_at_end = True"], "no effect with these settings"),
        (["ReplayBuffer.importance_exponent = 1"], "no effect with these settings"),
        (["Adam.learning_rate = [(5, 1), (5, 0)]"], "must rise"),
        (["Adam.learning_rate = 0"], "Adam.learning_rate = 0: expected"),
        (["Agent.updates_per_period = 1000", "Runner.training_steps = 10_000_000"], "updates in a"),
        (
            ["Agent.target_update_rate = 0.5", "KL.enabled = True", "Averaging.enabled = True"],
            "of 1",
        ),
    ],
)
def test_bad_settings_are_refused_in_one_line(bindings, message):
    with pytest.raises(UserError, match=message) as error:
        tiny_config(*bindings)
    assert "\n" not in str(error.value)
