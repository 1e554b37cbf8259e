"""A user's logs, from a CSV file with a row per step."""

import collections
import logging
import re
from pathlib import Path

import numpy as np

from harness.datasets.episodes import Episode, Outline
from harness.envs.step import Spec
from harness.errors import UserError
from harness.games import letters
from harness.sheets import layout, numbers

MAX_FILE_BYTES = 2**28
MAX_ACTIONS = 10_000

_FORM = layout.Form(
    synonyms={
        "episode": ("episode", "episodeid", "ep", "trajectory", "trajectoryid"),
        "step": ("step", "t", "timestep"),
        "action": ("action",),
        "reward": ("reward",),
        "probability": (
            *("probability", "prob", "actionprobability", "actionprob", "propensity", "beta"),
            *("behaviourprobability", "behaviorprobability", "behaviourprob", "behaviorprob"),
        ),
        "terminated": ("terminated", "terminal", "done"),
        "truncated": ("truncated", "timeout"),
    },
    key="action",
    expected="Expected the columns episode, obs_0, obs_1, …, action, reward and probability.",
)
_OBSERVATION = re.compile(r"(next)?(obs.*|state.*|feature.*|[sx]\d+)")
_FLAGS = {"true": 1, "yes": 1, "1": 1, "1.0": 1, "false": 0, "no": 0, "0": 0, "0.0": 0, "": 0}

logger = logging.getLogger(__name__)


class Reader:
    """`num_actions` is by default one more than the highest action."""

    def __init__(self, path: Path, num_actions: int | None) -> None:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is over the limit of 256 MiB for a CSV file.")
        self._path, self._sheet = path, layout.read(path, _FORM)
        roles, rows = self._sheet.roles, self._sheet.rows
        self._seen, self._seen_next = self._observation_columns()
        for missing in (role for role in ("episode", "reward") if role not in roles):
            raise UserError(f"{path} has no {missing} column. {_FORM.expected}")
        if not rows:
            raise UserError(f"{path} holds no episodes.")

        numeric = [roles[r] for r in ("step", "action", "reward", "probability") if r in roles]
        numeric += self._seen + self._seen_next
        try:
            cells = (row[column] for _, row in rows for column in numeric)
            self._mark = numbers.decimal_mark(cells, self._sheet.delimiter)
        except ValueError as error:
            raise UserError(f"{path}: {error} could have a decimal or a thousands mark.") from error
        by_episode = collections.defaultdict(list)
        for line, cells_of_row in rows:
            if not (name := cells_of_row[roles["episode"]]):
                raise UserError(f"{path}, line {line}: the episode is not named.")
            by_episode[name].append((line, cells_of_row))
        read = [self._episode(name, own) for name, own in by_episode.items()]
        self._episodes = [episode for episode, _ in read]

        actions = np.concatenate([episode.actions for episode in self._episodes])
        highest = actions.max(initial=0, where=actions < MAX_ACTIONS)
        has_last_frame = all(known or episode.terminated for episode, known in read)
        shape, dtype = (len(self._seen),), np.dtype(np.float32)
        spec = Spec(shape, dtype, num_actions or int(highest) + 1, has_last_frame)
        self.outline = Outline(str(path), spec, None, len(read), len(actions))

    def episodes(self) -> list[Episode]:
        return self._episodes

    def _observation_columns(self) -> tuple[list[int], list[int]]:
        """Numbered columns go in the order of their numbers, and others in the file's."""
        now: dict[str, int] = {}
        after: dict[str, int] = {}
        for name, column in self._sheet.others.items():
            if match := _OBSERVATION.fullmatch(letters(name)):
                (after if match[1] else now)[match[2]] = column
            else:
                logger.warning(f"{self._path}: the column {name!r} is not used.")
        if not now:
            raise UserError(f"{self._path} has no observation columns. {_FORM.expected}")
        if after and after.keys() != now.keys():
            raise UserError(f"{self._path}: the next_ columns do not match the observation's.")
        names, parts = list(now), [re.fullmatch(r"(\D*)(\d+)", name) for name in now]
        if all(parts) and len({part[1] for part in parts if part}) == 1:
            names.sort(key=lambda name: int(re.sub(r"\D", "", name)))
        return [now[name] for name in names], [after[name] for name in names if after]

    def _episode(self, name: str, rows: list[layout.Row]) -> tuple[Episode, bool]:
        """Also tells whether its last observation is known."""
        roles, place = self._sheet.roles, f"{self._path}, episode {name}"

        def read(columns: list[int], of_rows: list[layout.Row]) -> np.ndarray:
            values = [[self._number(place, row, c) for c in columns] for row in of_rows]
            return np.array(values, float).reshape(len(of_rows), len(columns))

        if "step" in roles:
            steps = read([roles["step"]], rows)[:, 0]
            rows, steps = [rows[i] for i in np.argsort(steps)], np.sort(steps)
            for gap in np.flatnonzero(np.diff(steps) != 1)[:1]:
                raise UserError(f"{place}: step {steps[gap + 1]:g} follows step {steps[gap]:g}.")
        frames = read(self._seen, rows)
        has_closing_row = not rows[-1][1][roles["action"]] and not rows[-1][1][roles["reward"]]
        terminated = self._is_terminated(place, rows, has_closing_row)
        if has_closing_row:
            rows = rows[:-1]
        else:
            frames = np.vstack([frames, read(self._seen_next or self._seen, rows[-1:])])

        actions, rewards = read([roles["action"], roles["reward"]], rows).T
        known = read([roles["probability"]], rows)[:, 0] if "probability" in roles else None
        episode = Episode(name, frames, actions, rewards, known, terminated)
        return episode, has_closing_row or bool(self._seen_next)

    def _is_terminated(self, place: str, rows: list[layout.Row], has_closing_row: bool) -> bool:
        """Without either column, every episode ended by its own rules."""
        flags = {}
        for role in {"terminated", "truncated"} & self._sheet.roles.keys():
            texts = [(line, cells[self._sheet.roles[role]]) for line, cells in rows]
            for line, text in texts:
                if text.lower() not in _FLAGS:
                    raise UserError(f"{place}, line {line}: {text!r} is not true or false.")
            raised = [line for line, text in texts if _FLAGS[text.lower()]]
            if raised and raised[0] not in dict(rows[-1 - has_closing_row :]):
                raise UserError(f"{place}, line {raised[0]}: it is {role}, but has later steps.")
            flags[role] = bool(raised)
        return flags.get("terminated", True) and not flags.get("truncated", False)

    def _number(self, place: str, row: layout.Row, column: int) -> float:
        if (value := numbers.parse(row[1][column], self._mark)) is None:
            raise UserError(f"{place}, line {row[0]}: {row[1][column]!r} is not a number.")
        return value
