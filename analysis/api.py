"""The Python interface: compare agents, and write their report."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from analysis import identity, normalization, scoring
from analysis.comparison import Comparison
from analysis.inputs import dopamine as dopamine_inputs
from analysis.inputs import paths as input_paths
from analysis.outputs.writer import write_report
from analysis.runs import Note, Origin, Run, Topic, count_text
from harness import games
from harness.errors import UserError

__all__ = ["Comparison", "compare", "write_report"]

MAX_RESAMPLES = 100_000


def compare(
    *paths: str | Path,
    dopamine: bool = False,
    agents: Sequence[str] = (),
    envs: Sequence[str] = (),
    baseline: str | None = None,
    normalize: str | None = None,
    stand_ins: bool = False,
    scores: str = "train",
    frames: int | None = None,
    last: int = 1,
    frames_per_iteration: int = dopamine_inputs.FRAMES_PER_ITERATION,
    resamples: int = 5000,
) -> Comparison:
    """The keywords are the flags of `python -m analysis.report`."""
    if not paths and not dopamine:
        raise UserError("Name at least one run folder, suite folder or file of scores.")
    if scores not in ("train", "eval") or normalize not in (None, *normalization.KINDS):
        raise UserError(f"scores is train or eval, and normalize one of {normalization.KINDS}.")
    if last < 1 or not 1 <= frames_per_iteration <= 10**9 or (frames is not None and frames < 1):
        raise UserError("--last, --frames and --frames_per_iteration (up to 1e9) must be positive.")
    if not 100 <= resamples <= MAX_RESAMPLES:
        raise UserError(f"--resamples must be from 100 to {MAX_RESAMPLES:,}.")

    notes: list[Note] = []
    runs = input_paths.read(
        [Path(p).expanduser() for p in paths], scores, frames_per_iteration, notes
    )
    if dopamine:
        with_curves = {(run.agent, run.game) for run in _of_dopamine(runs)}
        runs += [r for r in dopamine_inputs.final_scores() if (r.agent, r.game) not in with_curves]
    runs, random_scores = _without_references(identity.with_standard_games(runs), notes)
    runs = identity.with_distinct_agents(_on_games(runs, envs), notes)
    runs = identity.without_duplicates(_of_agents(runs, agents), notes)
    if scores == "eval" and _of_dopamine(runs):
        raise UserError("Dopamine's published scores are from training, so use --scores=train.")

    scoring.note_missing(runs, notes)
    frames = frames or scoring.common_frames(runs, notes)
    scored = scoring.score(runs, frames, last, notes)
    if not scored:
        reasons = "".join(f"\n  {note.text}" for note in notes[:5])
        raise UserError(
            f"No run has {'an evaluation' if scores == 'eval' else 'a'} score.{reasons}"
        )
    names = dict.fromkeys(run.agent for run in scored)
    for name in dict.fromkeys(run.agent for run in runs if run.agent not in names):
        notes.append(Note(Topic.MISSING, f"{name} has no usable run, and is in no table"))

    usual_baseline = next((name for name in names if name.casefold() == "dqn"), next(iter(names)))
    baseline = identity.match(baseline, names, "agent") if baseline else usual_baseline
    scale = normalization.choose(
        normalize,
        scored,
        frames=frames,
        baseline=baseline,
        random_scores=random_scores,
        stand_ins=stand_ins,
        notes=notes,
    )
    all_games = sorted({run.game for run in runs})
    return Comparison(scored, all_games, scale, baseline, frames, last, scores, resamples, notes)


def _of_dopamine(runs: Sequence[Run]) -> list[Run]:
    return identity.with_standard_games([run for run in runs if run.origin == Origin.DOPAMINE])


def _without_references(runs: list[Run], notes: list[Note]) -> tuple[list[Run], dict[str, float]]:
    """Papers print Random and Human beside their agents. Returns the agents, and Random's means."""
    agents, random_scores = [], dict[str, list[float]]()
    for run in runs:
        name = games.letters(run.agent)
        if run.origin != Origin.CSV or name not in ("random", "human"):
            agents.append(run)
            continue
        notes.append(Note(Topic.INPUT, f"{run.agent} is a reference, and is not shown as an agent"))
        if name == "random":
            random_scores.setdefault(run.game, []).append(run.scores[-1])
    return agents, {game: statistics.fmean(values) for game, values in random_scores.items()}


def _on_games(runs: list[Run], envs: Sequence[str]) -> list[Run]:
    """Without a choice, Dopamine's agents are narrowed to the games of the user's own."""
    known = sorted({run.game for run in runs})
    spelt = (game.name if (game := games.find(name)) else name for name in envs)
    chosen = {identity.match(name, known, "environment") for name in spelt}
    chosen = chosen or {run.game for run in runs if run.origin != Origin.DOPAMINE} or set(known)
    narrowed = [run for run in runs if run.game in chosen]
    if not envs and (lost := len({r.agent for r in runs} - {r.agent for r in narrowed})):
        raise UserError(f"Dopamine's {count_text(lost, 'agent')} played none of these games.")
    return narrowed


def _of_agents(runs: list[Run], agents: Sequence[str]) -> list[Run]:
    known = list(dict.fromkeys(run.agent for run in runs))
    order = {identity.match(name, known, "agent"): i for i, name in enumerate(agents or known)}
    return sorted((run for run in runs if run.agent in order), key=lambda run: order[run.agent])
