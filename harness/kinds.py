"""What a suite does with a run, whatever its kind of experiment."""

import contextlib

from harness.config.load import Config
from harness.footprint import Footprint
from harness.loop import blueprint, training
from harness.loop.pack import Pack
from harness.loop.setup import make_env, rehearse_a_step
from harness.storage.folder import RunFolder


def footprint(config: Config) -> Footprint:
    """Also finds the faults that show when the networks are built."""
    with config.active():
        return blueprint.footprint(config.experiment)


def rehearse(config: Config) -> None:
    """Calls all of the user's code that the run would, and allocates nothing."""
    experiment = config.experiment
    with config.active():
        with contextlib.closing(make_env(experiment, 1)) as env:
            blueprint.Blueprint(experiment, env)
        rehearse_a_step(experiment)


def run(folder: RunFolder, config: Config, pack: Pack) -> None:
    training.train_in(folder, config, pack)
