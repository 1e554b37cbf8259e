"""Every regularizer on every head, against formulas and against the exact solver."""

import jax
import jax.numpy as jnp
import numpy as np
import numpy_reference
import pytest
import tiny_runs
from jax.flatten_util import ravel_pytree
from scipy import stats
from scipy.special import log_softmax
from user_module import Crash

from harness import api
from harness.agents import building, schedule
from harness.agents.learner import Learning
from harness.agents.value_model import SECOND
from harness.config import shipped
from harness.config.load import load
from harness.data.replay import Batch
from harness.envs.step import Spec
from harness.rules import diagnostics
from harness.rules.regularizers import Entropy, Regularizer
from harness.storage import logs

HEADS = ["dqn", "c51", "qr_dqn", "iqn"]
DIRECT = "PolicyNetwork.fit = 'direct'"
CUBIC = "Entropy.penalty = @Cubic()"
REGULARIZERS = [
    [""],
    ["entropy"],
    ["munchausen"],
    ["tsallis+munchausen"],
    ["kl"],
    ["kl+munchausen", DIRECT, "KL.weight = [(0, 0.1), (99, 0)]"],
    ["kl+averaging"],
    ["kl+entropy+averaging"],
    ["averaging"],
    ["tsallis+averaging"],
    ["kl+tsallis", DIRECT],
    ["kl+tsallis"],
    ["entropy", CUBIC],
]
KEY, STEP = jax.random.PRNGKey(0), 160  # Three refreshes have passed by then.


def files(names):
    return [shipped.BY_STEM[name] for name in names.split("+") if name]


def build(names, *bindings):
    chosen = [*files(names), "gin/envs/classic.gin"]
    config = load(chosen, [*tiny_runs.TINY, "MLPTorso.layer_sizes = (4,)", *bindings])
    return building.for_training(config.experiment, Spec((2,), np.dtype(np.float32), 3))


def random_inputs(agent, size=4):
    rng = np.random.default_rng(0)
    online, target = (
        jax.tree.map(lambda x: rng.normal(0.1, 0.5, x.shape), agent.shapes().params) for _ in "ab"
    )
    before, after = rng.normal(size=(2, size, 2, 1))
    actions, discounts = np.arange(size) % 3, np.resize([0.9, 0.0], size)
    batch = Batch(before, actions, rng.normal(size=size), discounts, after, np.ones(size), None)
    return online, target, batch


@pytest.mark.parametrize("regularizer", REGULARIZERS, ids=str)
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.thorough
def test_every_combination_has_a_finite_gradient(head, regularizer):
    names, *bindings = regularizer
    for evaluation in ("", "plain_evaluation", "entropy_evaluation"):
        agent = build(f"{head}+{names}+{evaluation}", *bindings)
        inputs = random_inputs(agent)
        (loss, _), grads = jax.value_and_grad(agent.learner.model.losses, has_aux=True)(
            *inputs, KEY, jnp.int32(STEP)
        )
        assert np.isfinite(loss)
        assert all(np.isfinite(leaf).all() and leaf.any() for leaf in jax.tree.leaves(grads))


