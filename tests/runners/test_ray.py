"""Real Ray clusters, on loopback."""

import os
from unittest import mock

import psutil
import pytest
from tiny_runs import command, start
from tiny_suites import assert_same_suite, command_line, flags, training, wait_for

from runners.backends.ray_cluster import Ray, keep_ray_on_this_machine


@pytest.mark.thorough
def test_a_local_cluster_is_started(tmp_path):
    code, output = command("runners.suite", *flags(tmp_path, seeds="0"), "--backend=ray")
    assert code == 0, output
    assert "1 run: 1 done" in output


def test_a_running_cluster_gets_the_launchers_settings_for_xla(monkeypatch):
    chosen = {"XLA_FLAGS": "--x", "XLA_CLIENT_MEM_FRACTION": ".5", "PJRT_NPROC": "3"}
    monkeypatch.setattr(
        os, "environ", chosen | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    )
    ray = mock.Mock(nodes=lambda: [{"Alive": True, "Resources": {"CPU": 1}}])
    monkeypatch.setattr(Ray, "_join", lambda backend: ray)
    Ray("127.0.0.1:6379", None).submit(print)
    assert ray.remote().options().remote.call_args.args[0] == chosen


@pytest.mark.slow
def test_a_node_is_killed_in_the_middle_of_its_run(tmp_path, monkeypatch):
    slow = "Troubled.seconds_per_step = 0.03"
    assert command("runners.suite", *flags(tmp_path / "local", slow, seeds="0-2"))[0] == 0

    with keep_ray_on_this_machine():
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "object_store_memory": 10**8}
        cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        doomed = cluster.add_node(**node)
        assert cluster.address.startswith("127.0.0.1:")
        folder, joining = tmp_path / "ray", ["--backend=ray", f"--ray_address={cluster.address}"]
        launcher = start("runners.suite", *flags(folder, slow, seeds="0-2"), *joining)
        wait_for(lambda: len(training(folder)) == 2)
        raylet = psutil.Process(doomed.all_processes["raylet"][0].process.pid)
        everything = [raylet, *raylet.children(recursive=True)]
        assert any("runners.worker" in command_line(process) for process in everything)
        for process in everything:
            process.kill()
        output, _ = launcher.communicate(timeout=200)
    finally:
        cluster.shutdown()
    assert launcher.returncode == 0, output
    assert sum("Resuming" in log.read_text() for log in folder.glob("*/*/*/log.txt")) == 1
    assert_same_suite(tmp_path / "local", folder)
