import contextlib
import errno
import io
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_runs import assert_same_run, contents, train
from user_module import Crash

from harness import api
from harness.errors import RunFailedError, RunStoppedError, UserError
from harness.host import files
from harness.storage import frames, locks, record
from harness.storage.checkpoints import CheckpointStore
from harness.storage.logs import read_metrics
from harness.train import players

RICH = ("Environment.num_envs = 3", "Agent.stack_size = 2", "Runner.evaluation_steps = 10")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"))


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def finished(unbroken, run):
    return Path(shutil.copytree(unbroken, run))


@pytest.mark.thorough
def test_signals_and_crashes_in_training_and_evaluation(run, tmp_path, monkeypatch):
    monkeypatch.setattr(players, "SLICE_SECONDS", 0)
    monkeypatch.setattr(frames, "CHUNK_BYTES", 100)
    expected = train(tmp_path / "unbroken", *RICH, agent="m_qr_dqn")
    for faults in ({20: "crash"}, {50: "sigterm"}, {130: "sigterm"}, {370: "crash"}):
        with pytest.raises((RunStoppedError, Crash)):
            train(run, *RICH, agent="m_qr_dqn", faults=faults)
        assert record.read(run).state == ("stopped" if "sigterm" in faults.values() else "running")
    assert_same_run(train(run, *RICH, agent="m_qr_dqn"), expected)


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        "Breakout",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("Breakout-MinAtar", "MinAtar/Asterix-v0", "MinAtar/Seaquest-v1")
        ),
    ],
)
@pytest.mark.thorough
def test_an_extended_run_equals_one_that_was_always_that_long(env, run, tmp_path):
    options = {"agent": "m_iqn", "env": env}
    bindings = ("Runner.max_steps_per_episode = 50", *RICH[: 1 if env == "Breakout" else 3])
    train(run, *bindings, "Runner.num_iterations = 2", **options)
    train(run, *bindings, **options)
    assert_same_run(run, train(tmp_path / "unbroken", *bindings, **options))
    assert "Runner.num_iterations = 3" in (run / "config.gin").read_text()


@pytest.mark.thorough
def test_a_kill_at_each_file_operation_of_a_save(unbroken, tmp_path, monkeypatch):
    """Copies the folder before each rename and deletion, as a kill there would leave it."""
    run, moments = train(tmp_path / "run", "Runner.num_iterations = 2"), []

    def copying_first(operation):
        def wrapped(path, *arguments, **options):
            if path.is_relative_to(run) and path.exists():
                moments.append(shutil.copytree(run, tmp_path / f"killed{len(moments)}"))
            return operation(path, *arguments, **options)

        return wrapped

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying_first(Path.replace))
        patch.setattr(Path, "unlink", copying_first(Path.unlink))
        train(run)
    assert len(moments) >= 8
    for killed in moments:
        assert_same_run(train(killed), unbroken)
        assert not list(killed.rglob("*.partial"))


def test_a_full_disk_stops_the_run_and_loses_nothing(unbroken, run, monkeypatch):
    train(run, "Runner.num_iterations = 1")

    def write_a_little(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", write_a_little)
        with pytest.raises(RunFailedError, match="No space left"):
            train(run)
    assert_same_run(train(run), unbroken)


def newest(run, pattern):
    return max((run / "checkpoints").glob(pattern), key=lambda path: path.stat().st_mtime_ns)


@pytest.mark.parametrize("pattern", ["step-*", "frames-*"])
@pytest.mark.parametrize("damage", ["cut", "empty", "flip"])
def test_a_damaged_newest_checkpoint_falls_back(pattern, damage, unbroken, run, caplog):
    train(run, "Runner.num_iterations = 2")
    path = newest(run, pattern)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes({"cut": data[: len(data) // 2], "empty": b"", "flip": data}[damage])
    assert_same_run(train(run), unbroken)
    assert "Using step-0000000120.npz, because of damage" in caplog.text
    curve = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss")
    assert [point.step for point in curve] == [120, 240, 360]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("frames-*", "Every checkpoint .* is damaged"), ("step-*", "results but no checkpoint")],
)
def test_a_run_never_silently_starts_again(pattern, message, finished):
    for path in (finished / "checkpoints").glob(pattern):
        path.unlink()
    before = contents(finished)
    with pytest.raises(UserError, match=message):
        train(finished, "Runner.num_iterations = 4")
    assert contents(finished) == before


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Agent.gamma = 0.5", "Agent.gamma: 0.99 there, 0.5 now"),
        ("Entropy.enabled = True", "Entropy.enabled: False there, True now"),
        ("Runner.num_iterations = 2", "has reached step 360"),
        ("Runner.num_iterations = 3", None),
    ],
)
def test_a_finished_run_is_left_as_it_is(binding, message, finished):
    before = contents(finished)
    with pytest.raises(UserError, match=message) if message else contextlib.nullcontext():
        train(finished, binding)
    assert contents(finished) == before


