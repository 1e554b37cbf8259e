import dataclasses
import re
import subprocess
import sys
from pathlib import Path

from harness.config.experiments import SECTIONS, SWITCHED
from harness.config.values import to_gin

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_settings_page_has_every_binding_with_its_default():
    expected = {f"{section.__name__}.enabled": "False" for section in SWITCHED}
    for section in (*SECTIONS, *SWITCHED):
        for field in dataclasses.fields(section):
            default = "" if field.default is dataclasses.MISSING else to_gin(field.default)
            if type(field.default) in SECTIONS:
                default = f"@{type(field.default).__name__}()"
            expected[f"{section.__name__}.{field.name}"] = default
    page = (ROOT / "docs/settings.md").read_text()
    assert dict(re.findall(r"^\| `(\S+)` \| `?([^`|]*)`? ?\|", page, re.MULTILINE)) == expected


def test_the_examples_of_own_code_and_the_api_run(tmp_path):
    module, api_example = blocks("docs/running.md", "python")
    (tmp_path / "mine.py").write_text(module)
    (tmp_path / "mine.gin").write_text(*blocks("docs/running.md", "gin"))
    script = api_example + "api.train(['mine.gin', 'gin/smoke.gin'])"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert sorted(path.name.split("-")[0] for path in tmp_path.glob("runs/*")) == ["m_dqn", "mine"]


def test_the_report_example_runs(tmp_path):
    exec(*blocks("docs/reports.md", "python"), {})
    assert "IQN" in (tmp_path / "report" / "aggregates.md").read_text()
