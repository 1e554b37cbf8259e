"""Worked values, and exact enumeration of every episode of a tiny MDP."""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy.special import log_softmax, softmax
from tiny_data import episode, learner_and_data

from harness.agents.learner import Learning
from harness.rules import importance_sampling
from harness.rules.objectives import Objective

KEY = jax.random.PRNGKey(0)


@pytest.mark.parametrize(
    ("estimate", "estimates", "divergences"),
    [
        ("naive", [0.2, 1.8, 0.2], [0.530069, 0.515054, 1.329478, 1.572509]),
        ("doubly_robust", [0.5, 2.2, 0.1], [0.645873, 0.643007, 1.347172, 1.700462]),
        ("advantage", [0.284155, 1.815845, -0.115845], [0.572991, 0.555231, 1.330185, 1.612687]),
    ],
)
def test_worked_values(estimate, estimates, divergences):
    q, returns = jnp.array([[0.5, -0.2, 0.1]]), jnp.array([1 - 0.3 * (estimate == "advantage")])
    objective = Objective(estimate=estimate, imputed_return=0.2)
    found = objective.estimates(q, jnp.array([1]), returns, jnp.array([0.5]))
    np.testing.assert_allclose(found, [estimates], atol=1e-6)
    kinds = itertools.product((True, False), ("forward_kl", "backward_kl"))
    values = [Objective(kind, entropy_term=term).divergences(q, found)[0] for term, kind in kinds]
    np.testing.assert_allclose(values, divergences, atol=1e-6)


# Three steps at most, over two states. Action 1 in state 1 ends the episode.
MOVES = np.array([[[0.3, 0.7], [0.9, 0.1]], [[0.5, 0.5], [1.0, 0.0]]])
REWARDS, BEHAVIOUR = np.array([[1.0, -0.5], [0.2, 2.0]]), np.array([[0.3, 0.7], [0.6, 0.4]])


def every_episode(policy, state=0, left=3):
    """Each one's chance, with its (state, action) pairs."""
    for action in range(2):
        if left == 1 or (state, action) == (1, 1):
            yield policy[state, action], [(state, action)]
            continue
        for following in range(2):
            for chance, rest in every_episode(policy, following, left - 1):
                here = policy[state, action] * MOVES[state, action, following]
                yield here * chance, [(state, action), *rest]


CHANCES, PATHS = zip(*every_episode(BEHAVIOUR), strict=True)
EPISODES = [
    episode(np.eye(2)[[*s, 0]], a, REWARDS[s, a], list(BEHAVIOUR[s, a]))
    for s, a in (zip(*path, strict=True) for path in PATHS)
]

BASELINE = ("Objective.baseline = True", "Objective.episodes_per_batch = 2")


class Enumerated:
    def __init__(self, *bindings, chunk_size=2, **more):
        agent, self.data = learner_and_data(EPISODES, *bindings, **more)
        self.learner = dataclasses.replace(agent.learner, chunk_size=chunk_size)
        rng = np.random.default_rng(0)
        self.params, self.frozen = (
            jax.tree.map(lambda x: np.float32(rng.normal(0, 0.5, x.shape)), agent.shapes().params)
            for _ in "ab"
        )
        self._summed = jax.jit(self.learner.summed_gradient)

    def q(self, params):
        return self.learner.network.action_values(params, np.eye(2)[..., None], KEY)

    def gradient(self, *batch, counted=None):
        counted = np.arange(len(batch)) == 0 if counted is None else counted
        _, grads = self._summed(
            self.params, self.frozen, self.data, np.array(batch), counted, 0, KEY
        )
        return np.array(ravel_pytree(grads)[0])

    def gradient_of(self, function):
        """That of a function of the table q, with the network's own derivative left to JAX."""
        q, pull_back = jax.vjp(self.q, self.params)
        q, steps = np.array(q, float), 1e-6 * np.eye(4).reshape(4, 2, 2)
        slopes = [(function(q + step) - function(q - step)) / 2e-6 for step in steps]
        return np.array(ravel_pytree(pull_back(np.float32(slopes).reshape(2, 2)))[0])


close = functools.partial(np.testing.assert_allclose, atol=2e-5)


