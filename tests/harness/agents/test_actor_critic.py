import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import numpy_reference
import pytest
import tiny_runs
from scipy import integrate, stats
from user_module import Crash, Walk

from harness import api
from harness.agents import building
from harness.agents.actor_critic_model import ActorCriticModel
from harness.config.load import load
from harness.data.replay import Batch
from harness.envs.gymnax_env import GymnaxEnv
from harness.envs.step import Spec
from harness.errors import UserError
from harness.rules.gaussian import SquashedGaussian

KEY = jax.random.PRNGKey(0)
TINY = [binding for binding in tiny_runs.TINY if "period" not in binding]
FIXED = "ActorCritic.tune_temperature = False"


def build(*bindings, add=(), frame=(2,), dimensions=2):
    files = ["gin/sac.gin", *(f"gin/regularizers/{name}.gin" for name in add)]
    spec = Spec(frame, np.dtype(np.float32), dimensions, is_continuous=True)
    return building.for_training(load(files, [*TINY, *bindings]).experiment, spec)


def log_density(mean, log_std, actions):
    gaussian = stats.norm.logpdf(np.arctanh(actions), mean, np.exp(log_std))
    return np.sum(gaussian - np.log1p(-(actions**2)), axis=-1)


def test_the_squashed_density_integrates_to_one_and_has_its_kl():
    one, other = (SquashedGaussian.of_outputs(jnp.array([x])) for x in ([0.5, -0.3], [-0.2, 0.1]))
    actions = np.linspace(-1, 1, 20_001)[1:-1]
    logs = [np.array(p.log_density(np.arctanh(actions)[None, :, None])[0]) for p in (one, other)]
    assert integrate.trapezoid(np.exp(logs[0]), actions) == pytest.approx(1, abs=1e-3)
    divergence = integrate.trapezoid(np.exp(logs[0]) * (logs[0] - logs[1]), actions)
    assert one.kl(other).item() == pytest.approx(divergence, abs=1e-3)
    assert np.isfinite(one.log_density(jnp.full((1, 1, 1), 200.0)))


@pytest.mark.parametrize("evaluation", ["full", "entropy", "plain"])
@pytest.mark.thorough
def test_the_critics_target_follows_its_formula(evaluation):
    bindings = ["KL.weight = 0.4", f"Evaluation.kind = '{evaluation}'", "Munchausen.clip_min = -9"]
    agent, rng = build(*bindings, add=["kl", "munchausen"]), np.random.default_rng(0)
    online, target = (
        jax.tree.map(lambda x: rng.normal(0, 0.15, x.shape), agent.shapes().params) for _ in "ab"
    )
    tau, (before, after) = np.exp(online["log_tau"]), rng.normal(size=(2, 6, 2, 1))
    actions, discounts = rng.uniform(-1, 1, (6, 2)), np.resize([0.9, 0.9, 0.0], 6)
    batch = Batch(before, actions, rng.normal(size=6), discounts, after, np.ones(6), None)
    noises = np.array(jax.random.normal(jax.random.split(KEY, 3)[1], (6, 2)))

    def policy(params, state):
        return numpy_reference.outputs(params["actor"], state, 4).reshape(2, 2)

    def critics(params, state, action):
        joined = np.append(state, action)
        return np.array([numpy_reference.outputs(c, joined, 1).item() for c in params["critics"]])

    expected, log_pis = [], []
    for s, a, r, discount, s_next, noise in zip(*batch[:5], noises, strict=True):
        mean, log_std = policy(online, s_next)
        a_next = np.tanh(mean + np.exp(log_std) * noise)
        now, earlier = (log_density(*policy(p, s_next), a_next) for p in (online, target))
        shift = -tau * now * (evaluation != "plain") - 0.4 * (now - earlier) * (
            evaluation == "full"
        )
        y = r + 0.9 * max(tau * log_density(*policy(online, s), a), -9)
        y += discount * (critics(target, s_next, a_next).min() + shift)
        expected.append(np.mean((critics(online, s, a) - y) ** 2))
        log_pis.append(now)
    (_, (losses, *_)), grads = jax.value_and_grad(agent.learner.model.losses, has_aux=True)(
        online, target, batch, KEY, jnp.int32(0)
    )
    np.testing.assert_allclose(losses, expected, rtol=1e-3)
    assert grads["log_tau"] == pytest.approx(-np.mean(log_pis) + 2, rel=1e-4)


def test_the_target_moves_a_little_toward_the_online_weights():
    model = build("ActorCritic.target_update_rate = 0.1").learner.model
    moved, _ = model.next_target({"w": jnp.array(10.0)}, {"w": jnp.array(0.0)}, 0)
    assert moved["w"] == 1


def test_the_actor_is_judged_by_the_lowest_critic():
    agent, rng = build(), np.random.default_rng(1)
    params = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape), agent.shapes().params)
    states, actions = rng.normal(size=(20, 2, 1)), rng.uniform(-1, 1, (20, 1, 2))
    each = np.array(
        [
            [
                numpy_reference.outputs(critic, np.append(*pair), 1).item()
                for critic in params["critics"]
            ]
            for pair in zip(states, actions, strict=True)
        ]
    )
    assert set(each.argmin(axis=1)) == {0, 1}
    found = agent.learner.model.values(params, states, actions, KEY)
    np.testing.assert_allclose(found[:, 0], each.min(axis=1), atol=1e-4)


