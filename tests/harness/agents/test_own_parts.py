"""Terms, heads and tops from a user's file, on every kind of run."""

from pathlib import Path

import jax
import numpy as np
import pytest
import tiny_data
from tensorboardX.proto.event_pb2 import Event
from tiny_runs import TINY, assert_same_run

from harness import api
from harness.config import shipped
from harness.config.load import load
from harness.errors import RunDivergedError, UserError
from harness.host import device
from harness.storage import logs
from harness.train import loop

SHORT = [*TINY, "Runner.num_iterations = 2", "Runner.training_steps = 60"]
EVERY_TERM = "munchausen+pal+cql+dr3+augmentation+redo+resets+weight_decay+layer_norm+spectral_norm"


def files(names):
    return [shipped.BY_STEM[name] for name in names.split("+")]


def train(names, *bindings, folder="run", env="Walk-v0"):
    settings = ["Runner.num_iterations = 6"] if "tabular" in names else SHORT
    env = None if "tabular" in names else env
    return api.train(
        files(names), ["import own_parts", *settings, *bindings], env=env, base_dir=folder
    )


def trace(names, *bindings, env=None):
    run = loop.new_run(load(files(names), ["import own_parts", *bindings], env=env))
    with run.active():
        run.rehearse()


@pytest.mark.parametrize("agent", ["dqn", "tabular"])
@pytest.mark.parametrize(
    ("own", "ours"),
    [
        (["", "MyGap.enabled = True"], ["+advantage_learning", "Munchausen.clip_min = None"]),
        (
            ["+softmax_dqn", "Entropy.tau = 0.5", "MyEntropy.enabled = True"],
            ["+entropy", "Entropy.tau = 0.5"],
        ),
    ],
)
@pytest.mark.thorough
def test_a_users_version_of_a_scheme_equals_ours(agent, own, ours):
    theirs, shipped_one, plain = (
        logs.read_metrics(train(agent + added, *bindings, folder=str(i)))[-1]
        for i, (added, *bindings) in enumerate([own, ours, [""]])
    )
    name = "loss" if agent == "dqn" else "residual"
    assert theirs[name] == pytest.approx(shipped_one[name], rel=1e-5)
    assert theirs[name] != pytest.approx(plain[name], rel=1e-3)
    assert theirs["action_gap"] == pytest.approx(shipped_one["action_gap"], rel=1e-3)


@pytest.mark.parametrize("backups", ["exact", "sampled"])
def test_pal_in_the_lab_reads_the_next_state(backups):
    rng = np.random.default_rng(0)
    following, rewards = rng.integers(4, size=(4, 3)), rng.normal(size=(4, 3))
    np.savez("mdp.npz", P=np.eye(4)[following], r=rewards, gamma=0.9)
    bindings = ["Runner.num_iterations = 5", f"Tabular.backups = '{backups}'"]
    run, q = api.train(files("tabular+pal"), bindings, env="mdp.npz"), np.zeros((4, 3))
    for _ in range(5):
        gaps = q.max(axis=1, keepdims=True) - q
        bonus = -0.9 * np.minimum(gaps, gaps[following, np.arange(3)])
        q = rewards + bonus + 0.9 * q.max(axis=1)[following]
    np.testing.assert_allclose(np.load(run / "solution.npz")["q"], q, atol=1e-12)


def test_a_users_weight_takes_a_schedule_and_their_metric_is_logged():
    run = train("dqn", "MyGap.enabled = True", "MyGap.alpha = [(0, 0), (60, 0), (70, 0.5)]")
    assert [row["my_alpha"] for row in logs.read_metrics(run)] == [0, 0.5]
    [events] = (run / "tensorboard").iterdir()
    point = Event(summary={"value": [{"tag": "my_alpha", "simple_value": 0.5}]})
    assert point.summary.value[0].SerializeToString() in events.read_bytes()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        (
            "shape",
            r"Wrong.bonus \(own_parts.py, line \d+\) returned the shape \(4, 1\), but .*\(4,\)",
        ),
        ("none", "Wrong.bonus .* returned a NoneType"),
        ("raises", r"Wrong.bonus .* raised ZeroDivisionError: .* \(own_parts.py, line \d+\)"),
        ("field", "there is no field q_next"),
        ("ours", "Wrong.metrics .* names a metric Loss, as regrl"),
        ("formula", "Wrong.metrics .* names a metric '=1"),
        ("batch", r"Wrong.change_batch .* the shape \(2, 1\) for s_t"),
        ("weights", r"Wrong.change_weights .* must return Weights\(params\)"),
    ],
)
def test_a_faulty_term_gets_one_message_and_no_folder(how, message):
    with pytest.raises(UserError, match=message) as refusal:
        train("dqn", "Wrong.enabled = True", f"Wrong.how = '{how}'")
    assert "\n" not in str(refusal.value)
    assert not Path("run").exists()


@pytest.mark.thorough
def test_a_value_that_is_not_finite_names_its_term(caplog):
    with pytest.raises(RunDivergedError, match=r"step 42\. Nor was what Wrong\.bonus returned"):
        train("m_dqn+cql", "Wrong.enabled = True", "Wrong.how = 'nan'")
    train("dqn", "Wrong.enabled = True", "Wrong.how = 'nan_metric'", folder="other")
    assert "Wrong's metric fine was not finite" in caplog.text


