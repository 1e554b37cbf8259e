"""The Python interface: train from gin files, and use what a run has learned."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from harness import device, kinds, lifecycle, seeds, trees
from harness import video as videos
from harness.agent import agent, building
from harness.agent.value_model import ValueModel
from harness.config import load as configs
from harness.envs.names import Family
from harness.envs.step import Spec
from harness.errors import UserError
from harness.loop.evaluation import Evaluator
from harness.loop.pack import Pack
from harness.loop.setup import make_env
from harness.storage import folder, logs, record
from harness.storage.checkpoints import CheckpointStore

MAX_EPISODES = 1_000_000
_MAX_EVALUATION_COPIES = 10

_OfStacks = Callable[[agent.Params, jax.Array], jax.Array]

logger = logging.getLogger(__name__)


def train(
    gin_files: str | Path | Sequence[str | Path],
    gin_bindings: str | Sequence[str] = (),
    *,
    env: str | None = None,
    seed: int | None = None,
    label: str | None = None,
    base_dir: str | Path | None = None,
) -> Path:
    """Does what `python -m harness.run` does, and returns the run's folder."""
    files = [gin_files] if isinstance(gin_files, str | Path) else gin_files
    bindings = [gin_bindings] if isinstance(gin_bindings, str) else gin_bindings
    config = configs.load(files, bindings, env=env, seed=seed, label=label)
    path = Path(base_dir).expanduser() if base_dir else lifecycle.default_folder(config)
    with contextlib.closing(folder.RunFolder(path)) as run:
        kinds.run(run, config, Pack())
    return path


def load(run: str | Path) -> "SavedRun":
    """Opens the newest weights of a run, finished or not. Nothing in its folder changes."""
    return SavedRun(Path(run).expanduser())


class SavedRun:
    """Observations are stacks of frames, of `observation_shape`: one, or a batch of them."""

    def __init__(self, path: Path) -> None:
        self.record = record.read(path)
        self.metrics = logs.read_metrics(path)
        if self.record.family == Family.TABULAR:
            raise UserError(f"{path} is a tabular run. Its values are in {folder.SOLUTION}.")
        self.config = configs.load([path.absolute() / folder.CONFIG])
        self._experiment = self.config.experiment
        checkpoint = CheckpointStore(path).load_newest()
        if checkpoint is None:
            raise UserError(f"{path} has no checkpoint yet.")
        self.agent_steps = checkpoint.manifest.agent_steps

        self._device = device.start()
        self._key = seeds.key(self.record.seed, seeds.Stream.EVALUATION)
        with self.config.active():
            if self._experiment.dataset:
                self._spec = Spec.from_arrays(checkpoint.arrays)
            else:
                with contextlib.closing(make_env(self._experiment, 1)) as env:
                    self._spec = env.spec
            player = building.for_evaluation(self._experiment, self._spec, 1)
            shapes, self._model = player.shapes(), player.actor.model
        self._one_by_one = jax.jit(self._map, static_argnums=0)
        self.params = trees.from_arrays(shapes.params, checkpoint.under("params"))
        self.observation_shape: tuple[int, ...] = shapes.actor.stack.shape[1:]
        self.num_actions = self._spec.num_actions

    def action_values(self, observations: ArrayLike) -> np.ndarray:
        """Mean values, one per action. IQN's quantile draws are the same in every call."""
        return self._apply(self._action_values, observations)

    def policy(self, observations: ArrayLike) -> np.ndarray:
        """The regularized policy π, which is greedy without a regularizer."""
        return self._apply(self._policy, observations)

    def actions(self, observations: ArrayLike) -> np.ndarray:
        """The most likely action. Continuous ones run from −1 to 1, the ends of their bounds."""
        if self._spec.is_continuous:
            return self._apply(self._central_actions, observations)
        return self.policy(observations).argmax(axis=-1)

    def evaluate(
        self, episodes: int = 100, *, seed: int = 0, video: str | Path | None = None
    ) -> list[float]:
        """Raw returns of whole episodes, acting as in training but with `Agent.epsilon_eval`."""
        if not 1 <= episodes <= MAX_EPISODES or seed < 0:
            raise UserError(f"Ask for 1 to {MAX_EPISODES:,} episodes, and a seed of 0 or more.")
        if video:
            videos.check_path(video := Path(video).expanduser())
        copies = max(n for n in range(1, _MAX_EVALUATION_COPIES + 1) if episodes % n == 0)
        logger.info(f"Playing {episodes:,} episodes on {self._device.description}.")
        # Two numbers on the path keep these episodes apart from the evaluations in training.
        own_seed = seeds.derive(self.record.seed, seeds.Stream.EVALUATION, seed, 0)
        with self.config.active(), contextlib.closing(make_env(self._experiment, copies)) as env:
            evaluator = Evaluator(self._experiment, env)
            played = evaluator.episodes(
                self.params, self.agent_steps, own_seed, min_episodes=episodes
            )
            if video:
                rate = 60 / self._experiment.frame_skip if self._experiment.atari else 25
                videos.write(Path(video), evaluator.film(played[0]), rate)
        return [episode.score for episode in played]

    def _apply(self, function: _OfStacks, observations: ArrayLike) -> np.ndarray:
        stacks, shape = np.asarray(observations), self.observation_shape
        if shape[-1] == 1 and stacks.shape[-len(shape) :] != shape:
            stacks = stacks[..., None]  # A stack of one frame may leave its axis out.
        if stacks.shape[-len(shape) :] != shape:
            raise UserError(
                f"Expected observations of shape {shape}, got {np.shape(observations)}."
            )
        dtype = self._spec.frame_dtype
        if dtype == np.uint8 and not np.array_equal(stacks, stacks.astype(dtype)):
            raise UserError("Expected pixels as whole numbers from 0 to 255.")
        with self.config.active():
            rows = self._one_by_one(function, self.params, stacks.astype(dtype).reshape(-1, *shape))
        return np.array(rows).reshape(*stacks.shape[: -len(shape)], self.num_actions)

    @staticmethod
    def _map(function: _OfStacks, params: agent.Params, stacks: jax.Array) -> jax.Array:
        """Keeps each result independent of its batch, and memory bounded."""
        return jax.lax.map(lambda stack: function(params, stack[None])[0], stacks, batch_size=32)

    @property
    def _values(self) -> ValueModel:
        if not isinstance(self._model, ValueModel):
            raise UserError("This run has continuous actions. Ask for its actions() instead.")
        return self._model

    def _action_values(self, params: agent.Params, stacks: jax.Array) -> jax.Array:
        return self._values.network.action_values(params, stacks, jnp.array(self._key))

    def _policy(self, params: agent.Params, stacks: jax.Array) -> jax.Array:
        key, steps = jnp.array(self._key), jnp.int32(self.agent_steps)
        return self._values.policy(params, stacks, key, steps).policy

    def _central_actions(self, params: agent.Params, stacks: jax.Array) -> jax.Array:
        key, steps = jnp.array(self._key), jnp.int32(self.agent_steps)
        return self._model.act(params, stacks, key, steps, training=False)
