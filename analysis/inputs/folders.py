"""regrl's own run folders."""

import dataclasses
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from analysis import tasks
from analysis.runs import ATARI, KEYS, Origin, Run, State, Task
from harness.envs import games
from harness.errors import UserError
from harness.storage import folder, logs, record, ticket

CHECKOUT = "regrl's checkout"  # Stands among the packages, with a commit as its version.
# These choose the episodes from which a return is estimated.
_OF_ESTIMATES = ("Dataset.checksum", "Dataset.num_episodes", "Dataset.held_out_share")


def read(path: Path, by_estimate: bool) -> Run:
    """With `by_estimate`, an offline run is scored by importance sampling on its dataset, even if
    it was also evaluated in a simulator. The dataset is then part of its task."""
    if (path / ticket.FILE_NAME).exists() and not (path / record.FILE_NAME).exists():
        return _not_begun(path)
    saved, rows = record.read(path), logs.read_metrics(path)
    task, settings = _task_and_settings(saved, by_estimate)
    # The record is written last, so it may lag behind the rows, but never run ahead of them.
    is_whole = saved.state == "finished" and rows and rows[-1]["agent_steps"] == saved.agent_steps
    unfinished = State.FAILED if saved.state == "failed" else State.UNFINISHED
    return Run(
        agent=saved.label,
        game=saved.environment,
        task=task,
        seed=str(saved.seed),
        origin=Origin.FOLDER,
        source=str(path),
        protocol=_protocol(saved),
        scores=np.array([row["train_return"] for row in rows], float),
        frames=np.array([row["frames"] for row in rows], np.int64),
        state=State.FINISHED if is_whole else unfinished,
        error=saved.error,
        settings=settings,
        at_default=frozenset(saved.at_default),
        versions=_versions(saved),
        is_offline=saved.protocol == "offline",
        is_tabular=saved.protocol == "tabular",
        code=saved.code,
        code_changes=_code_changes(saved, path),
        logged={
            f"{name} (logged)" if name in KEYS else name: np.array(
                [row[name] for row in rows], float
            )
            for name in (rows[0] if rows else ())
            if name not in logs.COUNT_COLUMNS
        },
    )


def _task_and_settings(saved: record.Record, by_estimate: bool) -> tuple[Task, dict[str, str]]:
    name, settings = saved.environment, record.fixed_settings(saved.settings)
    for key in ("Runner.seed", "Environment.name"):
        settings.pop(key, None)
    if (dataset := settings.get("Dataset.path", "None")) != "None":
        # A file is known by its contents, however its path was spelt.
        settings |= {"Dataset.path": "a file", "Dataset.checksum": str(saved.data_checksum)}
        if saved.family == "none":
            name = f"{Path(dataset[1:-1]).name} ({str(saved.data_checksum)[:6]})"
    task, settings = tasks.split_settings(name, settings, saved)
    lengths = ("Runner.evaluation_steps", "Runner.evaluation_episodes")
    is_evaluated = any(settings.get(key, "0") != "0" for key in lengths)
    if saved.protocol == "offline" and (by_estimate or not is_evaluated):
        episodes = {key: settings.pop(key) for key in _OF_ESTIMATES if key in settings}
        task = dataclasses.replace(task, facts=task.facts.union(tasks.bindings(episodes)))
    return task, settings


def _code_changes(saved: record.Record, path: Path) -> tuple[tuple[int, tuple[str, ...]], ...]:
    try:
        return tuple((int(c["at_step"]), tuple(map(str, c["modules"]))) for c in saved.code_changes)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path / record.FILE_NAME} has damaged code_changes.") from error


def _versions(saved: record.Record) -> tuple[tuple[str, str], ...]:
    latest: dict[str, Any] = {"versions": saved.versions, "git_commit": saved.git_commit}
    found: list[tuple[str, str]] = []
    for setup in (*saved.earlier_setups, latest):
        found += dict(setup.get("versions") or {}).items()
        if commit := setup.get("git_commit"):
            found.append((CHECKOUT, re.sub(r"^(\w{10})\w*", r"\1", str(commit))))
    return tuple(dict.fromkeys(found))


def policy_path(run: Path) -> np.ndarray:
    """A tabular run's policies, [iterations, states, actions]."""
    try:
        with np.load(run / folder.HISTORY) as history:
            return np.array(history[folder.POLICY_PATH])
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise UserError(f"{run / folder.HISTORY} is missing or damaged: {error}") from error


def _not_begun(path: Path) -> Run:
    planned = ticket.read(path)
    return Run(
        agent=planned.label,
        game=planned.environment,
        task=Task(planned.environment, ATARI if planned.environment in games.SUITE else None),
        seed=str(planned.seed),
        origin=Origin.FOLDER,
        source=str(path),
        protocol="",
        scores=np.zeros(0),
        frames=np.zeros(0, np.int64),
        state=State.NOT_BEGUN,
    )


def _protocol(saved: record.Record) -> str:
    details = []
    if saved.protocol == "tabular":
        details.append("exact returns, with an iteration for a frame")
    if saved.family == "none":
        details.append("no simulator")
    if saved.protocol == "fast":
        details.append(f"{saved.settings.get('Environment.num_envs')} copies")
    if stickiness := saved.settings.get("Atari.sticky_action_probability"):
        details.append(f"sticky actions {stickiness}")
    if (skip := saved.settings.get("Atari.frame_skip", "4")) != "4":
        details.append(f"frame skip {skip}")
    if saved.settings.get("Atari.full_action_space") == "True":
        details.append("all 18 actions")
    if (noops := int(saved.settings.get("Atari.noop_max", 0))) > 1:
        details.append(f"up to {noops - 1} no-op frames")
    if saved.settings.get("Atari.terminal_on_life_loss") == "True":
        details.append("a lost life is terminal")
    if saved.settings.get("Network.precision") == "'bfloat16'":
        details.append("bfloat16")
    return ", ".join([saved.protocol, *details])
