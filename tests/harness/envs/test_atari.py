import types

import ale_py
import numpy as np
import pytest

from harness.envs.atari import Atari, AtariEnv
from harness.envs.games import SUITE
from harness.envs.host import copy_seed
from harness.envs.names import Family, identify


def random_steps(env, count, seed=0):
    actions = np.random.default_rng(seed).integers(env.spec.num_actions, size=(count, env.num_envs))
    return [env.step(row) for row in actions]


@pytest.mark.parametrize("game", SUITE)
def test_every_game_loads_and_steps(game):
    assert (identify(game).family, identify(game).name) == (Family.ATARI, game)
    env = AtariEnv(game, 1, 27_000, Atari())
    first = env.reset(seed=0)
    assert (first.shape, first.dtype) == ((1, 84, 84), np.uint8)
    assert any((step.frame != first).any() for step in random_steps(env, 100))


def test_a_cap_of_400_frames_truncates_at_step_100():
    env = AtariEnv("Pong", 1, 100, Atari())
    env.reset(seed=0)
    steps = random_steps(env, 200)
    assert [i + 1 for i, step in enumerate(steps) if step.first[0]] == [100, 200]
    assert not any(step.terminal[0] for step in steps)
    assert steps[99].last_frame is None


def test_an_episode_equals_the_bare_emulator_under_the_published_protocol():
    """Sticky actions, 4 frames a step, raw rewards, no no-ops or FIRE, and all lives played."""
    ale = ale_py.ALEInterface()
    ale.setInt("random_seed", copy_seed(3))
    ale.setFloat("repeat_action_probability", 0.25)
    ale.loadROM(ale_py.roms.get_rom_path("space_invaders"))
    ale.reset_game()
    env = AtariEnv("SpaceInvaders", 1, 27_000, Atari())
    env.reset(seed=3)

    rng, lives, rewards = np.random.default_rng(0), set(), set()
    while not ale.game_over():
        action = rng.integers(env.spec.num_actions, size=1)
        reward = sum(ale.act(ale.getMinimalActionSet()[action[0]]) for _ in range(4))
        step = env.step(action)
        assert (step.reward, step.first, step.terminal) == (reward, *[ale.game_over()] * 2)
        lives.add(ale.lives())
        rewards.add(reward)
    assert lives >= {1, 2, 3}
    assert max(rewards) > 1


@pytest.mark.parametrize("played", [0, 45, 70, 230])
@pytest.mark.thorough
def test_seeds_and_actions_rebuild_the_emulators(played, monkeypatch):
    monkeypatch.setattr(AtariEnv, "reseed_period", 40)
    original, rebuilt = (AtariEnv("Breakout", 3, 170 if played > 99 else 45, Atari()) for _ in "ab")
    original.reset(seed=1)
    random_steps(original, played)
    if played > 99:
        assert len(set(original.snapshot()["log_lengths"])) > 1
    assert rebuilt.restore(original.snapshot()) is None
    np.testing.assert_equal(random_steps(rebuilt, 200, 1), random_steps(original, 200, 1))


def test_no_two_emulators_share_a_seed():
    seeds = {copy_seed(*path) for path in np.ndindex(5, 8, 10)}
    assert len(seeds) == 400
    assert all(0 <= seed < 2**31 for seed in seeds)
    env, games = AtariEnv("Pong", 2, 1000, Atari()), set()
    for seed in (0, 1):  # Sticky actions alone tell these games apart.
        env.reset(seed)
        frames = np.stack([env.step(np.array([2 + i % 2] * 2)).frame for i in range(40)], axis=1)
        games |= {copy.tobytes() for copy in frames}
    assert len(games) == 4


def test_a_score_counter_that_wraps_pays_what_was_won():
    ale = ale_py.ALEInterface()  # The vector environment cannot write to the console's memory.
    ale.setInt("random_seed", 0)
    ale.loadROM(str(ale_py.roms.get_rom_path("asterix")))
    for address, digits in ((0xDE, 0x99), (0xDF, 0x99), (0xE0, 0x50)):
        ale.setRAM(address - 0x80, digits)
    actions = np.random.default_rng(0).choice(ale.getMinimalActionSet(), 300).repeat(10)
    paid = [reward for reward in map(ale.act, actions) if reward][:2]
    assert paid == [999_950, -999_950]

    env, no = AtariEnv("Asterix", 2, 27_000, Atari()), np.zeros(2, bool)
    answer = np.zeros((2, 1, 84, 84)), np.array(paid), no, no, {}
    env._pool = types.SimpleNamespace(ale=types.SimpleNamespace(recv=lambda: answer))
    assert env._receive().reward.cumsum().tolist() == [999_950, 1_000_000]
