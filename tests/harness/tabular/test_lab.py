"""The lab through gin files and run folders."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from tiny_suites import work, write_launch

from analysis import api as analysis
from harness import api
from harness.config.load import load
from harness.errors import RunStoppedError, UserError
from harness.host.signals import StopRequest
from harness.storage import logs
from harness.tabular.mdps import Garnet, Gridworld
from runners import plan

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
ARRAYS = {name: np.array(REFERENCE[name]) for name in ("P", "r", "gamma")}


def solve(folder, *bindings, add=(), env="garnet", iterations=12):
    files = ["gin/tabular.gin", *(f"gin/regularizers/{name}.gin" for name in add)]
    bindings = [f"Runner.num_iterations = {iterations}", *bindings]
    return api.train(files, bindings, env=env, base_dir=folder)


@pytest.mark.parametrize("case", REFERENCE["cases"].values(), ids=REFERENCE["cases"])
def test_the_reference_results(case):
    np.savez("mdp.npz", **ARRAYS)
    given = case["settings"]
    names = {"tau": "Entropy.tau", "kl": "KL.weight", "alpha": "Munchausen.alpha"}
    bindings = [f"{names[key]} = {given[key]}" for key in names if key in given]
    add = [{"tau": "entropy", "kl": "kl"}[key] for key in ("tau", "kl") if key in given]
    add += [f"{given['evaluation']}_evaluation"] if "evaluation" in given else []
    if "alpha" in given:
        add.append("munchausen")
        bindings += [f"Munchausen.clip_min = {given.get('clip')}"]
        bindings += [f"Entropy.tau = {given.get('tau', 0)}"]
    solution = np.load(solve("run", *bindings, add=add, env="mdp.npz") / "solution.npz")
    np.testing.assert_allclose(solution["q"], case["q"], rtol=0, atol=1e-8)
    np.testing.assert_allclose(solution["policy"], case["policy"], rtol=0, atol=1e-8)


def test_a_stopped_and_extended_batch_equals_an_unbroken_one(monkeypatch):
    settings = ("Tabular.backups = 'sampled'", "Tabular.num_mdps = 3", "KL.weight = 0.1")
    whole = solve("whole", *settings, add=["kl"], iterations=40)
    with monkeypatch.context() as patch:
        patch.setattr(StopRequest, "__init__", lambda self: setattr(self, "signal_number", 15))
        with pytest.raises(RunStoppedError):
            solve("parts", *settings, add=["kl"], iterations=20)
    assert len(logs.read_metrics(Path("parts"))) == 1
    parts = solve("parts", *settings, add=["kl"], iterations=40)
    assert (parts / "metrics.csv").read_text() == (whole / "metrics.csv").read_text()
    assert np.load(parts / "solution.npz")["q"].shape == (3, 30, 4)
    distances = np.load(whole / "history.npz")["distance"]
    assert [row["distance"] for row in logs.read_metrics(whole)] == distances.mean(1).tolist()
    with pytest.raises(UserError, match="is a tabular run"):
        api.load(whole)


@pytest.mark.thorough
def test_a_suite_of_tables_reports_errors_and_the_simplex(tmp_path):
    np.savez("three.npz", **ARRAYS, noise=np.full((9, 4, 3), 0.25))
    np.savez("other.npz", **ARRAYS | {"gamma": 0.5}, noise=np.zeros((9, 4, 3)))
    bindings = ["Runner.num_iterations = 9", "Tabular.backups = 'given'"]
    request = plan.Request(["tabular+dpp"], envs=["three.npz", "other.npz"], gin_bindings=bindings)
    work(write_launch(tmp_path / "suite", plan.make(request, tmp_path / "suite")))
    comparison = analysis.compare("suite")
    assert comparison.agents == ["tabular+dpp"]
    assert set(comparison.logged("error").query("game == 'three.npz'")["error"]) == {0.25}
    figure = comparison.figures()["errors"]
    assert "1" in [label.get_text() for label in figure.axes[0].get_yticklabels()]
    analysis.write_report(comparison, "report")
    assert {"errors", "simplex", "diagnostics"} < {f.stem for f in Path("report/figures").iterdir()}


def test_plain_evaluation_has_two_fixed_points_here():
    ends = []
    for start in (0, 3):
        moves, rewards = np.eye(2)[[[1, 0], [1, 1]]], [[1, 0.025], [0, 0]]
        np.savez("mdp.npz", P=moves, r=rewards, gamma=0.99, q_0=[[1, start], [0, 0]])
        options = {"add": ["entropy", "plain_evaluation"], "env": "mdp.npz", "iterations": 3000}
        run = solve(f"from{start}", "Entropy.tau = 0.1", **options)
        assert logs.read_metrics(run)[-1]["residual"] < 1e-12
        ends.append(np.load(run / "solution.npz")["q"][0, 1])
    assert ends == pytest.approx([1.036, 2.5], abs=1e-3)


def test_a_penalty_that_is_not_convex_is_refused():
    with pytest.raises(UserError, match=r"Concave\.term must be strictly convex"):
        solve("run", "import user_module", "Entropy.penalty = @Concave()", add=["entropy"])


def test_garnets_and_the_gridworld_are_what_they_say():
    garnet = Garnet().make(seed=0, index=5)
    assert ((garnet.transitions > 0).sum(axis=-1) == 4).all()
    np.testing.assert_allclose(garnet.transitions.sum(axis=-1), 1)
    assert np.count_nonzero(garnet.rewards.max(axis=1)) == 3
    assert not np.array_equal(garnet.transitions, Garnet().make(0, 6).transitions)

    grid = Gridworld(("X.#", "#.G"), slip=0.2).make(0, 0)
    np.testing.assert_allclose(grid.transitions[1, 2], [0.05, 0.1, 0.85, 0])  # Down from the top.
    np.testing.assert_allclose(grid.rewards[:, 1], [0, -0.05, 0.85, 0])  # Right, from each cell.
    assert grid.transitions[3, :, 3].tolist() == pytest.approx([1] * 4)


def changed(name, index, value):
    array = ARRAYS[name].copy()
    array[index] = value
    return {name: array}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"P": ARRAYS["P"][:, :, :3]}, r"P has the shape \(4, 3, 3\)"),
        ({"r": ARRAYS["r"].T}, r"r has the shape \(3, 4\), but P asks for \(4, 3\)"),
        ({"q0": np.zeros(4)}, "q0 has the shape"),
        (changed("P", (2, 1), [0.5, 0.4, 0, 0]), r"P\[2, 1\] sums to 0.9, not to 1"),
        (changed("P", (2, 1), [1.5, -0.5, 0, 0]), r"P\[2, 1, 1\] is -0.5, which is negative"),
        (changed("P", (0, 2, 3), np.nan), r"P\[0, 2, 3\] is nan"),
        (changed("r", (3, 0), np.inf), r"r\[3, 0\] is inf"),
        ({"gamma": 1.0}, "gamma is 1.0, but must be one number, at least 0 and below 1"),
        ({"gamma": np.nan}, "gamma is nan"),
        ({"gamma": "0.9"}, "gamma does not hold real numbers"),
        ({"gamma": np.array([None])}, "allow_pickle"),
        ({"gamma": None, "gama": 0.9}, "no array gamma. Did you mean gama"),
        ({"R": ARRAYS["r"]}, "two of its arrays could be r"),
    ],
)
def test_a_faulty_file_is_refused_with_the_array_and_row(changes, message):
    np.savez("mdp.npz", **{k: v for k, v in (ARRAYS | changes).items() if v is not None})
    with pytest.raises(UserError, match=f"--env: mdp.npz: .*{message}"):
        solve("run", env="mdp.npz")
    assert not Path("run").exists()


def test_files_that_are_absent_cut_off_huge_or_changed_are_refused():
    def config(name):
        return load(["gin/tabular.gin"], env=name)

    with pytest.raises(UserError, match="No such file"):
        config("absent.npz")
    np.savez(data := io.BytesIO(), **ARRAYS)
    Path("cut.npz").write_bytes(data.getvalue()[:-30])
    with pytest.raises(UserError, match="not a whole archive"):
        config("cut.npz")
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("P.npy", b"")
        archive.getinfo("P.npy").file_size = 2**31
    with pytest.raises(UserError, match="over the limit"):
        config("huge.npz")

    np.savez("mdp.npz", **ARRAYS)
    Path("saved.gin").write_text(config("mdp.npz").text)
    np.savez_compressed("mdp.npz", p=ARRAYS["P"], R=ARRAYS["r"], Gamma=0.9, note="mine")
    assert load(["saved.gin"]).experiment.source.shape == (4, 3)
    np.savez("mdp.npz", **ARRAYS | {"gamma": 0.8})
    with pytest.raises(UserError, match="has other arrays than when"):
        load(["saved.gin"])