@pytest.mark.parametrize("loss", ["reparameterized", "importance_sampling", "weighted_likelihood"])
@pytest.mark.thorough
def test_each_actor_loss_finds_the_closed_form_policy(loss, monkeypatch):
    """This critic makes π* ∝ exp((q + λ ln π̄) / (τ + λ)) a squashed Gaussian itself."""
    tau, kl, previous, peak = 0.3, 0.5, (-0.2, 0.0), (0.6, -0.7)

    def values(self, params, observations, actions, key):
        shaped = SquashedGaussian.of_outputs(jnp.array([peak]))
        return tau * shaped.log_density(jnp.arctanh(actions.clip(-0.999999, 0.999999)))

    monkeypatch.setattr(ActorCriticModel, "values", values)
    monkeypatch.setattr(
        ActorCriticModel, "policy", lambda _, p, s, noise: SquashedGaussian.of_outputs(p + 0 * s)
    )
    samples = ["ActorCritic.action_samples = 128"] * (loss != "reparameterized")
    bindings = [f"ActorCritic.actor_loss = '{loss}'", f"Entropy.tau = {tau}", f"KL.weight = {kl}"]
    model = build(*bindings, *samples, FIXED, add=["kl"], dimensions=1).learner.model

    def step(params, key):
        arguments = (jnp.array(previous), jnp.zeros((64, 2)), key, model.regularizer)
        return (params - 0.05 * jax.grad(model.actor_loss)(params, *arguments),) * 2

    _, path = jax.lax.scan(step, jnp.array(previous), jax.random.split(KEY, 600))
    precisions = np.array([tau, kl]) / (tau + kl) * np.exp(-2 * np.array([peak[1], previous[1]]))
    best = precisions @ [peak[0], previous[0]] / precisions.sum(), -np.log(precisions.sum()) / 2
    np.testing.assert_allclose(path[300:].mean(axis=0), best, atol=0.02)


@pytest.mark.parametrize(
    ("bindings", "frame"),
    [
        (["Agent.head = @CategoricalHead()"], (2,)),
        (["Agent.head = @ImplicitQuantileHead()"], (2,)),
        (["Network.torso = @MinAtarTorso()", FIXED, "Entropy.tau = [(0, 1), (9, 0)]"], (5, 5)),
    ],
)
def test_critics_take_any_head_and_images(bindings, frame):
    agent, rng = build(*bindings, frame=frame), np.random.default_rng(0)
    params = jax.tree.map(lambda x: rng.normal(0, 0.2, x.shape), agent.shapes().params)
    states = rng.normal(size=(4, *frame, 1))
    batch = Batch(
        states, np.resize([1.0, -1, 0], (4, 2)), *np.ones((2, 4)), states, np.ones(4), None
    )
    gradient = jax.jit(jax.grad(agent.learner.model.losses, has_aux=True))
    grads, _ = gradient(params, params, batch, KEY, jnp.int32(5))
    assert all(np.isfinite(leaf).all() and leaf.any() for leaf in jax.tree.leaves(grads))


def test_pendulum_steps_as_gymnasiums_does():
    ours, theirs = GymnaxEnv("Pendulum-v1", 1, 200), gymnasium.make("Pendulum-v1")
    (state, _), _ = ours.reset(ours.keys(0)), theirs.reset(seed=0)
    advance = jax.jit(ours.step)
    for action in np.random.default_rng(0).uniform(-1, 1, (200, 1)).astype(np.float32):
        theirs.unwrapped.state = np.hstack([state.copies.theta, state.copies.theta_dot])
        state, step = advance(state, action[None])
        seen, reward, _, truncated, _ = theirs.step(2 * action)
        np.testing.assert_allclose([*step.last_frame[0], *step.reward], [*seen, reward], atol=1e-4)
        assert (step.first[0], step.terminal[0]) == (truncated, False)


@pytest.mark.thorough
def test_a_box_environment_is_learned_and_resumed_exactly():
    def train(folder, faults):
        Walk.steps, Walk.faults = 0, faults
        bindings = ["Environment.num_envs = 2", "Adam.learning_rate = 0.01", "Agent.gamma = 0"]
        bindings += ["ReplayBuffer.batch_size = 32", "Network.hidden_units = 32"]
        bindings += ["Runner.training_steps = 300", "Entropy.tau = 0.05", FIXED]
        return api.train("gin/sac.gin", [*TINY, *bindings], env="Reach-v0", base_dir=folder)

    whole = train("whole", {})
    with pytest.raises(Crash):
        train("parts", {700: "crash"})
    tiny_runs.assert_same_run(whole, train("parts", {}))
    run = api.load(whole)
    np.testing.assert_allclose(run.actions(np.zeros(2)), [0.6, -0.5], atol=0.2)
    assert np.mean(run.evaluate(2)) > -1
    assert run.metrics[-1]["policy_kl"] > 0
    with pytest.raises(UserError, match="continuous actions"):
        run.policy(np.zeros(2))


@pytest.mark.parametrize(
    ("files", "env", "message"),
    [
        (["gin/sac.gin"], "Walk-v0", "Walk-v0 has discrete actions"),
        (["gin/dqn.gin", "gin/envs/classic.gin"], "Reach-v0", "an agent such as gin/sac.gin"),
    ],
)
def test_the_wrong_kind_of_actions_is_refused(files, env, message):
    with pytest.raises(UserError, match=message):
        api.train(files, env=env)
