"""pgx's games as regrl plays them, beside the original package."""

import copy
import sys

import gymnasium
import jax
import minatar
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from tiny_runs import TINY, assert_same_run

from harness import api
from harness.config.load import load
from harness.data import collection, minari_format
from harness.envs import names
from harness.envs.pgx_env import PgxEnv
from harness.errors import UserError
from harness.host import device
from harness.rules.optimizers import RMSProp
from harness.storage import record
from harness.train import new_datasets
from runners import grid

LIMIT = names.DEFAULT_STEP_LIMIT
slow = pytest.mark.slow


def original(title, seed=0, **options):
    game = minatar.Environment(names.MINATAR_GAMES[title], **options)
    game.seed(seed)
    game.reset()
    return game


def play(env, actions):
    """The steps of these actions [ticks, copies], stacked."""
    world, _ = jax.jit(env.reset)(env.keys(0))
    _, steps = jax.jit(lambda *both: jax.lax.scan(env.step, *both))(world, actions)
    return jax.tree.map(np.asarray, steps)


@pytest.mark.parametrize("title", names.MINATAR_GAMES)
def test_frames_and_actions_are_the_originals(title):
    theirs = original(title)
    full, minimal = (PgxEnv(f"MinAtar/{title}-v{n}", 1, LIMIT).spec for n in (0, 1))
    assert (full.frame_shape, full.frame_dtype) == (theirs.state().shape, theirs.state().dtype)
    assert (full.num_actions, minimal.num_actions) == (6, len(theirs.minimal_action_set()))


def random_play(title, count):
    """The return and length of each episode, [count, 2]: ours, and then the original's."""
    env = PgxEnv(f"MinAtar/{title}-v0", 50, LIMIT)
    _, episodes = collection.collect(env, env.name, collection.uniform(env.spec), count, seed=0)
    game, rng, theirs = original(title), np.random.default_rng(0), np.zeros((count, 2))
    for totals in theirs:
        game.reset()
        has_ended = False
        while not has_ended:
            reward, has_ended = game.act(rng.integers(6))
            totals += reward, 1
    assert all(episode.terminated for episode in episodes)
    return np.array([(e.rewards.sum(), len(e.rewards)) for e in episodes]), theirs


@slow
@pytest.mark.parametrize("title", names.MINATAR_GAMES)
def test_random_play_has_the_originals_return_and_length(title):
    ours, theirs = random_play(title, count := 200 if title == "Freeway" else 10_000)
    error = np.sqrt((ours.var(axis=0) + theirs.var(axis=0)) / count)
    print(title, ours.mean(axis=0), theirs.mean(axis=0), "±", error)  # For the manual's table.
    assert (abs(ours.mean(axis=0) - theirs.mean(axis=0)) <= 3 * error).all()


def after(game, action, seed):
    """A copy of the original's game after this action, with its reward."""
    rng, game.random = game.random, None  # Slow to copy.
    later = copy.deepcopy(game)
    game.random = later.random = rng
    rng.seed(seed)
    return later, later.act(action)[0]


def survives(game, action, depth):
    later, _ = after(game, action, 0)
    return not later.terminal and (
        not depth or any(survives(later, a, depth - 1) for a in range(6))
    )


def following(game, action, step):
    """The original's game after the same step, if any of its random draws leads there."""
    for seed in range(3000):
        later, reward = after(game, action, seed)
        is_alike = (reward, later.terminal) == (step.reward[0], step.terminal[0])
        if is_alike and np.array_equal(later.state(), step.last_frame[0]):
            return later
    return None


def is_known_difference(game, step):
    """The two that the manual names. In the second, a submarine is hit just as it fires."""
    is_firing = any(submarine[4] == 0 for submarine in getattr(game, "e_subs", ()))
    return getattr(game, "oxygen", 1) <= 0 or (is_firing and step.reward[0] > 0)


@pytest.mark.parametrize(
    ("title", "ticks"),
    [
        ("SpaceInvaders", 400),
        pytest.param("SpaceInvaders", 10_000, marks=slow),
        pytest.param("Seaquest", 10_000, marks=slow),
        pytest.param("Asterix", 10_000, marks=slow),
    ],
)
def test_every_step_of_a_careful_player_is_one_that_the_original_can_take(title, ticks):
    """Random play dies too soon to meet a second bullet."""
    env = PgxEnv(f"MinAtar/{title}-v0", 1, LIMIT, sticky_action_prob=0)
    (world, _), advance = env.reset(env.keys(0)), jax.jit(env.step)
    game, rng, followed = original(title).env, np.random.default_rng(0), 0
    for _ in range(ticks):
        choices = rng.permutation(6)
        action = next((a for a in choices if game and survives(game, a, depth=2)), choices[0])
        world, step = advance(world, np.array([action], np.int32))
        if game:
            before, game = game, following(game, action, step := jax.device_get(step))
            assert game or is_known_difference(before, step)
            followed += 1
        if step.first[0]:
            game = original(title).env
    assert followed > 0.9 * ticks


