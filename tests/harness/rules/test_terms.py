"""The shipped terms and network parts, against their formulas in NumPy and against Dopamine."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import numpy_reference
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from tiny_runs import TINY

from harness.agents import building, upkeep
from harness.agents.learner import Learning
from harness.bridges import dopamine
from harness.config import shipped
from harness.config.load import load
from harness.data.replay import Batch
from harness.envs.step import Spec
from harness.networks.layers import NoisyDense
from harness.rules.backup import Backup, of_action
from harness.rules.heads import HLGaussHead
from harness.rules.value_terms import CQL, DR3, PAL, Augmentation

KEY = jax.random.PRNGKey(0)


def build(names, *bindings, frame=(2,), dtype=np.float32):
    """An agent with three actions, random weights for both networks, and a batch."""
    files = [shipped.BY_STEM[name] for name in names.split("+")]
    config = load(files, [*TINY, *bindings], env="CartPole-v1")
    agent = building.for_training(config.experiment, Spec(frame, np.dtype(dtype), 3))
    rng = np.random.default_rng(0)
    online, target = (
        jax.tree.map(lambda x: np.float32(rng.normal(0, 0.3, x.shape)), agent.shapes().params)
        for _ in "ab"
    )
    before, after = np.float32(rng.normal(size=(2, 5, *frame, 1)))
    columns = np.arange(5) % 3, np.float32(rng.normal(size=5)), np.float32([0.9, 0.9, 0, 0.9, 0.9])
    return (
        agent,
        online,
        target,
        Batch(before, *columns, after, np.float32([1, 0.5, 1, 1, 0.2]), None),
    )


def after_update(agent, online, target, batch, updates=1):
    """The upkeep after an update that left the weights where they were, with moments of 1."""
    learner, optimizer = agent.learner, agent.learner.agent.optimizer

    @jax.jit
    def run(online, target, updates):
        kept = upkeep.Kept(online, target, jax.tree.map(jnp.ones_like, optimizer.init(online)))
        occasion = upkeep.Occasion(learner.model, optimizer, online, batch, KEY, 0, updates)
        return upkeep.after_update(kept, occasion)

    params, target, (adam, _) = jax.tree.map(np.array, run(online, target, updates))
    return params, target, adam.mu


def test_values_computed_by_hand():
    q, q_next = jnp.array([[1.0, 3.0], [1.0, 3.0]]), jnp.array([[2.0, 2.5], [0.0, 9.0]])
    t = types.SimpleNamespace(
        q_tm1=q, q_t=q_next, online_q_tm1=q, features_tm1=q, features_t=-q_next
    )
    t.taken = lambda values: of_action(values, jnp.array([0, 0]))
    np.testing.assert_allclose(PAL(0.5).bonus(t), [-0.25, -1])
    np.testing.assert_allclose(CQL(2.0).loss(t), [4.253856] * 2, rtol=1e-6)
    np.testing.assert_allclose(DR3(0.1).loss(t), [0.95, 2.7], rtol=1e-6)


def test_pal_cql_and_dr3_in_the_loss_and_its_gradient():
    agent, online, target, batch = build("dqn+pal+cql+dr3", "CQL.alpha = 2", "PAL.alpha = 0.7")

    def q(params, state):
        return numpy_reference.outputs(params, state, 3)[:, 0]

    def hidden(params, state):
        for name in ("Dense_0", "hidden"):
            state = np.maximum(params[name]["kernel"] @ state.ravel() + params[name]["bias"], 0)
        return state

    def reference(params):
        errors, added = [], []
        for s, a, r, discount, s_next in zip(*batch[:5], strict=True):
            gaps = [q(target, x).max() - q(target, x)[a] for x in (s, s_next)]
            y = r - 0.7 * min(gaps) + discount * q(target, s_next).max()
            errors.append((y - q(params, s)[a]) ** 2)
            cql = special.logsumexp(q(params, s)) - q(params, s)[a]
            added.append(2 * cql + 0.1 * abs(hidden(params, s) @ hidden(params, s_next)))
        return np.mean(batch.weights * errors) + np.mean(added), errors

    compiled = jax.jit(jax.value_and_grad(agent.learner.model.losses, has_aux=True))
    (total, details), gradient = compiled(online, target, batch, KEY, 0)
    np.testing.assert_allclose(total, reference(online)[0], rtol=1e-5)
    np.testing.assert_allclose(details.of_values, reference(online)[1], rtol=1e-4)  # Priorities.
    up, down = (
        jax.tree.map(
            lambda x, g, h=h: np.array(x, float) + h * np.array(g, float), online, gradient
        )
        for h in (1e-7, -1e-7)
    )
    slope = (reference(up)[0] - reference(down)[0]) / 2e-7
    assert slope == pytest.approx(float(optax.tree.norm(gradient, squared=True)), rel=1e-3)


@given(st.floats(-14, 14), st.sampled_from([0.75, 2.0]))
def test_hl_gauss_spreads_the_scalar_target(reward, sigma):
    head, logits = HLGaussHead(4, -10.0, 10.0, sigma), jnp.log(jnp.array([[[0.1, 0.2, 0.3, 0.4]]]))
    assert head.mean(logits).item() == pytest.approx(2.5)  # The centres are ±2.5 and ±7.5.
    backup = Backup(jnp.ones((1, 1)), jnp.full((1, 1), reward), jnp.array([0.4]))
    masses = np.diff(stats.norm.cdf([-10, -5, 0, 5, 10], np.clip(reward + 1, -10, 10), 5 * sigma))
    np.testing.assert_allclose(head.target(logits, backup)[0], masses / masses.sum(), atol=1e-5)


@pytest.mark.thorough
def test_weight_decay_is_adamws_on_kernels_alone():
    agent, online, target, _ = build("dqn+weight_decay", "WeightDecay.rate = 30")
    plain, *_ = build("dqn")
    replay = agent.learner.replay.init()  # Its empty batches have no weight, and so no gradient.
    found, unmoved = (
        jax.jit(one.learner.update)(Learning(online, one.learner.init(KEY, target), replay))[0]
        for one in (agent, plain)
    )
    np.testing.assert_equal(jax.tree.map(np.array, unmoved.params), online)
    kernels = jax.tree.map(lambda x: x.ndim > 1, online)
    adamw = optax.adamw(1e-3, weight_decay=30, mask=kernels)
    changes, _ = adamw.update(optax.tree.zeros_like(online), adamw.init(online), online)
    expected = optax.apply_updates(online, changes)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-6), found.params, expected)
    np.testing.assert_allclose(
        found.params["hidden"]["kernel"], 0.97 * online["hidden"]["kernel"], 1e-6
    )


def test_resets_shrink_the_torso_and_draw_the_top_anew():
    agent, online, target, batch = build(
        "dqn+resets", "Resets.period = 7", "Resets.kept_share = 0.8"
    )
    np.testing.assert_equal(after_update(agent, online, target, batch, 6)[:2], (online, target))
    params, new_target, moments = after_update(agent, online, target, batch, 14)
    for old, new in ((online, params), (target, new_target)):
        np.testing.assert_allclose(new["Dense_0"]["bias"], 0.8 * old["Dense_0"]["bias"], 1e-6)
        fresh = (new["Dense_0"]["kernel"] - 0.8 * old["Dense_0"]["kernel"]) / 0.2
        assert 0.25 < abs(fresh).max() < (6 / 66) ** 0.5 + 1e-5  # Xavier's limit, for 2 × 64.
        assert not new["hidden"]["bias"].any()
    np.testing.assert_equal(params["output"], new_target["output"])
    assert moments["Dense_0"]["kernel"].all()
    assert not moments["hidden"]["kernel"].any()


@pytest.mark.parametrize("names", ["dqn", "iqn+dueling"])
def test_redo_recycles_dormant_units_across_a_convolutions_flattening(names):
    bindings = ["ReDo.period = 1", "ReDo.threshold = 0", "Network.torso = @MinAtarTorso()"]
    agent, online, target, batch = build(f"{names}+redo", *bindings, frame=(4, 4))
    top = online.get("top", online)
    online["Conv_0"]["bias"][:] = top["hidden"]["bias"][:] = 50
    online["Conv_0"]["bias"][3] = top["hidden"]["bias"][5] = -1e6
    top["hidden"]["kernel"] = abs(top["hidden"]["kernel"])
    params, _, moments = after_update(agent, online, target, batch)
    new_top, top_moments = params.get("top", params), moments.get("top", moments)

    changed = (params["Conv_0"]["kernel"] != online["Conv_0"]["kernel"]).all(axis=(0, 1, 2))
    assert np.flatnonzero(changed).tolist() == [3]
    assert params["Conv_0"]["bias"][3] == new_top["hidden"]["bias"][5] == 0
    is_zero = new_top["hidden"]["kernel"] == 0
    assert np.flatnonzero(is_zero.all(axis=0)).tolist() == [3, 19, 35, 51]  # 2 × 2 × 16 inputs.
    for name in top.keys() & {"output", "value"}:
        assert np.flatnonzero((new_top[name]["kernel"] == 0).all(axis=0)).tolist() == [5]
    is_fresh = new_top["hidden"]["kernel"] != top["hidden"]["kernel"]
    assert (is_fresh == (is_zero | (np.arange(8) == 5)[:, None])).all()
    assert ((top_moments["hidden"]["kernel"] == 0) == is_fresh).all()
    details = jax.jit(agent.learner.model.losses)(online, target, batch, KEY, 0).details
    assert details.metrics["ReDo"]["dormant_share"] == pytest.approx(2 / 24)


def test_layer_norm_comes_before_each_hidden_relu():
    agent, online, _, batch = build("dqn+layer_norm")
    x = batch.s_tm1[..., 0]
    for name, norm in (("Dense_0", "torso_relu_0"), ("hidden", "top_relu_0")):
        x, learned = (
            x @ online[name]["kernel"].T + online[name]["bias"],
            online[norm]["LayerNorm_0"],
        )
        x = np.maximum(stats.zscore(x, axis=1) * learned["scale"] + learned["bias"], 0)
    expected = x @ online["output"]["kernel"].T + online["output"]["bias"]
    found = agent.learner.model.network.action_values(online, batch.s_tm1, KEY)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_spectral_norm_takes_one_power_iteration_for_each_update():
    agent, online, target, batch = build("dqn+spectral_norm")
    kernel, stored = online["hidden"]["kernel"], online["collections"]["state"]["hidden"]
    left = kernel @ kernel.T @ stored["direction"]
    params, *_ = after_update(agent, online, target, batch)
    found = params["collections"]["state"]["hidden"]["direction"]
    np.testing.assert_allclose(found, left / np.linalg.norm(left), atol=1e-5)

    vectors, values, _ = np.linalg.svd(kernel)
    stored["direction"] = vectors[:, 0]
    divided = online | {"hidden": online["hidden"] | {"kernel": kernel / values[0]}}
    expected = [numpy_reference.outputs(divided, state, 3)[:, 0] for state in batch.s_tm1]
    found = agent.learner.model.network.action_values(online, batch.s_tm1, KEY)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_augmentation_equals_dopamines_and_reaches_the_network_as_pixels():
    dopamine.import_runner()
    from dopamine.labs.atari_100k.atari_100k_rainbow_agent import drq_image_augmentation

    pixels = np.random.default_rng(0).integers(0, 256, (6, 12, 10, 2), np.uint8)
    ours = Augmentation().augmented(jnp.array(pixels), (1, 2), KEY)
    np.testing.assert_allclose(ours, drq_image_augmentation(KEY, np.float32(pixels)), rtol=1e-5)

    torso = "Network.torso = @MinAtarTorso()"
    agent, online, _, batch = build("dqn+augmentation", torso, frame=(5, 5), dtype=np.uint8)
    flat, model = np.full((5, 5, 5, 1), 200, np.uint8), agent.learner.model
    changed = model.for_training(batch._replace(s_tm1=flat, s_t=flat), KEY, 0)
    assert len(np.unique([changed.s_tm1, changed.s_t])) == 10  # One draw for each stack.
    values = [model.network.action_values(online, x, KEY) for x in (flat, np.float32(flat))]
    np.testing.assert_allclose(*values, rtol=1e-6)


def test_a_noisy_layer_equals_dopamines(monkeypatch):
    dopamine.import_runner()
    from dopamine.jax import networks

    x, layer = np.float32([[1, -2, 3, 0.5], [0, 1, 1, 2]]), NoisyDense(3, 0.1)
    ours = layer.init(KEY, x)["params"]
    assert np.abs(ours["kernel"]).max() <= 0.5
    np.testing.assert_allclose(ours["kernel_scale"], 0.05)
    theirs = {"kernel_mu": ours["kernel"].T, "kernel_sigma": ours["kernel_scale"].T}
    theirs |= {"bias_mu": ours["bias"], "bias_sigma": ours["bias_scale"]}
    monkeypatch.setattr(NoisyDense, "make_rng", lambda *_: KEY)
    for rngs in ({"noise": KEY}, {}):
        network = networks.NoisyNetwork(KEY, eval_mode=not rngs)
        expected = [network.apply({"params": theirs}, row, 3) for row in x]
        np.testing.assert_allclose(layer.apply({"params": ours}, x, rngs=rngs), expected, atol=1e-5)


def test_a_dueling_network_equals_dopamines():
    dopamine.import_runner()
    from dopamine.jax import networks

    bindings = "Network.torso = @NatureTorso()", "Network.hidden_units = 512"
    agent, online, _, _ = build("c51+dueling", *bindings, frame=(12, 12), dtype=np.uint8)
    online = optax.tree.scale(0.1, online)
    pixels = np.random.default_rng(0).integers(0, 256, (1, 12, 12, 1), np.uint8)
    top = [online["top"][name] for name in ("hidden", "output", "value")]
    theirs = {f"Dense_{i}": one | {"kernel": one["kernel"].T} for i, one in enumerate(top)}
    theirs |= {name: one for name, one in online.items() if name.startswith("Conv")}
    network = networks.FullRainbowNetwork(3, 51, noisy=False)
    expected = network.apply({"params": theirs}, pixels[0], np.zeros(51), key=KEY).logits
    [found] = agent.learner.model.network.outputs(online, pixels, None)
    np.testing.assert_allclose(found[0], expected, atol=1e-5)


def test_noise_is_drawn_in_training_alone():
    agent, online, target, batch = build("dqn+noisy", "Agent.epsilon_decay_period = None")
    model, keys = agent.learner.model, jax.random.split(KEY, 30)
    for training in (True, False):

        def policy(key, training=training):
            return model.probabilities(online, batch.s_tm1, key, 0, training=training)

        assert np.ptp(jax.jit(jax.vmap(policy))(keys), axis=0).any() == training
    gradient, _ = jax.jit(jax.grad(model.losses, has_aux=True))(online, target, batch, KEY, 0)
    assert gradient["hidden"]["kernel_scale"].any()


def test_a_term_that_is_off_or_only_logs_adds_no_operation():
    def program(names, *bindings):
        agent, *_ = build(names, *bindings)
        params, _, learner, replay = agent.shapes()
        update = jax.jit(agent.learner.update).lower(Learning(params, learner, replay))
        return update.as_text()

    off = "PAL.alpha = 0", "CQL.alpha = [(0, 0), (9, 0)]", "DR3.weight = 0", "WeightDecay.rate = 0"
    assert program("dqn") == program(
        "dqn+pal+cql+dr3+weight_decay+redo", *off, "ReDo.period = None"
    )
    assert program("dqn") != program("dqn+dr3")
