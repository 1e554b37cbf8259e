"""`metrics.csv`, `episodes.csv` and TensorBoard's curves. This module does not import JAX."""

import csv
import io
import itertools
import os
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.errors import UserError
from harness.storage import files, folder

Row = dict[str, float | int | None]

METRICS_COLUMNS = (
    "iteration",
    "agent_steps",
    "frames",
    "train_return",
    "train_episodes",
    "eval_return",
    "eval_episodes",
    "loss",
    "updates",
    "target_refreshes",
)
EPISODE_COLUMNS = ("iteration", "phase", "agent_steps", "copy", "length", "return")


def write_metrics(run: Path, rows: Sequence[Row]) -> None:
    table = ([row[column] for column in METRICS_COLUMNS] for row in rows)
    files.write_text(run / folder.METRICS, _to_csv([METRICS_COLUMNS, *table]))


def read_metrics(run: Path) -> list[Row]:
    if not (run / folder.METRICS).exists():
        return []
    fractional = ("train_return", "eval_return", "loss")
    with (run / folder.METRICS).open(newline="") as file:
        return [
            {k: (float if k in fractional else int)(v) if v else None for k, v in row.items()}
            for row in csv.DictReader(file)
        ]


def _to_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


class EpisodeLog:
    """Appends to `episodes.csv`, after cutting off whatever followed the first `keep` episodes."""

    def __init__(self, run: Path, keep: int) -> None:
        self._path = run / folder.EPISODES
        if not keep:
            files.write_text(self._path, _to_csv([EPISODE_COLUMNS]))
            return
        with self._path.open("rb") as file:
            sizes = [len(line) for line in itertools.islice(file, keep + 1) if line[-1:] == b"\n"]
        if len(sizes) <= keep:
            raise UserError(f"{self._path} is damaged: the checkpoint expects {keep} episodes.")
        os.truncate(self._path, sum(sizes))

    def append(self, rows: Iterable[Iterable[Any]]) -> None:
        with self._path.open("a", newline="") as file:
            file.write(_to_csv(rows))

    def sync(self) -> None:
        with self._path.open("a") as file:
            os.fsync(file.fileno())


class Curves:
    """TensorBoard scalars against agent steps. Points past `steps` from earlier are withdrawn."""

    def __init__(self, run: Path, steps: int) -> None:
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto import event_pb2

        (run / folder.TENSORBOARD).mkdir(exist_ok=True)
        self._event = event_pb2.Event
        # The plain writer has no thread, so a full disk raises here and not in the background.
        prefix = (run / folder.TENSORBOARD / "events").absolute()
        self._writer = EventsWriter(str(prefix), f".{uuid.uuid4().hex[:8]}")
        self._write(steps + 1, session_log={"status": event_pb2.SessionLog.START})

    def add(self, steps: int, scalars: Mapping[str, float | None]) -> None:
        points = [{"tag": tag, "simple_value": x} for tag, x in scalars.items() if x is not None]
        self._write(steps, summary={"value": points})

    def close(self) -> None:
        self._writer.close()

    def _write(self, steps: int, **content: Any) -> None:
        self._writer.write_event(self._event(wall_time=time.time(), step=steps, **content))
        self._writer.flush()
