import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from harness.networks import layers, torsos
from harness.networks.value_network import ValueNetwork
from harness.rules import heads

KEY = jax.random.key(0)
INIT = nn.initializers.xavier_uniform()


def assert_same_values_and_gradients(ours, flaxs, x, to_flax=lambda params: params):
    params = jax.tree.map(lambda leaf: leaf + 0.01, jax.jit(ours.init)(KEY, x))

    def results(apply):
        return jax.jit(jax.value_and_grad(lambda *a: jnp.sin(apply(*a)).sum(), (0, 1)))(params, x)

    expected = results(lambda params, x: flaxs.apply(to_flax(params), x))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3),
        results(ours.apply),
        expected,
    )


@pytest.fixture(params=["cpu", "gpu"])
def _either_code_path(request, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)


@pytest.mark.usefixtures("_either_code_path")
@pytest.mark.parametrize(
    ("shape", "size", "stride", "padding"),
    [
        ((84, 84, 4), 8, 4, "SAME"),
        ((21, 21, 3), 4, 2, "SAME"),
        ((11, 7, 3), 3, 1, "SAME"),
        ((10, 9, 2), 3, 2, "VALID"),
        ((10, 10, 4), 3, 1, "VALID"),
        ((9, 11, 1), 3, 2, "SAME"),
        ((6, 6, 7), 3, 1, "SAME"),
    ],
)
def test_conv_equals_flax(shape, size, stride, padding):
    ours = layers.Conv(5, size, INIT, stride, padding)
    flaxs = nn.Conv(5, (size, size), stride, padding)
    assert_same_values_and_gradients(ours, flaxs, jax.random.normal(KEY, (2, *shape)))


@pytest.mark.usefixtures("_either_code_path")
@pytest.mark.parametrize("shape", [(2, 7), (3, 4, 7), (9, 2), (2, 20_000), (2100, 3)])
def test_dense_equals_flax(shape):
    x = jax.random.normal(KEY, shape)
    assert_same_values_and_gradients(
        layers.Dense(5, INIT), nn.Dense(5), x, lambda params: jax.tree.map(jnp.transpose, params)
    )


@pytest.mark.parametrize(
    ("head", "bound"),
    [
        (heads.ScalarHead(), (6 / (7744 + 512)) ** 0.5),
        (heads.QuantileHead(), (3**0.5 / 7744) ** 0.5),
    ],
)
def test_the_nature_network_has_the_published_size_and_initial_range(head, bound):
    network = ValueNetwork(torsos.NatureTorso(), 512, head, 6)
    params = jax.jit(network.initial_params)(KEY, np.zeros((1, 84, 84, 4), np.uint8))
    assert params["hidden"]["kernel"].shape == (512, 7744)
    assert np.abs(params["hidden"]["kernel"]).max() == pytest.approx(bound, rel=1e-3)


@pytest.mark.parametrize(
    ("torso", "shape", "features"),
    [
        (torsos.ImpalaTorso(), (84, 84, 4), 11 * 11 * 32),
        (torsos.MinAtarTorso(), (10, 10, 6, 1), 8 * 8 * 16),
        (torsos.MLPTorso(()), (4, 2), 8),
    ],
)
def test_torsos_give_the_expected_features(torso, shape, features):
    network = ValueNetwork(torso, 9, heads.ImplicitQuantileHead(), 6)
    params = jax.eval_shape(network.initial_params, KEY, np.zeros((2, *shape)))
    assert params["hidden"]["kernel"].shape == (9, features)


def test_only_pixels_are_divided_by_255():
    network = ValueNetwork(torsos.MLPTorso((4,)), 4, heads.ScalarHead(), 2)
    ones = np.ones((1, 3, 1), np.float32)
    params = jax.tree.map(jnp.abs, network.initial_params(KEY, ones))
    expected = network.action_values(params, ones, KEY)
    for same in (ones.astype(bool), (255 * ones).astype(np.uint8)):
        np.testing.assert_allclose(network.action_values(params, same, KEY), expected, rtol=1e-6)


def test_bfloat16_narrows_the_products_but_not_the_weights_or_values():
    wide = ValueNetwork(torsos.MinAtarTorso(), 8, heads.ImplicitQuantileHead(), 3)
    frames = np.random.default_rng(0).random((2, 5, 5, 2, 1)) < 0.5
    params = jax.jit(wide.initial_params)(KEY, frames)

    def results(network):
        return jax.jit(jax.value_and_grad(lambda p: network.action_values(p, frames, KEY).sum()))

    narrow = results(wide.clone(precision="bfloat16"))
    assert "bf16" in narrow.lower(params).as_text()
    assert "bf16" not in results(wide).lower(params).as_text()
    pairs = zip(*map(jax.tree.leaves, (narrow(params), results(wide)(params))), strict=True)
    for found, expected in pairs:
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, atol=0.1 * np.abs(expected).max())


def test_a_bias_gradient_in_bfloat16_keeps_growing():
    layer, x = layers.Conv(2, 1, INIT), jnp.ones((32, 21, 21, 1), jnp.bfloat16)
    grads = jax.jit(jax.grad(lambda p: layer.apply(p, x).astype(float).sum()))(layer.init(KEY, x))
    assert grads["params"]["bias"].tolist() == [32 * 21 * 21] * 2
