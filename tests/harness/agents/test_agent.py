import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_runs import tiny_config

from harness.agents import building
from harness.agents.learner import Learning
from harness.envs.step import Spec, Step

SPEC = Spec((1,), np.dtype(np.float32), num_actions=2)
KEYS = jax.random.split(jax.random.PRNGKey(0), 3)


def build(*bindings, agent="dqn"):
    built = building.for_training(tiny_config(*bindings, agent=agent).experiment, SPEC)
    return built, jax.jit(built.init)(*KEYS)


def observe(agent, state, *steps):
    for step in steps:
        actor, replay = jax.jit(agent.observe)(state.params, state.actor, state.replay, step)
        state = state._replace(actor=actor, replay=replay)
    return state


def step(frame, reward=0.0, ended=False, terminal=False, last=None):
    frames = np.float32([[[frame]], [[frame if last is None else last]]])
    return Step(frames[0], np.float32([reward]), np.array([ended]), np.array([terminal]), frames[1])


def linear_values(params, slopes):
    """Weights under which q(s, a) = slopes[a] · s."""
    params = jax.tree.map(jnp.zeros_like, params)
    for name in ("Dense_0", "hidden"):
        params[name]["kernel"] = params[name]["kernel"].at[0, 0].set(1)
    params["output"]["kernel"] = params["output"]["kernel"].at[:, 0].set(jnp.array(slopes))
    return params


@pytest.mark.parametrize(("terminal", "target"), [(False, 6), (True, 1)])
@pytest.mark.thorough
def test_a_time_limit_bootstraps_from_the_true_last_observation(terminal, target):
    agent, state = build("Agent.gamma = 0.5")
    opening = SPEC.opening(np.zeros((1, 1), np.float32))
    state = observe(agent, state, opening, step(100, 1, ended=True, terminal=terminal, last=10))
    params = linear_values(state.params, [1.0, 1.0])
    batch = agent.learner.replay.sample(state.replay, KEYS[0], 16)
    _, (losses, *_) = agent.learner.model.losses(params, params, batch, KEYS[0], 0)
    np.testing.assert_array_equal(losses, target**2)


@pytest.mark.parametrize(("clip", "seen"), [(True, [1, 1, -1]), (False, [5, 30, -10])])
def test_the_learner_sees_clipped_rewards(clip, seen):
    agent, state = build(f"Runner.clip_rewards = {clip}")
    opening = SPEC.opening(np.zeros((1, 1), np.float32))
    state = observe(agent, state, opening, step(1, 5), step(2, 30), step(3, -10))
    assert agent.learner.replay.gather(state.replay, jnp.arange(3)).r_t.tolist() == seen


@pytest.mark.parametrize(("acting", "share"), [("greedy", 0.9), ("sample", 0.8 * 0.731059 + 0.1)])
def test_acting_follows_the_policy_mixed_with_epsilon(acting, share):
    config = tiny_config(f"Agent.acting = '{acting}'", "Agent.epsilon_eval = 0.2", agent="m_dqn")
    agent = building.for_evaluation(config.experiment, SPEC, num_envs=20_000)
    state = jax.jit(agent.init)(*KEYS)
    state = state._replace(params=linear_values(state.params, [0.97, 1.0]))
    state = observe(agent, state, SPEC.opening(np.ones((20_000, 1), np.float32)))
    assert state.actor.actions.mean() == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_target_changes_only_when_refreshed(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    agent, state = build("Agent.update_period = 10", "Agent.target_update_period = 25")
    state = observe(agent, state, SPEC.opening(np.ones((1, 1), np.float32)), step(2, 1))
    params, learner, replay = state.params, state.learner, state.replay
    update, expected = jax.jit(lambda *parts: agent.learner.learn(1, Learning(*parts))), params
    for at_step in range(30, 110, 10):
        params, learner, replay = update(params, learner, replay)
        expected = params if at_step in (50, 70, 100) else expected
        jax.tree.map(np.testing.assert_array_equal, learner.target_params, expected)
    assert learner.refreshes == 3


@pytest.mark.thorough
def test_runs_can_be_batched_without_affecting_each_other():
    agent, _ = build(agent="rainbow")

    def one_update(keys):
        state = observe(agent, agent.init(*keys), SPEC.opening(jnp.ones((1, 1))), *[step(2, 1)] * 4)
        return agent.learner.learn(1, Learning(state.params, state.learner, state.replay)).params

    keys = jax.random.split(KEYS[0], (2, 3))
    together, alone = jax.jit(jax.vmap(one_update))(keys), jax.jit(one_update)(keys[1])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a[1], b, atol=1e-6), together, alone)
