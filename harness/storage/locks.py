"""File locks that end with their process, however it dies."""

import fcntl
import time
from pathlib import Path
from typing import BinaryIO

_RETRY_SECONDS = 0.02


def acquire(path: Path, patience_seconds: float = 0) -> BinaryIO | None:
    """An open file that holds the lock until it is closed, or None if another has it."""
    file, deadline = path.open("ab"), time.monotonic() + patience_seconds
    while not _try(file, fcntl.LOCK_EX):
        if time.monotonic() >= deadline:
            file.close()
            return None
        time.sleep(_RETRY_SECONDS)
    return file


def is_held(path: Path) -> bool:
    """Needs no right to write. For a moment, it makes `acquire` wait."""
    if not path.exists():
        return False
    with path.open("rb") as file:
        return not _try(file, fcntl.LOCK_SH)


def _try(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
