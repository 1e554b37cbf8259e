import csv
import itertools
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pandas as pd
import pytest
from fake_runs import write_run
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from tiny_runs import command, contents
from two_column_paper import SIZES, compile_paper, study_paper

from analysis import api
from analysis.outputs import latex, markup
from analysis.outputs.tables import Cell, Table
from harness.envs.games import SUITE
from harness.errors import UserError

OF_SCORES = ["intervals", "curves", "improvement", "probability", "profiles"]
OF_SCORES += ["sweeps", "game_curves"]
METRIC = "../<i>My $gap$ & 5%"
LABELS = ["a_b & 50%", "<b>", "=1+1", "_x$^{$|*y*", "[α]\\input{x} -- é"]


def write_study(root, agents):
    for (rank, agent), game, seed in itertools.product(
        enumerate(agents), ["Pong", "Qbert"], [0, 1]
    ):
        scores = [rank + seed + step for step in range(3)]
        logged = {METRIC: [None, 1, 2]} if rank else {}
        settings = {"Agent.gamma": f"0.{rank + 1:02d}"}
        write_run(root, agent, game, seed, scores, settings=settings, logged=logged)
    return root


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    out = root / "my réport"
    runs = write_study(root / "runs", [*LABELS[:2], "x=1", "y", LABELS[4]])
    flags = [f"--rename=x=1={LABELS[2]}", f"--rename=y={LABELS[3]}", "--width=3.25", "--smooth=2"]
    code, output = command("analysis.report", runs, f"--out={out}", *flags)
    assert code == 0, output
    assert "Agent.gamma: 0.01 (a_b & 50%); 0.02 (<b>)" in output
    assert output.endswith(f"The report is {out / 'report.html'}\n")
    return out


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.cells, self.bold, self.links, self._open = [], [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self._open.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_endtag(self, tag):
        self._open.pop()

    def handle_data(self, data):
        if self._open and self._open[-1] in ("td", "th", "b", "strong"):
            (self.cells if self._open[-1] in ("td", "th") else self.bold).append(data)


@pytest.mark.thorough
def test_the_files_of_a_report(report):
    drawn = {path.name for path in (report / "figures").iterdir()}
    [metric] = (report / "figures").glob("metric_*my__gap*.pdf")
    names = [*OF_SCORES, metric.stem]
    assert drawn == {f"{name}.{suffix}" for name in names for suffix in ("pdf", "png", "tex")}
    assert "<i>" not in (report / "report.html").read_text()
    table = pd.read_csv(report / "aggregates.csv")
    assert list(table) == ["agent", "metric", "value", "low", "high"]
    assert list(table.metric[:4]) == ["mean", "median", "iqm", "optimality_gap"]
    assert table.value[0] == pytest.approx((23.2 / 35.3 + (2.5 - 163.9) / 13291.1) / 2, rel=1e-12)


@pytest.mark.parametrize("name", ["aggregates.md", "games.md", "report.html"])
def test_tables_keep_labels_as_text_and_state_their_conditions(name, report):
    text = (report / name).read_text()
    page = Page(MarkdownIt("commonmark").enable("table").render(text) if ".md" in name else text)
    assert set(LABELS) <= set(page.cells)
    assert ("6.50" if name == "games.md" else "37.9") in page.bold
    assert all(link.startswith("data:") for link in page.links)
    stated = [
        "2 of 60 (Pong, Qbert)",
        "human-normalised",
        "training returns",
        "3M frames",
        "reference",
    ]
    assert all(part in text for part in stated)


@pytest.mark.parametrize("name", ["aggregates.csv", "games.csv", "improvement.csv"])
def test_a_spreadsheet_runs_no_label(name, report):
    with (report / name).open() as file:
        agents = {row["agent"] for row in csv.DictReader(file)}
    assert agents == {"'=1+1" if label == "=1+1" else label for label in LABELS}


@pytest.mark.skipif(not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="no TeX")
def test_the_latex_compiles_and_shows_the_labels(report, tmp_path):
    copy = shutil.copytree(report, tmp_path / "copy")
    subprocess.run(["pdflatex", "-halt-on-error", "report.tex"], cwd=copy, check=True)
    assert "Overfull" not in (copy / "report.log").read_text(errors="replace")
    text = subprocess.check_output(["pdftotext", "report.pdf", "-"], cwd=copy, text=True)
    assert all(label in text for label in LABELS)

    names = ["games_column", "aggregates_column", "notes"]
    names += [f"figures/{path.stem}" for path in (copy / "figures").glob("*.tex")]
    log, text = compile_paper(tmp_path, [f"copy/{name}" for name in names])
    assert "Overfull" not in log
    assert f"The logged {METRIC}" in " ".join(text.split())
    assert text.count("Smoothed over the last 2 iterations") == 3
    fonts = subprocess.check_output(["pdffonts", copy / "figures/curves.pdf"], text=True)
    assert [line.split()[1:5] for line in fonts.splitlines()[2:]] == [
        ["CID", "TrueType", "Identity-H", "yes"]
    ]
    info = subprocess.check_output(["pdfinfo", copy / "figures/curves.pdf"], text=True)
    assert " 234 x " in info  # 3.25 inches, in points.


@pytest.mark.slow
@pytest.mark.parametrize(("agents", "games"), SIZES)
def test_a_two_column_paper_takes_every_table_and_figure(agents, games, tmp_path):
    log, text = study_paper(tmp_path, agents, games)
    assert "Overfull" not in log
    assert "too large" not in log
    assert all(text.count(game) >= 6 for game in list(SUITE)[1 : games + 1] if len(game) < 12)


def test_each_cell_has_a_spread_and_the_notes_have_a_file_of_their_own(tmp_path):
    for seed, score in enumerate([10, 20, 30, 40, 50]):
        write_run(tmp_path, "a", "Maze", seed, [score])
        write_run(tmp_path, "b", "Maze", seed, [None if seed > 1 else 5 + seed / 1000])
    comparison = api.compare(tmp_path)
    out = api.write_report(comparison, "out", figures=False).parent
    assert "| **30.0** ± 15.8 (5) | 5.00 ± 0.0007 (2) |" in (out / "games.md").read_text()
    assert "b on Maze, seed 2" in (out / "notes.tex").read_text()
    assert "seed 2" not in (out / "games.tex").read_text()
    api.write_report(comparison, out, figures=False, spread="interval")
    # Of the 5⁵ equally likely resamples, 1.8% have a mean below 18 and 4.0% one up to 18.
    assert "| **30.0** \\[18.0, 42.0\\] (5) | 5.00 (2) |" in (out / "games.md").read_text()


@given(st.integers(1, 12), st.integers(1, 90), st.sampled_from([2, 3.25, 6.75]))
def test_a_table_that_is_cut_up_keeps_each_cell_once_by_its_row_and_column(agents, games, inches):
    header = ["Game", *(f"a{a}" for a in range(agents))]
    rows = [
        [Cell(f"g{g}"), *(Cell(f"g{g}a{a}", "± 1,000") for a in range(agents))]
        for g in range(games)
    ]
    code = latex.table(Table("t", "Title", header, rows, "", "", []), "t", inches, False)
    found = []
    for block in code.split(r"\toprule")[1:]:
        head, _, *body = block.split(r"\bottomrule")[0].strip().splitlines()
        for line in body:
            game, *cells = re.findall(r"g\d+(?:a\d+)?", line)
            assert cells == [game + agent for agent in re.findall(r"a\d+", head)]
            found += cells
    assert sorted(found) == sorted(cell.text for row in rows for cell in row[1:])


@given(st.text("ab1 ,+.="), st.integers(1, 12))
def test_wrapping_keeps_the_text_within_the_width(text, width):
    lines = markup.wrap(text, width).split("\n")
    assert max(map(len, lines)) <= width
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")


def test_a_new_report_replaces_only_its_own_files(report, tmp_path):
    out = shutil.copytree(report, tmp_path / "out")
    (out / "figures" / "mine.png").write_text("mine")
    comparison = api.compare(dopamine=True, envs=["Pong"])
    api.write_report(comparison, out, figures=False)
    assert [path.name for path in (out / "figures").iterdir()] == ["mine.png"]

    (tmp_path / "games.csv").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=r"games\.csv is not from an earlier report"):
        api.write_report(comparison, tmp_path, figures=False)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent", "--out=out"], "There is no file or folder absent."),
        ([".", "--out=out"], "holds no run folders"),
        (["--dopamine", "--out=out", "--frames=many"], "not a frame count"),
        (["--dopamine"], "--out=DIR"),
        (["--dopamine", "--out=out", "--width=nan"], "--width is in inches"),
    ],
)
def test_bad_input_gets_one_line_and_no_folder(arguments, message, tmp_path):
    code, output = command("analysis.report", *arguments)
    assert (code, output.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])
    assert message in output


def test_analysis_never_imports_jax():
    script = (
        "import sys, analysis.report, analysis.outputs.figures; assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
