"""The identities and bounds, on random MDPs with random errors."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax, xlogy

from harness.rules.penalties import Mellowmax, Tsallis
from harness.rules.regularizers import KL, Averaging, Entropy, Evaluation, Munchausen, Regularizer
from harness.tabular.mdps import MDP
from harness.tabular.solver import Solver

STATES, ACTIONS, ITERATIONS = 5, 3, 60


@st.composite
def mdps(draw, scales=(0.0, 0.05, 1.0), gammas=(0.0, 0.5, 0.9)):
    rng, shape = np.random.default_rng(draw(st.integers(0, 2**32))), (STATES, ACTIONS)
    noise = draw(st.sampled_from(scales)) * rng.normal(0.2, 1, (ITERATIONS, *shape))
    transitions, rewards = rng.dirichlet(np.full(STATES, 0.3), shape), rng.uniform(-1, 1, shape)
    return MDP(transitions, rewards, draw(st.sampled_from(gammas)), np.zeros(shape), noise)


@functools.cache
def _compiled(regularizer, backups, iterations):
    solver = Solver(regularizer, backups, None)

    def run(mdp):
        def step(state, k):
            state, row = solver.iterate(mdp, state, k)
            return state, {**row, "q": state.q, "policy": state.policy}

        start = solver.init(mdp, jax.random.PRNGKey(0))
        return jax.lax.scan(step, start, np.arange(iterations))[1]

    return jax.jit(run)


def run(mdp, regularizer, backups="given", iterations=ITERATIONS):
    with jax.enable_x64(True):
        return jax.tree.map(np.array, _compiled(regularizer, backups, iterations)(mdp))


def unclipped(alpha, tau, **more):
    return Regularizer(Entropy(tau), (Munchausen(alpha, None),), **more)


BOTH = Regularizer(Entropy(0.1), kl=KL(0.4))
ONLY_KL = Regularizer(kl=KL(0.5))
close = functools.partial(np.testing.assert_allclose, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("munchausen", "explicit"),
    [
        (unclipped(0.8, 0.5), BOTH),
        (unclipped(1.0, 0.5), ONLY_KL),
        (unclipped(0.5, 0.2, kl=KL(0.3)), BOTH),
    ],
)
@given(mdps())
def test_unclipped_munchausen_is_kl_with_entropy(munchausen, explicit, mdp):
    implicit, direct = run(mdp, munchausen), run(mdp, explicit)
    close(implicit["policy"], direct["policy"])
    close(implicit["distance"], direct["distance"])
    np.testing.assert_allclose(implicit["bound"], direct["bound"])
    if (direct["policy"] > 1e-300).all():
        offset = (
            implicit["q"]
            - direct["q"]
            - munchausen.alpha * munchausen.tau * np.log(direct["policy"])
        )
        close(np.ptp(offset, axis=(1, 2)), 0)


@given(mdps())
def test_with_full_policy_evaluation_munchausen_matches_entropy_only_evaluation(mdp):
    implicit = run(mdp, unclipped(0.8, 0.5, evaluation=Evaluation(steps="inf")))
    explicit = Regularizer(Entropy(0.1), kl=KL(0.4), evaluation=Evaluation("entropy", "inf"))
    close(implicit["policy"], run(mdp, explicit)["policy"])


FALLING = ((0, 0.5), (30, 0.05))


@pytest.mark.parametrize(
    "explicit",
    [
        BOTH,
        ONLY_KL,
        Regularizer(Entropy(((0, 0.0), (9, 0.0))), kl=KL(FALLING)),
        Regularizer(Entropy(((5, 0.3), (40, 0.0))), kl=KL(FALLING)),
    ],
)
@given(mdps())
def test_averaging_has_the_iterates_of_explicit_kl(explicit, mdp):
    averaged = run(mdp, Regularizer(explicit.entropy, kl=explicit.kl, averaging=Averaging()))
    for name in ("q", "policy"):
        close(averaged[name], run(mdp, explicit)[name])


@given(mdps(scales=[0.0]))
@pytest.mark.thorough
def test_vanishing_kl_is_speedy_q_learning(mdp):
    def bellman(q):
        return mdp.rewards + mdp.gamma * mdp.transitions @ q.max(axis=1)

    speedy = [mdp.initial_q] * 2
    for k in range(ITERATIONS):
        before, q = speedy[-2:]
        rate = 1 / (k + 1)
        speedy.append(
            q + rate * (bellman(before) - q) + (1 - rate) * (bellman(q) - bellman(before))
        )
    limit = run(mdp, Regularizer(kl=KL(1e-9)))
    means = limit["q"].cumsum(axis=0) / np.arange(1, ITERATIONS + 1)[:, None, None]
    close(means, speedy[2:], atol=1e-6)
    greedy = run(mdp, unclipped(1.0, 0.0))["policy"][1:].argmax(axis=-1)
    np.testing.assert_array_equal(greedy, np.argmax(speedy[2:-1], axis=-1))


@given(mdps(gammas=[0.5, 0.8]))
@pytest.mark.thorough
def test_munchausen_widens_the_action_gap(mdp):
    mdp = mdp._replace(noise=None)
    widened = run(mdp, unclipped(0.8, 0.5), "exact", 400)
    soft = run(mdp, Regularizer(Entropy(0.1)), "exact", 400)
    assert widened["action_gap"][-1] == pytest.approx(soft["action_gap"][-1] / 0.2)
    assert widened["distance"][-1] < 1e-9


def bound_from_its_formula(mdp, tau, kl_weight, k):
    gamma, errors = mdp.gamma, mdp.noise[:k]

    def largest(weight):
        return (np.abs(mdp.rewards).max() + weight * np.log(ACTIONS)) / (1 - gamma)

    def discounted(arrays):
        return sum(gamma ** (k - j) * np.abs(x).max() for j, x in enumerate(arrays, 1))

    if not kl_weight:
        return 2 * gamma / (1 - gamma) * (discounted(errors) + gamma**k * largest(tau))
    if not tau:
        return (2 * np.abs(errors.mean(0)).max() + 4 * largest(kl_weight) / k) / (1 - gamma)
    beta = kl_weight / (kl_weight + tau)
    means = [(1 - beta) * sum(beta ** (i - j) * errors[j] for j in range(i + 1)) for i in range(k)]
    series = sum((beta / gamma) ** j for j in range(k + 1))
    start = gamma**k * (1 + (1 - beta) / (1 - gamma)) * series * largest(tau)
    return 2 / (1 - gamma) * discounted(means) + start


@pytest.mark.parametrize("scheme", [Regularizer(), Regularizer(Entropy(0.1)), ONLY_KL, BOTH])
@given(mdps(gammas=[0.5, 0.9]), st.integers(1, ITERATIONS - 1))
def test_the_bounds_follow_their_formulas_and_hold(scheme, mdp, k):
    rows = run(mdp, scheme)
    assert not (rows["distance"] > rows["bound"] + 1e-9).any()
    if scheme == ONLY_KL and np.abs(rows["q"][:k]).max() > abs(mdp.rewards).max() / (1 - mdp.gamma):
        assert np.isnan(rows["bound"][k])
    else:
        expected = bound_from_its_formula(mdp, scheme.tau, scheme.kl_weight, k)
        assert rows["bound"][k] == pytest.approx(expected)


@pytest.mark.parametrize("scheme", [unclipped(0.9, 0.0), unclipped(1.0, 0.0)])
@given(mdps(scales=[0.0, 0.02]))
def test_the_bounds_hold_in_the_limit_of_no_temperature(scheme, mdp):
    rows = run(mdp, scheme)
    assert not (rows["distance"] > rows["bound"] + 1e-9).any()
    assert mdp.noise.any() or np.isfinite(rows["bound"][1:]).all()


@pytest.mark.parametrize("steps", [3, "inf"])
@given(mdps())
def test_repeated_backups_and_the_metrics_match_numpy(steps, mdp):
    tau = 0.2
    rows = run(mdp, Regularizer(Entropy(tau), evaluation=Evaluation(steps=steps)))

    def back_up(q, policy, weight, times):
        for _ in range(times):
            v = (policy * q - weight * xlogy(policy, policy)).sum(axis=1)
            q = mdp.rewards + mdp.gamma * mdp.transitions @ v
        return q

    q = best = plain_best = mdp.initial_q
    for k in range(3):
        policy = softmax(q / tau, axis=1)
        q = back_up(q, policy, tau, 300 if steps == "inf" else steps) + mdp.noise[k]
    for _ in range(300):
        best = back_up(best, softmax(best / tau, axis=1), tau, 1)
        plain_best = mdp.rewards + mdp.gamma * mdp.transitions @ plain_best.max(axis=1)
    plain = back_up(q, policy, 0, 300)
    close(rows["q"][2], q)
    close(rows["distance"][2], np.abs(best - back_up(q, policy, tau, 300)).max())
    close(rows["plain_distance"][2], np.abs(plain_best - plain).max())
    close(rows["train_return"][2], (policy * plain).sum(axis=1).mean())
    close(rows["mean_error"][2], np.abs(mdp.noise[:3].mean(axis=0)).max())
    assert np.isnan(rows["bound"]).all()


@pytest.mark.parametrize(
    "scheme",
    [
        Regularizer(Entropy(((0, 2.0), (9, 0.5)), Mellowmax())),
        Regularizer(Entropy(0.5, Tsallis()), (Munchausen(0.5, None),)),
        Regularizer(Entropy(0.5, Tsallis()), kl=KL(0.01)),
    ],
)
def test_other_penalties_reach_their_own_optimum(scheme):
    rng, shape = np.random.default_rng(0), (STATES, ACTIONS)
    mdp = MDP(rng.dirichlet(np.ones(STATES), shape), rng.random(shape), 0.5, np.zeros(shape))
    rows = run(mdp, scheme, "exact", 100)
    assert rows["distance"][0] > 0.01
    assert rows["distance"][-1] < 1e-9 < 1e-3 < rows["plain_distance"][-1]


def test_a_sampled_backup_reads_one_successor_in_proportion():
    transitions = np.broadcast_to([0.25, 0.0, 0.75], (3, 2, 3))
    mdp = MDP(transitions, np.array([[0.0, 0], [5, 5], [1, 1]]), 1e-3, np.zeros((3, 2)))
    q = run(mdp, Regularizer(), "sampled", 2000)["q"]
    seen = np.round((q[1:] - mdp.rewards) / mdp.gamma, 1)
    assert set(seen.ravel()) == {0, 1}
    assert seen.mean() == pytest.approx(0.75, abs=0.015)
    assert abs(np.corrcoef(seen[:, 0, 0], seen[:, 0, 1])[0, 1]) < 0.08
