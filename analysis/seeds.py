"""Choosing runs by their seeds."""

import itertools
from collections.abc import Iterable, Sequence

from analysis.runs import Note, Run, Topic
from harness.errors import UserError
from harness.host import seed_lists


def parse(given: str | int | Iterable[int], flag: str) -> frozenset[int]:
    return frozenset(seed_lists.parse(given, flag))


def ranges(seeds: Iterable[int]) -> str:
    """The shortest text that `parse` reads as these seeds."""
    steps = itertools.groupby(enumerate(sorted(seeds)), key=lambda pair: pair[1] - pair[0])
    spans = ([seed for _, seed in span] for _, span in steps)
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def text(seeds: Iterable[int]) -> str:
    """Such as "seed 3" or "seeds 0-4"."""
    listed = ranges(seeds)
    return f"seed {listed}" if listed.isdecimal() else f"seeds {listed}"


def of(run: Run) -> int | None:
    """None if a choice of seeds does not apply: the run is published, or states no seed."""
    return int(run.seed) if run.seed.isdecimal() and not run.is_published else None


def present(runs: Iterable[Run]) -> frozenset[int]:
    return frozenset(seed for run in runs if (seed := of(run)) is not None)


def only(runs: Sequence[Run], seeds: frozenset[int], notes: list[Note]) -> list[Run]:
    """The runs with these seeds, and those to which a choice of seeds does not apply."""
    had = present(runs)
    if not had & seeds:
        instead = f"They have {text(had)}" if had else "Every input is published, or states no seed"
        raise UserError(f"No run has {text(seeds)}. {instead}.")
    if absent := seeds - had:
        notes.append(Note(Topic.MISSING, f"no run has {text(absent)}"))
    kept = [run for run in runs if of(run) is None or of(run) in seeds]
    if whole := dict.fromkeys(run.agent for run in kept if of(run) is None):
        reason = "runs that are published or state no seed all count, whichever seeds are chosen"
        notes.append(Note(Topic.INPUT, f"{reason} ({', '.join(whole)})"))
    for agent in sorted({run.agent for run in runs} - {run.agent for run in kept}):
        notes.append(Note(Topic.MISSING, f"{agent} has no run with {text(seeds)}"))
    return kept
