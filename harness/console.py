"""Messages for the person who is watching."""

import contextlib
import sys


def say(text: object) -> None:
    """A closed pipe or terminal must not end a run."""
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr)
