import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_runs

from analysis import api as analysis
from harness import api
from harness.config import reference
from harness.storage import logs
from harness.train import new_datasets

ROOT = Path(__file__).parents[1]
LINK = r"\]\((?!http)([^)#]*)#?([^)]*)\)"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_every_link_leads_to_a_file_and_heading():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [(page, *link) for page in pages for link in re.findall(LINK, page.read_text())]
    assert links
    for page, name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), (page, name)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings], page


def test_the_readmes_term_trains(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_term.py").write_text(*blocks("README.md", "python"))
    (tmp_path / "my_term.gin").write_text(*blocks("README.md", "gin"))
    folders = [
        api.train(["gin/tabular.gin", *added], ["Runner.num_iterations = 50"], env="gridworld")
        for added in ([], ["my_term.gin"])
    ]
    plain, widened = (logs.read_metrics(folder)[-1]["action_gap"] for folder in folders)
    assert widened == pytest.approx(2 * plain, rel=0.05)  # 1 / (1 − 0.5)


def test_the_scores_on_atari_100k_are_those_of_the_stored_runs():
    comparison, agents = analysis.compare(regrl="atari100k", atari100k=True), ["der (regrl)", "DER"]
    page = (ROOT / "docs/results.md").read_text()
    for game, scores in comparison.game_table("mean")[agents].iterrows():
        ours, published = (f"{x:,.1f}" if abs(x) < 100 else f"{x:,.0f}" for x in scores)
        assert re.search(rf"\| {game} \| {ours} \| \S+ \| {published} \|", page), game
    means = comparison.aggregates.query("metric == 'mean'").set_index("agent").value[agents]
    ours, published = (f"{mean:.3f}" for mean in means)
    assert f"| {ours} | | {published} |" in page
    assert f"{ours} against the published {published}" in (ROOT / "README.md").read_text()


def test_the_settings_page_is_the_generated_one():
    assert (ROOT / "docs/settings.md").read_text() == reference.page()
    assert "| `Agent.gamma` | `0.99` | Number ≥ 0 and ≤ 1 | The discount. |" in reference.page()


@pytest.mark.thorough
def test_the_examples_of_own_code_and_the_api_run(tmp_path):
    module, api_example = blocks("docs/running.md", "python")
    (tmp_path / "mine.py").write_text(module)
    (tmp_path / "mine.gin").write_text(*blocks("docs/running.md", "gin"))
    script = api_example + "api.train(['mine.gin', 'gin/smoke.gin'])"
    subprocess.run([sys.executable, "-c", script], check=True, env={**os.environ, "XLA_FLAGS": ""})
    assert sorted(path.name.split("-")[0] for path in tmp_path.glob("runs/*")) == ["m_dqn", "mine"]


@pytest.mark.thorough
def test_the_example_of_an_own_regularizer_trains_deep_and_tabular(tmp_path, monkeypatch):
    (tmp_path / "my_penalty.py").write_text(*blocks("docs/regularizers.md", "python"))
    (tmp_path / "power.gin").write_text(*blocks("docs/regularizers.md", "gin"))
    monkeypatch.syspath_prepend(tmp_path)
    exact = logs.read_metrics(api.train(["gin/tabular.gin", "power.gin"]))
    assert exact[-1]["distance"] < 1e-7 < exact[-1]["plain_distance"]
    files = ["gin/iqn.gin", "gin/envs/classic.gin", "power.gin"]
    deep = api.load(api.train(files, tiny_runs.TINY, env="Walk-v0"))
    assert (deep.record.label, deep.metrics[-1]["policy_entropy"] > 0) == ("iqn+power", True)


def test_the_example_of_a_csv_file_reads(tmp_path):
    (tmp_path / "logs.csv").write_text(*blocks("docs/datasets.md", "csv"))
    made = new_datasets.from_csv(tmp_path / "logs.csv", None)
    assert [episode.terminated for episode in made.episodes] == [True, False]


def test_the_report_example_runs(tmp_path):
    exec(*blocks("docs/reports.md", "python"), {})
    assert "IQN" in (tmp_path / "report" / "aggregates.md").read_text()


def test_the_page_on_adding_your_own_is_the_example_files():
    for language, suffix in (("python", "py"), ("gin", "gin")):
        texts = [file.read_text() for file in (ROOT / "examples/own").glob(f"*.{suffix}")]
        assert sorted(blocks("docs/extending.md", language)) == sorted(texts)
        assert max(text.count("\n") for text in texts) <= 25


@pytest.mark.thorough
def test_the_examples_of_own_parts_train_together(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    files = sorted((ROOT / "examples/own").glob("*.gin"), reverse=True)
    run = api.load(api.train(files, tiny_runs.TINY, env="Walk-v0"))
    assert run.record.label == "two_hot+adaptive_munchausen+anchor+dropout_top"
    assert 0.3 <= run.metrics[-1]["munchausen_weight"] <= 0.9


def run_as_written(page):
    for block in blocks(page, "sh"):
        if "DOPAMINE/" not in block:
            subprocess.run(block.replace("python ", f"{sys.executable} "), shell=True, check=True)


@pytest.mark.slow
def test_the_page_on_dopamine(tmp_path):
    subprocess.run([sys.executable, "-c", *blocks("docs/dopamine.md", "python")], check=True)
    run_as_written("docs/dopamine.md")
    assert "m_dqn" in (tmp_path / "report/games.csv").read_text()


@pytest.mark.slow
def test_the_page_on_tensorflow(tmp_path):
    module, driving = blocks("docs/tensorflow.md", "python")
    (tmp_path / "my_envs.py").write_text(module)
    (tmp_path / "mine.gin").write_text(*blocks("docs/tensorflow.md", "gin"))
    files = ["--gin_files=mine.gin", "--gin_files=gin/smoke.gin"]
    assert tiny_runs.command("harness.run", *files, "--base_dir=runs/mine")[0] == 0
    subprocess.run([sys.executable, "-c", driving], check=True)
    run_as_written("docs/tensorflow.md")
    assert (tmp_path / "model/saved_model.pb").exists()


@pytest.mark.slow
def test_the_page_on_adding_your_own(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    run_as_written("docs/extending.md")
    assert list(tmp_path.glob("report/figures/metric_munchausen_weight.*"))


@pytest.mark.slow
def test_the_page_on_weights():
    run_as_written("docs/weights.md")
    exec(*blocks("docs/weights.md", "python"), {})
    assert api.load("runs/second").record.started_from["agent_steps"] == 16_000
