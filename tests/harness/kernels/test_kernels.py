"""The CPU's kernels against JAX's own operations, Optax, and XLA's header."""

import dataclasses
import shutil
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax import lax
from tiny_runs import command

from harness.host import machine
from harness.kernels import products, xla_calls
from harness.rules import optimizers

ZEROS = st.sampled_from([0, 0.3, 0.6, 0.95, 1])


def random(shape, zeros=0.0, seed=0):
    rng = np.random.default_rng([seed, *shape])
    return (rng.normal(size=shape) * (rng.random(shape) >= zeros)).astype(np.float32)


@pytest.fixture(autouse=True, scope="module")
def _even_small_products_get_the_kernels_and_threads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "LEAST_ROWS", 1)
        patch.setattr(products, "WORK_PER_THREAD", 1)
        yield


def plain_dense(x, kernel):
    return x @ kernel.T


def plain_conv(x, kernel, stride, padding):
    layout = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


def assert_close(found, expected):
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5 * (1 + np.abs(other).max()))


def with_gradients(function, x, kernel, zeros):
    def run(x, kernel):
        y, backward = jax.vjp(function, x, kernel)
        return y, backward(random(y.shape, zeros, seed=1))

    return jax.jit(run)(x, kernel)


@given(st.integers(1, 400), st.integers(1, 200), st.integers(1, 300), ZEROS)
@example(385, 129, 513, 0.6)  # Just past the largest part, and past whole blocks.
def test_dense_and_its_gradients(rows, inputs, outputs, zeros):
    arguments = random((rows, inputs), zeros), random((outputs, inputs)), zeros
    assert_close(
        with_gradients(products.dense, *arguments), with_gradients(plain_dense, *arguments)
    )


MARGINS = st.tuples(st.integers(0, 5), st.integers(0, 5))


@settings(max_examples=40)
@given(
    st.tuples(st.integers(1, 3), st.integers(8, 17), st.integers(8, 17), st.integers(1, 40)),
    st.integers(1, 8),
    st.integers(1, 70),
    st.integers(1, 5),
    st.tuples(MARGINS, MARGINS),
    ZEROS,
)
@example((2, 21, 21, 32), 4, 64, 2, ((1, 2), (1, 2)), 0.6)
@example((2, 84, 84, 4), 5, 32, 5, ((0, 0), (0, 0)), 0.3)  # It never reads the last pixels.
@pytest.mark.thorough
def test_conv_and_its_gradients(images, size, outputs, stride, padding, zeros):
    arguments = random(images, zeros), random((size, size, images[-1], outputs)), zeros
    found, expected = (
        with_gradients(lambda x, kernel, f=f: f(x, kernel, stride, padding), *arguments)
        for f in (products.conv, plain_conv)
    )
    assert_close(found, expected)


def small_network(conv, dense):
    def loss(weights, x):
        hidden = jnp.tanh(conv(x, weights[0], 2, ((1, 1), (0, 1))))
        return jnp.sin(dense(hidden.reshape(len(x), -1), weights[1])).sum()

    return loss


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda w, x: jax.jvp(f, (w, x), (w, x)),
        lambda f: lambda w, x: jax.jvp(jax.grad(f, (0, 1)), (w, x), (w, x)),
        lambda f: jax.grad(lambda w, x: jnp.square(jax.grad(f, 1)(w, x)).sum(), (0, 1)),
        lambda f: lambda w, x: jax.vmap(jax.grad(f), (None, 1))(w, x[None]),
        lambda f: lambda w, x: jax.vmap(f, (0, None))([jnp.stack([a, -a / 2]) for a in w], x),
    ],
    ids=["jvp", "hessian product", "gradient penalty", "gradient of each example", "ensemble"],
)
def test_transformations(transform):
    arguments = [random((3, 3, 2, 5)) / 4, random((6, 60)) / 8], random((3, 7, 6, 2))
    ours, plain = (
        small_network(products.conv, products.dense),
        small_network(plain_conv, plain_dense),
    )
    assert_close(jax.jit(transform(ours))(*arguments), jax.jit(transform(plain))(*arguments))


@pytest.mark.parametrize("zeros", [0, 0.95])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_number_that_is_not_finite_reaches_the_outputs_that_read_it(zeros, bad):
    x, kernel = random((20, 100), zeros), random((70, 100))
    x[3, 99], x[:, 5], kernel[66, 5] = bad, 1, bad
    spoilt = (np.arange(20) == 3)[:, None] | (np.arange(70) == 66)
    np.testing.assert_array_equal(~np.isfinite(products.dense(x, kernel)), spoilt)


