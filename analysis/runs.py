"""A run as the analysis sees it, and the notes that say what happened to one."""

import collections
import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from harness.envs import games

ATARI = "atari"  # The family, as run.json names it.
KEYS = ("agent", "game", "seed", "frames")  # The columns that say which iteration a row is of.


class Origin(enum.StrEnum):
    FOLDER = "run folders"
    REGRL = "regrl"  # Our own runs, which come with regrl.
    DOPAMINE = "Dopamine"
    DOPAMINE_LOGS = "Dopamine's logs"
    CSV = "CSV"
    PUBLISHED_MEANS = "published"


PUBLISHERS = {
    Origin.REGRL: "regrl's",
    Origin.DOPAMINE: "Dopamine's",
    Origin.PUBLISHED_MEANS: "Atari 100k's",
}


class State(enum.StrEnum):
    FINISHED = "finished"
    UNFINISHED = "unfinished"
    FAILED = "failed"
    NOT_BEGUN = "planned, but not begun"


@dataclasses.dataclass(frozen=True)
class Task:
    """An environment, with all that decides what a score on it means."""

    name: str
    family: str | None = None  # None where the input gives only a name.
    facts: frozenset[str] = frozenset()  # Such as "Runner.max_steps_per_episode=200".
    changes: tuple[str, ...] = dataclasses.field(default=(), compare=False)  # Facts not standard.
    # The settings of the user's own code that the environment reads.
    own_keys: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    @property
    def atari_game(self) -> games.Game | None:
        return games.SUITE.get(self.name) if self.family == ATARI else None


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    agent: str
    game: str  # The environment's name, until `tasks.assigned` makes it the task's.
    task: Task
    seed: str
    origin: Origin
    source: str
    protocol: str
    scores: np.ndarray  # One per iteration, NaN where there is none.
    frames: np.ndarray | None  # Rising. None for a lone score at an unknown frame count.
    state: State = State.FINISHED
    error: str | None = None
    settings: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Not the task's.
    at_default: frozenset[str] = frozenset()  # Of those settings.
    versions: tuple[tuple[str, str], ...] = ()  # Of packages. A resumed run may have two of one.
    is_offline: bool = False
    is_tabular: bool = False
    sweep_of: str | None = None  # The agent's name without the settings in `swept`.
    swept: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Those in its name.
    code: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Fingerprints, by module.
    code_changes: tuple[tuple[int, tuple[str, ...]], ...] = ()  # The step, and the modules.
    logged: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # Other metrics.

    def __str__(self) -> str:
        return f"{self.agent} on {self.game}" + (f", seed {self.seed}" if self.seed else "")

    @property
    def stem(self) -> str:
        """The name that all settings of a sweep share, such as m_dqn. Otherwise, the agent's."""
        return self.sweep_of or self.agent

    @property
    def is_imported(self) -> bool:
        """Whether it comes from another tool or a paper, and so lacks its settings."""
        return self.origin not in (Origin.FOLDER, Origin.REGRL)

    @property
    def is_published(self) -> bool:
        """Whether it is one of the baselines that users set beside their own runs."""
        return self.origin in PUBLISHERS

    @property
    def is_published_mean(self) -> bool:
        """Whether it is no run at all, but a paper's mean over its runs. `source` is the paper."""
        return self.origin == Origin.PUBLISHED_MEANS

    def column(self, name: str) -> np.ndarray:
        return self.logged.get(name, np.full(len(self.scores), np.nan))

    @property
    def last_frame(self) -> int:
        return int(self.frames[-1]) if self.frames is not None and len(self.frames) else 0


class Topic(enum.StrEnum):
    MISSING = "Missing"
    SHORT = "Short of the frame count, and left out"
    COUNTED = "Unfinished or failed, but counted"
    NO_SCORE = "No score"
    TWICE = "Given twice, and counted once"
    FRAMES = "Compared early"
    CODE = "Changed code"
    TUNING = "In tuning"
    SPLIT = "Not pooled"
    GAMES = "Not in the aggregates"
    SCALE = "No fixed reference scores"
    PROTOCOL = "Another protocol"
    WRAPPING = "Score counters that can wrap"
    INTERVALS = "No intervals"
    EFFECTIVE_SIZE = "Least effective sample size behind an estimate"
    INPUT = "Inputs"
    NOT_READ = "Files not read"


class Note(NamedTuple):
    topic: Topic
    text: str


def mark_short_runs(runs: Sequence[Run]) -> list[Run]:
    """Imported curves do not say whether they finished. One counts as unfinished if its agent has
    a longer curve somewhere, and some agent has a longer curve on its game."""
    by_agent, by_game = collections.Counter[str](), collections.Counter[str]()
    for run in runs:
        by_agent[run.agent] = max(by_agent[run.agent], run.last_frame)
        by_game[run.game] = max(by_game[run.game], run.last_frame)
    return [
        dataclasses.replace(run, state=State.UNFINISHED)
        if run.last_frame < min(by_agent[run.agent], by_game[run.game])
        else run
        for run in runs
    ]


def frames_text(frames: int, unit: str = "frames") -> str:
    is_round = frames and frames % 1_000_000 == 0
    return f"{frames // 1_000_000}M {unit}" if is_round else f"{frames:,} {unit}"
