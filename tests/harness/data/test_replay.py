import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.agents.agent import Actor
from harness.agents.value_model import ValueModel
from harness.config import settings
from harness.data.replay import Replay
from harness.envs.step import Spec, Step
from harness.networks.torsos import MLPTorso
from harness.networks.value_network import ValueNetwork
from harness.rules.heads import ScalarHead
from harness.rules.regularizers import Regularizer

GOES_ON, TERMINAL, CUT_OFF = range(3)


@functools.cache
def parts(copies, ring, stack, horizon, has_last_frame, prioritized=False):
    spec = Spec((3,), np.dtype(np.uint8), 5, has_last_frame)
    replay = Replay(spec, copies, ring, stack, horizon, 0.5, prioritized)
    network = ValueNetwork(MLPTorso(()), 1, ScalarHead(), 5)
    model = ValueModel(settings.Agent(), network, Regularizer())
    actor = Actor(spec, copies, stack, model, is_training=True)
    key = jax.random.PRNGKey(0)
    act = functools.partial(jax.jit(actor.act), network.initial_params(key, actor.init(key).stack))
    return replay, jax.jit(replay.add), jax.jit(replay.gather), actor.init(key), act


def play(endings, rewards, *, ring=64, stack=1, horizon=1, has_last_frame=True, prioritized=False):
    """Plays a script [ticks, copies] whose frames are (copy, episode, step).

    Returns the replay, its state, all that can be sampled, and what the actor saw and did.
    """
    endings, rewards = np.array(endings), np.array(rewards, np.float32)
    copies = endings.shape[1]
    replay, add, gather, actor, act = parts(
        copies, ring, stack, horizon, has_last_frame, prioritized
    )
    frames = np.array([[copy + 1, 1, 0] for copy in range(copies)], np.uint8)
    step, state, history = replay.spec.opening(frames), replay.init(), {}
    state, actor = add(state, actor.actions, step), act(actor, step)
    for ending, reward in zip(endings, rewards, strict=True):
        for copy, (seen, action) in enumerate(zip(*map(np.array, actor[:2]), strict=True)):
            history[tuple(frames[copy].tolist())] = seen, action, reward[copy], ending[copy]
        last = frames + np.uint8([0, 0, 1])
        frames = np.where(
            ending[:, None], (frames + np.uint8([0, 1, 0])) * np.uint8([1, 1, 0]), last
        )
        step = Step(
            frames, reward, ending > 0, ending == TERMINAL, last if has_last_frame else None
        )
        state, actor = add(state, actor.actions, step), act(actor, step)
    everything = jax.tree.map(np.array, gather(state, jnp.arange(copies * ring)))
    return replay, state, jax.tree.map(lambda x: x[everything.weights > 0], everything), history


def one_copy(endings, rewards, **options):
    return play(np.array(endings)[:, None], np.array(rewards)[:, None], **options)


@pytest.mark.parametrize("has_last_frame", [True, False])
@pytest.mark.parametrize(("stack", "horizon"), [(1, 1), (4, 1), (4, 3)])
@given(st.lists(st.tuples(*[st.sampled_from([0, 0, 0, 1, 2])] * 2), min_size=1, max_size=60))
def test_every_transition_is_one_that_was_played(has_last_frame, stack, horizon, endings):
    ring, rewards = 17, np.arange(2 * len(endings)).reshape(-1, 2)
    options = {"ring": ring, "stack": stack, "horizon": horizon, "has_last_frame": has_last_frame}
    _, state, batch, history = play(endings, rewards, **options)

    starts = [tuple(s_tm1[:, -1].tolist()) for s_tm1 in batch.s_tm1]
    assert len(set(starts)) == len(starts)
    for (copy, episode, time), s_tm1, a_tm1, r_t, discount_t, s_t in zip(
        starts, *batch[:5], strict=True
    ):
        seen, action, _, _ = history[copy, episode, time]
        np.testing.assert_array_equal(s_tm1, seen)
        assert a_tm1 == action
        total, length, ending = 0.0, 0, GOES_ON
        while length < horizon and ending == GOES_ON:
            _, _, reward, ending = history[copy, episode, time + length]
            if ending == CUT_OFF and not has_last_frame:
                break
            total, length = total + 0.5**length * reward, length + 1
            seen = np.column_stack([seen[:, 1:], [copy, episode, time + length]])
        assert length > 0
        assert (r_t, discount_t) == (total, 0 if ending == TERMINAL else 0.5**length)
        if ending != TERMINAL:
            np.testing.assert_array_equal(s_t, seen)

    # Nothing is missing either, but for the oldest and the newest few rows.
    for copy in (1, 2):
        rows = []
        for frame, (*_, ending) in history.items():
            if frame[0] == copy:
                lost = ending == CUT_OFF and not has_last_frame
                rows += [None] if lost else [frame] + [None] * int(ending != GOES_ON)
        rows.append(None)
        assert len(rows) == state.written[copy - 1]
        expected = set(rows[-(ring - stack + 1) : -horizon]) - {None}
        assert {start for start in starts if start[0] == copy} == expected


def test_eight_steps_hold_exactly_one_terminal_transition():
    _, _, batch, _ = one_copy([GOES_ON] * 7 + [TERMINAL], range(1, 9), stack=4)
    assert batch.r_t.tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
    assert batch.discount_t.tolist() == [0.5] * 7 + [0]


@pytest.mark.parametrize(("ending", "factor"), [(CUT_OFF, 0.25), (TERMINAL, 0)])
def test_an_n_step_window_stops_at_the_end_of_its_episode(ending, factor):
    _, _, batch, _ = one_copy([GOES_ON, ending, GOES_ON, GOES_ON], [1, 2, 1000, 1000], horizon=3)
    assert (batch.r_t[0], batch.discount_t[0]) == (2, factor)
    assert batch.r_t.max() < 1000  # The second episode's window is not complete yet.


def test_an_empty_replay_gives_no_weight_to_anything():
    replay, state, _, _ = one_copy([CUT_OFF] * 3, [1] * 3, has_last_frame=False)
    assert not replay.sample(state, jax.random.key(0), 4).weights.any()


@pytest.mark.parametrize("prioritized", [True, False])
@pytest.mark.thorough
def test_priorities_follow_dopamine(prioritized):
    replay, state, _, _ = one_copy([GOES_ON] * 2, [0, 0], prioritized=prioritized)
    state = replay.reprioritize(state, replay.gather(state, jnp.arange(2)), jnp.array([1.0, 256.0]))
    frame, no = np.zeros((1, 3), np.uint8), np.zeros(1, bool)
    state = replay.add(state, jnp.zeros(1, int), Step(frame, np.zeros(1), no, no, frame))

    priorities = np.array([1, 16, 16] if prioritized else [1, 1, 1])
    np.testing.assert_allclose(replay.gather(state, jnp.arange(3)).weights, priorities**-0.5)
    shares = np.bincount(replay.sample(state, jax.random.key(0), 10_000).rows) / 10_000
    np.testing.assert_allclose(shares, priorities / priorities.sum(), atol=0.015)
