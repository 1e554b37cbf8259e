"""The state of each run, read from its folder alone. This module does not import JAX."""

import collections
import dataclasses
import enum
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.errors import UserError
from harness.storage import folder, locks, record, ticket
from runners import attempts
from runners.launch import Group


class State(enum.StrEnum):
    DONE = "done"
    RUNNING = "running"
    WAITING = "waiting"
    FAILED = "failed"
    STALE = "stale"  # It was running, but its process is gone.


CLAIMABLE = frozenset({State.WAITING, State.STALE})
ENDED = frozenset({State.DONE, State.FAILED})


def can_be_taken(group: set[State]) -> bool:
    """Runs that share a call go to one worker."""
    return bool(group & CLAIMABLE) and State.RUNNING not in group


@dataclasses.dataclass(frozen=True)
class RunStatus:
    folder: str
    state: State
    label: str | None = None  # None, like the next two, if the folder cannot be read.
    environment: str | None = None
    seed: int | None = None
    steps: int = 0
    total_steps: int = 0
    steps_per_second: float | None = None
    seconds_left: float | None = None
    seconds_silent: float | None = None
    latest_return: float | None = None
    crashes: int = 0
    worker: str | None = None
    error: str | None = None
    log: str | None = None


@dataclasses.dataclass(frozen=True)
class Summary:
    counts: dict[State, int]
    steps: int
    total_steps: int
    steps_per_second: float
    seconds_left: float | None


def look(path: Path, group: Group | None = None, *, locked: bool | None = None) -> RunStatus:
    """`group` is what a launch expects there. `locked` tells whether another holds the run."""
    try:
        return _look(path, group, locked)
    except (UserError, OSError) as error:
        return RunStatus(str(path), State.FAILED, error=str(error))


def _look(path: Path, group: Group | None, locked: bool | None) -> RunStatus:
    # The lock comes first: a run that ends in between then shows as done, never as stale.
    locked = locks.is_held(path / folder.LOCK) if locked is None else locked
    planned = ticket.read(path) if (path / ticket.FILE_NAME).exists() else None
    saved = None if planned and not (path / record.FILE_NAME).exists() else record.read(path)
    named = planned or saved
    assert named is not None
    if group and planned and planned.fingerprint != group.fingerprint:
        raise UserError("A later launch has put a run with other settings in its place.")
    total = group.total_steps if group else max(one.total_steps for one in (planned, saved) if one)
    steps = saved.agent_steps if saved else 0
    status = RunStatus(
        folder=str(path),
        state=State.DONE,
        label=named.label,
        environment=named.environment,
        seed=named.seed,
        steps=steps,
        total_steps=total,
        latest_return=saved.latest_return if saved else None,
    )
    if saved and saved.has_finished(total):
        return status

    tried = attempts.read(path)
    if locked:
        return _running(path, status, saved, tried)
    last_state = saved.state if saved else None
    if tried.gave_up or (last_state == "failed" and not planned):
        state = State.FAILED
    elif (tried.crashes and not tried.error) or last_state == "running":
        state = State.STALE
    else:
        state = State.WAITING
    error = tried.error or (saved.error if saved else None)
    if state == State.FAILED and tried.gave_up and not tried.error:
        error = f"Its process died. See also {tried.worker_log}"
    log = str(path / attempts.LOG) if tried.worker else None
    return dataclasses.replace(status, state=state, crashes=tried.crashes, error=error, log=log)


def _running(
    path: Path, status: RunStatus, saved: record.Record | None, tried: attempts.Attempts
) -> RunStatus:
    is_live = saved and saved.state == "running"
    speed = saved.steps_per_second if saved and is_live else None
    written = [path / name for name in (record.FILE_NAME, attempts.FILE_NAME)]
    latest = max((file.stat().st_mtime for file in written if file.exists()), default=time.time())
    return dataclasses.replace(
        status,
        state=State.RUNNING,
        steps_per_second=speed,
        seconds_left=round((status.total_steps - status.steps) / speed) if speed else None,
        seconds_silent=max(0, round(time.time() - latest)),
        crashes=max(0, tried.crashes - 1),  # The attempt under way is counted in advance.
        worker=tried.worker or None,
        log=str(path / attempts.LOG) if tried.worker else None,
    )


def of_folder(root: Path) -> list[RunStatus]:
    if not root.is_dir():
        raise UserError(f"There is no folder {root}.")
    if not (runs := [look(path) for path in folder.walk(root) if path.is_dir()]):
        raise UserError(f"{root} holds no runs.")
    return runs


def summarise(runs: Sequence[RunStatus]) -> Summary:
    counts = collections.Counter(run.state for run in runs)
    speed = sum(run.steps_per_second or 0 for run in runs)
    return Summary(
        counts={state: counts[state] for state in State},
        steps=sum(run.steps for run in runs),
        total_steps=sum(run.total_steps for run in runs),
        steps_per_second=round(speed, 1),
        seconds_left=_seconds_left(runs, speed),
    )


def _seconds_left(runs: Iterable[RunStatus], speed: float) -> float | None:
    """At today's total speed, but no sooner than the slowest run that is under way."""
    unfinished = [run for run in runs if run.state not in ENDED]
    if not unfinished or not speed:
        return None if unfinished else 0
    remaining = sum(run.total_steps - run.steps for run in unfinished)
    return max(round(remaining / speed), *(run.seconds_left or 0 for run in unfinished))
