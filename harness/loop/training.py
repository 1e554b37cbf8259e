"""Training one run in its folder, from the start or from its newest checkpoint."""

import contextlib
import logging
import re
import time
from pathlib import Path

from harness import device
from harness.config.load import Config
from harness.errors import RunFailedError, RunStoppedError, SettingError, UserError
from harness.loop.pack import Pack
from harness.loop.reporter import Reporter
from harness.loop.setup import rehearse_a_step
from harness.loop.trainee import Trainee
from harness.settings import Experiment
from harness.signals import StopRequest
from harness.storage import logs, record
from harness.storage.checkpoints import CheckpointStore
from harness.storage.folder import RunFolder

logger = logging.getLogger(__name__)


def default_folder(config: Config) -> Path:
    def safe(name: str) -> str:
        return re.sub(r"[^\w+=,-]", "_", name)[:60]

    experiment = config.experiment
    return Path(
        "runs",
        f"{safe(config.label)}-{config.fingerprint}",
        safe(experiment.environment.name),
        f"seed{experiment.runner.seed}",
    )


def train(config: Config, path: Path) -> None:
    with contextlib.closing(RunFolder(path)) as folder:
        train_in(folder, config, Pack())


def train_in(folder: RunFolder, config: Config, pack: Pack) -> None:
    experiment, path = config.experiment, folder.path
    if path.exists():
        folder.claim(config.settings, config.defaults)
        if _is_finished(folder.record, config):
            logger.info(f"{path} is finished. Raise Runner.num_iterations to extend it.")
            return

    with config.active(), contextlib.ExitStack() as resources:
        # Every check comes before the first write, so a bad setting leaves no folder behind.
        running_on = device.start(folder.record.cpu_threads if folder.record else None)
        trainee = Trainee(config, pack, resources)
        config.refuse(config.unread_by_user_code(lambda: rehearse_a_step(experiment)))
        folder.claim(config.settings, config.defaults)
        store = CheckpointStore(path)
        _begin_or_resume(trainee, store, folder, experiment)

        folder.describe(_new_record(config, running_on, pack, trainee.steps), config.text)
        logger.info(
            f"{config.label} on {experiment.environment.name}, seed {experiment.runner.seed}, "
            f"{experiment.protocol} protocol, on {running_on.description}.\n"
            f"{f'Resuming at step {trainee.steps:,}' if store.latest else 'Starting'} in {path}"
        )
        try:
            with contextlib.closing(Reporter(folder, trainee, experiment.total_steps)) as reporter:
                saver = Saver(experiment, store, reporter)
                _run_iterations(experiment, trainee, reporter, saver, pack.stop)
        except RunStoppedError:
            raise
        except Exception as error:
            with contextlib.suppress(OSError):  # The disk may be what failed.
                folder.update(state="failed", error=str(error))
            if isinstance(error, OSError):
                message = f"The run cannot go on: {error}. The same command resumes it."
                raise RunFailedError(message) from error
            raise
        logger.info(f"Finished. The results are in {path}")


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


def _is_finished(saved: record.Record | None, config: Config) -> bool:
    """With nothing left to apply, such as more iterations or a new label."""
    if saved is None or saved.state != "finished":
        return False
    return saved.settings.items() <= config.settings.items()


def _begin_or_resume(
    trainee: Trainee, store: CheckpointStore, folder: RunFolder, experiment: Experiment
) -> None:
    if not trainee.restore(store):
        if logs.read_metrics(folder.path):
            raise UserError(
                f"{folder.path} has results but no checkpoint to go on from. Starting again "
                "would overwrite them, so choose another --base_dir."
            )
        trainee.begin()
        return
    assert store.latest is not None
    assert folder.record is not None
    reached = max(trainee.steps, folder.record.agent_steps)
    if reached > experiment.total_steps:
        raise SettingError(
            f"The run in {folder.path} has reached step {reached:,}, past the "
            f"{experiment.total_steps:,} that Runner.num_iterations allows.",
            "Runner.num_iterations",
        )
    wants_replay = (
        trainee.steps < experiment.total_steps or experiment.checkpoints.keep_final_replay
    )
    if store.latest.segments is None and wants_replay:
        raise UserError(
            f"The run in {folder.path} has ended: its replay was dropped, because "
            "Checkpoints.keep_final_replay was False. It cannot be extended."
        )


def _new_record(config: Config, running_on: device.Device, pack: Pack, steps: int) -> record.Record:
    experiment = config.experiment
    return record.Record(
        format_version=record.FORMAT_VERSION,
        label=config.label,
        environment=experiment.environment.name,
        family=experiment.family.value,
        own_step_limit=experiment.own_step_limit,
        seed=experiment.runner.seed,
        protocol=experiment.protocol,
        max_policy_lag=experiment.max_policy_lag,
        device=running_on.kind,
        cpu_threads=running_on.cpu_threads,
        versions=record.package_versions(),
        git_commit=record.git_commit(),
        settings=dict(sorted(config.settings.items())),
        agent_steps=steps,
        seeds_per_call=pack.seed_batch.width if pack.seed_batch else 1,
    )
