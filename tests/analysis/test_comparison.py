import shutil

import numpy as np
import pytest
from fake_runs import notes_on, values, write_run
from tiny_runs import train

from analysis import api, references
from analysis.outputs import tables
from analysis.runs import Task
from harness.envs import names
from harness.errors import UserError
from harness.storage.logs import read_metrics
from runners import grid


def test_missing_half_done_nan_and_repeated_runs_are_all_named(tmp_path):
    suite = tmp_path / "suite"
    faults = {("a", "Pong", 0): None, ("a", "Qbert", 1): [9], ("b", "Pong", 2): [9, np.nan]}
    for agent in "ab":
        for game, human in (("Pong", 14.6), ("Qbert", 2 * 13455 - 163.9)):
            for seed in range(4):
                if scores := faults.get((agent, game, seed), [0, human]):
                    state = "finished" if len(scores) == 2 else "running"
                    last = write_run(suite, agent, game, seed, scores, state=state)
    comparison = api.compare(suite, shutil.copytree(last, tmp_path / "copy"))

    assert comparison.frames == 2_000_000
    assert comparison.game_table("runs").values.tolist() == [[3, 3], [3, 4]]
    assert values(comparison, "mean") == pytest.approx({"a": 1.5, "b": 1.5})
    page = api.write_report(comparison, tmp_path / "out", figures=False)
    names = ["a on Pong, seed 0", "a on Qbert, seed 1", "b on Pong, seed 2", "b on Qbert, seed 3"]
    for file in (
        "aggregates.md",
        "games.md",
        "notes.tex",
        "notes.csv",
        page.name,
    ):
        assert all(name in (page.parent / file).read_text() for name in names)


def test_a_whole_seed_or_game_that_one_agent_lacks_is_named(tmp_path):
    for agent, game, seed in [
        ("a", "Pong", 0),
        ("a", "Pong", 1),
        ("a", "Qbert", 0),
        ("b", "Pong", 0),
    ]:
        write_run(tmp_path, agent, game, seed, [1])
    comparison = api.compare(tmp_path)
    missing = ["a on Qbert, seed 1", "b has no run on Qbert", "b on Pong, seed 1"]
    assert (notes_on(comparison, "Missing"), comparison.games) == (missing, ["Pong"])
    assert comparison.game_table("runs").loc["Qbert"].tolist() == [1, 0]


def test_failed_empty_and_damaged_runs_are_named(tmp_path):
    write_run(tmp_path, "a", "Pong", 0, [1, 2])
    write_run(tmp_path, "a", "Pong", 1, [1], state="failed", error="The loss was not finite.")
    write_run(tmp_path, "b", "Pong", 0, [], state="running")
    (write_run(tmp_path, "a", "Pong", 2, [1, 2]) / "run.json").write_text("{")
    (write_run(tmp_path, "a", "Pong", 3, [1, 2]) / "metrics.csv").write_text("iteration\n0\n")
    comparison = api.compare(tmp_path)
    assert tables.aggregates(comparison).rows[0][1].aside == "(1 per game; 1 more failed)"
    text = "\n".join(comparison.notes.text)
    for part in (
        "failed: The loss",
        "b has no usable run",
        "run.json is dam",
        "metrics.csv is dam",
    ):
        assert part in text


def test_runs_that_differ_under_one_label_are_never_pooled(tmp_path):
    write_run(tmp_path, "a", "Pong", 0, [1])
    write_run(
        tmp_path, "a", "Pong", 1, [2], settings={"Environment.num_envs": "40"}, protocol="fast"
    )
    write_run(tmp_path, "a", "Pong", 2, [3], settings={"Runner.num_iterations": "1"})
    (tmp_path / "paper.csv").write_text("game,a\nPong,9")
    comparison = api.compare(tmp_path, tmp_path / "paper.csv", normalize="raw")
    assert values(comparison, "mean") == {
        "a (CSV)": 9,
        "a (run folders, Environment.num_envs=1)": 2,
        "a (run folders, Environment.num_envs=40)": 2,
    }
    assert "fast, 40 copies, sticky actions 0.25 (a (run" in "".join(tables.conditions(comparison))


def test_two_different_results_for_one_seed_are_refused(tmp_path):
    write_run(tmp_path, "a", "Pong", 0, [1, 2])
    write_run(tmp_path, "a", "Pong", 0, [1], state="running")
    assert api.compare(tmp_path).scores.score.tolist() == [2]
    write_run(tmp_path, "a", "Pong", 0, [1, 3])
    with pytest.raises(UserError, match="both hold a on Pong, seed 0"):
        api.compare(tmp_path)


@pytest.mark.parametrize(("games", "needed"), [(1, 5), (4, 5), (5, 4), (54, 4), (55, 3)])
def test_too_few_runs_give_no_interval_and_say_why(games, needed, tmp_path):
    rows = [
        f"{agent},maze{game},{seed},{seed + game}"
        for agent, runs in {"few": needed - 1, "enough": needed}.items()
        for game in range(games)
        for seed in range(runs)
    ]
    (tmp_path / "s.csv").write_text("\n".join(["agent,game,seed,score", *rows]))
    comparison = api.compare(tmp_path / "s.csv", normalize="raw", resamples=100)
    assert comparison.aggregates.groupby("agent").low.count().to_dict() == {"few": 0, "enough": 3}
    assert comparison.improvement.low.isna().all()
    [note] = notes_on(comparison, "No intervals")
    assert note.startswith(f"few (fewer than {needed} runs on each game")


