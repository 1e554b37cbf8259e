"""A regularizer's weight: a number, or points (time, value) with straight lines between them."""

import itertools
from typing import Annotated, Any

import jax.numpy as jnp
from jax import Array
from msgspec import Meta

from harness.errors import SettingError
from harness.ranges import CountOrZero, Fraction, NonNegative

_LENGTH = Meta(min_length=1, max_length=1000)

Weight = NonNegative | Annotated[tuple[tuple[CountOrZero, NonNegative], ...], _LENGTH]
Share = Fraction | Annotated[tuple[tuple[CountOrZero, Fraction], ...], _LENGTH]


def at(weight: Any, time: Array | int) -> Any:
    """Before the first point and after the last, a schedule keeps their values."""
    if not is_scheduled(weight):
        return weight
    times, values = jnp.array(weight, float).T
    return jnp.interp(time, times, values)


def is_scheduled(weight: Any) -> bool:
    return isinstance(weight, tuple)


def values(weight: Any) -> list[float]:
    return [value for _, value in weight] if is_scheduled(weight) else [weight]


def is_off(weight: Any) -> bool:
    """Whether it is known to be 0 throughout, so that its terms need not be compiled."""
    return isinstance(weight, int | float | tuple) and not any(values(weight))


def check_order(weight: Any, name: str) -> None:
    if is_scheduled(weight) and any(a >= b for (a, _), (b, _) in itertools.pairwise(weight)):
        raise SettingError(f"The times in {name} must rise from point to point.", name)
