"""From a checked plan to a launch, and from a launch to finished runs."""

import contextlib
import dataclasses
import hashlib
import math
import os
from pathlib import Path

from harness.console import count_text, say
from harness.errors import RunFailedError, UserError
from harness.signals import StopRequest
from harness.storage import locks, ticket
from harness.storage.folder import RunFolder
from runners import attempts, board, launch, packing, supervision
from runners.backends.backend import Backend
from runners.launch import Group, Launch, Options
from runners.planning import Plan
from runners.survey import State


def require_writable(base: Path) -> None:
    nearest = next(path for path in (base, *base.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise UserError(f"Cannot write to {base}: {nearest} is not a writable folder.")


def prepare(plan: Plan, base: Path, options: Options, backend: Backend) -> Launch:
    """Groups the runs, and refuses those that no device can hold."""
    found = backend.devices()
    places = sum(device.cores if device.platform == "cpu" else 1 for device in found)
    spread = math.ceil(len(plan.cells) * len(plan.seeds) / places)
    smallest = min(found, key=lambda device: device.memory)
    unfinished = {path: run for path, run in plan.begun.items() if run.state != "finished"}
    groups = []
    for index, cell in enumerate(plan.cells):
        folders = {seed: cell.folder(seed) for seed in plan.seeds}
        widest = packing.widest_call(cell.footprint, smallest, options, spread)
        widths = {s: unfinished[f].seeds_per_call for s, f in folders.items() if f in unfinished}
        for width, seeds in packing.split(plan.seeds, widest, widths):
            own = {seed: str(folders[seed]) for seed in seeds}
            memory = packing.group_memory(cell.footprint, width)
            groups.append(Group(index, own, cell.config.experiment.total_steps, width, memory))
    # Seed by seed, so that a suite that is half done already fills a table.
    order = {seed: place for place, seed in enumerate(plan.seeds)}
    groups.sort(key=lambda group: order[next(iter(group.folders))])

    configs = [cell.config.text for cell in plan.cells]
    identity = repr((str(base), configs, plan.seeds)).encode(errors="backslashreplace")
    prepared = Launch(
        name=hashlib.sha256(identity).hexdigest()[:10],
        base_dir=str(base),
        working_dir=os.getcwd(),
        configs=configs,
        groups=groups,
        options=options,
        devices=len(found),
        cpu_threads=next((r.cpu_threads for r in unfinished.values() if r.device == "cpu"), None),
    )
    prepared = dataclasses.replace(prepared, devices=backend.spread(prepared))
    packing.pack(prepared, smallest)
    return prepared


def run(plan: Plan, prepared: Launch, backend: Backend) -> None:
    """Raises unless every run finishes."""
    write_folders(plan, prepared)
    with (
        StopRequest().listening() as stop,
        contextlib.closing(backend.pool(prepared)) as pool,
        contextlib.closing(board.LiveBoard()) as live,
    ):
        runs = supervision.supervise(prepared, pool, stop, watch=live.show)
    say("\n".join([*board.failures(runs), board.headline(runs)]))
    if failed := sum(run.state != State.DONE for run in runs):
        raise RunFailedError(f"{count_text(failed, 'run')} failed. The same command tries again.")


def write_folders(plan: Plan, prepared: Launch) -> None:
    base = Path(prepared.base_dir)
    try:
        prepared.folder.mkdir(parents=True, exist_ok=True)
        lock = locks.acquire(prepared.folder.with_name("launching.lock"), math.inf)
        assert lock is not None
        with lock:
            launch.write(prepared)
            for cell in plan.cells:
                label, total = cell.config.label, cell.config.experiment.total_steps
                for seed in plan.seeds:
                    path = base / cell.folder(seed)
                    ticket.write(path, ticket.Ticket(label, cell.environment, seed, total))
                    _forgive_crashes(path)
    except OSError as error:
        raise UserError(f"Cannot write to {base}: {error}.") from error


def _forgive_crashes(path: Path) -> None:
    if (path / attempts.FILE_NAME).exists():
        with contextlib.closing(RunFolder(path)) as folder:
            if folder.lock(patience_seconds=0.05):
                attempts.forget(path)
