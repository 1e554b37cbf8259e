"""A run that plays and learns from its own replay."""

import contextlib
import logging

import numpy as np

from harness import trees
from harness.config.load import Config
from harness.envs.host import HostEnv
from harness.errors import RunDivergedError
from harness.loop.blueprint import Blueprint
from harness.loop.compiled_driver import CompiledDriver
from harness.loop.episodes import Episode, EpisodeTally
from harness.loop.pack import Pack
from harness.loop.setup import Env, make_env
from harness.loop.trainee import Progress, Trainee
from harness.settings import Experiment
from harness.storage import frames
from harness.storage.checkpoints import CheckpointStore

logger = logging.getLogger(__name__)


class OnlineTrainee(Trainee):
    def __init__(
        self, config: Config[Experiment], pack: Pack, resources: contextlib.ExitStack
    ) -> None:
        self._experiment = experiment = config.experiment
        self._copies = experiment.environment.num_envs

        def new_env() -> Env:
            return resources.enter_context(contextlib.closing(make_env(experiment, self._copies)))

        env = new_env()
        # An environment on the host is no part of a program, so games can share one.
        key = (config.recipe, env.spec if isinstance(env, HostEnv) else env.name)
        blueprint = pack.blueprints.get(key, lambda: Blueprint(experiment, env))
        self._replay, self._diagnose = blueprint.replay, blueprint.diagnose
        self.driver = blueprint.driver.twin(env)
        if isinstance(self.driver, CompiledDriver):
            self.driver.seed_batch = pack.seed_batch
        self._evaluator = blueprint.evaluator.twin(new_env()) if blueprint.evaluator else None
        self.state = blueprint.initial_state(experiment.runner.seed)
        self.progress = Progress(EpisodeTally.empty(self._copies))

    def begin(self) -> None:
        self.state = self.driver.begin(self.state, self._experiment.runner.seed)

    def _advance(self, max_steps: int) -> list[Episode]:
        self.state, trace = self.driver.play(self.state, max_steps // self._copies)
        self._require_finite_loss()
        if not np.isfinite(trace.rewards).all():
            step = self.steps + (np.argwhere(~np.isfinite(trace.rewards))[0, 0] + 1) * self._copies
            raise RunDivergedError(f"The environment's reward was not finite at agent step {step}.")
        return self.progress.tally.add(trace)

    def save(self, store: CheckpointStore, with_replay: bool = True) -> None:
        assert self.state.replay is not None
        arrays = self._checked_arrays(self.state.with_frames(None))
        arrays |= {f"env/{name}": array for name, array in self.driver.snapshot().items()}
        segments = None
        if with_replay:
            store.path.mkdir(exist_ok=True)
            saved = store.latest.segments if store.latest else None
            segments = frames.save(store.path, self._replay, self.state.replay, saved or [])
        self._write(store, arrays, segments)

    def restore(self, store: CheckpointStore) -> bool:
        checkpoint = store.load_newest(lambda part: frames.verify(store.path, self._replay, part))
        if checkpoint is None:
            return False
        assert self.state.replay is not None
        segments = checkpoint.manifest.segments or []
        filled = frames.load(store.path, self._replay, self.state.replay.frames, segments)
        state = trees.from_arrays(self.state.with_frames(None), checkpoint.arrays).with_frames(
            filled
        )
        self._take_progress(checkpoint)

        self.state, is_exact = self.driver.resume(state, checkpoint.under("env"))
        if not is_exact:
            self.progress.tally = EpisodeTally.empty(self._copies, self.steps)
            logger.warning(
                "The environment did not repeat itself from the same seed and actions, so the "
                "episodes under way are dropped. This run will differ from an unbroken one."
            )
        return True
