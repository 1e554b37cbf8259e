import csv
import json
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_runs import assert_same_run, command, train

from harness import api
from harness.errors import RunFailedError, UserError
from harness.storage import record
from harness.storage.checkpoints import CheckpointStore
from harness.storage.logs import read_metrics


def episodes(run, phase="train"):
    with (run / "episodes.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["phase"] == phase]


def test_the_run_folder(tmp_path):
    run = train(tmp_path / "a run é", agent="m_dqn", seed=3, label="=1+1 'x'")
    header = (
        "iteration,agent_steps,frames,train_return,train_episodes,eval_return,eval_episodes,loss"
    )
    assert (run / "metrics.csv").read_text().startswith(header)
    rows = read_metrics(run)
    assert [(row["iteration"], row["agent_steps"]) for row in rows] == [
        (0, 120),
        (1, 240),
        (2, 360),
    ]
    for row in rows:
        own = [float(e["return"]) for e in episodes(run) if int(e["iteration"]) == row["iteration"]]
        assert (row["train_episodes"], row["train_return"]) == (
            len(own),
            pytest.approx(np.mean(own)),
        )

    saved = json.loads((run / "run.json").read_text())
    expected = {"format_version": 1, "label": "=1+1 'x'", "environment": "Walk-v0", "seed": 3}
    expected |= {"protocol": "reference", "device": "cpu", "state": "finished", "agent_steps": 360}
    assert saved.items() >= expected.items()
    assert {"jax", "ale-py", "regrl"} < saved["versions"].keys()

    curve = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("train_return")
    assert [(point.step, point.value) for point in curve] == [
        (row["agent_steps"], pytest.approx(row["train_return"])) for row in rows
    ]


@pytest.mark.thorough
def test_default_folders_tell_settings_and_seeds_apart(tmp_path):
    runs = [
        train(None, label="../up"),
        train(None, label="../up", seed=1),
        train(None, "Agent.gamma = 0.5", label="../up"),
    ]
    assert len(set(runs)) == 3
    assert runs[0].parent == runs[1].parent
    assert all(run.resolve().is_relative_to(tmp_path / "runs") for run in runs)
    assert read_metrics(runs[0]) != read_metrics(runs[1])
    assert train(None, "Runner.num_iterations = 4", label="../up") == runs[0]


@pytest.mark.thorough
def test_copies_keep_their_episodes_apart_and_resets_count_toward_nothing(tmp_path):
    bindings = [
        "Environment.num_envs = 2",
        "Scripted.lengths = (3, 5)",
        "Runner.num_iterations = 1",
    ]
    run = train(tmp_path / "run", *bindings, env="Scripted-v0")
    lengths = [(int(e["length"]), float(e["return"])) for e in episodes(run)]
    assert sorted(lengths) == [(3, 3)] * 20 + [(5, 5)] * 12
    assert read_metrics(run)[0]["updates"] == len(range(30, 121, 2))


def test_the_log_holds_raw_returns(tmp_path):
    bindings = ["Scripted.lengths = (3,)", "Scripted.rewards = ((5, 30, -10),)"]
    run = train(tmp_path / "run", *bindings, "Runner.clip_rewards = True", env="Scripted-v0")
    assert {row["train_return"] for row in read_metrics(run)} == {25}


def test_an_iteration_without_episodes_or_updates_has_empty_values(tmp_path):
    bindings = ["Scripted.lengths = (200,)", "Agent.min_replay_history = 121"]
    run = train(tmp_path / "run", *bindings, env="Scripted-v0")
    rows = read_metrics(run)
    assert [row["train_return"] for row in rows] == [None, 200, None]
    assert [row["loss"] is None for row in rows] == [True, False, False]
    assert "\n0,120,120,,0,,0,," in (run / "metrics.csv").read_text()


def test_the_logged_loss_is_the_iterations_own_mean(tmp_path):
    run = train(tmp_path / "three")
    merged = train(tmp_path / "one", "Runner.num_iterations = 1", "Runner.training_steps = 360")
    rows = read_metrics(run)
    counts = np.diff([0] + [row["updates"] for row in rows])
    mean = np.average([row["loss"] for row in rows], weights=counts)
    assert read_metrics(merged)[0]["loss"] == pytest.approx(mean, rel=1e-6)


@pytest.mark.parametrize(
    ("env", "copies"),  # With 15 copies, ticks have one update and two by turns.
    [*(("Walk-v0", n) for n in (1, 3, 15, 25)), ("CartPole-v1", 3), ("CartPole-v1", 15)],
)
@pytest.mark.thorough
def test_updates_and_refreshes_do_not_depend_on_copies_or_resuming(env, copies, tmp_path):
    bindings = [
        "Agent.target_update_period = 501",
        "Agent.update_period = 10",
        "Runner.training_steps = 600",
        "ReplayBuffer.max_capacity = 300",
        f"Environment.num_envs = {copies}",
    ]
    for iterations in (1, 2, 3):
        run = train(tmp_path / "run", *bindings, f"Runner.num_iterations = {iterations}", env=env)
    counts = [(row["updates"], row["target_refreshes"]) for row in read_metrics(run)]
    assert counts == [(58, 1), (118, 2), (178, 3)]


def test_short_episodes_get_no_extra_weight_in_evaluation(tmp_path):
    bindings = ["Scripted.lengths = (1, 100)", "Scripted.rewards = ((0,), (1,))"]
    bindings += ["Environment.num_envs = 2", "Runner.evaluation_steps = 250"]
    run = train(tmp_path / "run", *bindings, env="Scripted-v0")
    assert {(row["eval_return"], row["eval_episodes"]) for row in read_metrics(run)} == {(50, 6)}
    assert len(episodes(run, "eval")) == 18
    assert np.mean(api.load(run).evaluate(20)) == 50


@pytest.mark.parametrize("env", ["Walk-v0", "CartPole-v1"])
@pytest.mark.thorough
def test_evaluation_does_not_change_training(env, tmp_path):
    off = train(tmp_path / "off", env=env)
    on = train(tmp_path / "on", "Runner.evaluation_steps = 50", env=env)
    assert episodes(on) == episodes(off)
    assert [row["loss"] for row in read_metrics(on)] == [row["loss"] for row in read_metrics(off)]
    assert all(row["eval_episodes"] for row in read_metrics(on))


def test_a_nan_fails_the_run_and_keeps_its_last_good_checkpoint(tmp_path):
    with pytest.raises(RunFailedError, match=r"observation was not finite at agent step 1\d\d"):
        train(tmp_path / "run", faults=dict.fromkeys(range(130, 150), "nan"))
    saved = record.read(tmp_path / "run")
    assert saved.state == "failed"
    assert "agent step" in saved.error
    assert CheckpointStore(tmp_path / "run").load_newest().manifest.agent_steps == 120
    assert_same_run(train(tmp_path / "run"), train(tmp_path / "unbroken"))


def test_an_infinite_reward_is_not_hidden_by_clipping(tmp_path):
    bindings = ["Scripted.rewards = ((1, 1, 1e999),)", "Runner.clip_rewards = True"]
    with pytest.raises(RunFailedError, match="reward was not finite at agent step 3"):
        train(tmp_path / "run", *bindings, env="Scripted-v0")


@pytest.mark.parametrize(
    ("bindings", "env", "message"),
    [
        (["ReplayBuffer.max_capacity = 1e9"], "Pong", r"replay takes 70\d\d\.\d\d GB.* GB free"),
        (["Network.torso = @NatureTorso()"], "CartPole-v1", "--env: .* are not images"),
        ([], "Pendulum-v1", "--env: .*continuous actions"),
    ],
)
def test_a_run_that_cannot_work_leaves_no_folder(bindings, env, message, tmp_path):
    with pytest.raises(UserError, match=message):
        api.train("gin/dqn.gin", bindings, env=env)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "agent",
    ["dqn", *(pytest.param(x, marks=pytest.mark.slow) for x in ("m_iqn", "m_c51", "m_qr_dqn"))],
)
def test_each_head_learns_cartpole(agent):
    files = [f"--gin_files=gin/{name}.gin" for name in (agent, "envs/classic")]
    short = "--gin_bindings=Runner.num_iterations = 5"
    command("harness.run", *files, short, "--base_dir=run", XLA_FLAGS="")
    rows = read_metrics(Path("run"))
    assert rows[0]["train_return"] < 50
    assert max(row["train_return"] for row in rows) > 120
