import contextlib
import logging
import shutil
import time
from pathlib import Path

import psutil
import pytest
from fake_runs import write_run
from local_trackers import Server, in_mlflow, in_wandb, keep_local
from tiny_runs import TINY, command, contents, start, train
from tiny_suites import command_line, flags, wait_for

from harness.errors import RunFailedError, UserError
from harness.storage import locks, logs
from harness.storage.folder import RunFolder
from harness.tracking import sending, snapshot, target
from harness.tracking.feed import Feed
from harness.tracking.redaction import without_secrets
from harness.tracking.target import Target

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger("harness"), "propagate", True)
    with contextlib.closing(Server()) as started:
        keep_local(monkeypatch, tmp_path, started)
        yield started
    assert started.strays == []


def points_of(run):
    cells = ((k, row["agent_steps"], x) for row in logs.read_metrics(run) for k, x in row.items())
    return sorted(cell for cell in cells if cell[2] is not None)


def tracked(tracker, server):
    return in_wandb(server) if tracker == "wandb" else in_mlflow()


def senders():
    children = psutil.Process().children(recursive=True)
    return [child for child in children if "harness.tracking.sender" in command_line(child)]


def running(root, scores, saved_rows, **more):
    """A run of 10 steps an iteration, whose checkpoint holds only its first rows."""
    shutil.rmtree(root / "new", ignore_errors=True)
    new = write_run(root, "dqn", "Pong", 0, scores, folder="new", frames=40, **more)
    (new / "checkpoints").mkdir()
    (new / f"checkpoints/step-{10 * saved_rows:010d}.npz").touch()
    shutil.rmtree(root / "run/checkpoints", ignore_errors=True)
    return shutil.copytree(new, root / "run", dirs_exist_ok=True)


@pytest.fixture
def new_feed(tmp_path, monkeypatch):
    """To MLflow's file store, which would keep a step that is sent twice."""
    from harness.tracking.to_mlflow import Mlflow

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    return lambda: Feed(tmp_path / "run", Mlflow(None), rechecks=False)


def test_rows_that_a_resume_computes_again_are_sent_once_as_they_end_up(tmp_path, new_feed):
    running(tmp_path, [1, 2, 30], saved_rows=2, state="running")
    new_feed().update(is_last=False)
    [killed] = in_mlflow()
    assert (killed["state"], max(step for _, step, _ in killed["points"])) == ("killed", 20)

    feed, longer = new_feed(), {"settings": {"Runner.num_iterations": "4"}}
    with contextlib.closing(RunFolder(tmp_path / "run")) as folder:
        folder.lock()
        running(tmp_path, [1, 2, 3], 3, state="running", settings={"Runner.num_iterations": "3"})
        feed.update(is_last=False)
        assert [run["state"] for run in in_mlflow()] == ["running"]
        with pytest.raises(UserError, match="Another process is sending"):
            new_feed().update(is_last=False)
    run = running(tmp_path, [1, 2, 3, 4], 4, logged={"mine": [None, None, None, 7]}, **longer)
    feed.update(is_last=False)
    [finished] = in_mlflow()
    assert (finished["points"], finished["is_finished"]) == (points_of(run), True)
    assert not locks.is_held(next(run.glob("tracking/*.lock")))


def test_following_a_run_again_is_no_second_sender(tmp_path, new_feed):
    """As when a suite is launched again, to follow Slurm jobs that have gone on."""
    with contextlib.closing(RunFolder(running(tmp_path, [1], 1, state="running"))) as folder:
        folder.lock()
        new_feed().update(is_last=True)
        feed = new_feed()
        feed.update(is_last=False)
        feed.update(is_last=False)
    run = running(tmp_path, [1, 2], 2)
    feed.update(is_last=True)
    assert [one["points"] for one in in_mlflow()] == [points_of(run)]


def test_a_request_that_fails_part_way_repeats_no_step(tmp_path, new_feed, monkeypatch):
    from mlflow import MlflowClient

    run, feed = running(tmp_path, range(300), 300), new_feed()
    log_batch = MlflowClient.log_batch

    def lose_the_reply(*arguments, **options):
        log_batch(*arguments, **options)
        raise TimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_batch", lose_the_reply)
        with pytest.raises(TimeoutError):
            feed.update(is_last=False)
    feed.update(is_last=False)
    assert [one["points"] for one in in_mlflow()] == [points_of(run)]


