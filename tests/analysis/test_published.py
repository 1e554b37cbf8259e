"""Dopamine's published runs, against rliable 1.2.0 and the Munchausen paper."""

import json
import os
from pathlib import Path

import pytest
from fake_runs import notes_on, values, write_run

from analysis import api
from harness.errors import UserError

RLIABLE = json.loads(Path(__file__).with_name("rliable_aggregates.json").read_text())


@pytest.fixture(params=["shipped", "curves"])
def compare(request):
    if request.param == "shipped":
        return lambda **options: api.compare(dopamine=True, **options)
    if not (folder := os.environ.get("REGRL_DOPAMINE_CURVES")):
        pytest.skip("REGRL_DOPAMINE_CURVES does not name a folder of Dopamine's curves")
    return lambda **options: api.compare(folder, **options)


def test_55_games_equal_rliable(compare):
    comparison = compare()
    assert (len(comparison.games), len(comparison.aggregates)) == (55, 24)
    assert comparison.frames == 199_000_000
    for row in comparison.aggregates.itertuples():
        expected = RLIABLE["human_55_games"][row.agent][row.metric]
        tolerance = 0.05 * (expected["high"] - expected["low"]) + 0.0005  # It has three decimals.
        assert row.value == pytest.approx(expected["value"], abs=1e-6)
        assert (row.low, row.high) == pytest.approx(
            (expected["low"], expected["high"]), abs=tolerance
        )
    for pair, expected in RLIABLE["probability_of_improvement_55_games"].items():
        value, low, high = comparison.probability_of_improvement(*pair.split(" > "))
        assert low < value == pytest.approx(expected, abs=1e-6)
        assert value < high


def test_60_games_equal_rliable_and_the_munchausen_paper(compare):
    comparison = compare(stand_ins=True)
    for row in comparison.aggregates.itertuples():
        expected = RLIABLE["human_60_games_with_stand_ins"][row.agent][row.metric]
        assert row.value == pytest.approx(expected, abs=1e-6)
    paper = {"DQN": (228, 71), "C51": (339, 111), "IQN": (441, 139), "Rainbow": (415, 150)}
    for agent, printed in paper.items():
        assert (
            tuple(round(100 * values(comparison, m)[agent]) for m in ("mean", "median")) == printed
        )


def test_a_full_run_meets_dopamine_at_199m_frames_on_its_own_games(tmp_path):
    write_run(tmp_path, "dqn", "Pong", 0, [0] * 198 + [14.6, 21])
    comparison = api.compare(tmp_path, dopamine=True)
    assert (comparison.frames, comparison.all_games) == (199_000_000, ["Pong"])
    assert values(comparison, "mean")["dqn"] == pytest.approx(1)
    assert not notes_on(comparison, "Missing")


def test_a_short_run_is_never_set_beside_final_scores(tmp_path):
    write_run(tmp_path, "dqn", "Pong", 0, [1, 2])
    with pytest.raises(UserError, match="no frame count in common"):
        api.compare(tmp_path, dopamine=True)


def test_curve_files_hold_runs_one_after_another(tmp_path):
    points = [(0, 1), (1, 2), (0, 3), (1, 4), (0, 5)]
    curve = [{"Iteration": i, "Value": value, "Agent": "DQN"} for i, value in points]
    (tmp_path / "mspacman.json").write_text(json.dumps(curve))
    (tmp_path / "mspacman.vg.json").write_text("{}")
    comparison = api.compare(tmp_path)
    assert comparison.scores[["game", "score"]].values.tolist() == [
        ["MsPacman", 2],
        ["MsPacman", 4],
    ]
    assert notes_on(comparison, "Short") == ["DQN on MsPacman, seed 2 has 1M frames (unfinished)"]
    with pytest.raises(UserError, match="from training"):
        api.compare(tmp_path, scores="eval")
    (tmp_path / "mspacman.json").write_text(json.dumps(curve)[:-9])
    with pytest.raises(UserError, match=r"mspacman\.json is not a list of Dopamine's points"):
        api.compare(tmp_path)
