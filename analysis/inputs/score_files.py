"""CSV files of scores: long, with a row per score, or wide, with a column per agent."""

import collections
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from analysis.inputs import numbers, sheets
from analysis.runs import Note, Origin, Run, Topic
from harness import games
from harness.errors import UserError

_SUMMARY = re.compile(r"\W*(mean|median|average|iqm|total|sum|best|wins)\b", re.IGNORECASE)

Key = tuple[str, str, str]  # Agent, game and seed.


def read(path: Path, frames_per_iteration: int, notes: list[Note]) -> list[Run]:
    sheet = sheets.read(path)
    curves: dict[Key, dict[int | None, float]] = collections.defaultdict(dict)
    repeated: dict[Key, int] = {}
    for line, key, frames, score in _points(path, sheet, frames_per_iteration, notes):
        if frames in curves[key]:
            if not np.array_equal(curves[key][frames], score, equal_nan=True):
                raise UserError(
                    f"{path}, line {line}: a second, different score for {key[0]} on {key[1]}. "
                    "Tell the rows apart with a seed or an iteration column."
                )
            repeated.setdefault(key, line)
        curves[key][frames] = score
    if not curves:
        raise UserError(f"{path} has a header but no scores.")
    _refuse_near_twins(path, (agent for agent, _, _ in curves))
    if "iteration" in sheet.roles and "frames" not in sheet.roles:
        rule = f"iteration i is taken to end at (i + 1) × {frames_per_iteration:,} frames"
        notes.append(Note(Topic.INPUT, f"in {path.name}, {rule}"))

    runs = []
    for key, curve in curves.items():
        points = sorted(curve.items())
        times = None if None in curve else np.array([frames for frames, _ in points], np.int64)
        scores = np.array([score for _, score in points])
        runs.append(Run(*key, Origin.CSV, str(path), "not stated", scores, times))
        if key in repeated:
            notes.append(Note(Topic.TWICE, f"{runs[-1]} ({path.name}, line {repeated[key]})"))
    return runs


def _points(
    path: Path, sheet: sheets.Sheet, frames_per_iteration: int, notes: list[Note]
) -> Iterator[tuple[int, Key, int | None, float]]:
    roles, columns = sheet.roles, _score_columns(path, sheet, notes)
    rows = [row for row in sheet.rows if not _is_remark(path, row, roles["game"], notes)]
    try:
        cells = (cells[column] for _, cells in rows for column in columns.values())
        mark = numbers.decimal_mark(cells, sheet.delimiter)
    except ValueError as error:
        raise UserError(
            f"{path}: cannot tell whether {error} has a decimal mark or a thousands separator. "
            "Save the scores with decimal points and no grouping."
        ) from error

    for line, row in rows:
        place = f"{path}, line {line}"
        named = {role: row[column] for role, column in roles.items()}
        if empty := [role for role, cell in named.items() if not cell and role != "score"]:
            raise UserError(f"{place}: the {empty[0]} is empty.")
        frames = None
        if "frames" in named:
            frames = _count(named["frames"], mark, place)
        elif "iteration" in named:
            frames = (_count(named["iteration"], mark, place) + 1) * frames_per_iteration
        seed = re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", named.get("seed", ""))
        for agent, column in columns.items():
            if (score := numbers.parse(row[column], mark)) is None:
                raise UserError(
                    f"{place}: {row[column][:40]!r} is not a raw score with {mark!r} as its "
                    "decimal mark."
                )
            key = (named.get("agent", agent), named["game"], seed)
            yield line, key, frames, score


def _score_columns(path: Path, sheet: sheets.Sheet, notes: list[Note]) -> dict[str, int]:
    """The columns of scores, by the agent that they belong to unless a row names its own."""
    if "score" in sheet.roles:
        if sheet.others and "agent" not in sheet.roles:
            raise UserError(f"{path} has a score column but no agent column.")
        return {path.stem: sheet.roles["score"]}
    if "agent" in sheet.roles or not sheet.others:
        raise UserError(f"{path} has no score column.")
    named = {*sheet.roles.values(), *sheet.others.values()}
    for line, cells in sheet.rows:
        if any(cell and column not in named for column, cell in enumerate(cells[1:], start=1)):
            raise UserError(f"{path}, line {line}: a value stands in a column with no name.")
    columns = {}
    for name, column in sheet.others.items():
        if any(re.match(r"\W*\d", cells[column]) for _, cells in sheet.rows):
            columns[name] = column
        else:
            notes.append(Note(Topic.INPUT, f"the column {name} of {path.name} holds no scores"))
    return columns


def _is_remark(path: Path, row: sheets.Row, game_column: int, notes: list[Note]) -> bool:
    """A summary row such as "Median", or a line of text under the table."""
    line, cells = row
    is_text = not any(cells[1:]) and not games.find(cells[0])
    if is_text or _SUMMARY.match(cells[game_column]) or _SUMMARY.fullmatch(cells[0]):
        title = next(filter(None, cells))[:40]
        notes.append(Note(Topic.INPUT, f"{path.name}, line {line} ({title}) is not read as scores"))
        return True
    return False


def _count(text: str, mark: str, place: str) -> int:
    value = numbers.parse(text, mark)
    if value is None or not math.isfinite(value) or value % 1 or not 0 <= value <= 10**12:
        raise UserError(f"{place}: {text[:40]!r} is not a count of iterations or frames.")
    return int(value)


def _refuse_near_twins(path: Path, agents: Iterable[str]) -> None:
    spellings: dict[str, str] = {}
    for agent in agents:
        key = unicodedata.normalize("NFKC", agent).casefold().rstrip(".")
        if (other := spellings.setdefault(key, agent)) != agent:
            raise UserError(
                f"{path} has the agents {other!r} and {agent!r}, which differ only in letter "
                "case or form. Spell them alike if they are one agent, and apart if not."
            )
