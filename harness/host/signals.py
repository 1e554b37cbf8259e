"""Turning SIGTERM, SIGHUP and Ctrl-C into a request to stop at the next safe point."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

from harness.errors import RunStoppedError
from harness.host import guard


class StopRequest:
    """A request that runs save and stop. Any thread may make it or check it."""

    def __init__(self) -> None:
        self.signal_number: int | None = None

    def ask(self, signal_number: int = signal.SIGTERM) -> None:
        self.signal_number = self.signal_number or signal_number

    def raise_if_asked(self) -> None:
        if self.signal_number:
            name = signal.Signals(self.signal_number).name
            message = f"Stopped by {name}. The same command resumes."
            raise RunStoppedError(message, self.signal_number)

    @contextlib.contextmanager
    def listening(self, *other_signals: int) -> Iterator[StopRequest]:
        """Turns signals into this request, for as long as it is entered.

        A second Ctrl-C or SIGTERM ends a command, through its guard. In a user's own program, the
        second signal does what it would have done without us.
        """
        first_at = None

        def hear(number: int, frame: FrameType | None) -> None:
            nonlocal first_at
            self.ask(number)
            if number in guard.INSISTENT_SIGNALS and not guard.is_on_duty():
                first_at = first_at or time.monotonic()
                if time.monotonic() - first_at >= guard.ECHO_SECONDS:
                    restore.close()
                    signal.raise_signal(number)

        with _handled_by(hear, *other_signals) as restore:
            yield self


def exiting() -> contextlib.AbstractContextManager[object]:
    """For a command with nothing to save. A signal ends it at once, but its clean-up runs."""
    return _handled_by(lambda number, _: sys.exit(128 + number))


@contextlib.contextmanager
def _handled_by(
    handler: Callable[[int, FrameType | None], None], *other_signals: int
) -> Iterator[contextlib.ExitStack]:
    """Closing what it yields puts the earlier handlers back."""
    numbers = [*guard.INSISTENT_SIGNALS, *other_signals]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # Only it may set handlers.
            for number in numbers:
                previous = signal.signal(number, handler)
                restore.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield restore
