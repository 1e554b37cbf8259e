"""Published scores on Atari 100k. Each is a game's mean over runs that we do not have."""

import csv
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from analysis.runs import ATARI, Note, Origin, Run, Task, Topic, frames_text

FRAMES = 400_000
_NOT_STICKY = frozenset({"Atari.sticky_action_probability=0.0"})
_PAPERS = {
    "DER": "van Hasselt et al. (2019)",
    "DrQ(eps)": "Agarwal et al. (2021)",
    "SPR": "Agarwal et al. (2021)",
    "BBF (2 updates a step)": "Schwarzer et al. (2023)",
    "BBF": "Schwarzer et al. (2023)",
}


def published_means() -> list[Run]:
    """They get no frame count, so that they can stand beside runs of any length."""
    with (Path(__file__).parents[1] / "data" / "atari100k_scores.csv").open(newline="") as file:
        return [
            Run(
                agent=row["agent"],
                game=row["game"],
                task=Task(row["game"], ATARI, _NOT_STICKY),
                seed="",
                origin=Origin.PUBLISHED_MEANS,
                source=_PAPERS[row["agent"]],
                protocol="Atari 100k, no sticky actions",
                scores=np.array([float(row["score"])]),
                frames=None,
            )
            for row in csv.DictReader(file)
        ]


def note_other_protocols(
    runs: Collection[Run], frames_of: Mapping[str, int | None], phase: str, notes: list[Note]
) -> None:
    """Says how the scores that stand beside the published ones were obtained differently."""
    games = {run.game for run in runs if run.is_published_mean}
    beside = [run for run in runs if run.game in games and not run.is_published_mean]
    counts = {frames_of[run.game] for run in beside if run.frames is not None}
    faults = [f"are at {frames_text(count)}" for count in counts if count and count != FRAMES]
    if phase != "eval" and any(run.origin != Origin.CSV for run in beside):
        faults.append("are not from evaluation")
    if any(run.origin == Origin.DOPAMINE or _is_sticky(run) for run in beside):
        faults.append("have sticky actions")
    if faults:
        text = (
            f"Atari 100k's scores are from evaluation at {frames_text(FRAMES)} with no sticky "
            f"actions, but scores beside them {' and '.join(faults)}"
        )
        notes.append(Note(Topic.PROTOCOL, text))


def _is_sticky(run: Run) -> bool:
    return not run.is_imported and not run.task.facts >= _NOT_STICKY