@pytest.mark.thorough
def test_actions_stick_a_tenth_of_the_time_and_a_cpus_lone_copy_plays_as_a_gpus(monkeypatch):
    left_and_right = np.resize(np.int32([1, 3]), (4000, 1))
    steps = play(PgxEnv("MinAtar/Breakout-v0", 1, LIMIT), left_and_right)
    paddle, led_to = (f[:, 0, 9, :, 0].argmax(axis=1) for f in (steps.frame, steps.last_frame))
    is_against = (led_to[1:] - paddle[:-1]) * (left_and_right[1:, 0] - 2) < 0
    # After one that stuck, the next action is the same as it.
    assert is_against.mean() == pytest.approx(0.1 / 1.1, abs=0.015)
    monkeypatch.setattr(device, "is_cpu", lambda: False)
    np.testing.assert_equal(play(PgxEnv("MinAtar/Breakout-v0", 1, LIMIT), left_and_right), steps)


@pytest.mark.thorough
def test_freeways_own_clock_is_terminal_and_a_step_limit_is_not():
    name, waiting = "MinAtar/Freeway-v1", np.zeros((2600, 1), np.int32)
    whole = play(PgxEnv(name, 1, names.identify(name).step_limit), waiting)
    assert np.flatnonzero(whole.first).tolist() == np.flatnonzero(whole.terminal).tolist() == [2500]
    cut = play(PgxEnv(name, 1, 1000), waiting)
    assert np.flatnonzero(cut.first).tolist() == [999, 1999]
    assert not cut.terminal.any()
    np.testing.assert_array_equal(cut.last_frame[:1000], whole.frame[:1000])
    assert (cut.frame[999] != cut.last_frame[999]).any()


def test_the_two_kinds_keep_their_ids_and_their_data_apart(tmp_path):
    found = [names.identify(name) for name in ("minatar/breakout-v0", "Breakout-MinAtar")]
    assert [(one.family, one.name) for one in found] == [
        ("pgx", "MinAtar/Breakout-v0"),
        ("gymnax", "Breakout-MinAtar"),
    ]
    suite = grid.suite("minatar").environments
    assert [names.identify(name).family for name in suite] == ["pgx"] * 5
    made = new_datasets.at_random("MinAtar/Breakout-v1", new_datasets.Amount(2, 0, 6))
    minari_format.write(tmp_path / "data", *made)
    with pytest.raises(UserError, match="MinAtar/Breakout-v1"):  # The spaces are the same.
        api.train("gin/batch/reinforce.gin", "Dataset.path = 'data'", env="Breakout-MinAtar")


def test_the_original_package_still_runs_for_those_who_register_it(monkeypatch):
    name = "MinAtar/Breakout-v0"
    spec = EnvSpec(name, "minatar.gym:BaseEnv", kwargs={"game": "breakout"})
    monkeypatch.setitem(gymnasium.registry, name, spec)
    assert load(["gin/dqn.gin"], env=name).experiment.family == "gymnasium"


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Environment.kwargs = {'ramping': False}", "no argument ramping. It has sticky_action_p"),
        ("Environment.kwargs = {'sticky_action_prob': 2}", "a number from 0 to 1, not 2"),
        ("Environment.wrappers = ['a.B']", r"is pgx's, which is compiled and takes no wrappers\.$"),
        ("Environment.name = 'MinAtar/Breakout-v2'", "Did you mean.*MinAtar/Breakout-v"),
    ],
)
def test_bad_settings_are_refused_before_a_folder_is_written(binding, message, tmp_path):
    with pytest.raises(UserError, match=message):
        api.train("gin/minatar_dqn.gin", binding, base_dir="run")
    assert not (tmp_path / "run").exists()


def test_without_the_extra_only_the_original_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "pgx", None)
    with pytest.raises(UserError, match=r'^MinAtar/Breakout-v0 needs pgx.*"\.\[minatar\]"$'):
        load(["gin/minatar_dqn.gin"])
    assert load(["gin/minatar_dqn.gin"], env="Breakout-MinAtar").experiment.family == "gymnax"


def test_young_and_tians_optimizer_adds_its_constant_outside_the_root():
    optimizer = load(["gin/minatar_dqn.gin"]).experiment.agent.optimizer
    assert isinstance(optimizer, RMSProp)
    state, mean, square = optimizer.init(np.zeros(4, np.float32)), 0, 0
    for gradient in np.random.default_rng(0).normal(0, 0.05, (5, 4)).astype(np.float32):
        update, state = optimizer.update(gradient, state, None)
        mean, square = 0.95 * mean + 0.05 * gradient, 0.95 * square + 0.05 * gradient**2
        expected = -2.5e-4 * gradient / (np.sqrt(square - mean**2) + 0.01)
        np.testing.assert_allclose(update, expected, rtol=1e-4)


@slow
def test_young_and_tians_dqn_resumes_exactly_and_is_evaluated(tmp_path):
    def train(folder, *more):
        bindings = [*TINY, "Runner.evaluation_steps = 20", *more]
        return api.train("gin/minatar_dqn.gin", bindings, base_dir=tmp_path / folder)

    train("resumed", "Runner.num_iterations = 1")
    assert_same_run(run := train("resumed"), train("unbroken"))
    assert "pgx" in record.read(run).versions
    api.load(run).evaluate(2, video="game.gif")
    assert (tmp_path / "game.gif").stat().st_size