@pytest.mark.parametrize("evaluation", ["full", "entropy", "plain"])
@pytest.mark.parametrize("fit", ["direct", "indirect", "averaging", "sum"])
def test_the_second_network_follows_its_formulas(fit, evaluation):
    tau, kl, alpha, k = (0, 0.5, 0, 3) if fit == "sum" else (0.2, 0.5, 0.6, 3)
    names = {"averaging": "m_dqn+kl+averaging", "sum": "dqn+kl+averaging"}.get(fit, "m_dqn+kl")
    bindings = [f"KL.weight = {kl}", f"Evaluation.kind = '{evaluation}'"]
    bindings += [f"Entropy.tau = {tau}", f"Munchausen.alpha = {alpha}"] * bool(tau)
    agent = build(names, "ScalarHead.loss = 'squared'", *bindings, *[DIRECT] * (fit == "direct"))
    online, target, batch = random_inputs(agent)

    def out(params, state):
        return numpy_reference.outputs(params, state, 3)[:, 0]

    def log_pi(params, state, count):
        scale = {"averaging": 1 / tau if tau else 0, "sum": count / kl}.get(fit, 1)
        return log_softmax(scale * out(params[SECOND], state))

    def loss(params, s, a, r, discount, s_next):
        now, before = log_pi(online, s_next, k + 1), log_pi(target, s_next, k)
        shift = -tau * now * (evaluation != "plain") - kl * (now - before) * (evaluation == "full")
        y = r + alpha * max(tau * log_pi(online, s, k + 1)[a], -1)
        y += discount * np.exp(now) @ (out(target, s_next) + shift)
        q, own, frozen = out(target, s), log_pi(params, s, k + 1), log_pi(target, s, k)
        if fit == "direct":
            gains = q - q.max() - kl * (own - frozen) - tau * own
            second = -np.exp(own) @ gains / (tau + kl)
        elif fit == "indirect":
            second = -np.exp(log_softmax((q + kl * frozen) / (tau + kl))) @ own
        else:
            beta = kl / (kl + tau) if tau else k / (k + 1)
            wanted = beta * out(target[SECOND], s) + (1 - beta) * q
            second = np.mean((out(params[SECOND], s) - wanted) ** 2)
        return (y - out(params, s)[a]) ** 2 + second

    def total(params):
        return np.mean([loss(params, *row) for row in zip(*batch[:5], strict=True)])

    (value, _), grads = jax.value_and_grad(agent.learner.model.losses, has_aux=True)(
        online, target, batch, KEY, jnp.int32(STEP)
    )
    assert value == pytest.approx(total(online), rel=1e-4)
    rng = np.random.default_rng(1)
    for _ in range(3):
        direction = jax.tree.map(lambda x: rng.normal(size=x.shape), online)
        ahead, behind = (
            total(jax.tree.map(lambda x, d, size=size: x + size * d, online, direction))
            for size in (1e-6, -1e-6)
        )
        slope = ravel_pytree(grads)[0] @ ravel_pytree(direction)[0]
        assert slope == pytest.approx((ahead - behind) / 2e-6, rel=2e-3)


def test_refreshes_are_counted_from_the_step_alone():
    for update_period, target_period in ((4, 50), (10, 25), (8, 3)):
        periods = f"Agent.update_period={update_period}\nAgent.target_update_period={target_period}"
        settings, updates = build("dqn", periods).learner.agent, np.arange(100)
        refreshed = schedule.refresh_follows(settings, updates)
        counted = schedule.refreshes_before(settings, schedule.step_of_update(settings, updates))
        np.testing.assert_array_equal(counted, refreshed.cumsum() - refreshed)


@pytest.mark.thorough
def test_a_regularizer_at_zero_costs_nothing_and_munchausen_one_pass():
    def products(names, *bindings):
        agent = build(names, *bindings)
        params, _, learner, replay = agent.shapes()
        compiled = jax.jit(agent.learner.update).lower(Learning(params, learner, replay)).compile()
        return compiled.as_text().count(" dot("), compiled.cost_analysis()["flops"]

    plain = products("dqn")
    assert products("dqn+kl+munchausen", "KL.weight=0\nEntropy.tau=0\nMunchausen.alpha=0") == plain
    assert products("dqn+entropy")[0] == plain[0]
    # The target network takes s and s′ as one batch. DQN's update costs about four passes.
    count, flops = products("dqn+munchausen")
    assert count == plain[0]
    assert plain[1] < flops < 1.5 * plain[1]


@pytest.mark.thorough
def test_a_run_with_a_second_network_resumes_and_acts_on_it():
    bindings = ["KL.enabled = True", "Averaging.enabled = True", "Agent.acting = 'sample'"]
    bindings += ["Runner.evaluation_steps = 10"]
    whole = tiny_runs.train("whole", *bindings)
    with pytest.raises(Crash):
        tiny_runs.train("parts", *bindings, "Checkpoints.period_seconds = 0", faults={255: "crash"})
    tiny_runs.assert_same_run(whole, tiny_runs.train("parts", *bindings))

    run, state = api.load(whole), np.float32([0.3, -0.2])
    h = numpy_reference.outputs(jax.tree.map(np.array, run.params[SECOND]), state, 3)[:, 0]
    np.testing.assert_allclose(run.policy(state), np.exp(log_softmax(8 * h / 0.03)), atol=1e-4)
    assert run.actions(state) == h.argmax()


