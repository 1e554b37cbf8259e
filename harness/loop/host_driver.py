"""Drives environments on the host, which step while the device learns."""

import functools
import time
from collections.abc import Mapping

import jax
import numpy as np
from jax import Array

from harness.agent.actor import ActorState
from harness.agent.agent import Agent, State
from harness.envs.host import HostEnv
from harness.envs.step import Step
from harness.loop.driver import SLICE_SECONDS, Driver, Trace
from harness.loop.program import Program
from harness.networks.value_network import Params
from harness.replay.buffer import ReplayState


class HostDriver(Driver):
    """Each tick sends one buffer up, runs one call to act, and takes the actions down."""

    _env: HostEnv

    def __init__(self, agent: Agent, env: HostEnv, shapes: State) -> None:
        self._agent, self._env = agent, env
        params, actor, learner, replay = shapes
        frames = np.zeros((env.num_envs, *env.spec.frame_shape), env.spec.frame_dtype)
        example = env.spec.opening(frames)

        def observe(
            params: Params, actor: ActorState, replay: ReplayState | None, packed: Array
        ) -> tuple[ActorState, ReplayState | None]:
            return agent.observe(params, actor, replay, _unpack(packed, example))

        packed = _pack(example)
        self._observe = Program(
            observe, params, actor, replay, packed, donate=(1, 2), replay=replay
        )
        self._learn: dict[int, Program] = {}
        if agent.learner:
            # Loops of a fixed length run on a GPU without the host: one for a tick's updates,
            # and single updates for any remainder.
            per_tick = max(1, env.num_envs // agent.learner.agent.update_period)
            for count in sorted({per_tick, 1}, reverse=True):
                learn = functools.partial(agent.learn, count)
                self._learn[count] = Program(
                    learn, params, learner, replay, donate=(0, 1, 2), replay=replay
                )

    def begin(self, state: State, seed: int) -> State:
        return self._open_episodes(state, self._env.reset(seed))

    def play(self, state: State, max_ticks: int) -> tuple[State, Trace]:
        deadline = time.monotonic() + SLICE_SECONDS
        params, actor, learner, replay = state
        steps, actions = int(actor.steps), np.array(actor.actions)
        ticks: list[Trace] = []
        while True:
            step = self._env.step(actions)
            ticks.append(Trace(actions, step.reward, step.first))
            actor, replay = self._observe(params, actor, replay, _pack(step))
            actor.actions.copy_to_host_async()

            # Queued behind acting, these updates run during the next `env.step`.
            done = self._agent.updates_due(steps)
            steps += self._env.num_envs
            owed = self._agent.updates_due(steps) - done
            for count, learn in self._learn.items():
                calls, owed = divmod(owed, count)
                for _ in range(calls):
                    params, learner, replay = learn(params, learner, replay)

            actions = np.array(actor.actions)
            if len(ticks) == max_ticks or time.monotonic() > deadline:
                trace = Trace(*map(np.stack, zip(*ticks, strict=True)))
                return State(params, actor, learner, replay), trace

    def snapshot(self) -> dict[str, np.ndarray]:
        return self._env.snapshot()

    def resume(self, state: State, snapshot: Mapping[str, np.ndarray]) -> tuple[State, bool]:
        frames = self._env.restore(snapshot)
        return (state, True) if frames is None else (self._open_episodes(state, frames), False)

    def _open_episodes(self, state: State, frames: np.ndarray) -> State:
        packed = _pack(self._env.spec.opening(frames))
        actor, replay = self._observe(state.params, state.actor, state.replay, packed)
        return state._replace(actor=actor, replay=replay)


def _pack(step: Step) -> np.ndarray:
    """The step as one buffer, because each array would cost a transfer of its own."""
    fields = step._replace(reward=step.reward.astype(np.float32))
    return np.concatenate([np.ravel(x).view(np.uint8) for x in fields if x is not None])


def _unpack(packed: Array, example: Step) -> Step:
    leaves, structure = jax.tree.flatten(example)
    parts = jax.numpy.split(packed, np.cumsum([leaf.nbytes for leaf in leaves])[:-1])
    pairs = zip(parts, leaves, strict=True)
    fields = [part.view(leaf.dtype).reshape(leaf.shape) for part, leaf in pairs]
    return jax.tree.unflatten(structure, fields)
