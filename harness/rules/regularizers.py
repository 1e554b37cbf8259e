"""Regularizers: from mean action values to a policy, a shift and a bonus."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from harness.ranges import Fraction, NonNegative, NonPositive


class Terms(NamedTuple):
    """What a regularizer puts into the backup. Each has one entry per action."""

    policy: Array  # π
    shift: Array  # Added to the value of each next action.
    bonus: Array  # Added to the reward of the action taken.


def advantages(q: Array) -> Array:
    """q − max q, with an exact zero at the maximum and nothing above it.

    A compiler may compute q twice with different rounding. Divided by a small temperature,
    that difference alone would overflow.
    """
    is_best = jax.nn.one_hot(jnp.argmax(q, axis=-1), q.shape[-1], dtype=bool)
    return jnp.where(is_best, 0, jnp.minimum(q - q.max(axis=-1, keepdims=True), 0))


def soft_greedy(q: Array, tau: float) -> tuple[Array, Array]:
    """π = softmax(q / τ) and gap = τ ln π. At τ = 0, greedy with shared ties, and q − max q."""
    advantage = advantages(q)
    weights = jnp.exp(advantage / tau) if tau else (advantage == 0).astype(q.dtype)
    total = weights.sum(axis=-1, keepdims=True)
    return weights / total, advantage - tau * jnp.log(total)


@dataclasses.dataclass(frozen=True)
class Entropy:
    """Rewards τ times the entropy of the policy."""

    tau: NonNegative = 0.03


@dataclasses.dataclass(frozen=True)
class Munchausen:
    """Adds α max(τ ln π(a|s), l₀) to the reward (Vieillard, Pietquin and Geist, 2020)."""

    alpha: Fraction = 0.9
    clip_min: NonPositive | None = -1.0

    def bonus(self, gap: Array) -> Array:
        return self.alpha * (gap if self.clip_min is None else jnp.maximum(gap, self.clip_min))


@dataclasses.dataclass(frozen=True)
class Regularizer:
    """The regularizers that are switched on, as one function of the action values."""

    entropy: Entropy | None = None
    munchausen: Munchausen | None = None

    @property
    def temperature(self) -> float:
        return self.entropy.tau if self.entropy else 0.0

    def __call__(self, q: Array) -> Terms:
        policy, gap = soft_greedy(q, self.temperature)
        return Terms(
            policy=policy,
            shift=-gap if self.temperature else jnp.zeros_like(q),
            bonus=self.munchausen.bonus(gap) if self.munchausen else jnp.zeros_like(q),
        )