def true_return(q, gamma):
    return sum(
        chance * sum(gamma**t * REWARDS[pair] for t, pair in enumerate(path))
        for chance, path in every_episode(softmax(q, axis=1))
    )


@pytest.mark.parametrize("estimate", ["naive", "doubly_robust", "advantage"])
def test_each_estimate_has_the_behaviour_policys_values_as_its_mean(estimate):
    objective, q = Objective(estimate=estimate, imputed_return=7.0), np.array([[0.4, -1.0]])
    returns, first = (
        np.array([e.rewards.sum() for e in EPISODES]),
        np.array([p[0][1] for p in PATHS]),
    )
    values = [np.average(returns, weights=np.multiply(CHANCES, first == a)) for a in range(2)]
    pairs = np.array(list(itertools.product(range(len(PATHS)), repeat=2))).T
    baselines = returns[pairs[1]] * (estimate == "advantage")
    actions = first[pairs[0]]
    found = objective.estimates(
        q.repeat(len(actions), 0), actions, returns[pairs[0]] - baselines, BEHAVIOUR[0, actions]
    )
    mean = np.outer(CHANCES, CHANCES).ravel() @ found
    close(mean, values - (estimate == "advantage") * (CHANCES @ returns))


@pytest.mark.parametrize(
    ("kind", "gamma", "is_unbiased"),
    [
        ("per_decision_reinforce", 0.8, True),
        ("weighted_reinforce", 1, False),
        ("reinforce", 1, False),
    ],
)
@pytest.mark.thorough
def test_only_per_decision_reinforce_has_the_true_gradient(kind, gamma, is_unbiased):
    bindings = [f"Objective.kind = '{kind}'", f"Agent.gamma = {gamma}", *BASELINE]
    lab = Enumerated(*bindings)
    truth = lab.gradient_of(lambda q: -true_return(q, gamma))
    alone = sum(chance * lab.gradient(i) for i, chance in enumerate(CHANCES))
    assert (np.abs(alone - truth).max() < 2e-5) == is_unbiased
    assert is_unbiased or np.abs(alone - truth).max() > 0.05 * np.abs(truth).max()
    if is_unbiased:
        agent, lab.data = learner_and_data([*EPISODES, EPISODES[0]], *bindings)
        lab._summed = jax.jit(dataclasses.replace(agent.learner, chunk_size=2).summed_gradient)
        with_baseline = [lab.gradient(i, len(EPISODES)) for i in range(len(EPISODES))]
        close(np.array(CHANCES) @ with_baseline, truth)
        assert not np.allclose(with_baseline[0], lab.gradient(0))


def test_the_variance_identity():
    """With p fixed, only −(π/β) (G − q(a)) ∇ln π(a) depends on what was sampled."""
    q, beta, g = jnp.array([0.5, -0.2, 0.1]), 0.4, 1.7
    objective = Objective(gradient_through_target=False)

    def backward_kl(q, action):
        estimates = objective.estimates(q[None], jnp.array([action]), g, beta)
        return objective.divergences(q[None], estimates)[0]

    pi = softmax(q)
    for action in range(3):
        score = np.eye(3)[action] - pi
        close(jax.grad(backward_kl)(q, action), -pi[action] / beta * (g - q[action]) * score)


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "backward_kl", "estimate": "advantage"},
        {"kind": "forward_kl", "entropy_term": False, "gradient_through_target": False},
        {"kind": "weighted_reinforce"},
    ],
    ids=str,
)
def test_a_batch_in_chunks_has_the_gradient_of_its_formula(settings):
    bindings = [f"Objective.{key} = {value!r}" for key, value in settings.items()]
    bindings += [*BASELINE, "Entropy.tau = 0.3", "KL.weight = 0.7"]
    files = ["gin/batch/backward_kl.gin", "gin/schemes/cvi.gin"]
    lab = Enumerated(*bindings, "Agent.gamma = 0.9", files=files, chunk_size=4)
    batch = [0, next(i for i, path in enumerate(PATHS) if len(path) == 2), len(PATHS) - 2]
    fixed, previous = np.array(lab.q(lab.params), float), log_softmax(lab.q(lab.frozen), axis=1)

    def later(i, t):
        return sum(0.9**u * REWARDS[pair] for u, pair in enumerate(PATHS[i][t:]))

    def loss(q):
        total, log_pi = 0, log_softmax(q, axis=1)
        for i in batch:
            rho = 1
            for t, (s, a) in enumerate(PATHS[i]):
                others = [later(j, t) for j in batch if j != i and t < len(PATHS[j])]
                g, pi = later(i, t) - (np.mean(others) if others else 0), np.exp(log_pi[s])
                rho *= softmax(fixed[s])[a] / BEHAVIOUR[s, a]
                guess = q[s] - pi @ q[s] if "estimate" in settings else fixed[s]
                log_p = log_softmax(guess + np.eye(2)[a] * (g - guess[a]) / BEHAVIOUR[s, a])
                total += {
                    "backward_kl": pi @ (log_pi[s] - log_p),
                    "forward_kl": -np.exp(log_p) @ log_pi[s],
                    "weighted_reinforce": -rho * g * log_pi[s, a],
                }[settings["kind"]]
                total += pi @ (0.3 * log_pi[s] + 0.7 * (log_pi[s] - previous[s]))
        return total

    close(lab.gradient(*batch, counted=np.ones(3, bool)), lab.gradient_of(loss), atol=2e-4)