@pytest.mark.parametrize(
    ("names", "binding", "message"),
    [
        ("tabular+cql", "", "CQL.loss .* the lab has no network"),
        ("tabular+layer_norm", "", "LayerNorm.before_relu .* the lab has no network"),
        ("sac+pal", "", "PAL.bonus .* reads q_tm1, which does not exist with continuous actions"),
        ("sac", "MyEntropy.enabled = True", "MyEntropy.shift .* no list of next actions"),
        ("sac+dueling", "", "needs two or more discrete"),
        ("backward_kl+pal", "", "PAL.bonus .* a batch objective has no backup"),
        ("dqn+classic+augmentation", "", "needs images"),
        ("dqn+classic", "Idle.enabled = True", "Idle defines none of a term's methods"),
        (
            "dqn+classic",
            "Network.top = @flat_top",
            r"the shape \(1, 2\), but must return \(1, 2, 1\)",
        ),
        (
            "dqn+classic+spectral_norm",
            "SpectralNorm.layers = ('Conv_0',)",
            "There are: Dense_0, hid",
        ),
        ("dqn+classic+layer_norm", "Network.torso = @TanhTorso()", "could not see all of this"),
        ("dqn+classic+redo", "Network.torso = @TanhTorso()", "could not see all of this"),
        ("dqn+classic+weight_decay", "Agent.optimizer = @clipped_sgd()", "reads learning_rate"),
        ("dqn+classic+cql", "CQL.alpha = [(5, 1), (2, 1)]", "times in CQL.alpha must rise"),
    ],
)
def test_what_a_run_cannot_honour_is_refused(names, binding, message):
    with pytest.raises(UserError, match=message):
        trace(names, "import user_module", *filter(None, [binding]))


@pytest.mark.parametrize("agent", ["c51", "qr_dqn", "iqn+kl", "hl_gauss"])
def test_every_term_goes_onto_every_head(agent):
    trace(f"{agent}+{EVERY_TERM}+dueling+noisy", env="Breakout-MinAtar")


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.thorough
def test_a_run_with_every_term_resumes_exactly(on_gpu, monkeypatch):
    monkeypatch.setattr(device, "is_cpu", lambda: not on_gpu)
    names, env = f"dqn+{EVERY_TERM}+dueling+noisy", "odd_envs:Levers-v0"
    bindings = ["Environment.kwargs = {'shape': (4, 4), 'length': 5}", "Environment.num_envs = 2"]
    bindings += ["ReDo.period = 9", "Resets.period = 50"]
    whole = train(names, *bindings, folder="whole", env=env)
    train(names, *bindings, "Runner.num_iterations = 1", env=env)
    assert_same_run(whole, train(names, *bindings, env=env))
    assert {"cql_loss", "dr3_loss", "dormant_share"} < logs.read_metrics(whole)[-1].keys()


@pytest.mark.thorough
def test_terms_on_an_actor_critic_whose_actor_has_a_network_of_its_own():
    names = "m_sac+dr3+redo+resets+weight_decay+layer_norm+spectral_norm"
    bindings = ["Runner.num_iterations = 1", "Runner.training_steps = 30", "Resets.period = 9"]
    bindings += ["Agent.min_replay_history = 10", "actor/MLPTorso.layer_sizes = (5, 6)"]
    run = api.load(api.train(files(names), bindings))
    assert run.params["actor"]["Dense_1"]["kernel"].shape == (6, 5)
    assert run.params["critics"][0]["Dense_0"]["kernel"].shape == (64, 4)
    assert run.metrics[-1]["dr3_loss"] > 0


@pytest.mark.thorough
def test_a_loss_term_moves_a_batch_objective():
    plain, with_cql = (
        logs.read_metrics(tiny_data.train(None, *more, env="CartPole-v1", folder=name))[0]
        for name, more in (("plain", []), ("cql", ["CQL.enabled = True", "Resets.enabled = True"]))
    )
    assert with_cql["loss"] > plain["loss"] + 10 * with_cql["cql_loss"]  # About 20 steps each.


@pytest.mark.thorough
def test_a_top_keeps_its_own_state():
    run = api.load(train("dqn", "Network.top = @CountingTop()"))
    [count] = jax.tree.leaves(run.params["collections"])
    assert count == run.metrics[-1]["updates"] > 0


def test_a_users_head_inherits_its_parents_bindings():
    def head(name, *bindings):
        chosen = ["import own_parts", f"Agent.head = @{name}()", *bindings]
        found = load(files("c51"), chosen, env="CartPole-v1").experiment.agent.head
        return found.num_atoms, found.vmin, found.vmax

    assert head("WideHead") == (7, -100, 100)
    assert head("WideHead", "WideHead.vmax = 5", "CategoricalHead.vmin = 1") == (7, 1, 5)
    assert head("InitHead") == (51, -3, 100)
    assert head("HLGaussHead", "HLGaussHead.vmax = 5") == (51, -100, 5)
