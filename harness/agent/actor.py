"""Stacking frames and choosing actions."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from harness.envs.step import Spec, Step
from harness.networks.value_network import Params, ValueNetwork
from harness.rules.regularizers import Regularizer


class ActorState(NamedTuple):
    stack: Array  # [copies, *frame, stack], oldest first
    actions: Array  # Chosen for that stack, and not yet played.
    steps: Array
    key: Array


@dataclasses.dataclass(frozen=True)
class Actor:
    spec: Spec
    num_envs: int
    stack_size: int
    network: ValueNetwork
    regularizer: Regularizer  # Whose π is sampled. The empty one is greedy.
    epsilon: Callable[[Array], Array | float]

    def init(self, key: Array) -> ActorState:
        shape = (self.num_envs, *self.spec.frame_shape, self.stack_size)
        return ActorState(
            stack=jnp.zeros(shape, self.spec.frame_dtype),
            actions=jnp.zeros(self.num_envs, jnp.int32),
            steps=jnp.zeros((), jnp.int32),
            key=key,
        )

    def probabilities(self, q: Array, steps: Array) -> Array:
        epsilon = self.epsilon(steps)
        return (1 - epsilon) * self.regularizer(q).policy + epsilon / self.spec.num_actions

    def act(self, params: Params, state: ActorState, step: Step) -> ActorState:
        first = jnp.reshape(step.first, (-1,) + (1,) * (state.stack.ndim - 1))
        history = jnp.where(first, jnp.zeros((), state.stack.dtype), state.stack[..., 1:])
        stack = jnp.concatenate([history, step.frame[..., None]], axis=-1)
        steps = state.steps + self.num_envs * step.played

        draw_key, choice_key = jax.random.split(jax.random.fold_in(state.key, steps))
        q = self.network.action_values(params, stack, draw_key)
        actions = jax.random.categorical(choice_key, jnp.log(self.probabilities(q, steps)))
        return ActorState(stack, actions, steps, state.key)
