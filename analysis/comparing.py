"""From the chosen runs to their `Comparison`."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from analysis import identity, normalization, own_code, scoring, selection, tasks
from analysis.comparison import Comparison
from analysis.inputs import atari100k, baselines
from analysis.references import Reference
from analysis.runs import Note, Run, State, Topic
from harness.errors import UserError


@dataclasses.dataclass(frozen=True)
class Rules:
    """How runs are scored and put on one scale. Tuning and testing follow the same rules."""

    phase: str
    frames: int | None
    last: int
    baseline: str | None
    normalize: str | None
    stand_ins: bool
    references: Mapping[str, Reference]
    resamples: int
    former_names: Mapping[str, str]  # By the names that --rename gave.

    def compare(self, runs: Sequence[Run], notes: list[Note]) -> Comparison:
        selection.note_data(runs, self.phase, notes)
        scoring.note_missing(runs, notes)
        frames_of, scored = self.score(runs, notes)
        if not scored:
            reasons = "".join(f"\n  {note.text}" for note in notes[:5])
            kind = {"train": "a", "eval": "an evaluation", "estimate": "an estimated"}[self.phase]
            raise UserError(f"No run has {kind} score.{reasons}")
        tasks.require_a_shared_task(scored)
        tasks.note_imported_protocols(scored, notes)
        atari100k.note_other_protocols(scored, frames_of, self.phase, notes)
        tasks.note_wrapping_scores(scored, notes)
        own_code.note_changes(scored, notes)
        names = dict.fromkeys(run.agent for run in scored)
        for name in dict.fromkeys(run.agent for run in runs if run.agent not in names):
            notes.append(Note(Topic.MISSING, f"{name} has no usable run, and is in no table"))

        baseline = self.baseline_among(names)
        scale = normalization.choose(
            self.normalize,
            scored,
            frames=frames_of,
            baseline=baseline,
            given=self.references,
            stand_ins=self.stand_ins,
            notes=notes,
        )
        return Comparison(
            scored=scored,
            failures=Counter(r.agent for r in runs if r.state == State.FAILED and r not in scored),
            all_games=sorted({run.game for run in runs}),
            normalization=scale,
            baseline=baseline,
            frames_of=frames_of,
            last=self.last,
            phase=self.phase,
            resamples=self.resamples,
            remarks=notes,
        )

    def score(
        self, runs: Sequence[Run], notes: list[Note]
    ) -> tuple[Mapping[str, int | None], dict[Run, float]]:
        """The frame count at which each game is compared, and each run's score there."""
        frames_of: Mapping[str, int | None]
        if self.frames:
            frames_of = dict.fromkeys(sorted({run.game for run in runs}), self.frames)
        else:
            frames_of = scoring.frames_by_game(runs, notes)
        return frames_of, scoring.score(runs, frames_of, self.last, notes)

    def baseline_among(self, agents: Iterable[str]) -> str:
        """A renamed agent answers to both of its names, so renaming never changes the baseline."""
        by_former = {self.former_names.get(agent, agent): agent for agent in agents}
        if self.baseline:
            known = {agent: agent for agent in by_former.values()} | by_former
            return known[identity.match(self.baseline, known, "agent")]
        usual = ("dqn", "dqn" + baselines.SUFFIX)
        found = (
            agent for name in usual for old, agent in by_former.items() if old.casefold() == name
        )
        return next(found, next(iter(by_former.values())))
