"""The suite commands that repeat some runs with other seeds."""

import collections
import csv
import io
import shlex
from collections.abc import Iterable
from pathlib import Path

from analysis import seeds
from analysis.runs import Origin, Run
from harness.storage import folder, record, ticket

_FOLDER_BESIDE_LONE_RUNS = "test_seeds"


def repeating(runs: Iterable[Run], new_seeds: frozenset[int]) -> list[str]:
    """Each agent is given as a run's `config.gin`, which holds every setting and the label.

    Environments on which an agent's settings differ, as their step limits may, need a command each.
    """
    folders = (run for run in runs if run.origin == Origin.FOLDER and run.settings)
    begun = sorted(folders, key=lambda run: run.last_frame)
    examples = {(run.agent, run.game): Path(run.source) for run in begun}  # The longest of each.
    alike: dict[tuple[Path, frozenset[tuple[str, str]]], dict[str, Path]] = {}
    for path in examples.values():
        saved = record.read(path)
        settings = saved.settings | {"Runner.seed": "", "Environment.name": ""}
        alike.setdefault((_suite_of(path), frozenset(settings.items())), {})[saved.environment] = (
            path
        )

    configs = collections.defaultdict(list)
    for (suite, _), path_of in alike.items():
        configs[suite, tuple(sorted(path_of))].append(str(path_of[min(path_of)] / folder.CONFIG))
    return [
        shlex.join(
            [
                *("python", "-m", "runners.suite", f"--agents={_listed(agents)}"),
                *([f"--envs={_listed(envs)}"] if len(envs) > 1 else []),  # One is in the file.
                *(f"--seeds={seeds.ranges(new_seeds)}", f"--base_dir={suite}"),
            ]
        )
        for (suite, envs), agents in configs.items()
    ]


def _suite_of(run: Path) -> Path:
    """A suite keeps its runs in LABEL/ENV/seedN."""
    if (run / ticket.FILE_NAME).exists() and run.name.startswith("seed"):
        return (run if len(run.parents) > 2 else run.absolute()).parents[2]
    return run.parent / _FOLDER_BESIDE_LONE_RUNS


def _listed(names: Iterable[str]) -> str:
    """A flag's list is read as a row of CSV, so a name with a comma needs quotes."""
    csv.writer(row := io.StringIO(), lineterminator="").writerow(names)
    return row.getvalue()
