"""regrl's own runs, as they are stored and as they stand beside a user's."""

import pandas as pd
import pytest
from fake_runs import notes_on, values, write_run, write_sweep
from hypothesis import given
from hypothesis import strategies as st
from tiny_runs import command

from analysis import add_baselines, api
from analysis.inputs import baselines
from harness.config import shipped
from harness.config.load import load
from harness.errors import UserError

COMMIT = "0123456789abcdef"
NOT_STICKY = {"Atari.sticky_action_probability": "0.0"}


def store(root, agent, game, seed, scores, **fields):
    path = write_run(root / "ours", agent, game, seed, scores, **{"git_commit": COMMIT} | fields)
    add_baselines.main(["study", str(path)])
    return path


@pytest.fixture
def empty(tmp_path, monkeypatch):
    (tmp_path / "stored").mkdir()
    monkeypatch.setattr(baselines, "FOLDER", tmp_path / "stored")
    return tmp_path


@pytest.fixture
def study(empty):
    for game in ("Boxing", "Pong"):
        for seed in range(2):
            store(empty, "c51", game, seed, [0, 3 + seed])
            store(empty, "dqn", game, seed, [0, 1 + seed])
    return empty


@given(st.lists(st.floats(-1e6, 1e6) | st.none(), min_size=1, max_size=5))
def test_a_stored_run_keeps_every_digit(tmp_path_factory, scores):
    root = tmp_path_factory.mktemp("stored")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(baselines, "FOLDER", root)
        store(root, "dqn", "Pong", 0, scores)
        (run,) = baselines.read("study")
    assert [None if pd.isna(score) else score for score in run.scores] == scores


@pytest.mark.parametrize("scores", ["train", "eval"])
def test_a_study_reports_as_its_folders_do(study, scores):
    stored, folders = (
        api.compare(regrl="study", scores=scores),
        api.compare(study / "ours", scores=scores),
    )
    for name in ("aggregates", "per_game", "curves"):
        ours, theirs = (getattr(one, name).drop(columns="agent") for one in (stored, folders))
        pd.testing.assert_frame_equal(ours, theirs)


def test_it_stands_beside_a_users_runs_on_their_games_and_says_how_they_differ(study):
    write_run(study / "mine", "mine", "Pong", 7, [0, 9], settings={"Agent.gamma": "0.9"})
    comparison = api.compare(study / "mine", regrl="study", seeds="7")
    assert values(comparison, "mean").keys() == {"mine", "c51 (regrl)", "dqn (regrl)"}
    assert (comparison.all_games, comparison.baseline) == (["Pong"], "dqn (regrl)")
    assert comparison.game_table("mean").loc["Pong"].tolist() == [9, 3.5, 1.5]
    assert comparison.differences[["setting", "value"]].values.tolist() == [
        ["Agent.gamma", value] for value in ("0.9", "0.99", "0.99")
    ]
    assert not notes_on(comparison, "Missing")

    write_run(study / "mine", "dqn", "Pong", 7, [0, 0])
    assert api.compare(study / "mine", regrl="study").baseline == "dqn"


def test_tuning_keeps_it_and_asks_for_none_of_its_runs(study):
    for seed in (0, 5):
        for alpha in (1, 2):
            write_sweep(study / "mine", "m", "Pong", seed, [0, alpha], {"M.alpha": alpha})
    comparison = api.compare(study / "mine", regrl="study", tune="0")
    assert comparison.game_table("mean").loc["Pong"].tolist() == [2, 3.5, 1.5]
    assert "dqn" not in "".join(comparison.tuning.commands).replace(str(study), "")


def test_another_task_or_study_is_refused_by_name(study):
    write_run(study / "mine", "mine", "Pong", 0, [0, 9], settings=NOT_STICKY)
    with pytest.raises(UserError, match=r"mine on Pong \(Atari.sticky_action_probability=0.0\)"):
        api.compare(study / "mine", regrl="study")
    write_run(study / "other", "mine", "Hero", 0, [0, 9])
    with pytest.raises(UserError, match="regrl's 2 agents played none of these games"):
        api.compare(study / "other", regrl="study")
    with pytest.raises(UserError, match=r"no study 'atari'\. It has study"):
        api.compare(regrl="atari")


def test_a_run_replaces_its_earlier_self_whole(empty):
    store(empty, "dqn", "Pong", 0, [1, 2, 3])
    store(empty, "dqn", "Pong", 0, [5, 6], git_commit="f" * 40)
    (run,) = baselines.read("study")
    assert (run.scores.tolist(), run.versions[0][1]) == ([5, 6], "f" * 10)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"settings": {"Agent.gamma": "0.5"}}, "other settings"),
        ({"settings": NOT_STICKY}, "other settings"),
        ({"git_commit": COMMIT + "-dirty"}, "one clean commit"),
        ({"git_commit": None}, "one clean commit"),
        ({"state": "running"}, "None of these runs has finished"),
    ],
)
def test_only_runs_that_can_be_repeated_are_stored(empty, fields, reason):
    store(empty, "dqn", "Pong", 0, [1])
    with pytest.raises(UserError, match=reason):
        store(empty, "dqn", "Pong", 1, [1], **fields)
    assert len(baselines.read("study")) == 1


@pytest.mark.parametrize("name", baselines.studies())
def test_the_command_reports_each_shipped_study(tmp_path, name):
    flags = [f"--regrl={name}", "--out=report", "--nofigures", "--resamples=100"]
    code, output = command("analysis.report", *flags)
    assert code == 0, output
    curves = pd.read_csv(baselines.FOLDER / f"{name}.csv")
    last = curves[curves.frames == curves.frames.max()]
    scores = last.eval_return.fillna(last.train_return).groupby([last.game, last.agent]).mean()
    games = pd.read_csv(tmp_path / "report" / "games.csv")
    assert sorted(games["mean"].dropna()) == pytest.approx(sorted(scores))


@pytest.mark.parametrize(
    ("name", "shared", "bindings"),
    [
        ("minatar_study", ["minatar_study"], []),
        ("minatar_dqn", [], []),
        ("atari100k", [], ["Runner.evaluation_episodes = 20"]),
    ],
)
def test_todays_gin_files_give_the_settings_of_the_stored_runs(name, shared, bindings):
    """If a default changes, the manual's command no longer repeats the study."""
    for run in {run.agent: run for run in baselines.read(name)}.values():
        stems = [*run.agent.removesuffix(baselines.SUFFIX).split("+"), *shared]
        config = load([shipped.BY_STEM[stem] for stem in stems], bindings, env=run.game)
        assert run.settings.items() <= config.completed().settings.items()