def test_numbers_that_the_folder_no_longer_has_are_marked_as_superseded(tmp_path, new_feed):
    running(tmp_path, [1, 20], 2, state="stopped")
    new_feed().update(is_last=True)
    run = running(tmp_path, [1, 2, 3], 3)
    new_feed().update(is_last=True)
    by_state = {one["state"]: one["points"] for one in in_mlflow()}
    assert by_state.keys() == {"superseded", "finished"}
    assert by_state["finished"] == points_of(run)


def test_names_that_mlflow_refuses_are_changed_and_stay_apart(tmp_path, new_feed):
    running(tmp_path, [1], 1, logged={"a|b": [5], "a%b": [6], "../up": [7]})
    new_feed().update(is_last=True)
    own = {x: name for name, _, x in in_mlflow()[0]["points"] if x in (5, 6, 7)}
    assert [own[x].rpartition("-")[0] for x in (5, 6, 7)] == ["a_b", "a_b", "___up"]


@pytest.mark.thorough
def test_finished_folders_are_sent_by_a_command_and_only_once(tmp_path, server):
    runs = [
        write_run(tmp_path / "study", agent, "Pong", 3, [1, None], logged={"mine": [0.5, 2]})
        for agent in ("dqn", "m_dqn")
    ]
    in_a_sweep = {"WANDB_SWEEP_ID": "a", "WANDB_RUN_ID": "b", "WANDB_SERVICE": "the caller's"}
    for _ in range(2):
        code, output = command("harness.track", "study", "--track=wandb:mine", **in_a_sweep)
        assert (code, output) == (0, "wandb is up to date with 2 runs.\n")
    assert in_wandb(server) == [
        {
            "name": f"{agent}/Pong/seed3",
            "group": (agent, "Pong"),
            "state": "finished",
            "is_finished": True,
            "gamma": 0.99,
            "points": points_of(run),
        }
        for agent, run in zip(("dqn", "m_dqn"), runs, strict=True)
    ]
    assert {run["project"] for run in server.runs.values()} == {"mine"}


def test_a_tracker_that_hangs_is_ended_and_its_telemetry_is_off(server, monkeypatch, caplog):
    server.mood, run = "hanging", write_run(Path(), "dqn", "Pong", 0, [1])
    monkeypatch.setattr(sending, "LAST_SECONDS", 0.5)
    with sending.following(Target("wandb", None), [run], run):
        wait_for(lambda: server.requests)
        started = [*senders(), *senders()[0].children()]
        assert "--no-observability" in started[-1].cmdline()
        ending_at = time.monotonic()
    assert time.monotonic() - ending_at < 5
    assert f"python -m harness.track {run} --track=wandb" in caplog.text
    wait_for(lambda: not any(map(command_line, started)), seconds=5)


def test_the_sender_turns_telemetry_off_whatever_the_user_has_set(monkeypatch):
    def record_environment(_, env, **options):
        raise LookupError(env["WANDB_ERROR_REPORTING"], env["MLFLOW_DISABLE_TELEMETRY"])

    monkeypatch.setattr(sending.subprocess, "Popen", record_environment)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "true")
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    write_run(Path("study"), "dqn", "Pong", 0, [1])
    with pytest.raises(LookupError, match="'false', 'true'"):
        sending.send(Target("wandb", None), [Path("study")])


@pytest.mark.parametrize("text", ["", "wand", "wandb:", "mlflow:https://me:hunter2@127.0.0.1"])
def test_a_bad_tracker_is_refused_before_any_work(text):
    with pytest.raises(UserError, match="--track takes wandb or mlflow") as refusal:
        train("run", track=text)
    assert "hunter2" not in str(refusal.value)
    assert not Path("run").exists()


def test_a_missing_library_or_run_is_named(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="holds no run"):
        sending.send(target.parse("wandb"), [tmp_path])
    (tmp_path / "wandb").mkdir()  # Its files are there, but the library is not.
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    with pytest.raises(UserError, match=r'pip install "\.\[wandb\]"'):
        target.parse("wandb")


def test_secrets_are_taken_out_of_what_is_said_and_sent(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "t0ken")
    text = "No reply from https://me:p@ss@host/api?key=1 to t0ken. Why?"
    assert without_secrets(text) == "No reply from https://host/api to ***. Why?"
    failed = write_run(tmp_path, "dqn", "Pong", 0, [1], state="failed", error=text)
    assert snapshot.take(failed).status["error"] == without_secrets(text)


