"""The trial of CUDA graphs, on a GPU that is only said to be there."""

import json
import sys

import jax
import pytest
from tiny_runs import command, train

from harness.errors import GraphError
from harness.host import cuda_graphs, device
from harness.storage import record
from harness.train import programs


@pytest.fixture
def trial(monkeypatch, tmp_path):
    """Chooses as a new process would, after a trial that prints these lines and then ends so."""
    monkeypatch.setattr(device, "wanted_gpu", lambda: "GPU 0: NVIDIA H100")
    monkeypatch.setattr(device, "cache_folder", lambda: tmp_path)

    def choose(*outcomes, ending="pass"):
        lines = [json.dumps({"mode": m, "seconds": s, "agrees": a}) for m, s, a in outcomes]
        script = f"import os, time; print(*{lines}, sep='\\n', flush=True); {ending}"
        monkeypatch.setattr(cuda_graphs, "TRIAL", [sys.executable, "-c", script])
        cuda_graphs._choice.cache_clear()
        return cuda_graphs.choose()

    yield choose
    cuda_graphs._choice.cache_clear()


PLAIN, WHOLE, CONCURRENT = ("plain", 3, True), ("whole", 2, True), ("concurrent", 1, True)


@pytest.mark.parametrize(
    ("outcomes", "ending", "chosen", "warning"),
    [
        ([PLAIN, WHOLE, CONCURRENT], "pass", "concurrent", ""),
        ([("plain", 0.5, True), WHOLE, CONCURRENT], "pass", "plain", ""),
        ([PLAIN, WHOLE, ("concurrent", 1, False)], "pass", "whole", "concurrent: their results"),
        ([PLAIN, WHOLE], "os.abort()", "whole", "for concurrent: it crashed"),
        ([PLAIN], "time.sleep(60)", "plain", "whole and concurrent: it took too long"),
    ],
)
def test_the_fastest_sound_mode_is_kept(
    outcomes, ending, chosen, warning, trial, caplog, monkeypatch
):
    monkeypatch.setattr(cuda_graphs, "TRIAL_SECONDS", 2 if "sleep" in ending else 60)
    assert trial(*outcomes, ending=ending) == chosen
    warnings = [one.message for one in caplog.records if one.levelname == "WARNING"]
    assert [warning in one for one in warnings] == [True] * bool(warning)
    assert trial(("whole", 0, True)) == chosen  # The next process needs no trial.


def test_a_trial_that_could_not_start_is_made_again(trial):
    assert trial(ending="exit('out of memory')") == "plain"
    assert trial(PLAIN, WHOLE) == "whole"


def test_xla_flags_overrule_the_trial(trial, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_command_buffer=")
    assert trial(PLAIN, WHOLE) is None
    assert cuda_graphs.compiler_options() == {}


def test_a_program_that_does_not_compile_as_a_graph_costs_one_line(trial, monkeypatch, caplog):
    monkeypatch.setitem(cuda_graphs.MODES, "concurrent", {"xla_has_no_such_option": True})
    trial(PLAIN, WHOLE, CONCURRENT)
    assert record.read(train("run")).cuda_graphs == "plain"
    assert caplog.text.count("CUDA graphs failed") == 1


@pytest.mark.thorough
def test_a_graph_that_fails_in_use_is_left_out_on_resuming(trial, monkeypatch):
    def fail(*arguments):
        raise jax.errors.JaxRuntimeError("INTERNAL: CUDA_ERROR_STREAM_CAPTURE_INVALIDATED")

    trial(PLAIN, WHOLE, CONCURRENT)
    assert record.read(train("run", "Runner.num_iterations = 1")).cuda_graphs == "concurrent"
    with monkeypatch.context() as patch:
        patch.setattr(programs, "compiled", lambda *arguments, **options: fail)
        with pytest.raises(GraphError, match="same command resumes"):
            train("run")
    assert trial() == "plain"
    assert record.read(train("run")).state == "finished"


@pytest.mark.thorough
def test_the_real_trial_finds_each_mode_sound_on_a_cpu():
    small = ["Network.torso = @MinAtarTorso()", "MinAtarTorso.channels = 1"]
    small += ["Network.hidden_units = 4", "ReplayBuffer.batch_size = 2"]
    code, output = command("harness.train.graph_trial", *small)
    assert code == 0, output
    outcomes = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert [(one["mode"], one["agrees"]) for one in outcomes] == [
        (m, True) for m in cuda_graphs.MODES
    ]
