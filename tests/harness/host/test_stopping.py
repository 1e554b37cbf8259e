"""Signals, closed terminals and closed pipes, with real processes."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from tiny_runs import TINY, start

from harness.host import guard
from harness.host.signals import StopRequest
from harness.storage import record

PROGRAM = """
import ctypes, os, signal, sys, time
from harness.host import cli, guard
from harness.host.signals import StopRequest

def freeze():
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)

def main(arguments):
    with StopRequest().listening() as stop:
        print("ready", flush=True)
        exec(arguments[0])
        stop.raise_if_asked()

cli.run(main, ends_on_second_signal="guard" not in sys.argv[1])
"""


@pytest.fixture
def program():
    started = []

    def run(code, *wrapper):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*wrapper, sys.executable, "-c", PROGRAM, code]
        started.append(subprocess.Popen(command, text=True, process_group=0, **pipes))
        assert started[-1].stdout.readline() == "ready\n"
        return started[-1]

    yield run
    for process in started:
        process.kill()


def test_a_second_signal_ends_a_frozen_command_and_the_children_that_it_forked(program):
    process = program("os.fork(); freeze()")
    os.killpg(process.pid, signal.SIGINT)
    time.sleep(guard.ECHO_SECONDS + 1)
    process.terminate()
    _, said = process.communicate(timeout=10)  # The child would keep the pipes open.
    assert (process.returncode, "second signal" in said) == (-signal.SIGKILL, True)


def test_one_request_that_arrives_twice_still_saves(program):
    process = program("time.sleep(1.5)")
    process.terminate()
    time.sleep(0.1)
    os.killpg(process.pid, signal.SIGTERM)
    assert process.wait(10) == 143


def test_in_a_users_program_a_second_ctrl_c_is_a_keyboard_interrupt(monkeypatch):
    monkeypatch.setattr(guard, "ECHO_SECONDS", 0.1)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with StopRequest().listening():
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.1)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(("wrapper", "code"), [(["env", "--default-signal"], 129), (["nohup"], 0)])
def test_sighup_stops_a_run_unless_it_is_ignored(program, wrapper, code):
    assert program("signal.raise_signal(signal.SIGHUP)", *wrapper).wait(10) == code


def test_a_frozen_worker_is_ended(program):
    process = program("guard.end_when_silent_or_orphaned(1); freeze()")
    assert process.wait(10) == -signal.SIGKILL


def test_output_that_nobody_reads_is_dropped_quietly(program):
    process = program("sys.stdin.read(); print('row\\n' * 10**5); print('end')")
    process.stdout.close()
    process.stdin.close()
    assert (process.stderr.read(), process.wait(10)) == ("", 0)


def test_results_that_a_full_disk_loses_are_an_error(program):
    process = program("os.dup2(os.open('/dev/full', os.O_WRONLY), 1); print('row\\n' * 10**5)")
    assert "No space left" in process.communicate(timeout=10)[1]
    assert process.returncode


@pytest.mark.thorough
def test_a_run_saves_when_its_terminal_closes(tmp_path, monkeypatch):
    ours, theirs = pty.openpty()
    popen, terminal = subprocess.Popen, dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    session = ["env", "--default-signal", "setsid", "--ctty"]
    monkeypatch.setattr(
        subprocess, "Popen", lambda line, **more: popen([*session, *line], **more | terminal)
    )
    bindings = (*TINY, "import stuck_module", "Runner.num_iterations = 1000", "Stuck.talks = True")
    files = ["--gin_files=gin/dqn.gin", "--gin_files=gin/envs/classic.gin"]
    flags = [*files, "--env=Stuck-v0", "--base_dir=run", *(f"--gin_bindings={b}" for b in bindings)]
    process = start("harness.run", *flags)
    os.close(theirs)
    with open(ours, errors="replace") as screen:
        next(line for line in screen if "Iteration 0" in line)
    assert (process.wait(30), record.read(Path("run")).state) == (129, "stopped")
