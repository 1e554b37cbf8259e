import jax
import pytest
from tiny_runs import assert_same_run, train

from harness import api
from harness.errors import UserError
from harness.train import profiler


@pytest.mark.parametrize("env", ["Walk-v0", "CartPole-v1"])
@pytest.mark.thorough
def test_a_profile_has_its_parts_and_a_trace_and_changes_nothing(env, tmp_path, monkeypatch):
    monkeypatch.setattr(profiler, "SECONDS_PER_PART", 0)
    monkeypatch.setattr(profiler, "TIMED_SECONDS", 0)
    run = train(tmp_path / "profiled", env=env, profile=True)
    assert_same_run(run, train(tmp_path / "plain", env=env))
    _, *lines = (run / "profile/parts.txt").read_text().splitlines()
    parts = ["emulator", "transfer", "acting", "sampling", "update", "other,", "whole"]
    assert [line.split()[0] for line in lines] == parts
    [trace] = run.glob("profile/**/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(trace)).planes
    assert any("dot" in e.name for plane in planes for line in plane.lines for e in line.events)


def test_a_tabular_run_has_no_profile():
    with pytest.raises(UserError, match="--profile"):
        api.train("gin/tabular.gin", profile=True)