@pytest.mark.parametrize("seeds", [2, 5])
def test_runs_that_all_win_claim_no_certainty(seeds, tmp_path):
    for seed in range(seeds):
        write_run(tmp_path, "dqn", "CartPole-v1", seed, [9 + seed])
        write_run(tmp_path, "mine", "CartPole-v1", seed, [500])
    mine = tables.aggregates(api.compare(tmp_path)).rows[1]
    assert (mine[2][:2], mine[-1][:2]) == (("500.0", ""), ("1.00", ""))


@pytest.mark.parametrize(
    ("options", "frames", "expected"),
    [
        ({}, 4, {"long": 4, "short": 20}),
        ({"frames": "2M"}, 2, {"long": 2, "short": 10}),
        ({"frames": 5_000_000}, 5, {"long": 5}),
        ({"last": 2}, 4, {"long": 3.5, "short": 15}),
        ({"scores": "eval"}, 4, {"long": 104, "short": 120}),
        ({"agents": "LONG"}, 6, {"long": 6}),
    ],
)
def test_agents_are_compared_at_one_frame_count(options, frames, expected, tmp_path):
    write_run(tmp_path, "long", "Pong", 0, [1, 2, 3, 4, 5, 6])
    write_run(tmp_path, "short", "Pong", 0, [10, 20], frames=2_000_000)
    comparison = api.compare(tmp_path, normalize="raw", **options)
    assert (comparison.frames, values(comparison, "mean")) == (frames * 10**6, expected)
    assert comparison.curves.frames.max() == comparison.frames


def test_a_suite_under_way_is_compared_where_all_its_runs_have_been(tmp_path):
    for seed, scores in enumerate([[1, 2, 3], [4, 5]]):
        write_run(tmp_path, "a", "Pong", seed, scores, state="running")
    comparison = api.compare(tmp_path)
    assert comparison.scores.score.tolist() == [2, 5]
    assert notes_on(comparison, "Compared early") == [
        "a on Pong, seed 1 ends at 2M frames, though others reach 3M frames"
    ]
    assert len(notes_on(comparison, "Unfinished or failed, but counted")) == 2


def test_cells_of_equal_size_can_still_lack_seeds(tmp_path):
    for game, seed in [("Pong", 0), ("Pong", 1), ("Qbert", 0), ("Qbert", 2)]:
        write_run(tmp_path, "a", game, seed, [1])
    assert notes_on(api.compare(tmp_path), "Missing") == ["a on Pong, seed 2", "a on Qbert, seed 1"]


def test_normalisations(tmp_path):
    (tmp_path / "s.csv").write_text(
        "game,Random,base,mine\nBoxing,0,-9.9,20.1\nEnduro,0,0,5\nPooyan,0,600,750\nMaze,1,3,9"
    )

    def normalized(**options):
        comparison = api.compare(tmp_path / "s.csv", **options)
        return comparison.game_table("normalized").mine.dropna().to_dict()

    human = {"Boxing": 20 / 12, "Enduro": 5 / 860.5}
    assert normalized() == pytest.approx(human)
    assert normalized(stand_ins=True) == pytest.approx(human | {"Pooyan": 0.5})
    assert normalized(normalize="baseline", baseline="base") == pytest.approx(
        {"Boxing": 2, "Maze": 4}
    )
    assert normalized(envs=["maze"]) == {"Maze": 9}
    assert set(normalized(normalize="minmax").values()) == {1}


def test_adding_an_agent_moves_no_other_on_shipped_environments(tmp_path):
    def add(agent, cart_pole, breakout):
        write_run(tmp_path, agent, "CartPole-v1", 0, [cart_pole])
        write_run(tmp_path, agent, "Breakout-MinAtar", 0, [breakout])

    add("a", 500, 10)
    add("b", 450, 20)
    before = values(api.compare(tmp_path), "mean")
    assert before["a"] == pytest.approx((1 + (10 - 0.365) / (28 - 0.365)) / 2)
    add("zero", 0, 0)
    comparison = api.compare(tmp_path)
    assert values(comparison, "mean").items() > before.items()
    assert not notes_on(comparison, "No fixed")


def test_other_tasks_get_min_max_and_a_note_until_references_are_given(tmp_path):
    runs = tmp_path / "runs"
    write_run(runs, "a", "Acrobot-v1", 0, [-300, -80])
    write_run(runs, "a", "Maze", 0, [8, 2])
    write_run(
        runs, "a", "CartPole-v1", 0, [9, 200], settings={"Runner.max_steps_per_episode": "200"}
    )
    comparison = api.compare(runs)
    assert comparison.scores.normalized.tolist() == [1, 0, 1]
    assert notes_on(comparison, "No fixed")[0].startswith("on CartPole-v1, Maze, 0 and 1")
    (tmp_path / "r.csv").write_text("game,Random,Reference\nmaze,1,5\nCartPole-v1,20,380")
    comparison = api.compare(runs, tmp_path / "r.csv")
    assert comparison.scores.normalized.tolist() == [1, 0.25, 0.5]
    assert not notes_on(comparison, "No fixed")


