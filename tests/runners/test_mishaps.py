"""Environments that hang, and disks that fill."""

import errno
import os
import signal
import time
from pathlib import Path

import psutil
import pytest
from tiny_runs import assert_same_run, command, start, train
from tiny_suites import CPU, flags, plan, wait_for, work, workers_of, write_launch

from harness.errors import RunFailedError
from harness.host import disks, guard
from harness.host.signals import StopRequest
from harness.storage.checkpoints import CheckpointStore
from harness.train.on_host import Team
from runners import run_state
from runners.backends.processes import Processes
from runners.backends.supervision import supervise
from runners.watchdog import Watchdog


def stuck(folder, *bindings):
    return flags(folder, "import stuck_module", *bindings, envs="Stuck-v0", seeds="0")


@pytest.mark.slow
def test_of_the_runs_in_a_worker_only_the_stuck_one_is_charged(tmp_path):
    options = ["--workers_per_device=1", "--runs_per_device=2", "--hang_seconds=1", "--retries=0"]
    sweep = "--sweep=Stuck.how='compiled',None"
    code, output = command("runners.suite", *stuck("suite"), sweep, *options)
    assert (code, "The environment has not answered for 1 s" in output) == (1, True)
    sound, hung = sorted(run_state.of_folder(tmp_path / "suite"), key=lambda run: run.state)
    assert (sound.state, hung.state, hung.crashes) == ("done", "failed", 1)
    assert "Resuming at step" in Path(sound.folder, "log.txt").read_text()  # It lost nothing.
    assert_same_run(train(tmp_path / "lone"), Path(sound.folder))


@pytest.mark.thorough
def test_a_step_that_hangs_is_broken_off_but_slow_learning_is_not(tmp_path, monkeypatch):
    learn, delays = Team.learn, [2.5]

    def learn_slowly_once(*arguments):
        time.sleep(delays.pop() if delays else 0)
        learn(*arguments)

    monkeypatch.setattr(Team, "learn", learn_slowly_once)
    sweeps = ["Stuck.how='briefly',None"]  # Or its thread would keep pytest from exiting.
    planned = plan(tmp_path, "import stuck_module", envs=["Stuck-v0"], sweeps=sweeps)
    launch, stop = write_launch(tmp_path, planned), StopRequest()
    with open(os.devnull, "w") as pulse:
        monkeypatch.setattr(guard, "end_when_silent_or_orphaned", lambda _: pulse.fileno())
        with Watchdog(1, stop).watching():
            work(launch, slots=2, stop=stop)
    hung, sound = map(run_state.look, launch.runs)
    assert (hung.crashes, "has not answered for 1 s" in hung.error) == (1, True)
    assert (sound.state, sound.crashes, sound.steps >= 50) == ("waiting", 0, True)
    assert Path("stuck").exists()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["python", "compiled", "frozen"])
def test_a_run_that_hangs_once_is_restarted(tmp_path, how):
    bindings = f"Stuck.how = '{how}'", "Stuck.once = True"
    code, output = command("runners.suite", *stuck("suite", *bindings), "--hang_seconds=2")
    assert (code, Path("stuck").exists()) == (0, True), output
    assert_same_run(train(tmp_path / "lone"), tmp_path / "suite/dqn/Stuck-v0/seed0")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["python", "frozen"])
def test_a_stuck_worker_ends_with_its_launcher(how):
    launcher = start("runners.suite", *stuck("suite", f"Stuck.how = '{how}'", "Stuck.once = True"))
    wait_for(Path("stuck").exists)
    [worker] = workers_of(launcher)
    launcher.send_signal(signal.SIGKILL)
    launcher.communicate()

    def has_ended():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(has_ended, seconds=guard.STOPPING_HANG_SECONDS + 15)


def fail_as_a_full_disk(*arguments):
    raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))


def test_a_disk_that_is_too_full_for_workers_is_named(tmp_path, monkeypatch):
    launch = write_launch(tmp_path, plan(tmp_path))
    monkeypatch.setattr(os, "fsync", fail_as_a_full_disk)
    named = f"The disk {disks.mount_of(tmp_path).mountpoint} is full .Disk quota exceeded"
    with pytest.raises(RunFailedError, match=named):
        supervise(launch, Processes(launch, [CPU]), StopRequest())


def test_a_disk_that_is_too_full_for_a_checkpoint_is_named(tmp_path, monkeypatch):
    launch = write_launch(tmp_path, plan(tmp_path), retries=0)
    monkeypatch.setattr(CheckpointStore, "save", fail_as_a_full_disk)
    work(launch)
    [run] = map(run_state.look, launch.runs)
    assert f"The disk {disks.mount_of(tmp_path).mountpoint} is full" in run.error
