"""Real launchers and workers, with real signals."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from tiny_runs import command, start
from tiny_suites import (
    H100,
    assert_same_suite,
    flags,
    plan,
    status,
    training,
    wait_for,
    workers_of,
    write_launch,
)

from harness.errors import RunFailedError
from harness.host.signals import StopRequest
from runners import run_state
from runners.backends.processes import Processes
from runners.backends.supervision import supervise

SLOW = "Troubled.seconds_per_step = 0.012"


@pytest.mark.thorough
def test_runs_are_placed_on_each_device_and_survive_kills_and_ctrl_c(tmp_path):
    def launch(folder):
        two = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=2"
        return start("runners.suite", *flags(folder, SLOW), XLA_FLAGS=two)

    undisturbed = launch(tmp_path / "undisturbed")
    assert "2 runs: 2 done" in undisturbed.communicate()[0]
    assert undisturbed.returncode == 0
    logs = "".join(log.read_text() for log in tmp_path.glob("undisturbed/*/*/*/log.txt"))
    assert (logs.count("cpu:0"), logs.count("cpu:1")) == (1, 1)

    folder = tmp_path / "a b é"
    first = launch(folder)
    wait_for(lambda: len(training(folder)) == 2)
    for process in (first, *workers_of(first))[::-1]:
        process.kill()
    first.communicate()
    assert status(folder)["summary"]["counts"]["stale"] >= 1

    second = launch(folder)
    wait_for(lambda: len(training(folder)) == 2)
    second.send_signal(signal.SIGINT)
    assert "Stopped by SIGINT" in second.communicate()[0]
    assert second.returncode == 130
    assert {run["state"] for run in status(folder)["runs"]} <= {"waiting", "done"}

    both = [launch(folder), launch(folder)]
    assert [(process.communicate(), process.returncode)[1] for process in both] == [0, 0]
    assert_same_suite(tmp_path / "undisturbed", folder)


@pytest.mark.thorough
def test_a_run_that_ends_its_worker_does_not_take_its_neighbour_along(tmp_path):
    code, output = command(
        "runners.suite",
        *flags(tmp_path / "suite", seeds="0"),
        "--sweep=Troubled.fault='die','$(touch pwned)/../../x'",
        "--sweep=Troubled.seconds_per_step=0.002",
        "--workers_per_device=1",
        "--retries=0",
    )
    assert code == 1
    assert "1 run failed" in output
    assert "Its process died" in output
    runs = status(tmp_path / "suite")["runs"]
    assert {run["label"].split("=")[1].split("+")[0]: run["state"] for run in runs} == {
        "die": "failed",
        "$(touch pwned)/../../x": "done",
    }
    assert [path.name for path in tmp_path.iterdir()] == ["suite"]


def test_a_dry_run_lists_the_runs_and_writes_nothing(tmp_path):
    arguments = ["--agents=dqn", "--suite=atari5", "--seeds=0-1", "--base_dir=suite", "--dry_run"]
    code, output = command("runners.suite", *arguments)
    assert code == 0
    assert output.count("8.21 GB  dqn/") == 10
    assert "Disk: about 5." in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--backend=slurm"], "needs sbatch"),
        (["--slurm_partition=gpu"], "--slurm_partition needs --backend=slurm"),
    ],
)
def test_an_absent_back_end_is_refused(tmp_path, extra, message):
    code, output = command("runners.suite", *flags("suite"), *extra, PATH="")
    assert (code, message in output) == (2, True)
    assert not list(tmp_path.iterdir())


def test_each_gpu_worker_sees_its_own_gpu_alone(tmp_path, monkeypatch):
    started = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, GPU-abc")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.8")
    monkeypatch.setattr(subprocess, "Popen", lambda _, env, **more: started.append(env))
    launch = write_launch(tmp_path, plan(tmp_path, seeds="0-3"), workers_per_device=2)
    assert Processes(launch, [H100, H100]).fill(3) == 3
    assert [env["CUDA_VISIBLE_DEVICES"] for env in started] == ["3", "GPU-abc", "3"]
    assert started[0]["XLA_CLIENT_MEM_FRACTION"] == "0.4000"
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" not in started[0]


def test_workers_that_cannot_start_end_the_launch_with_their_words(tmp_path, monkeypatch):
    launch = write_launch(tmp_path, plan(tmp_path, seeds="0-3"))
    Path("jax.py").write_text("raise ImportError('a broken install')")
    with pytest.raises(RunFailedError, match=r"(?s)Workers keep ending.*a broken install"):
        supervise(launch, Processes(launch, [H100] * 2), StopRequest())


@pytest.mark.slow
@pytest.mark.parametrize("small", [False, True])
def test_twenty_kills_change_nothing(tmp_path, small):
    def arguments(folder):
        if small:  # Seeds share a call.
            chosen = ["--suite=classic", "--seeds=0-3", "--gin_bindings=Runner.training_steps=8000"]
            chosen += ["--seeds_per_call=4"]
            return [f"--base_dir={folder}", "--agents=m_dqn", *chosen, *saving, iterations(5)]
        chosen = ["--envs=Pong,Breakout,Seaquest", "--seeds=0-1", "--gin_files=gin/smoke.gin"]
        return [f"--base_dir={folder}", "--agents=dqn,m_c51", *chosen, *saving, iterations(12)]

    def iterations(count):
        return f"--gin_bindings=Runner.num_iterations={count}"

    saving = [f"--gin_bindings=Checkpoints.{x}" for x in ("max_time_share=0.2", "period_seconds=1")]
    assert command("runners.suite", *arguments(tmp_path / "undisturbed"))[0] == 0

    folder, dice = tmp_path / "killed", random.Random(0)
    launcher = start("runners.suite", *arguments(folder))
    for kill in range(20):
        wait_for(lambda: training(folder) and workers_of(launcher))  # noqa: B023
        time.sleep(dice.uniform(0, 2))
        assert any(run.state != "done" for run in run_state.of_folder(folder))
        workers = workers_of(launcher)
        victims = [workers[:1], [launcher], [*workers, launcher]][kill % 3]
        for victim in victims:
            os.kill(victim.pid, signal.SIGKILL)
        if launcher in victims:
            launcher.communicate()
            launcher = start("runners.suite", *arguments(folder))
    output, _ = launcher.communicate()
    assert launcher.returncode == 0, output
    assert_same_suite(tmp_path / "undisturbed", folder)