def test_a_run_from_before_a_setting_existed_resumes(finished):
    saved = record.read(finished)
    del saved.settings["Agent.double_dqn"]
    files.write_json(finished / record.FILE_NAME, saved)
    with pytest.raises(UserError, match="double_dqn: not used there, True now"):
        train(finished, "Agent.double_dqn = True")
    assert len(read_metrics(train(finished, "Runner.num_iterations = 4"))) == 4


def test_a_deleted_episode_log_does_not_block_the_run(finished, caplog):
    (finished / "episodes.csv").unlink()
    assert len(read_metrics(train(finished, "Runner.num_iterations = 4"))) == 4
    assert "so they are lost" in caplog.text


def test_no_damage_to_an_archives_directory_escapes(finished):
    path = finished / "checkpoints" / "step-0000000360.npz"
    whole = path.read_bytes()
    start = whole.index(b"PK\x01\x02")
    for place in range(start, start + 28):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
        assert CheckpointStore(finished).load_newest().manifest.agent_steps in (240, 360)


def test_a_lost_terminal_does_not_end_the_run(unbroken, run, monkeypatch):
    class ClosedPipe(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    monkeypatch.setattr(sys, "stderr", ClosedPipe())
    assert_same_run(train(run), unbroken)


def test_dropping_the_replay_saves_disk_and_ends_the_run(finished, run):
    train(run, "Checkpoints.keep_final_replay = False")
    assert [path.name for path in (run / "checkpoints").iterdir()] == ["step-0000000360.npz"]
    assert len(api.load(run).evaluate(2)) == 2
    with pytest.raises(UserError, match="its replay was dropped"):
        train(run, "Runner.num_iterations = 4")
    assert record.read(run).state == "finished"


def test_saves_are_incremental_and_old_files_go(run):
    train(run, "Runner.num_iterations = 12", "Runner.training_steps = 40")
    sizes = [path.stat().st_size for path in (run / "checkpoints").glob("frames-*")]
    assert 4 <= len(sizes) <= 6  # 150 rows hold about four iterations.
    assert max(sizes) < 60 * 8
    assert len(list((run / "checkpoints").glob("step-*"))) == 2


def test_two_processes_never_write_one_folder(finished):
    with locks.acquire(finished / ".lock"), pytest.raises(UserError, match="Another process"):
        train(finished, "Runner.num_iterations = 4")


def test_someone_elses_files_are_not_overwritten(run):
    run.mkdir()
    (run / "metrics.csv").write_text("mine")
    with pytest.raises(UserError, match=r"holds metrics\.csv but no run\.json"):
        train(run)
    assert (run / "metrics.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("text", "message"), [('{"format_version": 2}', "Upgrade regrl"), ('{"form', "is damaged")]
)
def test_an_unreadable_record_is_refused(text, message, finished):
    (finished / "run.json").write_text(text)
    with pytest.raises(UserError, match=message):
        train(finished)


def test_a_change_of_code_stays_on_record(finished, monkeypatch):
    before = record.read(finished)
    monkeypatch.setattr(record, "git_commit", lambda: "newer")
    after = record.read(train(finished, "Runner.num_iterations = 4"))
    [earlier] = after.earlier_setups
    assert after.git_commit == "newer"
    assert (earlier["until_step"], earlier["git_commit"]) == (360, before.git_commit)


def test_an_environment_that_ignores_its_seed_resumes_with_new_episodes(run, caplog):
    train(run, "Runner.num_iterations = 1", env="Unrepeatable-v0")
    train(run, env="Unrepeatable-v0")
    assert "did not repeat itself" in caplog.text
    assert [row["agent_steps"] for row in read_metrics(run)] == [120, 240, 360]
