"""A user's code and its default arguments are part of what a run is."""

import importlib
import linecache
import shutil
import sys
from pathlib import Path

import gin
import pytest
from tiny_runs import command

from analysis import api as analysis
from harness import api
from harness.config import local_code, shipped
from harness.config.load import load
from harness.errors import UserError
from harness.storage import code_copy, logs, record
from runners import plan

MINE = """
import gin
from harness.rules.terms import Term

@gin.configurable
class Pay(Term):
    def __init__(self, scale=1.0):
        self.scale = scale

    def bonus(self, t):
        from tools.numbers import amount
        return self.scale * amount() + 0 * t.r_t
"""
LAB, ONE, TWO = (
    ["gin/tabular.gin", "mine.gin"],
    "Runner.num_iterations = 1",
    "Runner.num_iterations = 2",
)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Saves a file, and forgets the user's modules as a new process would."""

    def forget():
        for name in ("mine", "tools", "tools.numbers"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def write(name, text):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
        forget()

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write("mine.py", MINE)
    write("tools/numbers.py", "def amount():\n    return 1")
    write("mine.gin", "import mine\nPay.enabled = True")
    with gin.config.interactive_mode():
        yield write
    forget()


@pytest.mark.thorough
def test_layout_does_not_count_and_an_edit_does(write):
    run = api.train(LAB, ONE)
    assert "mine.Pay.scale = 1.0" in (run / "config.gin").read_text()
    assert (run / "saved_code/tools/numbers.py").read_text().endswith("return 1")
    write("tools/numbers.py", '"""Sums."""\n\n\ndef amount():  # Of pay.\n    return (\n1)\n')
    assert api.train(LAB, TWO) == api.train(run / "config.gin") == run

    write("tools/numbers.py", "def amount():\n    return 2")
    assert api.train(LAB, TWO) != run
    for length in (TWO, "Runner.num_iterations = 3"):
        with pytest.raises(
            UserError, match=r"(?s)tools.numbers has changed.*- +return 1\n.*return 2"
        ):
            api.train(LAB, length, base_dir=run)
    api.train(LAB, "Runner.num_iterations = 3", base_dir=run, accept_code_change=True)
    api.train(LAB, "Runner.num_iterations = 4", base_dir=run)
    assert record.read(run).code_changes == [{"at_step": 2, "modules": ["tools.numbers"]}]
    assert "return (\n1)" in (run / "saved_code_until_step_2/tools/numbers.py").read_text()
    assert "tools.numbers" in "\n".join(analysis.compare(run).notes.text)


def test_a_changed_default_is_a_changed_setting(write):
    run = api.train(LAB, ONE)
    write("mine.py", MINE.replace("scale=1.0", "scale=92.0"))
    with pytest.raises(UserError, match=r"mine\.Pay\.scale: 1\.0 there, 92\.0 now"):
        api.train(LAB, TWO, base_dir=run, accept_code_change=True)


@pytest.mark.thorough
def test_saved_code_runs_only_when_asked_for(write):
    run = api.train(["gin/dqn.gin", "gin/smoke.gin", "mine.gin"], env="CartPole-v1")
    write("tools/numbers.py", "def amount():\n    return 2")
    with pytest.raises(UserError, match="--saved_code"):
        api.load(run)
    assert api.load(run, accept_code_change=True).agent_steps == 400
    Path("mine.py").unlink()
    write("tools/numbers.py", "")
    with pytest.raises(UserError, match="cannot import mine"):
        api.load(run)
    code, output = command("harness.evaluate", run, "--episodes=1", "--saved_code")
    assert code == 0, output


def test_a_notebooks_cells_count(monkeypatch):
    def fingerprint(*cells):
        notebook = {"__name__": "__main__"}
        for cell in cells:  # As IPython runs them.
            name = f"<cell {len(linecache.cache)}>"
            monkeypatch.setitem(
                linecache.cache, name, (len(cell), None, cell.splitlines(True), name)
            )
            exec(compile(cell, name, "exec"), notebook)
        return code_copy.fingerprints(local_code.behind([notebook["Pay"]]))["__main__"]

    cells = [
        "RATE = 2\ndef amount():\n    return RATE\n",
        "class Pay:\n    size = 1\n    def bonus(self, t):\n        return amount()\n",
    ]
    first = fingerprint(*cells)
    assert fingerprint("unrelated = 5", *(c.replace(":\n", ":  # So.\n") for c in cells)) == first
    for old, new in (
        ("= 2", "= 3"),
        ("n RATE", "n -RATE"),
        ("size = 1", "size = 2"),
        ("n am", "n -am"),
    ):
        assert fingerprint(*(cell.replace(old, new) for cell in cells)) != first


@pytest.mark.thorough
def test_a_suite_keeps_agents_and_their_code_apart(write):
    """The user's module patches regrl, which must not reach the baseline."""
    patch = (
        "from harness.tabular.solver import Solver\nSolver._error = lambda *_: 7 + 0 * _[1].rewards"
    )
    write("mine.py", f"{MINE}\n{patch}")
    write("wide.gin", "Garnet.num_states = 30")
    flags = ["--agents=tabular,tabular+mine.gin,tabular+wide.gin", "--base_dir=suite"]
    flags += ["--gin_bindings=Pay.scale=0.5", f"--gin_bindings={TWO}", "--runs_per_device=1"]
    code, output = command("runners.suite", *flags)
    assert code == 0, output
    runs = {name: Path("suite", name, "garnet/seed0") for name in ("tabular+mine", "tabular+wide")}
    assert [logs.read_metrics(run)[0]["error"] for run in runs.values()] == [7, 0]
    assert "mine" not in (runs["tabular+wide"] / "config.gin").read_text()

    write("mine.py", MINE)
    request = plan.Request(["tabular+mine.gin"], seeds="1", gin_bindings=["Pay.scale=0.5", TWO])
    with pytest.raises(UserError, match="The code of mine has changed"):
        plan.make(request, Path("suite"))


def test_any_added_file_names_the_run(write, tmp_path):
    write("wide.gin", "Network.hidden_units = 9")
    assert load(["gin/dqn.gin", "wide.gin", "gin/networks/noisy.gin", "gin/fast.gin"]).label == (
        "dqn+noisy+wide"
    )
    request = plan.Request(["dqn", "dqn+wide.gin", "dqn+fast"], gin_files=["gin/smoke.gin"])
    labels = [cell.config.label for cell in plan.make(request, tmp_path).cells]
    assert labels == ["dqn", "dqn+wide", "dqn+fast"]


def test_a_file_is_shipped_if_it_says_so_under_its_own_name(tmp_path):
    shutil.copytree(shipped.ROOT / "gin", tmp_path / "gin")
    shutil.copy("gin/dqn.gin", "gin/copy.gin")
    Path("gin/new.gin").write_text("# Shipped as gin/new.gin: addition, scheme\n")
    roles = shipped.roles_by_file(tmp_path)
    assert roles[tmp_path / "gin/new.gin"] == {"addition", "scheme"}
    assert tmp_path / "gin/copy.gin" not in roles
