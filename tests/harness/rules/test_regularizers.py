import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.rules.backup import regularized_backup
from harness.rules.regularizers import Entropy, Munchausen, Regularizer

MUNCHAUSEN = Regularizer(Entropy(), Munchausen())

action_values = st.lists(st.floats(-50, 50, width=32), min_size=4, max_size=4).map(jnp.array)


def worked_backup(q_t, discount):
    q_tm1, a_tm1, r_t = jnp.array([[1, 0.97]]), jnp.array([1]), jnp.ones(1)
    return regularized_backup(MUNCHAUSEN, q_tm1, a_tm1, r_t, jnp.array([discount]), q_t)


def test_worked_bonus():
    assert MUNCHAUSEN(jnp.array([1, 0.97])).bonus[1] == pytest.approx(-0.035458, abs=1e-6)


@pytest.mark.parametrize(("discount", "target"), [(0.99, 2.953846), (0.0, 0.964542)])
def test_worked_scalar_target(discount, target):
    q_t = jnp.array([[2, 1.97]])
    backup = worked_backup(q_t, discount)
    np.testing.assert_allclose(backup.policy_t, [[0.731059, 0.268941]], atol=2e-6)
    assert backup.expected(q_t[..., None]).item() == pytest.approx(target, abs=2e-6)


def test_worked_quantile_targets():
    z_t = jnp.array([[[0.2, 0.5, 0.9, 1.4], [0.1, 0.6, 0.8, 1.38]]])
    targets = worked_backup(z_t.mean(-1), 0.99).expected(z_t)
    np.testing.assert_allclose(targets, [[1.153208, 1.503459, 1.846208, 2.362508]], atol=2e-6)


def test_greedy_shares_ties_and_shifts_nothing():
    policy, shift, bonus = Regularizer()(jnp.array([3.0, 1.0, 3.0]))
    assert policy.tolist() == [0.5, 0, 0.5]
    assert shift.tolist() == bonus.tolist() == [0, 0, 0]


@pytest.mark.parametrize(("clip_min", "bonus"), [(-1.0, -0.5), (None, -2.5)])
def test_advantage_learning_is_munchausen_at_zero_temperature(clip_min, bonus):
    terms = Regularizer(Entropy(0.0), Munchausen(0.5, clip_min))(jnp.array([7.0, 2.0]))
    assert terms.bonus.tolist() == [0, bonus]


def test_the_shift_is_never_clipped():
    assert MUNCHAUSEN(jnp.array([7.0, 2.0])).shift[1] == pytest.approx(5)


@given(action_values, st.sampled_from([1e-3, 0.03, 1.0, 20.0]))
def test_the_soft_value_is_the_log_sum_exp(q, tau):
    policy, shift, _ = Regularizer(Entropy(tau))(q)
    expected = tau * np.logaddexp.reduce(np.array(q, float) / tau)
    assert policy.sum() == pytest.approx(1, abs=1e-6)
    assert (policy * (q + shift)).sum() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("tau", [0.0, 1e-8, 0.03])
def test_policies_survive_fusion_with_what_computes_the_values(tau):
    x = jax.random.normal(jax.random.key(0), (1000, 6))
    terms = jax.jit(lambda x: Regularizer(Entropy(tau), Munchausen())(x * 1e4 / 3 + 0.1))(x)
    np.testing.assert_allclose(terms.policy.sum(-1), 1, atol=1e-6)
    assert np.isfinite(terms.shift).all()
