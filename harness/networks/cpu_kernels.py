"""Dense and convolution products, spelt the way that XLA's CPU backend runs fastest.

That backend is quick on plain row-major matrix products. It is slow on transposed ones and on
convolution gradients, and several times slower again on the latter inside a loop. The barriers
keep it from folding the explicit transposes back into the products.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Padding = tuple[tuple[int, int], ...]


def _transposed(matrix: Array) -> Array:
    return lax.optimization_barrier(matrix.T)


@jax.custom_vjp
def dense(x: Array, kernel: Array) -> Array:
    """x @ kernel.T for a kernel [outputs, inputs], transposing whichever operand is smaller."""
    if len(x) < len(kernel):
        return lax.optimization_barrier(kernel @ _transposed(x)).T
    return x @ _transposed(kernel)


def _dense_backward(inputs: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    return grad @ kernel, _transposed(grad) @ x


dense.defvjp(lambda x, kernel: (dense(x, kernel), (x, kernel)), _dense_backward)


def plain_conv(x: Array, kernel: Array, stride: int, padding: Padding) -> Array:
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _patches(x: Array, size: int, stride: int, padding: Padding, grid: tuple[int, ...]) -> Array:
    """One row per output pixel, holding the inputs under the kernel there."""
    padded = jnp.pad(x, ((0, 0), *padding, (0, 0)))
    channels = x.shape[-1]
    corners = np.indices(grid).reshape(3, -1).T * (1, stride, stride * channels)
    patches = lax.gather(
        padded.reshape(*padded.shape[:2], -1),
        corners.astype(np.int32),
        lax.GatherDimensionNumbers((1, 2), (0,), (0, 1, 2)),
        slice_sizes=(1, size, size * channels),
        mode="promise_in_bounds",
    )
    return patches.reshape(len(corners), -1)


def _overlap_add(patches: Array, stride: int, padding: Padding, shape: tuple[int, ...]) -> Array:
    """The transpose of `_patches`, for patches [batch, rows, columns, size, size, channels]."""

    def margins(axis: int, offset: int) -> tuple[int, int, int]:
        before = offset - padding[axis - 1][0]
        covered = (patches.shape[axis] - 1) * stride + 1
        return before, shape[axis] - covered - before, stride - 1

    zero, untouched = jnp.zeros((), patches.dtype), (0, 0, 0)
    layers = (
        lax.pad(patches[:, :, :, i, j], zero, (untouched, margins(1, i), margins(2, j), untouched))
        for i, j in np.ndindex(patches.shape[3:5])
    )
    return functools.reduce(jnp.add, layers)


def _conv_backward(
    stride: int, padding: Padding, inputs: tuple[Array, Array], grad: Array
) -> tuple[Array, Array]:
    x, kernel = inputs
    grid, grad = grad.shape[:3], grad.reshape(-1, grad.shape[-1])
    patches = lax.optimization_barrier(_patches(x, len(kernel), stride, padding, grid))
    grad_kernel = lax.optimization_barrier(_transposed(grad) @ patches).T.reshape(kernel.shape)
    grad_patches = grad @ _transposed(kernel.reshape(-1, kernel.shape[-1]))
    grad_patches = lax.optimization_barrier(grad_patches).reshape(*grid, *kernel.shape[:3])
    return _overlap_add(grad_patches, stride, padding, x.shape), grad_kernel


conv = jax.custom_vjp(plain_conv, nondiff_argnums=(2, 3))
conv.defvjp(lambda x, kernel, *rest: (plain_conv(x, kernel, *rest), (x, kernel)), _conv_backward)