def test_a_task_with_no_reference_stays_out_of_a_fixed_scale(tmp_path):
    for game in ("Acrobot-v1", "CartPole-v1", "Maze"):
        write_run(tmp_path, "a", game, 0, [1, 2])
    [note] = notes_on(api.compare(tmp_path), "Not in the aggregates")
    assert note.startswith("Maze (no reference scores")


def test_shipped_environments_have_reference_scores():
    shipped = {name for suite in grid.SUITES.values() for name in suite.environments}
    for name in shipped.union(names.GYMNAX_STEP_LIMITS) - {"Seaquest-MinAtar"}:
        random, good = references.shipped(Task(name, names.identify(name).family))
        assert random < good, name


def test_settings_and_versions_in_which_agents_differ_are_listed(tmp_path):
    squared = {"ScalarHead.loss": "'squared'", "Munchausen.enabled": "False"}
    huber = {"ScalarHead.loss": "'huber'", "Munchausen.enabled": "True", "Munchausen.alpha": "0.9"}
    for game in ("Acrobot-v1", "CartPole-v1"):
        write_run(tmp_path, "dqn", game, 0, [181], settings=squared, versions={"jax": "1"})
        fields = {"versions": {"jax": "1"}, "at_default": ["Munchausen.alpha"]}
        if game == "Acrobot-v1":
            fields["earlier_setups"] = [{"until_step": 4, "versions": {"jax": "0"}}]
        write_run(tmp_path, "m_dqn", game, 0, [9], settings=huber, **fields)
    comparison = api.compare(tmp_path)
    assert tables.differing_values(comparison) == [
        "Munchausen.enabled: False (dqn); True (m_dqn)",
        "ScalarHead.loss: 'squared' (dqn); 'huber' (m_dqn)",
        "Version of jax, on Acrobot-v1: 1 (dqn, m_dqn); 0 (m_dqn)",
    ]
    out = api.write_report(comparison, tmp_path / "out", figures=False).parent
    for name in ("notes.tex", "games.md", "differences.csv", "report.html"):
        assert "ScalarHead.loss" in (out / name).read_text()


def test_min_max_spans_the_compared_curves(tmp_path):
    write_run(tmp_path, "a", "Maze", 0, [0, 10, 5, 1000])
    write_run(tmp_path, "a", "Cliff", 0, [-4, 0, -1])
    comparison = api.compare(tmp_path)
    assert comparison.scores.normalized.tolist() == [0.5, 0.75]
    assert comparison.aggregate_curves["mean"].tolist() == [0, 1, 0.625]


def test_games_won_and_sweeps(tmp_path):
    for agent, gamma, scores in [
        ("x", "0.9", (1, 5)),
        ("y", "0.5", (2, 5)),
        ("dqn", "0.9", (0, 0)),
    ]:
        settings = {"Agent.gamma": gamma} | ({"A.b": "1"} if agent == "dqn" else {})
        for game, score in zip(("Pong", "Qbert"), scores, strict=True):
            write_run(tmp_path, agent, game, 0, [score], settings=settings)
    comparison = api.compare(tmp_path)
    rows = comparison.improvement[["baseline", "games_ahead", "games_won"]].values.tolist()
    assert rows == [["dqn", 2, 1], ["dqn", 2, 2], ["dqn", 0, 0]]
    sweep = comparison.sweeps[["parameter", "setting", "agent"]].values.tolist()
    assert sweep == [["Agent.gamma", "0.9", "x"], ["Agent.gamma", "0.5", "y"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "m_dq"}, "Did you mean m_dqn?"),
        ({"envs": ["Pon"]}, "Did you mean Pong?"),
        ({"last": 3}, "has 2 iterations"),
        ({"frames": 1_500_000}, "no iteration that ends at 1,500,000 frames"),
        ({"resamples": 10**9}, "from 100 to 100,000"),
    ],
)
def test_bad_options(options, message, tmp_path):
    write_run(tmp_path, "m_dqn", "Pong", 0, [1, 2])
    with pytest.raises(UserError, match=message):
        api.compare(tmp_path, **options)


@pytest.mark.thorough
def test_real_runs_are_read(tmp_path):
    runs = [train(tmp_path / f"seed{seed}", seed=seed) for seed in (0, 1)]
    comparison = api.compare(tmp_path)
    assert comparison.scores.score.tolist() == [read_metrics(r)[-1]["train_return"] for r in runs]
    assert (comparison.agents, comparison.frames) == (["dqn"], 360)
    assert list(comparison.notes.topic) == ["No intervals"]
    with pytest.raises(UserError, match="No run has an evaluation score"):
        api.compare(tmp_path, scores="eval")