def test_the_logged_variance_is_that_of_the_episodes_gradients():
    lab = Enumerated()
    state = lab.learner.init(KEY, lab.params)
    logged = jax.jit(lab.learner.gradient_variance)(lab.params, state, lab.data)
    gradients = [lab.gradient(i) for i in range(len(EPISODES))]
    assert logged == pytest.approx(np.var(gradients, axis=0, ddof=1).sum(), rel=1e-4)


def test_a_batch_is_an_even_draw_of_different_episodes():
    agent, data = learner_and_data(EPISODES[:5], "Objective.episodes_per_batch = 3")
    draws = jax.vmap(lambda key: agent.learner._draw(data, key))(jax.random.split(KEY, 5000))
    subsets, counts = np.unique(np.sort(draws), axis=0, return_counts=True)
    assert subsets.tolist() == list(map(list, itertools.combinations(range(5), 3)))
    np.testing.assert_allclose(counts, 500, rtol=0.15)


@pytest.mark.parametrize("kind", ["weighted_reinforce", "per_decision_reinforce"])
@pytest.mark.thorough
def test_weights_over_a_thousand_steps_stay_finite(kind):
    long = episode(np.ones((1001, 2)), [0] * 1000, [1] * 1000, [1e-3] * 1000)
    agent, data = learner_and_data([long, EPISODES[0]], f"Objective.kind = '{kind}'")
    params, _, learner, _ = jax.jit(agent.init)(KEY, KEY, KEY)
    after = jax.jit(agent.learner.learn, static_argnums=0)(4, Learning(params, learner, data))[:2]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))
    for log_ratio in (-7.0, 7.0):
        found = importance_sampling.estimate([np.full(1000, log_ratio)] * 2, [np.ones(1000)] * 2)
        assert np.isfinite(found["per_decision_estimate"])
        assert (found["weighted_estimate"], found["effective_sample_size"]) == (1000, 2)


def test_importance_sampling_recovers_the_true_return():
    q = np.array([[0.4, -1.0], [0.0, 0.5]])
    ratios = log_softmax(q, axis=1) - np.log(BEHAVIOUR)
    drawn = np.random.default_rng(0).choice(len(PATHS), 20_000, p=CHANCES)
    logs = [np.array([ratios[pair] for pair in path]) for path in PATHS]
    found = importance_sampling.estimate(
        [logs[i] for i in drawn], [EPISODES[i].rewards for i in drawn]
    )
    assert found["per_decision_estimate"] == pytest.approx(true_return(q, 1), rel=0.03)
    assert found["weighted_estimate"] == pytest.approx(true_return(q, 1), rel=0.01)
    second_moment = np.dot(CHANCES, [np.exp(2 * x.sum()) for x in logs])
    assert found["effective_sample_size"] == pytest.approx(20_000 / second_moment, rel=0.05)
