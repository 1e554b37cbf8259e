"""regrl's own results, which come with it so that a report can show them beside a user's runs.

Each study is a CSV file of curves, and a JSON file with the task and settings of each agent.
Every digit is kept, so that a run that repeats one of ours ties with it.
"""

import dataclasses
from pathlib import Path

import pandas as pd

from analysis.inputs.folders import CHECKOUT
from analysis.runs import KEYS, Origin, Run, State, Task
from harness.errors import UserError
from harness.host import files

FOLDER = Path(__file__).parents[1] / "data" / "baselines"
SUFFIX = f" ({Origin.REGRL})"  # Keeps our dqn apart from the user's.
_RUN_KEYS = list(KEYS[:3])
_RETURNS = ["train_return", "eval_return"]


@dataclasses.dataclass(frozen=True)
class _Setup:
    """What all runs of one agent share, whatever their game and seed."""

    family: str | None
    protocol: str
    task_facts: list[str]
    task_changes: tuple[str, ...]
    settings: dict[str, str]
    at_default: list[str]

    @classmethod
    def of(cls, run: Run) -> _Setup:
        facts, at_default = sorted(run.task.facts), sorted(run.at_default & set(run.settings))
        return cls(
            run.task.family, run.protocol, facts, run.task.changes, dict(run.settings), at_default
        )


def studies() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.csv"))


def read(study: str) -> list[Run]:
    if study not in studies():
        raise UserError(f"regrl has no study {study!r}. It has {', '.join(studies())}.")
    curves, setups = _load(study)
    runs = []
    for (agent, game, seed), curve in curves.groupby(_RUN_KEYS, sort=False):
        setup = setups[agent]
        runs.append(
            Run(
                agent=agent + SUFFIX,
                game=game,
                task=Task(game, setup.family, frozenset(setup.task_facts), setup.task_changes),
                seed=seed,
                origin=Origin.REGRL,
                source=f"regrl's study {study}",
                protocol=setup.protocol,
                scores=curve.train_return.to_numpy(),
                frames=curve.frames.to_numpy(),
                settings=setup.settings,
                at_default=frozenset(setup.at_default),
                versions=((CHECKOUT, curve.commit.iloc[0]),),
                logged={name: curve[name].to_numpy() for name in _RETURNS},
            )
        )
    return runs


def add(study: str, runs: list[Run]) -> None:
    """Adds the finished runs to a study, in place of any with the same agent, game and seed."""
    if not (finished := [run for run in runs if run.state == State.FINISHED]):
        raise UserError("None of these runs has finished.")
    stored, setups = _load(study) if study in studies() else (pd.DataFrame(columns=KEYS), {})
    curves = dict(iter(stored.groupby(_RUN_KEYS)))
    for run in finished:
        if setups.setdefault(run.agent, _Setup.of(run)) != _Setup.of(run):
            raise UserError(f"{run} has other settings than that agent has in {study}.")
        curves[run.agent, run.game, run.seed] = _curve(run)
    files.write_json(FOLDER / f"{study}.json", setups)
    rows = pd.concat(curves[key] for key in sorted(curves))
    files.write_text(FOLDER / f"{study}.csv", rows.to_csv(index=False))


def _curve(run: Run) -> pd.DataFrame:
    commits = [version for package, version in run.versions if package == CHECKOUT]
    if len(commits) != 1 or commits[0].endswith("-dirty"):
        raise UserError(f"{run} is not from one clean commit, so nobody could repeat it.")
    keys = dict(zip(KEYS, (run.agent, run.game, run.seed, run.frames), strict=True))
    return pd.DataFrame(
        keys | {name: run.column(name) for name in _RETURNS} | {"commit": commits[0]}
    )


def _load(study: str) -> tuple[pd.DataFrame, dict[str, _Setup]]:
    curves = pd.read_csv(FOLDER / f"{study}.csv", dtype={"seed": str, "commit": str})
    return curves, files.read_json(FOLDER / f"{study}.json", dict[str, _Setup])
