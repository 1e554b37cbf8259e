import contextlib
import subprocess
import sys

import numpy as np
import pytest
from tiny_runs import command, train

from harness import api
from harness.bridges import saved_model
from harness.envs.atari import Atari, AtariEnv
from harness.errors import UserError
from harness.host import extras

WITHOUT_JAX = """
import sys
sys.modules.update(dict.fromkeys(["jax", "jaxlib", "flax", "harness"]))
import numpy as np, tensorflow as tf
model = tf.saved_model.load("model")
serve, frames = model.signatures["serving_default"], np.load("frames.npy")
one = serve(observations=frames[:1])["action_values"]
np.savez("answers", one=one, **serve(observations=frames))
"""


@pytest.fixture(autouse=True)
def _flags_that_tensorflow_knows(monkeypatch):
    """Its own XLA aborts on one of those that speed up JAX's, which has read them by now."""
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")


@pytest.mark.thorough
def test_an_exported_m_iqn_gives_the_same_values_without_jax():
    bindings = ["Network.hidden_units = 16", "Runner.training_steps = 10"]
    run = api.load(api.train(["gin/m_iqn.gin", "gin/smoke.gin"], bindings, base_dir="run"))
    with contextlib.closing(AtariEnv("Pong", 1, 100, Atari())) as env:
        env.reset(seed=0)
        frames = np.concatenate([env.step(np.array([i % 6])).frame for i in range(60)])
    np.save("frames.npy", stacks := frames[32:].reshape(7, 4, 84, 84).transpose(0, 2, 3, 1))
    code, output = command("harness.export", "run", "--out=model")
    assert code == 0, output
    assert "observations uint8[batch, 84, 84, 4] to action_values, actions, policy" in output
    subprocess.run([sys.executable, "-c", WITHOUT_JAX], check=True, capture_output=True)
    with np.load("answers.npz") as answers:
        expected = run.action_values(stacks)
        assert np.ptp(expected, axis=0).min() > 1e-5  # So the frames matter.
        np.testing.assert_allclose(answers["action_values"], expected, atol=1e-6)
        np.testing.assert_allclose(answers["one"], expected[:1], atol=1e-6)
        np.testing.assert_allclose(answers["policy"], run.policy(stacks), atol=1e-4)
    code, output = command("harness.export", "run", "--out=model")
    assert (code, output) == (2, "model is not empty. Choose another --out.\n")


SHORT = ["Runner.num_iterations = 1", "Runner.training_steps = 40", "Network.hidden_units = 8"]


@pytest.mark.parametrize(
    "trained",
    [
        lambda: train("run", "KL.enabled = True", "Runner.num_iterations = 1", agent="c51"),
        lambda: api.train("gin/sac.gin", SHORT),
        lambda: api.train("gin/batch/backward_kl.gin", [*SHORT, "Runner.evaluation_steps = 0"]),
    ],
    ids=["second network", "actor", "objective"],
)
@pytest.mark.thorough
def test_other_kinds_of_network(trained, tmp_path):
    run = api.load(trained())
    saved_model.write(run, tmp_path / "model")
    model = extras.tensorflow("A test").saved_model.load(str(tmp_path / "model"))
    stacks = np.float32(np.random.default_rng(0).normal(size=(5, *run.observation_shape)))
    answers = model.signatures["serving_default"](observations=stacks)
    np.testing.assert_allclose(answers["actions"], run.actions(stacks), atol=1e-5)
    if run.spec.is_continuous:
        np.testing.assert_allclose(
            answers["environment_actions"], 2 * answers["actions"], atol=1e-5
        )
    else:
        np.testing.assert_allclose(answers["policy"], run.policy(stacks), atol=1e-5)


def test_a_missing_package_gets_its_install_command():
    with pytest.raises(UserError, match=r'Serving needs absent\..*pip install "\.\[mine\]"'):
        extras.require("absent", "mine", "Serving")
