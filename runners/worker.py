"""A process on one device, which fills its slots with runs until none is free to take.

Workers do not know of each other. A run belongs to whichever holds the lock on its folder.
"""

import collections
import dataclasses
import datetime
import faulthandler
import os
import signal
import socket
import sys
import threading
import traceback
from concurrent import futures
from pathlib import Path

import jax
import msgspec

from harness import cli, console, device, kinds
from harness.config import load, statements
from harness.errors import RunDivergedError, RunFailedError, RunStoppedError, UserError
from harness.loop.pack import Blueprints, Pack
from harness.loop.seed_batch import SeedBatch
from harness.signals import StopRequest
from harness.storage.folder import RunFolder
from runners import attempts, launch, survey
from runners.attempts import Attempts
from runners.launch import Group
from runners.processes import Assignment

LOOK_SECONDS = 20  # How often a worker with a free slot looks for work.


@dataclasses.dataclass(eq=False)
class Slot:
    group: Group
    runs: dict[int, RunFolder]
    is_on_trial: bool
    tasks: list[futures.Future[None]] = dataclasses.field(default_factory=list)

    @property
    def must_stay_alone(self) -> bool:
        """A run on trial is cleared by its next checkpoint."""
        paths = (run.path for run in self.runs.values())
        return self.is_on_trial and any(attempts.read(path).crashes > 1 for path in paths)


class Worker:
    def __init__(self, assignment: Assignment, stop: StopRequest) -> None:
        self._assignment, self._stop = assignment, stop
        self._launch = launch.read(Path(assignment.launch_folder))
        self._open = collections.deque(self._launch.groups)
        self._slots: list[Slot] = []
        self._blueprints = Blueprints()

    def work(self) -> None:
        most = self._assignment.packing.slots * max(group.width for group in self._open)
        with futures.ThreadPoolExecutor(most) as threads:
            try:
                while self._fill_slots(threads):
                    self._wait_for_a_slot()
            except BaseException:
                self._stop.ask()
                raise

    def _fill_slots(self, threads: futures.Executor) -> bool:
        """Returns whether any slot is in use."""
        while self._has_room() and (slot := self._claim_next()):
            self._slots.append(slot)
            width = slot.group.width
            batch = SeedBatch(width, members=len(slot.runs)) if width > 1 else None
            pack = Pack(self._stop, self._blueprints, batch)
            slot.tasks = [threads.submit(self._attempt, slot, seed, pack) for seed in slot.runs]
        return bool(self._slots)

    def _has_room(self) -> bool:
        is_full = len(self._slots) == self._assignment.packing.slots
        is_closed = self._stop.signal_number or any(slot.must_stay_alone for slot in self._slots)
        return not (is_full or is_closed)

    def _wait_for_a_slot(self) -> None:
        busy = [task for slot in self._slots for task in slot.tasks]
        ended, _ = futures.wait(busy, LOOK_SECONDS, futures.FIRST_COMPLETED)
        for task in ended:
            task.result()
        for slot in self._slots:
            slot.tasks = [task for task in slot.tasks if task not in ended]
        if not all(slot.tasks for slot in self._slots):
            self._slots = [slot for slot in self._slots if slot.tasks]
            device.release_freed_memory()

    def _claim_next(self) -> Slot | None:
        room = self._assignment.packing.memory - sum(slot.group.memory for slot in self._slots)
        for group in list(self._open):
            if self._slots and group.memory > room:
                continue
            paths = self._launch.paths(group)
            states = {seed: survey.look(p, group.total_steps).state for seed, p in paths.items()}
            if set(states.values()) <= survey.ENDED:
                self._open.remove(group)
            elif survey.can_be_taken(set(states.values())):
                free = {seed: paths[seed] for seed in paths if states[seed] in survey.CLAIMABLE}
                if slot := self._claim(group, free):
                    return slot
        return None

    def _claim(self, group: Group, paths: dict[int, Path]) -> Slot | None:
        suspects = [seed for seed, path in paths.items() if attempts.read(path).needs_own_worker]
        if suspects and self._slots:
            return None
        runs: dict[int, RunFolder] = {}
        for seed in suspects[:1] or paths:
            run = RunFolder(paths[seed])
            # Another worker may have taken it, or even finished it, since we looked.
            if run.lock(patience_seconds=0.05) and (
                survey.look(run.path, group.total_steps, locked=False).state in survey.CLAIMABLE
            ):
                runs[seed] = run
                continue
            run.close()
            if not runs:
                return None  # The worker that has its first run takes the whole group.
        return Slot(group, runs, is_on_trial=bool(suspects))

    def _attempt(self, slot: Slot, seed: int, pack: Pack) -> None:
        run = slot.runs[seed]
        try:
            before = attempts.read(run.path)
            attempt = self._next_attempt(slot, run.path, before)
            attempts.write(run.path, attempt)
            with (run.path / attempts.LOG).open("a") as log, console.redirected(log):
                console.say(f"--- {datetime.datetime.now():%F %T}, on {attempt.worker}")
                try:
                    saved = statements.read_saved(self._launch.configs[slot.group.config])
                    config = load.assemble([saved], load.flag_bindings(seed=seed))
                    kinds.run(run, config, pack)
                except RunStoppedError as stopped:
                    console.say(stopped)
                except (Exception, SystemExit) as error:
                    console.say(error if isinstance(error, UserError) else traceback.format_exc())
                    attempts.write(run.path, _ended_by(error, attempt))
                    return
            attempts.forget(run.path)
        finally:
            if pack.seed_batch:
                pack.seed_batch.leave()
            run.close()

    def _next_attempt(self, slot: Slot, run: Path, before: Attempts) -> Attempts:
        may_share = self._assignment.packing.slots > 1 or len(slot.runs) > 1
        return Attempts(
            retries=self._launch.options.retries,
            crashes=before.crashes + 1,
            checkpoint=attempts.newest_checkpoint(run),
            had_company=may_share and not slot.is_on_trial,
            worker=f"{socket.gethostname()}, {device.current()}, process {os.getpid()}",
            worker_log=self._assignment.log,
        )


def _ended_by(error: BaseException, attempt: Attempts) -> Attempts:
    if not isinstance(error, UserError):
        return dataclasses.replace(attempt, error=f"{type(error).__name__}: {error}")
    may_pass = isinstance(error, RunFailedError) and not isinstance(error, RunDivergedError)
    return dataclasses.replace(attempt, error=str(error), is_final=not may_pass)


def main(arguments: list[str]) -> None:
    assignment = msgspec.json.decode(arguments[0], type=Assignment)
    faulthandler.enable()
    stop = StopRequest()

    def stop_when_left_alone() -> None:
        os.read(sys.stdin.fileno(), 1)  # Returns when the launcher closes the pipe, or dies.
        stop.ask()

    threading.Thread(target=stop_when_left_alone, daemon=True).start()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with stop.listening(signal.SIGUSR2):  # Slurm's warning goes to every process of the job.
        device.start(assignment.packing.cpu_threads)
        jax.config.update("jax_default_device", jax.local_devices()[assignment.device])
        Worker(assignment, stop).work()


if __name__ == "__main__":
    cli.run(main)
