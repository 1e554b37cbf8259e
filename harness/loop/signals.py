"""Turning SIGTERM and Ctrl-C into a request to stop at the next safe point."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from harness.errors import RunStoppedError


@contextlib.contextmanager
def deferred_stop() -> Iterator[Callable[[], None]]:
    """Yields a function that raises `RunStoppedError` once a signal has come."""
    received: list[int] = []

    def raise_if_asked() -> None:
        if received:
            raise RunStoppedError(
                f"Stopped by {signal.Signals(received[0]).name}. The same command resumes the run.",
                received[0],
            )

    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # Only it may set handlers.
            for number in (signal.SIGTERM, signal.SIGINT):
                previous = signal.signal(number, lambda number, frame: received.append(number))
                restore.callback(signal.signal, number, previous)
        yield raise_if_asked
