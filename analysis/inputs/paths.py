"""Finding out what each path holds, and reading it."""

from collections.abc import Sequence
from pathlib import Path

from analysis.inputs import dopamine, folders, score_files
from analysis.runs import Note, Run, Topic, mark_short_runs
from harness.errors import UserError
from harness.sheets import layout
from harness.storage import files, folder, record


def read(paths: Sequence[Path], frames_per_iteration: int, notes: list[Note]) -> list[Run]:
    runs: list[Run] = []
    imported: list[Run] = []
    for path in paths:
        if not path.exists():
            raise UserError(f"There is no file or folder {path}.")
        found = [path]
        if path.is_dir():
            found = [x for x in folder.walk(path) if x.is_dir() or dopamine.is_curve_file(x)]
        if not found:
            raise UserError(
                f"{path} holds no run folders and none of Dopamine's curves. Name CSV files of "
                "scores one by one."
            )
        for item in found:
            if not item.is_dir():
                imported += _read_file(item, frames_per_iteration, notes)
                continue
            try:
                runs.append(folders.read(item))
            except (UserError, OSError) as error:
                notes.append(Note(Topic.MISSING, f"unreadable: {str(error).rstrip('.')}"))
    return runs + mark_short_runs(imported)


def _read_file(path: Path, frames_per_iteration: int, notes: list[Note]) -> list[Run]:
    if path.stat().st_size > files.MAX_INPUT_BYTES:
        raise UserError(f"{path} is over the limit of 256 MiB for a file of scores.")
    if dopamine.is_curve_file(path):
        return dopamine.read_curves(path)
    if (path.parent / record.FILE_NAME).exists():
        raise UserError(f"{path} is part of a run. Name the run's folder instead.")
    if path.suffix.lower() not in layout.SUFFIXES:
        raise UserError(
            f"Cannot read {path}: expected a CSV file of scores, or Dopamine's GAME.json. "
            "Unpack an archive, and save a spreadsheet as CSV."
        )
    return score_files.read(path, frames_per_iteration, notes)
