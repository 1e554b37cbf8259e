"""The defaults that an environment brings."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from odd_envs import Levers
from tiny_runs import TINY
from tiny_suites import work, write_launch

from harness import api
from harness.config import load as configs
from harness.config import presets, statements
from harness.config.load import load
from harness.errors import RunDivergedError, UserError
from harness.storage import logs, record
from runners import plan

LEVERS = "odd_envs:Levers-v0"


def arguments(**kwargs):
    return f"Environment.kwargs = {kwargs!r}"


@pytest.mark.parametrize(
    ("agent", "env", "kwargs", "preset"),
    [
        ("dqn", "Breakout-MinAtar", {}, "envs/minatar"),
        ("dqn", "MinAtar/Breakout-v0", {}, "envs/minatar"),
        ("m_iqn", "Acrobot-v1", {}, "envs/classic"),
        ("c51", "FrozenLake-v1", {}, "envs/classic"),
        ("dqn", LEVERS, {"shape": (8, 8)}, "envs/minatar"),
        ("c51", LEVERS, {"shape": (96, 96, 3)}, "envs/pixels"),
        ("sac", "Hopper-v5", {}, "envs/mujoco"),
        ("batch/backward_kl", "Pong", {}, "batch/atari"),
    ],
)
def test_the_familys_preset_applies_by_itself(agent, env, kwargs, preset):
    files, bindings = [f"gin/{agent}.gin"], [arguments(**kwargs)]
    alone = load(files, bindings, env=env)
    assert alone.text == load([*files, f"gin/{preset}.gin"], bindings, env=env).text
    assert alone.experiment.runner.clip_rewards == (env == "Pong")
    assert alone.experiment.agent.stack_size == (4 if env == "Pong" else 1)


def test_it_lies_beneath_all_that_the_user_wrote():
    Path("mine.gin").write_text("include 'gin/dqn.gin'\nAdam.learning_rate = 0.5")
    config = load(["mine.gin", "gin/smoke.gin"], ["Runner.clip_rewards = True"], env="CartPole-v1")
    expected = {"Adam.learning_rate": "0.5", "Runner.clip_rewards": "True"}
    expected |= {"Runner.training_steps": "200", "Network.hidden_units": "64"}
    assert expected.items() <= config.settings.items()
    chosen = load(["gin/dqn.gin", "gin/envs/classic.gin"], env="Breakout-MinAtar")
    assert chosen.settings["Agent.epsilon_train"] == "0.01"  # Nothing of minatar.gin shows through.


def test_one_suite_holds_three_families(tmp_path):
    request = plan.Request(["dqn"], envs=["CartPole-v1", "Breakout-MinAtar", "Pong"])
    torsos = [cell.config.settings["Network.torso"] for cell in plan.make(request, tmp_path).cells]
    assert torsos == ["@MLPTorso()", "@MinAtarTorso()", "@NatureTorso()"]


def test_a_named_suite_gives_the_settings_that_its_environments_do(tmp_path):
    agents, envs = ["dqn+noisy", "backward_kl_8"], ["Acrobot-v1", "CartPole-v1", "MountainCar-v0"]
    named, listed = (
        [cell.config.text for cell in plan.make(plan.Request(agents, **more), tmp_path).cells]
        for more in ({"suite": "classic"}, {"envs": envs})
    )
    assert named == listed
    assert "Agent.epsilon_decay_period = None" in named[0]


@pytest.mark.thorough
def test_large_rewards_are_learned_as_they_are():
    quick = [
        "Runner.num_iterations = 1",
        "Runner.training_steps = 400",
        "Adam.learning_rate = 0.02",
    ]
    bindings = [*quick, "Agent.min_replay_history = 50", arguments(shape=(8, 8))]
    run = api.load(api.train("gin/dqn.gin", bindings, env=LEVERS))
    np.testing.assert_allclose(run.action_values(np.ones((8, 8))), [2, 50], atol=0.5)


@pytest.mark.parametrize(
    ("shape", "is_first"),
    [
        *(((4, 84, 84), True), ((3, 210, 160), True), ((17, 8, 8), True), ((4, 9, 9, 3), True)),
        *(((84, 84, 4), False), ((210, 160, 3), False), ((7, 7, 20), False), ((6, 7, 42), False)),
        *(((10, 10, 10), False), ((84, 84), False), ((5,), False)),
    ],
)
def test_channels_are_told_from_height_and_width(shape, is_first):
    assert presets.has_channels_first(shape) == is_first


@pytest.mark.thorough
def test_a_picture_with_its_channels_first_is_the_same_picture():
    picture, values = np.random.default_rng(0).integers(0, 256, (24, 24, 4)), []
    for seen in (picture, np.moveaxis(picture, -1, 0)):
        bindings = [*TINY, "Runner.num_iterations = 1", "Agent.min_replay_history = 500"]
        run = api.load(
            api.train("gin/dqn.gin", [*bindings, arguments(shape=seen.shape)], env=LEVERS)
        )
        assert run.params["Conv_0"]["kernel"].shape == (8, 8, 4, 32)
        values.append(run.action_values(seen))
    np.testing.assert_allclose(*values, rtol=1e-5)


@pytest.mark.thorough
def test_returns_past_a_support_that_nobody_chose_stop_the_run():
    bindings = [*TINY, arguments(pay=(150.0, 500.0))]
    with pytest.raises(RunDivergedError, match=r"from 150 to 500.*CategoricalHead.vmax = 750"):
        api.train("gin/c51.gin", bindings, env=LEVERS)
    for vmax, share in ((100, 1), (750, 0)):
        run = api.train("gin/c51.gin", [*bindings, f"CategoricalHead.vmax = {vmax}"], env=LEVERS)
        assert logs.read_metrics(run)[-1]["clipped_target_share"] == pytest.approx(share)


@pytest.mark.thorough
def test_the_support_holds_discounted_returns():
    bindings = [*TINY, "Runner.num_iterations = 1", "Agent.gamma = 0.9"]
    api.train("gin/c51.gin", [*bindings, arguments(pay=(10, 10), length=500)], env=LEVERS)
    with pytest.raises(RunDivergedError, match="from 20 to 200,"):
        api.train("gin/c51.gin", [*bindings, arguments(pay=(20, 20), length=500)], env=LEVERS)


def _as_the_first_release_left_it(run):
    saved = json.loads((run / record.FILE_NAME).read_text())
    del saved["has_own_defaults"], saved["code"]
    for key in ("Environment.kwargs", "Environment.wrappers", "Network.channels_first"):
        del saved["settings"][key]
    (run / record.FILE_NAME).write_text(json.dumps(saved))


@pytest.mark.thorough
def test_a_run_from_before_the_presets_goes_on_as_it_began(caplog, tmp_path):
    bindings = [*TINY, "Network.torso = @MLPTorso()", "Runner.num_iterations = 1"]
    read = [s for text in bindings for s in statements.read_binding(text)]
    read += configs.flag_bindings(env="Walk-v0")
    earlier = configs.assemble([statements.read_file("gin/dqn.gin")], read, True)
    Path("config.gin").write_text(earlier.text)
    run = api.train("config.gin", base_dir=f"runs/dqn-{earlier.fingerprint}/Walk-v0/seed0")
    longer = [*bindings, "Runner.num_iterations = 2"]
    with pytest.raises(UserError, match="other settings"):  # It is a new run with chosen settings.
        api.train("gin/dqn.gin", longer, env="Walk-v0", base_dir=run)

    _as_the_first_release_left_it(run)
    assert api.train("gin/dqn.gin", longer, env="Walk-v0") == run
    assert "keeps the settings that it recorded" in caplog.text
    assert record.read(run).settings["Runner.clip_rewards"] == "True"
    assert len(logs.read_metrics(run)) == 2

    (tmp_path / "suite/dqn/Walk-v0").mkdir(parents=True)
    run.rename(tmp_path / "suite/dqn/Walk-v0/seed0")
    request = plan.Request(["dqn"], None, ["Walk-v0"], "0-1", gin_bindings=longer)
    work(write_launch(tmp_path / "suite", plan.make(request, tmp_path / "suite")))
    assert record.read(tmp_path / "suite/dqn/Walk-v0/seed1").settings["Agent.stack_size"] == "4"


def test_a_users_own_cartpole_is_not_taken_for_gymnaxs(monkeypatch):
    own = gymnasium.envs.registration.EnvSpec("CartPole-v1", Levers)
    monkeypatch.setitem(gymnasium.registry, "CartPole-v1", own)
    with pytest.raises(UserError, match="means gymnax's environment, but your code has registered"):
        load(["gin/dqn.gin"], env="CartPole-v1")
    assert load(["gin/dqn.gin"], env="odd_envs:CartPole-v1").experiment.family == "gymnasium"
