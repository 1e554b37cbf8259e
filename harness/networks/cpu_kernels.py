"""Dense and convolution products, spelt the way that XLA's CPU backend runs fastest.

That backend is quick on plain row-major matrix products. It is slower on transposed ones and on
convolutions, and several times slower again on the gradients of those inside a loop. The barriers
keep it from folding these steps back into the operations that they replace.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Padding = tuple[tuple[int, int], ...]
Offsets = tuple[tuple[int, int], ...]
Size = tuple[int, ...]

_barrier = lax.optimization_barrier


def _stored(x: Array) -> Array:
    """x, written out in full. XLA fuses across a barrier but not across a branch, and a copy that
    reorders an array is slow when it is fused with the array's computation."""
    if x.size < 2**15:
        return x
    return lax.cond(_barrier(jnp.array(True)), lambda x: x, jnp.zeros_like, x)


def _transposed(matrix: Array) -> Array:
    return _barrier(matrix.T)


@jax.custom_vjp
def dense(x: Array, kernel: Array) -> Array:
    """x @ kernel.T for a kernel [outputs, inputs]. Only small arrays are transposed."""
    if len(x) <= 128 or len(x) < min(kernel.shape):
        # A dense layer's output is transposed already. A convolution's, which is wider, is not.
        return _barrier(kernel @ _transposed(_stored(x) if x.shape[1] > 512 else x)).T
    return x @ _transposed(kernel)


def _dense_backward(inputs: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    # A long product is better left to do its own transposing.
    transposed = jnp.transpose if len(x) > 2048 else _transposed
    x_grad = grad @ kernel
    if kernel.size > 2**17:
        # Always true. Unless the kernel's update waits for this product, XLA copies the kernel.
        grad = jnp.where(_barrier(jnp.array(True)) | (x_grad[0, 0] > 0), grad, 0)
    if grad.size <= x.size:
        return x_grad, transposed(grad) @ x
    return x_grad, _barrier(transposed(x) @ grad).T


dense.defvjp(lambda x, kernel: (dense(x, kernel), (x, kernel)), _dense_backward)


def conv(x: Array, kernel: Array, stride: int, padding: Padding) -> Array:
    """One matrix product. Over blocks of stride × stride pixels, the convolution has stride 1
    and a few taps, and whichever of its two sides has fewer channels is shifted once for each."""
    sides = list(zip(x.shape[1:3], padding, strict=True))
    size = tuple((n + sum(margins) - len(kernel)) // stride + 1 for n, margins in sides)
    # Whole blocks of padding are left to the shifts.
    x = _to_blocks(x, stride, tuple((a % stride, -(a + n) % stride) for n, (a, _) in sides))
    taps = _to_blocks(jnp.moveaxis(kernel, 3, 0), stride, ((0, -len(kernel) % stride),) * 2)
    (top, _), (left, _) = padding
    offsets = tuple((i - top // stride, j - left // stride) for i, j in np.ndindex(taps.shape[1:3]))

    def product(pixels: Array, weights: Array) -> Array:
        rows = _barrier(pixels.reshape(-1, pixels.shape[-1]))
        y = dense(rows, _barrier(weights.reshape(-1, pixels.shape[-1])))
        return _barrier(y).reshape(*pixels.shape[:3], -1)

    if x.shape[-1] <= len(taps):
        return product(_side_by_side(x, offsets, x.shape[1:3], size), taps)
    return _summed(product(x, jnp.moveaxis(taps, 0, 2)), offsets, x.shape[1:3], size)


def _to_blocks(x: Array, stride: int, padding: Padding) -> Array:
    """Joins each stride × stride square of [n, height, width, channels] into one pixel."""
    if stride == 1:
        return x
    n, height, width, _ = (x := jnp.pad(_stored(x), ((0, 0), *padding, (0, 0)))).shape
    rows = x.reshape(n, height // stride, stride, width // stride, -1)
    return jnp.concatenate(jnp.unstack(rows, axis=2), axis=-1)


def _window(x: Array, offset: tuple[int, int], size: Size) -> Array:
    """The pixels from this offset on, with zeros outside the image."""
    margins = [
        (-at, at + n - had, 0) for at, n, had in zip(offset, size, x.shape[1:3], strict=True)
    ]
    return lax.pad(x, jnp.zeros((), x.dtype), ((0, 0, 0), *margins, (0, 0, 0)))


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _side_by_side(x: Array, offsets: Offsets, own_size: Size, size: Size) -> Array:
    return jnp.concatenate([_window(x, offset, size) for offset in offsets], axis=-1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _summed(x: Array, offsets: Offsets, own_size: Size, size: Size) -> Array:
    pairs = zip(jnp.split(x, len(offsets), axis=-1), offsets, strict=True)
    return functools.reduce(jnp.add, (_window(part, offset, size) for part, offset in pairs))


def _define_gradient(function: jax.custom_vjp, adjoint: jax.custom_vjp) -> None:
    """Each of the two is the other's gradient, and faster than the one that JAX would derive."""

    def backward(offsets: Offsets, own_size: Size, size: Size, _: None, grad: Array) -> tuple:
        return (adjoint(grad, tuple((-i, -j) for i, j in offsets), size, own_size),)

    function.defvjp(lambda *arguments: (function(*arguments), None), backward)


_define_gradient(_side_by_side, _summed)
_define_gradient(_summed, _side_by_side)
