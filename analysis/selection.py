"""Narrowing the runs that were read to those that are to be compared."""

import collections
import dataclasses
import math
import re
import statistics
from collections.abc import Sequence

import numpy as np

from analysis import identity
from analysis.references import Reference
from analysis.runs import PUBLISHERS, Note, Origin, Run, Topic
from harness.envs import games
from harness.errors import UserError
from harness.host.console import count_text

_REFERENCE = re.compile(r"(avg|average)?(random|human|reference)(play|agent|policy|score)?")
_ENDS = {"random": "random", "reference": "good"}  # Human scores come from our own table.

_WITH_PHASES = (Origin.FOLDER, Origin.REGRL, Origin.DOPAMINE_LOGS)
SCORES = {"train": "train_return", "eval": "eval_return", "estimate": "weighted_estimate"}


def with_scores(runs: list[Run], kind: str | None, notes: list[Note]) -> tuple[list[Run], str]:
    """An offline run has no training returns, so by default it is scored by what it has."""
    if kind is None and _follow_atari_100k(runs):
        kind = "eval"
    if kind is None:
        offline = [run for run in runs if run.is_offline]
        had = (
            k
            for k, name in SCORES.items()
            if any(np.isfinite(r.column(name)).any() for r in offline)
        )
        kind = next(had, "train")
        if kind != "train" and any(run.logged and not run.is_offline for run in runs):
            notes.append(
                Note(
                    Topic.INPUT,
                    f"all runs are scored as by --scores={kind}, for the offline ones' sake",
                )
            )

    def rescored(run: Run) -> Run:
        return dataclasses.replace(run, scores=run.column(SCORES[kind]))

    return [rescored(run) if run.origin in _WITH_PHASES else run for run in runs], kind


def _follow_atari_100k(runs: Sequence[Run]) -> bool:
    """Whether its way of scoring is wanted, by evaluation, and every agent has such a score."""
    episodes = {r.settings.get("Runner.evaluation_episodes", "0") for r in runs if r.settings}
    if (not episodes or "0" in episodes) and not any(run.is_published_mean for run in runs):
        return False
    known = {run.agent for run in runs if run.origin in (*_WITH_PHASES, Origin.DOPAMINE)}
    return known <= {run.agent for run in runs if np.isfinite(run.column(SCORES["eval"])).any()}


def note_data(runs: Sequence[Run], kind: str, notes: list[Note]) -> None:
    """Names what makes offline scores less comparable than they look."""
    files = collections.defaultdict(set)
    sizes: dict[tuple[str, str], list[float]] = collections.defaultdict(list)
    for run in runs:
        if run.is_offline:
            files[run.game].add(run.settings.get("Dataset.checksum"))
            sizes[run.agent, run.game] += run.column("effective_sample_size")[-1:].tolist()
    for game in (game for game, checksums in files.items() if len(checksums) > 1):
        notes.append(Note(Topic.INPUT, f"the runs on {game} learned from different datasets"))
    for (agent, game), found in sizes.items() if kind == "estimate" else ():
        text = f"{agent} on {game}: {min(found, default=0):.3g} episodes"
        notes.append(Note(Topic.EFFECTIVE_SIZE, text))


def of_dopamine(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if run.origin == Origin.DOPAMINE]


def without_references(
    runs: list[Run], notes: list[Note]
) -> tuple[list[Run], dict[str, Reference]]:
    """Papers list Random and Human among their agents. Returns the real agents' runs, and the
    reference scores by game."""
    agents = []
    given: dict[str, dict[str, list[float]]] = collections.defaultdict(dict)
    for run in runs:
        reference = _REFERENCE.fullmatch(games.letters(run.agent))
        if run.origin != Origin.CSV or not reference:
            agents.append(run)
            continue
        notes.append(Note(Topic.INPUT, f"{run.agent} is a reference, and is not shown as an agent"))
        if (end := _ENDS.get(reference[2])) and math.isfinite(run.scores[-1]):
            given[run.game].setdefault(end, []).append(run.scores[-1])
    return agents, {
        game: Reference(**{end: statistics.fmean(scores) for end, scores in ends.items()})
        for game, ends in given.items()
    }


def on_games(runs: list[Run], envs: Sequence[str]) -> list[Run]:
    """An environment's name chooses all of its tasks. Without a choice, published agents are
    narrowed to the games of the user's own."""
    known = sorted({name for run in runs for name in (run.game, run.task.name)})
    spelt = (name if name in known or not (g := games.find(name)) else g.name for name in envs)
    if chosen := {identity.match(name, known, "environment") for name in spelt}:
        return [run for run in runs if run.game in chosen or run.task.name in chosen]
    own = [run for run in runs if not run.is_published]
    own = own or [run for run in runs if run.origin == Origin.REGRL] or runs
    chosen, environments = {run.game for run in own}, {run.task.name for run in own}
    # Our runs stay even on another form of the environment, so that the report says how it differs.
    narrowed = [
        run
        for run in runs
        if run.game in chosen or (run.origin == Origin.REGRL and run.task.name in environments)
    ]
    for origin, whose in PUBLISHERS.items():
        before, after = ({r.agent for r in some if r.origin == origin} for some in (runs, narrowed))
        if lost := len(before - after):
            raise UserError(f"{whose} {count_text(lost, 'agent')} played none of these games.")
    return narrowed


def of_agents(runs: list[Run], agents: Sequence[str], whole_sweeps: bool) -> list[Run]:
    """The runs of these agents, in this order. A swept agent's name chooses all of its settings.

    Where one setting has that very name, it is chosen alone, unless `whole_sweeps` is set.
    """
    known = dict.fromkeys(run.agent for run in runs)
    stems = dict.fromkeys(run.stem for run in runs)
    names = [identity.match(name, known | stems, "agent") for name in agents] or known
    place_of = {name: place for place, name in enumerate(names)}
    of_sweeps = {name: i for name, i in place_of.items() if whole_sweeps or name not in known}
    places = {run: place_of.get(run.agent, of_sweeps.get(run.stem, -1)) for run in runs}
    return sorted((run for run in runs if places[run] >= 0), key=places.__getitem__)
