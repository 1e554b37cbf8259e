"""Training one run in its folder, from the start or from its newest checkpoint."""

import contextlib
import time

from harness import lifecycle
from harness.config.load import Config
from harness.errors import RunStoppedError, UserError
from harness.footprint import Footprint
from harness.loop import blueprint, offline
from harness.loop.offline import OfflineTrainee
from harness.loop.online import OnlineTrainee
from harness.loop.pack import Pack
from harness.loop.reporter import Reporter
from harness.loop.setup import make_env, rehearse_a_step
from harness.loop.trainee import Trainee
from harness.settings import Experiment
from harness.signals import StopRequest
from harness.storage import logs
from harness.storage.checkpoints import CheckpointStore
from harness.storage.folder import RunFolder


def footprint(experiment: Experiment) -> Footprint:
    return (offline if experiment.dataset else blueprint).footprint(experiment)


def rehearse(config: Config[Experiment]) -> None:
    if config.experiment.dataset:
        offline.rehearse(config)
    else:
        with contextlib.closing(make_env(config.experiment, 1)) as env:
            blueprint.Blueprint(config.experiment, env)
    rehearse_a_step(config.experiment)


def run(folder: RunFolder, config: Config[Experiment], pack: Pack) -> None:
    experiment, store = config.experiment, CheckpointStore(folder.path)
    with contextlib.ExitStack() as resources:
        # Every check comes before the first write, so a bad setting leaves no folder behind.
        running_on = lifecycle.start_device(folder)
        trainee = (OfflineTrainee if experiment.dataset else OnlineTrainee)(config, pack, resources)
        config.refuse(config.unread_by_user_code(lambda: rehearse_a_step(experiment)))
        folder.claim(config.settings, config.defaults)
        _begin_or_resume(trainee, store, folder, experiment)

        with (
            lifecycle.running(
                folder, config, running_on, pack, trainee.steps, trainee.data_checksum
            ),
            contextlib.closing(Reporter(folder, trainee, experiment.total_steps)) as reporter,
        ):
            saver = Saver(experiment, store, reporter)
            _run_iterations(experiment, trainee, reporter, saver, pack.stop)


def _run_iterations(
    experiment: Experiment, trainee: Trainee, reporter: Reporter, saver: "Saver", stop: StopRequest
) -> None:
    with stop.listening():
        try:
            while trainee.iteration < experiment.runner.num_iterations:
                while trainee.steps_left_in_iteration:
                    stop.raise_if_asked()
                    saver.save_if_due(trainee, experiment.checkpoints.period_seconds)
                    reporter.trained(trainee.train())
                reporter.evaluated(trainee.end_iteration(stop.raise_if_asked))
                if trainee.iteration < experiment.runner.num_iterations:
                    # The first save comes before the first row, so rows imply a checkpoint.
                    saver.save_if_due(trainee, period_seconds=0)
                    reporter.publish_metrics()
        except RunStoppedError:
            saver.save(trainee)
            reporter.record(state="stopped")
            raise
        saver.save(trainee, with_replay=experiment.checkpoints.keep_final_replay)
        reporter.publish_metrics()
        reporter.record(state="finished")


class Saver:
    """Saves when asked, but keeps the time spent saving within its share."""

    def __init__(self, experiment: Experiment, store: CheckpointStore, reporter: Reporter) -> None:
        self._store, self._reporter = store, reporter
        self._share = experiment.checkpoints.max_time_share
        self._saved_at, self._seconds_per_save = time.monotonic(), 0.0

    def save_if_due(self, trainee: Trainee, period_seconds: float) -> None:
        pause = self._seconds_per_save * (1 / self._share - 1)
        if time.monotonic() - self._saved_at >= max(period_seconds, pause):
            self.save(trainee)

    def save(self, trainee: Trainee, with_replay: bool = True) -> None:
        start = time.monotonic()
        self._reporter.episode_log.sync()
        trainee.save(self._store, with_replay)
        self._saved_at = time.monotonic()
        self._seconds_per_save = self._saved_at - start


def _begin_or_resume(
    trainee: Trainee, store: CheckpointStore, folder: RunFolder, experiment: Experiment
) -> None:
    if folder.record and folder.record.data_checksum != trainee.data_checksum:
        raise UserError(
            f"The dataset has changed since the run in {folder.path} began. Restore it, or choose "
            "another --base_dir."
        )
    if not trainee.restore(store):
        if logs.read_metrics(folder.path):
            raise UserError(
                f"{folder.path} has results but no checkpoint to go on from. Starting again "
                "would overwrite them, so choose another --base_dir."
            )
        trainee.begin()
        return
    assert store.latest is not None
    wants_replay = (
        trainee.steps < experiment.total_steps or experiment.checkpoints.keep_final_replay
    )
    if store.latest.segments is None and wants_replay:
        raise UserError(
            f"The run in {folder.path} has ended: its replay was dropped, because "
            "Checkpoints.keep_final_replay was False. It cannot be extended."
        )
