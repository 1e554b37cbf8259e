"""The slow tests need a Slurm of their own: see tests/support/one_node_slurm.sh."""

import os
import signal
import subprocess
import types
from pathlib import Path

import psutil
import pytest
import submitit
import tiny_runs
from tiny_runs import command, start
from tiny_suites import assert_same_suite, flags, plan, training, wait_for, write_launch

from harness.errors import UserError
from runners import run_state
from runners.backends import backend, slurm

SMALL_JOBS = ["--backend=slurm", "--slurm_gpus=0", "--slurm_cpus=1", "--slurm_memory_gb=4"]

own_slurm = pytest.mark.skipif("REGRL_OWN_SLURM" not in os.environ, reason="No Slurm of our own.")


def queued():
    return subprocess.check_output(["squeue", "-h", "-r", "-o", "%i"], text=True).split()


@pytest.mark.thorough
def test_a_job_saves_on_the_warning_signal_and_goes_on_when_requeued(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(tiny_runs.__file__).parent))
    planned = plan(tmp_path, "Troubled.seconds_per_step = 0.008", envs=["Troubled-v0"])
    launch = write_launch(tmp_path, planned)
    executor = submitit.LocalExecutor(tmp_path / "jobs")
    executor.update_parameters(timeout_min=20)
    job = executor.submit(slurm.Job(launch.folder, cpus=1))
    wait_for(lambda: training(tmp_path))
    [task] = psutil.Process(int(job.job_id)).children()
    task.send_signal(signal.SIGUSR2)
    job.result()
    [run] = launch.runs
    log = (run / "log.txt").read_text()
    assert (log.count("Stopped by"), log.count("Resuming at")) == (1, 1)
    assert run_state.look(run).state == "done"


def test_a_gpu_type_replaces_our_count_and_our_own_options_are_refused():
    def parameters(*options):
        return slurm.Settings(None, None, 60, 120, 1, 8, 32, 80, list(options)).for_submitit()

    chosen = parameters("--gpus-per-node=h100:1", "exclusive")
    assert chosen["gpus_per_node"] is None
    assert (
        chosen["additional_parameters"].items()
        >= {"gpus_per_node": "h100:1", "exclusive": True}.items()
    )
    with pytest.raises(UserError, match="sets 'cpus-per-task=16' itself"):
        parameters("cpus-per-task=16")


def test_jobs_do_not_inherit_the_job_that_submits_them(monkeypatch):
    for name in ("SLURM_JOB_ID", "SLURM_CPU_BIND", "SLURM_CONF", "SBATCH_QOS"):
        monkeypatch.setenv(name, "1")
    with slurm._without_our_own_job():
        kept = {name for name in os.environ if name.startswith(("SLURM", "SBATCH"))}
    assert "SLURM_JOB_ID" in os.environ
    assert kept == {"SLURM_CONF", "SBATCH_QOS"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["rw,localflock"], "localflock"),
        (["rw,fd=7,pgrp=1,direct", "rw,vers=3,nolock,local_lock=all"], "nolock"),  # On autofs.
        (["rw,vers=3.1.1,nobrl"], "nobrl"),
    ],
)
def test_locks_that_stop_at_the_node_are_refused(monkeypatch, options, cause):
    mounts = [("/", "rw"), *(("/scratch", one) for one in options), ("/scratch/shared", "rw,flock")]
    listed = [types.SimpleNamespace(mountpoint=path, opts=options) for path, options in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    backend.require_shared_locks(Path("/scratch/shared/suite"))
    with pytest.raises(UserError, match=f"/scratch is mounted with {cause}"):
        backend.require_shared_locks(Path("/scratch/suite"))


@pytest.mark.slow
@own_slurm
def test_jobs_are_requeued_and_outlive_their_launcher(tmp_path):
    def arguments(folder):
        long = ["Runner.training_steps = 3000", "Troubled.seconds_per_step = 0.01"]
        return flags(tmp_path / folder, *long, "Checkpoints.period_seconds = 5")

    def starts():
        return [log.read_text().count("--- ") for log in tmp_path.glob("slurm/*/*/*/log.txt")]

    local = start("runners.suite", *arguments("local"))
    limit = ["--slurm_minutes=2", "--slurm_warning_seconds=60", "--slurm_partition=low"]
    first = start("runners.suite", *arguments("slurm"), *SMALL_JOBS, *limit)
    wait_for(lambda: starts() == [1, 1])
    first.kill()
    jobs = queued()
    second = start("runners.suite", *arguments("slurm"), *SMALL_JOBS, *limit)

    wait_for(lambda: len(training(tmp_path / "slurm")) == 2)
    urgent = ["srun", "--partition=high", "--cpus-per-task=2", "--mem=1G", "true"]
    subprocess.run(urgent, check=True, timeout=120)
    wait_for(lambda: min(starts()) >= 2)
    assert sorted(queued()) == sorted(jobs)

    output, _ = second.communicate(timeout=600)
    assert second.returncode == local.wait() == 0, output
    assert "Submitted" not in output
    job_logs = [log.read_text() for log in tmp_path.glob("slurm/.launches/*/slurm/*.out")]
    assert all("PREEMPT" in log or "REQUEUE" in log for log in job_logs)
    assert any("Requeued job" in log for log in job_logs)  # At the time limit.
    assert_same_suite(tmp_path / "local", tmp_path / "slurm")


@pytest.mark.slow
@own_slurm
def test_a_partition_that_slurm_refuses_is_named(tmp_path):
    code, output = command("runners.suite", *flags(tmp_path), *SMALL_JOBS, "--slurm_partition=no")
    assert (code, "invalid partition" in output.lower()) == (2, True)
