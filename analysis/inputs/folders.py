"""regrl's own run folders."""

import zipfile
from pathlib import Path

import numpy as np

from analysis.runs import Origin, Run, State
from harness.errors import UserError
from harness.storage import folder, logs, record, ticket


def read(path: Path) -> Run:
    if (path / ticket.FILE_NAME).exists() and not (path / record.FILE_NAME).exists():
        return _not_begun(path)
    saved, rows = record.read(path), logs.read_metrics(path)
    settings = record.fixed_settings(saved.settings)
    for key in ("Runner.seed", "Environment.name"):
        settings.pop(key, None)
    game = saved.environment
    if (dataset := settings.get("Dataset.path", "None")) != "None":
        # A file is known by its contents, however its path was spelt.
        settings |= {"Dataset.path": "a file", "Dataset.checksum": str(saved.data_checksum)}
        if saved.family == "none":
            game = f"{Path(dataset[1:-1]).name} ({str(saved.data_checksum)[:6]})"
    # The record is written last, so it may lag behind the rows, but never run ahead of them.
    is_whole = saved.state == "finished" and rows and rows[-1]["agent_steps"] == saved.agent_steps
    unfinished = State.FAILED if saved.state == "failed" else State.UNFINISHED
    step_limit = settings.get("Runner.max_steps_per_episode")
    return Run(
        agent=saved.label,
        game=game,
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
        has_own_step_limit=step_limit == str(saved.own_step_limit),
        is_offline=saved.protocol == "offline",
        logged={
            name: np.array([row[name] for row in rows], float)
            for name in (rows[0] if rows else ())
            if name not in logs.COUNT_COLUMNS
        },
    )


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
        seed=str(planned.seed),
        origin=Origin.FOLDER,
        source=str(path),
        protocol="",
        scores=np.zeros(0),
        frames=np.zeros(0, np.int64),
        state=State.NOT_BEGUN,
    )


def _protocol(saved: record.Record) -> str:
    details = ["exact returns, with an iteration for a frame"] * (saved.protocol == "tabular")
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
    if saved.settings.get("Network.precision") == "'bfloat16'":
        details.append("bfloat16")
    return ", ".join([saved.protocol, *details])
