"""A run in memory: its agent, environments and tallies, and how they are saved and restored."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable

import jax.numpy as jnp
import msgspec
import numpy as np

from harness import seeds, trees
from harness.agent import schedule
from harness.agent.learner import NEVER, LearnerState
from harness.config.load import Config
from harness.envs.host import HostEnv
from harness.errors import RunDivergedError
from harness.loop.blueprint import Blueprint
from harness.loop.compiled_driver import CompiledDriver
from harness.loop.episodes import Episode, EpisodeTally
from harness.loop.pack import Pack
from harness.loop.setup import Env, make_env
from harness.rules import diagnostics
from harness.seeds import Stream
from harness.settings import Experiment
from harness.storage import frames, logs
from harness.storage.checkpoints import Checkpoint, CheckpointStore, Manifest
from harness.storage.logs import Row

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Progress:
    """The host's part of a run's state."""

    tally: EpisodeTally
    rows: list[Row] = dataclasses.field(default_factory=list)
    iteration_episodes: int = 0
    iteration_score: float = 0.0
    diagnosis: Row = dataclasses.field(default_factory=dict)


class Trainee:
    """Building one checks everything, and writes nothing."""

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

    @property
    def steps(self) -> int:
        return self.progress.tally.steps

    @property
    def iteration(self) -> int:
        return len(self.progress.rows)

    @property
    def steps_left_in_iteration(self) -> int:
        return (self.iteration + 1) * self._experiment.runner.training_steps - self.steps

    @property
    def _learner(self) -> LearnerState:
        assert self.state.learner is not None
        return self.state.learner

    def begin(self) -> None:
        self.state = self.driver.begin(self.state, self._experiment.runner.seed)

    def train(self) -> list[Episode]:
        """Trains for a slice of time within this iteration, and returns the episodes that end."""
        pause = self._diagnosis_step
        steps = pause - self.steps if pause > self.steps else self.steps_left_in_iteration
        ticks = steps // self._copies
        self.state, trace = self.driver.play(self.state, ticks)
        if (step := int(self._learner.diverged_at)) != NEVER:
            raise RunDivergedError(f"The loss was not finite at agent step {step}.")
        if not np.isfinite(trace.rewards).all():
            step = self.steps + (np.argwhere(~np.isfinite(trace.rewards))[0, 0] + 1) * self._copies
            raise RunDivergedError(f"The environment's reward was not finite at agent step {step}.")
        episodes = self.progress.tally.add(trace)
        for episode in episodes:
            self.progress.iteration_score += episode.score
        self.progress.iteration_episodes += len(episodes)
        if self.steps == pause and int(self._learner.updates):
            found = self._diagnose(self.state.params, self._learner, self.state.replay)
            self.progress.diagnosis = {name: logs.cell(value) for name, value in found.items()}
        return episodes

    @property
    def _diagnosis_step(self) -> int:
        """Just before a refresh, the two networks are one step of the scheme apart."""
        length = self._experiment.runner.training_steps
        start, end = self.iteration * length, (self.iteration + 1) * length
        if self._experiment.actor_critic:
            return end
        step = schedule.stalest_step(self._experiment.agent, start + self._copies, end)
        return step - step % self._copies

    def end_iteration(self, between_slices: Callable[[], None]) -> list[Episode]:
        """Evaluates and adds the iteration's row. If `between_slices` raises, nothing changes."""
        runner, progress, learner = self._experiment.runner, self.progress, self._learner
        episodes = []
        if self._evaluator:
            episodes = self._evaluator.episodes(
                self.state.params,
                self.steps,
                seeds.derive(runner.seed, Stream.EVALUATION, self.iteration),
                min_steps=runner.evaluation_steps,
                between_slices=between_slices,
            )
        earlier_updates = int(progress.rows[-1]["updates"] or 0) if progress.rows else 0
        row: Row = {
            "iteration": self.iteration,
            "agent_steps": self.steps,
            "frames": self.steps * self._experiment.frame_skip,
            "train_return": _mean(progress.iteration_score, progress.iteration_episodes),
            "train_episodes": progress.iteration_episodes,
            "eval_return": _mean(sum(episode.score for episode in episodes), len(episodes)),
            "eval_episodes": len(episodes),
            "loss": _mean(sum(learner.loss_sum.tolist()), int(learner.updates) - earlier_updates),
            "updates": int(learner.updates),
            "target_refreshes": int(learner.refreshes),
            **{name: progress.diagnosis.get(name) for name in diagnostics.NAMES},
        }
        self.progress = Progress(progress.tally, [*progress.rows, row])
        learner = learner._replace(loss_sum=jnp.zeros_like(learner.loss_sum))
        self.state = self.state._replace(learner=learner)
        return episodes

    def save(self, store: CheckpointStore, with_replay: bool = True) -> None:
        assert self.state.replay is not None
        arrays = trees.to_arrays(self.state.with_frames(None))
        weights = (array for name, array in arrays.items() if name.startswith("params/"))
        if not all(np.isfinite(array).all() for array in weights):
            raise RunDivergedError(f"The weights were not finite at agent step {self.steps}.")
        arrays |= {f"env/{name}": array for name, array in self.driver.snapshot().items()}

        store.path.mkdir(exist_ok=True)
        segments = None
        if with_replay:
            saved = store.latest.segments if store.latest else None
            segments = frames.save(store.path, self._replay, self.state.replay, saved or [])
        manifest = Manifest(self.steps, segments, dataclasses.asdict(self.progress))
        store.save(Checkpoint(manifest, arrays))

    def restore(self, store: CheckpointStore) -> bool:
        """Takes up the newest whole checkpoint. False if none was ever saved."""
        checkpoint = store.load_newest(lambda part: frames.verify(store.path, self._replay, part))
        if checkpoint is None:
            return False
        assert self.state.replay is not None
        segments = checkpoint.manifest.segments or []
        filled = frames.load(store.path, self._replay, self.state.replay.frames, segments)
        state = trees.from_arrays(self.state.with_frames(None), checkpoint.arrays).with_frames(
            filled
        )
        self.progress = msgspec.convert(checkpoint.manifest.progress, Progress)

        self.state, is_exact = self.driver.resume(state, checkpoint.under("env"))
        if not is_exact:
            self.progress.tally = EpisodeTally.empty(self._copies, self.steps)
            logger.warning(
                "The environment did not repeat itself from the same seed and actions, so the "
                "episodes under way are dropped. This run will differ from an unbroken one."
            )
        return True


def _mean(total: float, count: int) -> float | None:
    return total / count if count else None
