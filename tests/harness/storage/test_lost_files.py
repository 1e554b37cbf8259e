"""The same command, after a folder or its dataset has been edited."""

import shutil
from pathlib import Path

import pytest
import tiny_data
from tiny_runs import train
from tiny_suites import work, write_launch

from harness import api
from harness.errors import UserError
from runners import plan

STEPS = "episode,obs,action,reward\n1,0.5,0,1\n2,0.25,1,{}\n"


@pytest.mark.thorough
def test_metrics_are_rebuilt_and_lost_episodes_are_counted(caplog):
    run = train(Path("run"))
    metrics, episodes = run / "metrics.csv", run / "episodes.csv"
    whole, lines = metrics.read_text(), episodes.read_text().splitlines(keepends=True)
    for damage in (metrics.unlink, lambda: metrics.write_text(whole[:-4])):
        damage()
        train(run)
        assert metrics.read_text() == whole
    assert "episodes so far" not in caplog.text
    episodes.write_text("".join(lines[:-5]))
    for more in ([], ["Runner.num_iterations = 4"]):
        caplog.clear()
        train(run, *more)
        assert f"lacks 5 of the {len(lines) - 1} episodes" in caplog.text

    metrics.unlink()
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(UserError, match="and so is the checkpoint"):
        train(run, "Runner.num_iterations = 4")
    with pytest.raises(UserError, match="no checkpoint to go on from"):
        train(run, "Runner.num_iterations = 5")


@pytest.mark.parametrize("name", ["metrics.csv", "solution.npz", "history.npz"])
def test_the_labs_files_are_rebuilt(name):
    run = api.train("gin/tabular.gin", "Runner.num_iterations = 3")
    whole = (run / name).read_bytes()
    (run / name).unlink()
    api.train("gin/tabular.gin", "Runner.num_iterations = 3")
    assert len((run / name).read_bytes()) == len(whole)


@pytest.mark.thorough
def test_a_finished_run_notices_that_its_dataset_was_edited():
    Path("steps.csv").write_text(STEPS.format(2))
    tiny_data.train("steps.csv", agent="dqn")
    tiny_data.train("steps.csv", agent="dqn")
    Path("steps.csv").write_text(STEPS.format(30))
    with pytest.raises(UserError, match="The dataset has changed"):
        tiny_data.train("steps.csv", agent="dqn")


def test_a_suite_does_the_same(tmp_path):
    def launch():
        bindings = [*tiny_data.QUICK, "Dataset.path = 'steps.csv'"]
        request = plan.Request(["dqn+offline_cartpole"], envs=["none"], gin_bindings=bindings)
        return write_launch(tmp_path, plan.make(request, tmp_path))

    Path("steps.csv").write_text(STEPS.format(2))
    work(launch())
    [metrics] = tmp_path.glob("*/none/seed0/metrics.csv")
    whole = metrics.read_text()
    metrics.unlink()
    launch()
    assert metrics.read_text() == whole
    Path("steps.csv").write_text(STEPS.format(30))
    with pytest.raises(UserError, match="The dataset has changed"):
        launch()
