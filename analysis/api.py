"""The Python interface: compare agents, and write their report."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from analysis import identity, normalization, renaming, selection, tasks, tuning
from analysis import seeds as seed_sets
from analysis.comparing import Rules
from analysis.comparison import Comparison
from analysis.inputs import atari100k as atari100k_inputs
from analysis.inputs import baselines, score_files
from analysis.inputs import dopamine as dopamine_inputs
from analysis.inputs import paths as input_paths
from analysis.outputs.writer import write_report
from analysis.runs import Note
from analysis.tuning import NotTestedError
from harness.data import numbers
from harness.errors import UserError

__all__ = ["Comparison", "NotTestedError", "compare", "write_report"]

MAX_RESAMPLES = 100_000


def compare(
    *paths: str | Path,
    regrl: str | None = None,
    dopamine: bool = False,
    atari100k: bool = False,
    agents: str | Sequence[str] = (),
    envs: str | Sequence[str] = (),
    seeds: str | int | Iterable[int] | None = None,
    tune: str | int | Iterable[int] | None = None,
    rename: str | Sequence[str] | Mapping[str, str] = (),
    baseline: str | None = None,
    normalize: str | None = None,
    stand_ins: bool = False,
    scores: str | None = None,
    frames: int | str | None = None,
    last: int = 1,
    frames_per_iteration: int | str = dopamine_inputs.FRAMES_PER_ITERATION,
    columns: str | Sequence[str] = (),
    csv_scores: str | None = None,
    resamples: int = 5000,
) -> Comparison:
    """The keywords are the flags of `python -m analysis.report`.

    With `tune`, raises `NotTestedError` until every agent has runs on the test seeds.
    """
    if not (paths or regrl or dopamine or atari100k):
        raise UserError("Name at least one run folder, suite folder or file of scores.")
    if scores not in (None, *selection.SCORES) or normalize not in (None, *normalization.KINDS):
        kinds = f"{tuple(selection.SCORES)}, and normalize one of {normalization.KINDS}"
        raise UserError(f"scores is one of {kinds}.")
    if last < 1:
        raise UserError("--last must be at least 1.")
    frames = None if frames is None else _frame_count(frames)
    agents, envs, columns = (
        x.split(",") if isinstance(x, str) else x for x in (agents, envs, columns)
    )
    reading = score_files.Options(_frame_count(frames_per_iteration), columns, csv_scores)
    if not 100 <= resamples <= MAX_RESAMPLES:
        raise UserError(f"--resamples must be from 100 to {MAX_RESAMPLES:,}.")
    shown_seeds = None if seeds is None else seed_sets.parse(seeds, "--seeds")
    tuning_seeds = None if tune is None else seed_sets.parse(tune, "--tune")
    if shown_seeds and tuning_seeds and (both := shown_seeds & tuning_seeds):
        raise UserError(
            f"--tune and --seeds both have {seed_sets.text(both)}. A setting must be tested on "
            "other seeds than those that chose it."
        )

    notes: list[Note] = []
    found = [Path(path).expanduser() for path in paths]
    runs = input_paths.read(found, reading, scores == "estimate", notes)
    if regrl:
        runs += baselines.read(regrl)
    if dopamine:
        runs += dopamine_inputs.final_scores(apart_from=selection.of_dopamine(runs))
    if atari100k:
        runs += atari100k_inputs.published_means()
    runs, given_references = selection.without_references(tasks.assigned(runs), notes)
    runs = selection.on_games(runs, envs)
    if shown_seeds and not tuning_seeds:
        runs = seed_sets.only(runs, shown_seeds, notes)
    runs = identity.with_distinct_agents(runs, notes)
    new_names = renaming.parse(rename, runs)
    given = selection.of_agents(runs, agents, whole_sweeps=bool(tuning_seeds))
    runs = renaming.renamed(given, new_names)
    former_names = {
        new: old
        for before, after in zip(given, runs, strict=True)
        for old, new in ((before.stem, after.stem), (before.agent, after.agent))
    }
    runs, scores = selection.with_scores(runs, scores, notes)
    runs = identity.without_duplicates(runs, notes)
    if scores != "train" and selection.of_dopamine(runs):
        raise UserError("Dopamine's published scores are from training, so use --scores=train.")
    if frames and all(run.frames is None for run in runs):
        raise UserError("--frames cannot apply, because no input states its frame counts.")

    rules = Rules(
        phase=scores,
        frames=frames,
        last=last,
        baseline=baseline,
        normalize=normalize,
        stand_ins=stand_ins,
        references=given_references,
        resamples=resamples,
        former_names=former_names,
    )
    if tuning_seeds:
        return tuning.tune_and_test(runs, rules, tuning_seeds, shown_seeds, notes)
    return dataclasses.replace(rules.compare(runs, notes), seeds=shown_seeds)


def _frame_count(value: int | str) -> int:
    if not (count := numbers.parse_count(str(value))):
        raise UserError(f"{value!r} is not a frame count such as 200000, 200k or 0.2M.")
    return count