def test_the_policy_is_measured_before_the_refresh_that_ends_an_iteration():
    bindings = ["Agent.target_update_period = 60", "Entropy.tau = 0.5", "Adam.learning_rate = 0.02"]
    for row in logs.read_metrics(tiny_runs.train("run", *bindings, agent="m_dqn")):
        assert row["action_gap"] > 0
        assert 0 < row["policy_entropy"] < np.log(3)
        assert row["policy_kl"] > 1e-4


def test_the_diagnostics_by_hand():
    regularizer, q = Regularizer(Entropy(1.0)), jnp.log(jnp.array([[4.0, 1, 3], [1, 1, 1]]))
    found = diagnostics.measure(regularizer, q, regularizer.greedy(q), jnp.log(1 / 3))
    entropy = (stats.entropy([4, 1, 3]) + np.log(3)) / 2
    expected = [np.log(4 / 3) / 2, entropy, np.log(3) - entropy]
    np.testing.assert_allclose([found[name] for name in diagnostics.NAMES], expected, rtol=1e-5)


CASES = [
    *([f"{head}+entropy"] for head in HEADS),
    *([f"{head}+munchausen", "Munchausen.alpha = 0.5"] for head in HEADS),
    ["dqn+cvi"],
    ["dqn+cvi", DIRECT],
    ["dqn+cvi+averaging"],
    ["dqn+tsallis"],
    ["dqn+entropy", CUBIC],
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "is_stochastic"),
    [*((case, False) for case in CASES), (CASES[0], True), (CASES[4], True), (CASES[8], True)],
    ids=str,
)
def test_deep_agents_agree_with_the_exact_solver(case, is_stochastic):
    rng = np.random.default_rng(3)
    moves = (
        rng.dirichlet(np.ones(4), (4, 3))
        if is_stochastic
        else np.eye(4)[rng.integers(4, size=(4, 3))]
    )
    np.savez("mdp.npz", P=moves, r=rng.uniform(-1, 1, (4, 3)), gamma=0.7)
    (head, *names), *bindings = case[0].split("+"), *case[1:]
    shared = ["import user_module", "Entropy.tau = 0.3", *["KL.weight = 0.3"] * ("cvi" in names)]
    shared += [binding for binding in bindings if binding != DIRECT]
    api.train(files("+".join(["tabular", *names])), shared, env="mdp.npz", base_dir="exact")
    exact = np.load("exact/solution.npz")

    deep = ["Agent.gamma = 0.7", "Agent.epsilon_train = 1", "Environment.num_envs = 8"]
    deep += ["Runner.num_iterations = 4", "Adam.learning_rate = 5e-4", "Agent.update_horizon = 1"]
    deep += ["ReplayBuffer.prioritized = False", "ReplayBuffer.batch_size = 128"]
    deep += ["CategoricalHead.vmin = -5\nCategoricalHead.vmax = 5"] * (head == "c51")
    if is_stochastic:  # Both the replay and each batch are then only samples of the MDP.
        deep += ["Runner.num_iterations = 12", "ReplayBuffer.batch_size = 512"]
        deep += ["Agent.update_period = 8", "Adam.learning_rate = 3e-4"]
    chosen = [*files(case[0]), "gin/envs/classic.gin"]
    run = api.load(api.train(chosen, [*shared, *deep, *bindings], env="Table-v0"))
    error = np.abs(run.action_values(np.eye(4)) - exact["q"]).max()
    print(f"{case}: the largest error is {error:.4f}")
    assert error < 0.05
    np.testing.assert_allclose(run.policy(np.eye(4)), exact["policy"], atol=0.05)
