import jax
import numpy as np
import pytest
import tiny_data
from hypothesis import given
from hypothesis import strategies as st
from one_step import parts_of
from tiny_runs import TINY, assert_same_run

from harness import api
from harness.config.load import load
from harness.data import minari_format, sources
from harness.storage import logs
from harness.train import new_datasets

MASKED = "Environment.kwargs = {'pay': (2.0, 50.0, 1.0), 'mask': (1, 0, 1), 'length': 2}"
LEVERS = "odd_envs:Levers-v0"


@pytest.mark.parametrize(
    "bindings",
    [
        [],
        ["Munchausen.enabled = True", "Entropy.enabled = True", "Entropy.tau = 0.5"],
        ["Entropy.enabled = True", "Entropy.penalty = @Mellowmax()", "Entropy.tau = 0.5"],
        ["Entropy.enabled = True", "Entropy.penalty = @Tsallis()", "Entropy.tau = 2"],
        ["Entropy.enabled = True", "Entropy.penalty = @Tsallis()", "KL.enabled = True"],
        ["Entropy.enabled = True", "KL.enabled = True", "KL.weight = 2"],
        ["KL.enabled = True", "Averaging.enabled = True"],
    ],
)
def test_a_mask_is_as_if_the_forbidden_actions_did_not_exist(bindings):
    regularizer = load(["gin/dqn.gin"], bindings).experiment.regularizer.at(0)

    @jax.jit
    def terms(q, earlier, allowed):
        previous = regularizer.of_logits(earlier, allowed).log_policy
        if regularizer.averaging:
            return parts_of(regularizer, regularizer.of_average(q, 3, allowed), previous)
        return parts_of(regularizer, regularizer.greedy(q, previous, allowed), previous)

    @given(st.integers(0, 1000), st.permutations([True] * 3 + [False] * 2))
    def check(seed, allowed):
        (q, earlier), allowed = np.random.default_rng(seed).normal(size=(2, 5)), np.array(allowed)
        whole, part = terms(q, earlier, allowed), terms(q[allowed], earlier[allowed], None)
        assert np.isfinite(whole).all()
        assert not whole.policy[~allowed].any()
        np.testing.assert_allclose(np.array(whole)[:, allowed], part, rtol=1e-3, atol=1e-4)

    check()


@pytest.mark.parametrize("added", [[], ["gin/regularizers/kl.gin"]])
@pytest.mark.thorough
def test_the_mask_binds_acting_and_the_backup(added):
    """The environment asserts that no forbidden action is played."""
    bindings = [*TINY, MASKED, "Agent.gamma = 0.5", "Adam.learning_rate = 0.01"]
    bindings += ["Runner.evaluation_steps = 20", "ReplayBuffer.batch_size = 64"]
    bindings += ["Agent.update_period = 1", "Agent.target_update_period = 10"]
    run = api.load(api.train(["gin/dqn.gin", *added], bindings, env=LEVERS))
    assert run.metrics[-1]["eval_return"] == 4
    # Half of the steps are last ones, so q = 2 + ½ × 0.5 × q.
    assert run.action_values(np.ones(2))[0] == pytest.approx(8 / 3, abs=0.25)
    assert run.actions(np.ones(2), action_mask=[0, 0, 1]) == 2


def test_a_term_reads_masked_values():
    bindings = [*TINY, MASKED, "import own_parts", "LowValues.enabled = True"]
    row = api.load(api.train(["gin/dqn.gin"], bindings, env=LEVERS)).metrics[-1]
    assert (row["q_tm1"], row["q_t"], row["online_q_tm1"]) == (1, 1, 1)


@pytest.mark.thorough
def test_taxi_plays_only_legal_moves_and_resumes_exactly(tmp_path):
    def train(folder, iterations):
        bindings = [*TINY, f"Runner.num_iterations = {iterations}", "Environment.num_envs = 2"]
        return api.train("gin/m_dqn.gin", bindings, env="Taxi-v4", base_dir=tmp_path / folder)

    train("broken", 2)
    assert_same_run(train("broken", 4), train("whole", 4))
    assert logs.read_metrics(tmp_path / "whole")[-1]["train_return"] == -200  # Never a fine of 10.


@pytest.mark.parametrize("agent", ["forward_kl", "m_dqn"])
@pytest.mark.thorough
def test_datasets_keep_their_masks(agent, tmp_path):
    made = new_datasets.at_random(LEVERS, new_datasets.Amount(20, 0, None), [MASKED])
    minari_format.write(tmp_path / "data", *made)
    [first, *_] = sources.reader(tmp_path / "data", None).episodes()
    assert first.allowed.tolist() == [[True, False, True]] * 3
    assert first.probabilities.tolist() == [0.5, 0.5]
    row = logs.read_metrics(tiny_data.train("data", agent=agent, env=LEVERS))[-1]
    assert 2 <= row["eval_return"] <= 4
    assert row["policy_entropy"] <= np.log(2) + 1e-6
    assert abs(row["loss"]) < 100