def test_a_rows_bits_depend_on_neither_the_threads_nor_the_zeros_of_other_rows(monkeypatch):
    row, kernel, found = random((1, 300), 0.5), random((130, 300)), set()
    for threads, zeros in [(1, 0), (1, 1), (2, 0), (7, 0.9)]:
        monkeypatch.setattr(machine, "cpu_threads", lambda threads=threads: threads)
        x = np.vstack([random((90, 300), zeros), row])
        found.add(np.asarray(products.dense(x, kernel))[-1].tobytes())
    assert len(found) == 1


@settings(max_examples=5)
@given(st.integers(2**16, 2**20), st.floats(0, 0.99), st.sampled_from([1e-8, 1e-3]), ZEROS)
def test_adam_equals_optax(size, beta1, eps, zeros):
    def tree(seed, zeros=0):
        shapes = {"large": (size,), "odd": (3, 7), "scalar": (), "empty": (0,)}
        return {name: jnp.asarray(random(s, zeros, seed), np.float32) for name, s in shapes.items()}

    adam, reference = optimizers.Adam(0.1, eps, beta1), optax.adam(0.1, beta1, eps=eps)
    descend = jax.jit(optimizers.descend, static_argnums=0)
    ours = theirs = tree(0), reference.init(tree(0))
    assert "regrl_kernel" in descend.lower(adam, ours[0], ours[1], ours[0]).as_text()
    for seed in (1, 2, 3):
        ours = descend(adam, tree(seed, zeros), ours[1], ours[0])
        theirs = descend(reference, tree(seed, zeros), theirs[1], theirs[0])
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for one, other in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-6)


def test_a_users_subclass_of_adam_keeps_its_own_rule():
    @dataclasses.dataclass(frozen=True)
    class Still(optimizers.Adam):
        def update(self, grads, state, params):
            return jnp.zeros_like(grads), state

    weights = jnp.ones(2**17)
    assert (optimizers.descend(Still(), weights, Still().init(weights), weights)[0] == 1).all()


@pytest.mark.skipif(not shutil.which("c++"), reason="It compiles XLA's header.")
def test_the_places_of_fields_are_those_of_xlas_header():
    fields = {
        "FRAME_EXTENSION": "CallFrame, extension_start",
        "FRAME_API": "CallFrame, api",
        "FRAME_CONTEXT": "CallFrame, ctx",
        "FRAME_FUTURE": "CallFrame, future",
        "FRAME_OPERANDS": "CallFrame, args.args",
        "FRAME_RESULT_COUNT": "CallFrame, rets.size",
        "FRAME_RESULTS": "CallFrame, rets.rets",
        "BUFFER_DATA": "Buffer, data",
        "EXTENSION_TYPE": "Metadata_Extension, extension_base.type",
        "EXTENSION_METADATA": "Metadata_Extension, metadata",
        "METADATA_VERSION": "Metadata, api_version.major_version",
        "API_DESTROY_ERROR": "Api, XLA_FFI_Error_Destroy",
        "API_SCHEDULE": "Api, XLA_FFI_ThreadPool_Schedule",
        "API_THREADS": "Api, XLA_FFI_ThreadPool_NumThreads",
        "API_NEW_FUTURE": "Api, XLA_FFI_Future_Create",
        "API_FULFIL": "Api, XLA_FFI_Future_SetAvailable",
    }
    lines = ['#include "xla/ffi/api/c_api.h"', "static_assert(XLA_FFI_API_MAJOR == 0);"]
    for name, field in fields.items():
        lines.append(f"static_assert(offsetof(XLA_FFI_{field}) == {8 * getattr(xla_calls, name)});")
    compiler = ["c++", "-fsyntax-only", "-xc++", f"-I{jax.ffi.include_dir()}", "-"]
    result = subprocess.run(compiler, input="\n".join(lines), text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_a_run_needs_no_place_for_numbas_cache(tmp_path):
    (tmp_path / "file").write_text("")
    nowhere = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": "file/cache",
    }
    files = "--gin_files=gin/dqn.gin", "--gin_files=gin/smoke.gin"
    code, output = command("harness.run", *files, **nowhere)
    assert code == 0, output