@slow
@pytest.mark.parametrize("with_sender", [False, True])
@pytest.mark.parametrize("place", ["mlflow", "wandb", "wandb offline"])
def test_a_killed_and_resumed_run_is_one_tracked_run(place, with_sender, server, monkeypatch):
    tracker, run = place.split()[0], Path("run")
    if place == "wandb offline":
        monkeypatch.setenv("WANDB_MODE", "offline")
    bindings = [*TINY, "Runner.num_iterations = 16", "Troubled.seconds_per_step = 0.01"]
    arguments = [
        *("--gin_files=gin/dqn.gin", "--gin_files=gin/envs/classic.gin", "--env=Troubled-v0"),
        *(f"--gin_bindings={binding}" for binding in bindings),
        *("--base_dir=run", f"--track={tracker}"),
    ]

    def is_partly_sent():
        receipts = [path.read_text() for path in run.glob("tracking/*.json")]
        return place == "wandb offline" or any('"points": 0' not in text for text in receipts)

    first = start("harness.run", *arguments)
    wait_for(lambda: len(logs.read_metrics(run)) >= 3 and is_partly_sent())
    if place == "wandb":
        wait_for(lambda: any(one["rows"] for one in server.runs.values()))
    helpers = [*senders(), *senders()[0].children()]
    for process in [*helpers * with_sender, first]:
        process.kill()
    first.communicate()
    wait_for(lambda: not any(map(command_line, helpers)))
    assert len(logs.read_metrics(run)) < 16
    if not with_sender and place != "wandb offline":
        assert [one["state"] for one in tracked(tracker, server)] == ["killed"]

    code, output = command("harness.run", *arguments)
    assert (code, "Resuming" in output, "Warning" in output) == (0, True, False), output
    if place == "wandb offline":
        assert server.requests == 0
        parts = sorted(Path("wandb").glob("offline-run-*"))
        assert len(parts) == 2 - with_sender
        monkeypatch.delenv("WANDB_MODE")
        assert command("wandb", "sync", *parts)[0] == 0
    [one] = tracked(tracker, server)
    assert (one["points"], one["state"], one["is_finished"]) == (points_of(run), "finished", True)


@slow
@pytest.mark.parametrize("tracker", ["mlflow", "wandb"])
def test_a_suite_is_tracked_by_agent_and_game(tracker, server):
    arguments = flags("suite", agents="dqn,m_dqn", envs="Walk-v0")
    code, output = command("runners.suite", *arguments, f"--track={tracker}")
    assert (code, "Warning" in output) == (0, False), output
    runs = tracked(tracker, server)
    groups = [(agent, "Walk-v0") for agent in ("dqn", "dqn", "m_dqn", "m_dqn")]
    assert sorted(run["group"] for run in runs) == groups
    for run in runs:
        assert (run["points"], run["is_finished"]) == (points_of(Path("suite", run["name"])), True)


@slow
@pytest.mark.parametrize(
    ("tracker", "mood"),
    [(tracker, mood) for tracker in ("mlflow", "wandb") for mood in ("down", "hanging")]
    + [("wandb", "logged out")],
)
def test_training_ends_whatever_the_tracker_does(tracker, mood, server, monkeypatch, caplog):
    server.mood = mood
    monkeypatch.setattr(sending, "LAST_SECONDS", 20)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", server.url.replace("//", "//me:hunter2@"))
        if mood == "logged out":
            patch.delenv("WANDB_API_KEY")
        run = train("run", track=tracker)
    assert (len(logs.read_metrics(run)), senders()) == (3, [])
    assert bool(server.requests) == (mood != "logged out")
    assert "harness.track run" in caplog.text
    written = b"".join([caplog.text.encode(), *contents(Path()).values()])
    assert (b"hunter2" in written, b"k" * 40 in written) == (False, False)

    server.mood = "well"
    sending.send(Target(tracker, None), [run])
    assert [one["points"] for one in tracked(tracker, server)] == [points_of(run)]


@slow
def test_a_damaged_folder_is_named_and_the_others_are_sent(tmp_path, server, caplog):
    damaged, sound = (write_run(tmp_path / "study", "dqn", "Pong", seed, [1]) for seed in (0, 1))
    (damaged / "metrics.csv").write_text("nonsense\n")
    with pytest.raises(RunFailedError, match="Not everything has reached wandb"):
        sending.send(Target("wandb", None), [tmp_path / "study"])
    assert f"{damaged}/metrics.csv is damaged" in caplog.text
    assert [one["points"] for one in in_wandb(server)] == [points_of(sound)]
