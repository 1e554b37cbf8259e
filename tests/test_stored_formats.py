"""tests/stored/format_N holds what a release wrote. Never write it again: migrate the reader.

The runs were made by `harness.run` from their `config.gin`, and the dataset by `harness.collect`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny_data

from analysis import api as analysis
from harness import api
from harness.data import sources
from harness.errors import UserError
from harness.storage import logs, record

RUNS = ["atari", "classic", "offline", "tabular"]


@pytest.fixture(autouse=True)
def _stored(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored/format_1", tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("name", RUNS[:3])
def test_a_run_opens_with_its_weights(name):
    run, expected = api.load(name), json.loads(Path("action_values.json").read_text())[name]
    np.testing.assert_allclose(run.action_values(np.ones(run.observation_shape)), expected, 0, 1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_and_is_reported(name, caplog):
    before, steps = logs.read_metrics(Path(name)), record.read(Path(name)).agent_steps
    settings = (f"{name}/config.gin", f"Runner.num_iterations = {len(before) + 1}")
    with caplog.at_level("INFO", "harness"):
        api.train(*settings, base_dir=name)
    assert f"Resuming at step {steps}" in caplog.text
    assert "did not repeat itself" not in caplog.text
    *old, new = logs.read_metrics(Path(name))
    assert [{key: row[key] for key in before[0]} for row in old] == before
    assert new["iteration"] == len(before)
    assert len(analysis.compare(name).scores) == 1


def test_a_run_from_before_a_setting_existed_is_pooled_with_a_later_one():
    earlier = shutil.copytree(Path("classic"), Path("earlier")) / "run.json"
    saved = json.loads(earlier.read_text()) | {"seed": 5}
    del saved["settings"]["Network.precision"]
    earlier.write_text(json.dumps(saved))
    assert analysis.compare("classic", "earlier").per_game.runs.tolist() == [2]


@pytest.mark.thorough
def test_the_dataset_opens_whole_and_trains():
    episodes = sources.reader(Path("uniform-v0"), None).episodes()  # It checks their checksums.
    assert [len(episode.rewards) for episode in episodes] == [6, 6]
    assert logs.read_metrics(tiny_data.train("uniform-v0"))[-1]["weighted_estimate"] == 6


def test_a_newer_format_is_refused():
    for file, change in (
        ("classic/run.json", lambda saved: saved),
        ("uniform-v0/data/metadata.json", lambda saved: saved["regrl"]),
    ):
        change(saved := json.loads(Path(file).read_text()))["format_version"] = 2
        Path(file).write_text(json.dumps(saved))
    for attempt in (
        lambda: api.load("classic"),
        lambda: api.train("classic/config.gin", base_dir="classic"),
        lambda: analysis.compare("classic"),
        lambda: tiny_data.train("uniform-v0"),
    ):
        with pytest.raises(UserError, match="Upgrade"):
            attempt()
