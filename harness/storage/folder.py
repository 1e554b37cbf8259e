"""A run's folder: who may write it, and with which settings."""

import dataclasses
from pathlib import Path
from typing import Any

import filelock

from harness.errors import UserError
from harness.storage import files, record

CONFIG = "config.gin"
METRICS = "metrics.csv"
EPISODES = "episodes.csv"
TENSORBOARD = "tensorboard"
CHECKPOINTS = "checkpoints"


class RunFolder:
    """Nothing is created until `claim`. The lock ends with `close`, or with the process."""

    def __init__(self, path: Path, settings: dict[str, str], defaults: dict[str, str]) -> None:
        self.path, self._settings, self._defaults = path, settings, defaults
        self.record: record.Record | None = None
        self._lock = filelock.FileLock(path / ".lock", blocking=False)

    def claim(self) -> None:
        """Locks the folder, and checks that any run in it is this one."""
        if self._lock.is_locked:
            return
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except filelock.Timeout as error:
            raise UserError(f"Another process is writing to {self.path}.") from error
        if (self.path / record.FILE_NAME).exists():
            self.record = record.read(self.path)
            self._refuse_other_settings(self.record.settings)
            return
        for name in (CONFIG, METRICS, EPISODES, TENSORBOARD, CHECKPOINTS):
            if (self.path / name).exists():
                raise UserError(
                    f"{self.path} holds {name} but no {record.FILE_NAME}, so a run there could "
                    "overwrite something else. Choose another --base_dir."
                )

    def close(self) -> None:
        self._lock.release()

    def describe(self, new_record: record.Record, config_text: str) -> None:
        self.record = new_record.following(self.record) if self.record else new_record
        self.update()
        files.write_text(self.path / CONFIG, config_text)

    def update(self, **changes: Any) -> None:
        assert self.record is not None
        self.record = dataclasses.replace(self.record, **changes)
        record.write(self.path, self.record)

    def _refuse_other_settings(self, saved: dict[str, str]) -> None:
        there, here = record.fixed_settings(saved), record.fixed_settings(self._settings)
        differences = [
            f"  {key}: {there.get(key, 'not used')} there, {here.get(key, 'not used')} now"
            for key in sorted(there | here)
            # A setting that is newer than the run was, in effect, at its default.
            if here.get(key) != there.get(key, self._defaults.get(key))
        ]
        if differences:
            lines = [f"{self.path} holds a run with other settings:", *differences]
            raise UserError("\n".join([*lines, "Choose another --base_dir."]))
