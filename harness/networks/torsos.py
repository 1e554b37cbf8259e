"""Torsos: from a batch of stacked observations [batch, *frame, stack] to features."""

import dataclasses
from typing import Protocol, runtime_checkable

import numpy as np
from flax import linen as nn
from jax import Array
from jax.nn.initializers import Initializer

from harness.config.ranges import Count, CountOrZero
from harness.errors import SettingError
from harness.networks.layers import Conv, Dense, relu


@runtime_checkable
class Torso(Protocol):
    """Called inside a compact Flax module, so it may create layers. Its output is flattened."""

    def __call__(self, x: Array, kernel_init: Initializer) -> Array: ...


@dataclasses.dataclass(frozen=True)
class NatureTorso:
    """The three convolutions of Mnih et al. (2015), padded as in Dopamine."""

    def __call__(self, x: Array, kernel_init: Initializer) -> Array:
        x = _as_images(x)
        for channels, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            x = relu(Conv(channels, size, kernel_init, stride)(x))
        return x


@dataclasses.dataclass(frozen=True)
class DataEfficientTorso:
    """The two convolutions of van Hasselt, Hessel and Aslanides (2019), for 84×84 frames."""

    def __call__(self, x: Array, kernel_init: Initializer) -> Array:
        x = _as_images(x)
        if min(x.shape[1:3]) < 25:
            message = f"DataEfficientTorso needs frames of at least 25×25, not {x.shape[1:3]}."
            raise SettingError(message, "Network.torso")
        # Each output sees its own 25×25 square. Pixels past the last one would only cost time.
        x = x[:, : x.shape[1] // 25 * 25, : x.shape[2] // 25 * 25]
        for channels in (32, 64):
            x = relu(Conv(channels, 5, kernel_init, stride=5, padding="VALID")(x))
        return x


@dataclasses.dataclass(frozen=True)
class ImpalaTorso:
    """The residual stacks of Espeholt et al. (2018)."""

    channels: tuple[Count, ...] = (16, 32, 32)
    """The channels of each residual stack. There is one stack for each entry."""
    num_blocks: CountOrZero = 2
    """Residual blocks per stack."""

    def __call__(self, x: Array, kernel_init: Initializer) -> Array:
        x = _as_images(x)
        block_init = nn.initializers.lecun_normal()  # As in Dopamine.
        for channels in self.channels:
            x = nn.max_pool(Conv(channels, 3, kernel_init)(x), (3, 3), (2, 2), "SAME")
            for _ in range(self.num_blocks):
                inner = Conv(channels, 3, block_init)(relu(x))
                x = x + Conv(channels, 3, block_init)(relu(inner))
        return relu(x)


@dataclasses.dataclass(frozen=True)
class MinAtarTorso:
    """The single convolution of Young and Tian (2019)."""

    channels: Count = 16
    """The channels of the torso's one 3×3 convolution."""

    def __call__(self, x: Array, kernel_init: Initializer) -> Array:
        return relu(Conv(self.channels, 3, kernel_init, padding="VALID")(_as_images(x)))


@dataclasses.dataclass(frozen=True)
class RowwiseTorso:
    """The convolution of Dopamine's networks for MinAtar.

    They leave the stack's axis last, so Flax takes the grid's rows for a batch, and convolves each
    along its columns and channels.
    """

    def __call__(self, x: Array, kernel_init: Initializer) -> Array:
        batch, height, width, _ = _as_images(x).shape
        rows = x.reshape(batch * height, width, -1, x.shape[-1])
        return relu(Conv(16, 3, kernel_init)(rows)).reshape(batch, -1)


@dataclasses.dataclass(frozen=True)
class MLPTorso:
    """Dense layers over the flattened observation."""

    layer_sizes: tuple[Count, ...] = (512,)
    """The width of each of the torso's dense layers. The top's hidden layer follows them."""
    min_vals: tuple[float, ...] | None = None
    """For each input, the value that is rescaled to −1. `None` leaves the inputs as they are."""
    max_vals: tuple[float, ...] | None = None
    """For each input, the value that is rescaled to 1. Give it together with `min_vals`."""

    def __call__(self, x: Array, kernel_init: Initializer) -> Array:
        if self.min_vals or self.max_vals:
            x = self._rescaled(x.reshape(len(x), -1, x.shape[-1]))
        x = x.reshape(len(x), -1)
        for size in self.layer_sizes:
            x = relu(Dense(size, kernel_init)(x))
        return x

    def _rescaled(self, x: Array) -> Array:
        low, high = (np.array(ends or ())[:, None] for ends in (self.min_vals, self.max_vals))
        if not (len(low) == len(high) == x.shape[1] and (low < high).all()):
            raise SettingError(
                f"MLPTorso.min_vals and max_vals need a number for each of the {x.shape[1]} "
                "inputs, the first below the second.",
                *("MLPTorso.min_vals", "MLPTorso.max_vals"),
            )
        return (2 * (x - low) / (high - low) - 1).astype(x.dtype)


def _as_images(x: Array) -> Array:
    """Joins the colour and stack axes into channels."""
    frame_shape = x.shape[1:-1]
    if len(frame_shape) not in (2, 3):
        raise SettingError(
            f"Network.torso is convolutional, but observations of shape {frame_shape} are not "
            "images. Bind Network.torso = @MLPTorso().",
            "Network.torso",
            "Environment.name",
        )
    return x.reshape(*x.shape[:3], -1)
