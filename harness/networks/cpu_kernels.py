"""Dense and convolution products, spelt the way that XLA's CPU backend runs fastest.

That backend is quick on plain row-major matrix products. It is slow on transposed ones and on
convolution gradients, and several times slower again on the latter inside a loop. The barriers
keep it from folding the explicit transposes back into the products.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Padding = tuple[tuple[int, int], ...]

_barrier = lax.optimization_barrier


def _transposed(matrix: Array) -> Array:
    return _barrier(matrix.T)


@jax.custom_vjp
def dense(x: Array, kernel: Array) -> Array:
    """x @ kernel.T for a kernel [outputs, inputs]. Only small arrays are transposed."""
    if len(x) < min(kernel.shape):
        return _barrier(kernel @ _transposed(x)).T
    return x @ _transposed(kernel)


def _dense_backward(inputs: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    if grad.size <= x.size:
        return grad @ kernel, _transposed(grad) @ x
    return grad @ kernel, _barrier(_transposed(x) @ grad).T


dense.defvjp(lambda x, kernel: (dense(x, kernel), (x, kernel)), _dense_backward)


def plain_conv(x: Array, kernel: Array, stride: int, padding: Padding) -> Array:
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _to_blocks(x: Array, stride: int, padding: Padding) -> Array:
    """Joins each stride × stride square of [n, height, width, channels] into one pixel."""
    n, height, width, channels = (x := jnp.pad(x, ((0, 0), *padding, (0, 0)))).shape
    x = x.reshape(n, height // stride, stride, width // stride, stride * channels)
    return x.swapaxes(2, 3).reshape(n, height // stride, width // stride, -1)


def _conv_backward(
    stride: int, padding: Padding, inputs: tuple[Array, Array], grad: Array
) -> tuple[Array, Array]:
    """Over blocks, the convolution has stride 1 and a few taps. Shifting `grad` once for each
    tap makes both gradients a single matrix product."""

    def blocks(x: Array, kernel: Array) -> tuple[Array, Array]:
        # Whole blocks of padding are left out: they add nothing to either gradient.
        leads = [before % stride for before, _ in padding]
        x_padding = [(n, -(n + size) % stride) for n, size in zip(leads, x.shape[1:3], strict=True)]
        kernel_padding = ((0, -len(kernel) % stride),) * 2
        taps = _to_blocks(jnp.moveaxis(kernel, 3, 0), stride, kernel_padding)
        return _to_blocks(x, stride, tuple(x_padding)), jnp.moveaxis(taps, 0, 2)

    (x, taps), from_blocks = jax.vjp(blocks, *inputs)

    def margins(axis: int, tap: int) -> tuple[int, int, int]:
        before = tap - padding[axis - 1][0] // stride
        return before, x.shape[axis] - grad.shape[axis] - before, 0

    shifts = [
        lax.pad(grad, 0.0, ((0, 0, 0), margins(1, i), margins(2, j), (0, 0, 0)))
        for i, j in np.ndindex(taps.shape[:2])
    ]
    pixels, weights = x.reshape(-1, x.shape[-1]), taps.reshape(-1, x.shape[-1])
    shifted = _barrier(jnp.concatenate(shifts, axis=-1).reshape(len(pixels), -1))
    grad_x = _barrier(shifted @ _barrier(weights))
    grad_taps = _barrier(_transposed(pixels) @ shifted).T
    return from_blocks((grad_x.reshape(x.shape), grad_taps.reshape(taps.shape)))


conv = jax.custom_vjp(plain_conv, nondiff_argnums=(2, 3))
conv.defvjp(lambda x, kernel, *rest: (plain_conv(x, kernel, *rest), (x, kernel)), _conv_backward)
