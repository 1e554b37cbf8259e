"""The commands, as a user types them."""

import os
import signal

import pytest
from tiny_runs import TINY, assert_same_run, command, start

from harness.storage import record
from harness.storage.logs import read_metrics

SMALL = ["--gin_files=gin/dqn.gin", "--gin_files=gin/envs/classic.gin", "--env=Walk-v0"]
SMALL += [f"--gin_bindings={binding}" for binding in (*TINY, "Runner.num_iterations = 30")]


@pytest.mark.thorough
def test_the_main_job_in_small_and_its_evaluation(tmp_path):
    code, output = command(
        "harness.run", "--gin_files=gin/m_iqn.gin", "--gin_files=gin/smoke.gin", XLA_FLAGS=""
    )
    assert code == 0, output
    assert "m_iqn on Pong, seed 0, reference protocol, on the CPU" in output
    assert "400/400 steps" in output
    assert "Warning" not in output
    assert "\x1b" not in output
    [run] = tmp_path.glob("runs/m_iqn-*/Pong/seed0")
    assert [(row["frames"], row["loss"] > 0) for row in read_metrics(run)] == [
        (800, True),
        (1600, True),
    ]
    code, output = command("harness.evaluate", run, "--episodes=2", XLA_FLAGS="")
    assert code == 0, output
    assert "episodes: 2\nmean return: " in output


@pytest.mark.thorough
def test_real_signals_and_a_change_of_cores(tmp_path):
    run = tmp_path / "run"
    for number, threads in ((signal.SIGKILL, "1"), (signal.SIGINT, "2"), (signal.SIGTERM, "2")):
        process = start("harness.run", *SMALL, f"--base_dir={run}", PJRT_NPROC=threads)
        next(line for line in process.stdout if line.startswith("Iteration 1"))
        process.send_signal(number)
        output, _ = process.communicate(timeout=30)
        if number != signal.SIGKILL:
            assert (process.returncode, record.read(run).state) == (128 + number, "stopped")
            assert "Traceback" not in output
    _, output = command("harness.run", *SMALL, f"--base_dir={run}", PJRT_NPROC="2")
    assert "with 1 thread.\nResuming at step" in output
    command("harness.run", *SMALL, "--base_dir=unbroken", PJRT_NPROC="1")
    assert_same_run(run, tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["harness.run", "--gin_files=gin/dqn.gin", "--gin_bindings=Agent.gama=1"], "Agent.gamma"),
        (["harness.run", "--gin_files=gin/dqn.gin", "gin/fast.gin"], "its own --gin_files"),
        (["harness.evaluate"], "Name one run folder"),
    ],
)
def test_bad_input_gets_one_line_and_no_folder(arguments, message, tmp_path):
    code, output = command(*arguments)
    assert (code, output.count("\n")) == (2, 1)
    assert message in output
    assert not list(tmp_path.iterdir())


def test_a_ctrl_c_that_python_would_drop_still_stops_the_command(tmp_path):
    (tmp_path / "unlucky.py").write_text(
        "import signal, time, weakref\nfrom harness.host import cli\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # A background job has none.
        "def interrupted(_): raise KeyboardInterrupt\n"
        "def main(_):\n"
        "    kept = weakref.ref(lambda: 0, interrupted)\n"
        "    for _ in range(500): time.sleep(0.01)\n"
        "cli.run(main)"
    )
    assert command("unlucky") == (130, "")


@pytest.mark.thorough
def test_a_gpu_that_jax_cannot_use_stops_the_run(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100 (UUID: GPU-1)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    hidden_from_jax = {"JAX_PLATFORMS": "", "CUDA_VISIBLE_DEVICES": "99"}
    code, output = command("harness.run", *SMALL, PATH=path, **hidden_from_jax)
    assert code == 2
    assert "This machine has GPU 0: NVIDIA H100, but JAX cannot use it" in output
    assert 'pip install "jax[cuda13]' in output
    assert "Warning" not in output
    assert not (tmp_path / "runs").exists()
