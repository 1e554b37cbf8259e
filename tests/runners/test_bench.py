"""What the benchmark runs and reports. No test here depends on how fast anything is."""

import json
import os
import subprocess
import sys
import time

import psutil
import pytest
from tiny_runs import command

from harness.config.load import load
from runners.backends.devices import Device
from runners.benchmark import cases, results
from runners.benchmark.timing import Samples

CASES = {case.name: case for case in cases.all_cases(Device("gpu", "H100", 76 * 10**9, 16))}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_case_keeps_the_published_updates_per_frame(case):
    experiment = load(case.gin_files, case.bindings).experiment
    assert case.is_atari == (experiment.family == "atari")
    if case.is_atari:
        period = 1 if case.name.startswith("der") else 4
        assert (experiment.replay.batch_size, experiment.agent.update_period) == (32, period)
        assert experiment.agent.min_replay_history == cases.LEARNING_STARTS


@pytest.mark.parametrize("name", ["dqn", "c51", "iqn"])
def test_dopamine_gets_the_shapes_of_our_shipped_agent(name):
    rival, ours = load([], CASES[name].bindings).experiment, load([f"gin/{name}.gin"]).experiment
    assert (rival.agent.head, rival.network, rival.replay) == (
        ours.agent.head,
        ours.network,
        ours.replay,
    )


def test_the_table():
    ours = Samples([900, 1000, 1400], [3.0], [0.5], peak_memory=[2 * 10**9])
    peers = {"Dopamine": Samples([400], [9.0]), "PyTorch": Samples([800], [4.0])}
    rows = results.table([results.Result(CASES["dqn"], ours, peers)])[2:4]
    assert [row.removeprefix("| dqn | 1,000 [900, 1,400] ") for row in rows] == [
        "| Dopamine | 400 [400, 400] | 2.50 | 833 | 3.0 | 9.0 | 0.5 | 2.0 |",
        "| PyTorch | 800 [800, 800] | 1.25 | 833 | 3.0 | 4.0 | 0.5 | 2.0 |",
    ]


def test_a_python_for_peers_that_is_none_is_named():
    code, output = command("runners.bench", "--peers_in=nowhere/python")
    assert (code, "nowhere/python is not a Python" in output) == (2, True)


def test_every_case_gets_one_gpu_and_is_written_down_before_the_next(tmp_path):
    script = """
import json, os, sys
from runners import bench
def measure(case, windows, samples):
    done = json.load(open("out.json"))["results"][0]["ours"] if os.path.exists("out.json") else None
    print(os.environ["CUDA_VISIBLE_DEVICES"], done and done["steps_per_second"])
    samples.steps_per_second.append(7)
bench.timing.measure = measure
bench.cli.run(bench.main)
"""
    arguments = [sys.executable, "-c", script, "--cases=^(qr_dqn|rainbow)$", "--out=out.json"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "2,3"}
    output = subprocess.check_output(arguments, env=environment, text=True)
    assert output.splitlines()[:2] == ["2 None", "2 [7]"]


@pytest.mark.slow
def test_sigterm_ends_the_launch_under_way(tmp_path):
    arguments = [sys.executable, "-m", "runners.bench", "--cases=^qr_dqn$"]
    with psutil.Popen(arguments, env=os.environ | {"TMPDIR": str(tmp_path)}) as bench:
        while not list(tmp_path.rglob("run.json")):
            assert bench.poll() is None
            time.sleep(0.1)
        [launch] = [child for child in bench.children() if "harness.run" in child.cmdline()]
        bench.terminate()
        assert bench.wait() == 143
    assert not launch.is_running()


@pytest.mark.slow
def test_the_probes_give_figures(tmp_path):
    code, output = command("runners.bench", "--cases=GFLOP|µs|tables of 1,500", "--out=out.json")
    assert code == 0, output
    probes = json.loads((tmp_path / "out.json").read_text())["probes"]
    assert [figure > 0 for [figure] in probes.values()] == [True] * 3


@pytest.mark.slow
def test_the_command_beside_dopamine(tmp_path):
    code, output = command("runners.bench", "--mode=quick", "--cases=CartPole", "--out=out.json")
    assert code == 0, output
    [result] = json.loads((tmp_path / "out.json").read_text())["results"]
    sides = result["ours"], result["peers"]["Dopamine"]
    assert [len(side["steps_per_second"]) for side in sides] == [3, 3]
    assert "| dqn, CartPole, 2 × 512 |" in output
