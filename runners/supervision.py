"""Keeping a pool's places filled for as long as there are runs to take."""

import abc
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.errors import RunFailedError
from harness.signals import StopRequest
from runners import survey
from runners.launch import Launch
from runners.survey import RunStatus, State

MAX_FRUITLESS_ROUNDS = 4
MAX_SURVEY_TIME_SHARE = 0.02  # Shared file systems suffer from many small reads.


class Pool(abc.ABC):
    """Places that work on a launch: processes of this machine, Ray tasks or Slurm jobs."""

    poll_seconds = 0.5

    @abc.abstractmethod
    def alive(self) -> int:
        """How many places are at work, or queued to be."""

    @abc.abstractmethod
    def fill(self, most: int) -> int:
        """Starts places until `most` are alive or it is full. Returns how many it started."""

    @abc.abstractmethod
    def close(self) -> None:
        """Has the runs save and stop, unless they are meant to outlive the launcher."""


def supervise(
    launch: Launch,
    pool: Pool,
    stop: StopRequest,
    watch: Callable[[Sequence[RunStatus]], None] | None = None,
) -> list[RunStatus]:
    """Returns when the pool has nothing left to do. One that is watched also awaits other pools."""
    runs: dict[Path, RunStatus] = {}
    outcome, fruitless = None, 0
    while True:
        alive, start = pool.alive(), time.monotonic()
        for path, total in launch.totals.items():
            if path not in runs or runs[path].state != State.DONE:
                runs[path] = survey.look(path, total)
        pause = max((time.monotonic() - start) / MAX_SURVEY_TIME_SHARE, 1 if watch else 60)
        if watch:
            watch(list(runs.values()))
        stop.raise_if_asked()

        groups = [{runs[path].state for path in launch.paths(g).values()} for g in launch.groups]
        unfinished = sum(not states <= survey.ENDED for states in groups)
        if not any(map(survey.can_be_taken, groups)):
            if not alive and not (watch and unfinished):
                return list(runs.values())
        elif started := pool.fill(unfinished):
            before, outcome = (
                outcome,
                [(run.state, run.steps, run.crashes) for run in runs.values()],
            )
            fruitless = fruitless + 1 if outcome == before and not alive else 0
            if fruitless >= MAX_FRUITLESS_ROUNDS:
                raise RunFailedError(_why_nothing_starts(launch))
            alive += started

        while True:
            time.sleep(pool.poll_seconds)
            if time.monotonic() >= start + pause or stop.signal_number or pool.alive() != alive:
                break


def _why_nothing_starts(launch: Launch) -> str:
    text = f"Workers keep ending before they take a run. Their logs are in {launch.folder}."
    logs = [log for log in launch.folder.rglob("*.*") if log.suffix in (".log", ".out")]
    if logs := [log for log in logs if log.stat().st_size]:
        newest = max(logs, key=lambda log: log.stat().st_mtime)
        ending = newest.read_text(errors="replace").splitlines()[-8:]
        text += f" {newest.name} ends:\n  " + "\n  ".join(ending)
    return text
