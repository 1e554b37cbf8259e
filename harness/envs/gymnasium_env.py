"""Any registered Gymnasium environment whose actions are `Discrete` or a bounded `Box`."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from harness.envs.host import HostEnv, copy_seed
from harness.envs.step import Bounds, Spec, Step, stretched
from harness.errors import SettingError, UserError

Maker = Callable[..., gymnasium.Env[Any, Any]]


def spec_of(name: str, frames: spaces.Space[Any], actions: spaces.Space[Any]) -> Spec:
    """Observations other than a `Box` are flattened."""
    if not frames.is_np_flattenable:
        message = f"{name} has observations of no fixed size: {frames}."
        raise SettingError(message, "Environment.name")
    if not isinstance(actions, spaces.Discrete) and not bounds(actions):
        raise SettingError(
            f"{name} has the actions {actions}. They must be Discrete, or a Box of floats with "
            "finite bounds.",
            "Environment.name",
        )
    box = frames if isinstance(frames, spaces.Box) else spaces.flatten_space(frames)
    assert isinstance(box, spaces.Box)
    return Spec(
        box.shape, frame_type(box), spaces.flatdim(actions), is_continuous=bool(bounds(actions))
    )


def frame_type(box: spaces.Box) -> np.dtype:
    """Networks divide uint8 by 255, which is right only for pixels."""
    is_pixels = box.dtype == np.uint8 and box.high.max() == 255
    return np.dtype(np.uint8 if is_pixels else np.float32)


def own_action(space: spaces.Space[Any], action: np.ndarray) -> Any:
    if isinstance(space, spaces.Discrete):
        return int(space.start) + int(action)
    assert isinstance(space, spaces.Box)
    return stretched(action.reshape(space.shape), space.low, space.high).astype(space.dtype)


def our_actions(space: spaces.Space[Any], actions: np.ndarray) -> np.ndarray:
    """A row of an environment's own actions for each step, as regrl numbers or scales them."""
    if ends := bounds(space):
        low, high = np.array(ends)
        return (
            2 * (actions.reshape(len(actions), -1) - low) / np.where(high > low, high - low, 1) - 1
        )
    assert isinstance(space, spaces.Discrete)
    return np.ravel(actions) - space.start


def bounds(actions: spaces.Space[Any]) -> Bounds | None:
    if isinstance(actions, spaces.Box) and actions.is_bounded() and actions.low.dtype.kind == "f":
        return actions.low.ravel().tolist(), actions.high.ravel().tolist()
    return None


class GymnasiumEnv(HostEnv):
    reseed_period = 1000

    def __init__(
        self, name: str, num_envs: int, step_limit: int, make: Maker = gymnasium.make
    ) -> None:
        super().__init__(num_envs)
        self._name, self._step_limit, self._maker = name, step_limit, make
        self._copies = [self._make() for _ in range(num_envs)]
        self._space = self._copies[0].action_space
        self.spec = spec_of(name, self._copies[0].observation_space, self._space)
        self.bounds = bounds(self._space)

    def _make(self, **options: Any) -> gymnasium.Env[Any, Any]:
        try:
            env = self._maker(self._name, max_episode_steps=self._step_limit, **options)
        except (gymnasium.error.Error, ImportError) as error:
            raise SettingError(f"Cannot make {self._name}: {error}", "Environment.name") from error
        if isinstance(env.observation_space, spaces.Box):
            return env
        spec_of(self._name, env.observation_space, env.action_space)  # Refuses what is not flat.
        return gymnasium.wrappers.FlattenObservation(env)

    def _reset(self, mask: np.ndarray, new_seeds: list[int]) -> np.ndarray:
        copies = zip(np.flatnonzero(mask), new_seeds, strict=True)
        frames = [self._copies[copy].reset(seed=seed)[0] for copy, seed in copies]
        return np.array(frames, self.spec.frame_dtype)

    def _step(self, actions: np.ndarray) -> Step:
        frames = np.empty((self.num_envs, *self.spec.frame_shape), self.spec.frame_dtype)
        last_frames, rewards = np.empty_like(frames), np.empty(self.num_envs)
        terminated, truncated = np.empty((2, self.num_envs), bool)
        for i, env in enumerate(self._copies):
            result = env.step(own_action(self._space, actions[i]))
            last_frames[i], rewards[i], terminated[i], truncated[i], _ = result
            frames[i] = env.reset()[0] if terminated[i] or truncated[i] else last_frames[i]
        return Step(frames, rewards, terminated | truncated, terminated, last_frames)

    def film(self, seed: int, actions: np.ndarray) -> Iterator[np.ndarray]:
        if "rgb_array" not in self._copies[0].metadata.get("render_modes", ()):
            raise UserError(f"{self._name} has no rgb_array render mode, so it cannot be filmed.")
        with self._make(render_mode="rgb_array") as twin:
            twin.reset(seed=copy_seed(seed))
            for action in actions:
                yield np.asarray(twin.render())
                twin.step(own_action(self._space, action))

    def close(self) -> None:
        for env in self._copies:
            env.close()
