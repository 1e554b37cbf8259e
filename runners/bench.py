"""Times regrl's commands while they learn, and beside them each peer that is installed.

python -m runners.bench [--mode=quick|short|full] [--cases=REGEX] [--out=FILE.json]
"""

import contextlib
import importlib.metadata
import json
import math
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from absl import flags

from harness.errors import RunFailedError, UserError
from harness.host import cli, cuda_graphs, files, signals
from harness.host.console import say
from runners.backends import devices
from runners.benchmark import cases, peers, results, timing
from runners.benchmark.cases import Case, Mode, Probe
from runners.benchmark.results import Result

MODE = flags.DEFINE_enum_class("mode", None, Mode, "Short ends within 8 minutes. By default, full.")
CASES = flags.DEFINE_string("cases", "", "Only the cases whose names this expression finds.")
ROUNDS = flags.DEFINE_integer(
    "rounds", 1, "Launches of each case, in turn with its peers'.", 1, 100
)
OUT = flags.DEFINE_string("out", None, "A JSON file for every sample, written as they come.")
SECONDS = flags.DEFINE_integer("seconds", None, "A time limit, in place of the mode's.", 1)
PYTHONS = flags.DEFINE_multi_string("peers_in", [], "The python of another virtual environment.")

SHORT_SECONDS = 8 * 60
SECONDS_TO_STOP = 15
_WINDOWS = {
    Mode.QUICK: timing.Windows(3, seconds=1),
    Mode.SHORT: timing.Windows(3, seconds=1.5, patience=90),
    Mode.FULL: timing.Windows(4, seconds=2),
}


def main(arguments: list[str]) -> None:
    if arguments:
        raise UserError(f"Unexpected argument {arguments[0]}. Choose cases with --cases.")
    mode = Mode.FULL if MODE.value is None else MODE.value
    limit = SECONDS.value or (SHORT_SECONDS if mode == Mode.SHORT else math.inf)
    deadline = time.time() + limit - SECONDS_TO_STOP
    out = Path(OUT.value).expanduser() if OUT.value else None
    if out and (out.exists() or not os.access(out.parent, os.W_OK)):
        raise UserError(f"--out: {out} must be a new file in a writable folder.")
    # Dopamine uses one GPU, so a suite must not spread over the others.
    os.environ["CUDA_VISIBLE_DEVICES"] = devices.gpu_name(0)
    installed = _installed_peers()
    device = devices.Probe().result()[0]
    cuda_graphs.choose()  # So that no case pays for the trial.
    setup = results.setup(device, installed.values())
    chosen = _chosen(mode, device)
    measured = [Result(case) for case in chosen if isinstance(case, Case)]
    probes = [probe for probe in chosen if isinstance(probe, Probe)]
    figures: dict[str, list[float]] = {probe.name: [] for probe in probes}

    def write() -> None:
        if out:
            files.write_json(out, {"setup": setup, "results": measured, "probes": figures})

    try:
        for _ in range(ROUNDS.value):
            for result in measured:
                _measure(result, _WINDOWS[mode]._replace(deadline=deadline), installed)
                write()
            for probe in probes:
                figures[probe.name].append(timing.take(probe, deadline))
                write()
    except timing.OutOfTimeError:
        say("The time is over. Empty rows were not reached.")
    finally:  # After Ctrl-C, too.
        print(", ".join(f"{name} {value}" for name, value in setup.items()), end="\n\n")
        print(*results.table(measured), *results.probe_lines(figures), sep="\n")
        write()
    if any(result.ours.error for result in measured):
        raise RunFailedError("Some cases failed.")


def _measure(result: Result, windows: timing.Windows, installed: dict[str, timing.Peer]) -> None:
    if not result.case.is_for_peers_only:
        timing.measure(result.case, windows, result.ours)
    for name in filter(installed.__contains__, result.case.peers):
        samples = result.peers.setdefault(name, timing.Samples())
        timing.measure(result.case, windows, samples, installed[name])
    for row in results.cells(result):
        say("  ".join(filter(None, row)))


def _installed_peers() -> dict[str, timing.Peer]:
    found = {}
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        version = importlib.metadata.version("dopamine-rl")
        found[cases.DOPAMINE] = timing.Peer(cases.DOPAMINE, sys.executable, version)
    for python in [sys.executable, *map(os.path.expanduser, PYTHONS.value)]:
        try:
            versions = json.loads(subprocess.check_output([python, "-P", peers.__file__]))
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            raise UserError(f"--peers_in: {python} is not a Python 3.14 or later.") from error
        found |= {name: timing.Peer(name, python, version) for name, version in versions.items()}
    return found


def _chosen(mode: Mode, device: devices.Device) -> list[Case | Probe]:
    known: list[Case | Probe] = [*cases.all_cases(device), *cases.PROBES]
    offered = [case for case in known if case.mode <= mode]
    try:
        chosen = [case for case in offered if re.search(CASES.value, case.name)]
    except re.error as error:
        raise UserError(f"--cases is not a regular expression: {error}.") from error
    if not chosen:
        raise UserError(f"--cases finds none of: {'; '.join(case.name for case in offered)}.")
    return chosen


if __name__ == "__main__":
    with signals.exiting():  # Or the launches would train on without end.
        cli.run(main)
