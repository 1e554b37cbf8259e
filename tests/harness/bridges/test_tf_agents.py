"""Against TF-Agents itself: its environments, drivers, metrics and records."""

import contextlib
import shutil
from unittest import mock

import numpy as np
import pytest
import tiny_data
from tiny_runs import tiny_config, train

from harness import api
from harness.data import sources
from harness.envs.making import make_env
from harness.errors import UserError
from harness.host import extras

ENV = "tf_agents_module:limited"


@pytest.fixture(scope="module")
def user():
    return extras.users_module("tf_agents_module")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    bindings = ["Agent.stack_size = 2", "Agent.epsilon_eval = 0.3"]
    return api.load(train(tmp_path_factory.mktemp("run"), *bindings, env=ENV))


def drive(env, run, observers_of, **length):
    from tf_agents.drivers.py_driver import PyDriver

    from harness.bridges.tf_agents import RunPolicy

    policy = RunPolicy(run, env.time_step_spec(), env.action_spec())
    observers = observers_of(policy)
    PyDriver(env, policy, observers, **length).run(env.reset(), policy.get_initial_state())
    return observers


class AsInNumPy1:
    """TF-Agents' writer, though not its reader, calls a method that NumPy 2 took from scalars."""

    def __init__(self, dtype):
        self.dtype = np.dtype(dtype)

    def __eq__(self, other):
        return self.dtype == other.as_numpy_dtype

    def as_numpy_dtype(self, value):
        return self.dtype


@pytest.fixture(scope="module")
def records(user, run, tmp_path_factory):
    from tf_agents.utils.example_encoding_dataset import TFRecordObserver

    path, rows = tmp_path_factory.mktemp("data") / "steps.tfrecord", []

    def observers(policy):
        with mock.patch("tf_agents.utils.example_encoding._validate_dtype", AsInNumPy1):
            writer = TFRecordObserver(str(path), policy.collect_data_spec, py_mode=True)
        return [writer, rows.append]

    drive(user.limited(), run, observers, max_steps=18)[0].close()
    return path, rows


def test_time_limits_are_read_from_the_discounts():
    with contextlib.closing(make_env(tiny_config(env=ENV).experiment, 1)) as env:
        assert env.reset(seed=0).tolist() == [[1, 0]]
        steps = [env.step(np.array([2])) for _ in range(8)]
    ends = [(i, *s.terminal, *s.last_frame[0]) for i, s in enumerate(steps, 1) if s.first[0]]
    assert ends == [(3, True, 1, 3), (8, False, 2, 5)]
    assert {step.reward[0] for step in steps} == {3}


def test_gyms_own_time_limit_is_not_terminal():
    experiment = tiny_config(env="tf_agents_module:mountain_car").experiment
    with contextlib.closing(make_env(experiment, 1)) as env:
        env.reset(seed=0)
        *_, last = (env.step(np.array([1])) for _ in range(200))
    assert (last.first[0], last.terminal[0]) == (True, False)


@pytest.mark.parametrize("maker", ["limited", "batched"])
@pytest.mark.thorough
def test_a_run_acts_under_a_real_driver_with_real_metrics(maker, user, run):
    from tf_agents.metrics import py_metrics

    rows = []

    def observers(policy):
        kinds = (py_metrics.AverageEpisodeLengthMetric, py_metrics.AverageReturnMetric)
        return [*(kind() for kind in kinds), rows.append]

    length, score, _ = drive(getattr(user, maker)(), run, observers, max_episodes=4)
    assert (run.record.family, length.result()) == ("tf_agents", 4)
    played = [row for row in rows if not np.all(row.is_boundary())]
    assert score.result() == sum(np.sum(row.action) for row in played) / 4
    for row in played:
        episode, time = (
            np.ravel(row.observation["episode"])[0],
            np.ravel(row.observation["time"])[0],
        )
        stack = [[episode * (time > 0), episode], [max(time - 1, 0), time]]
        chances = run.probabilities(stack)[np.ravel(row.action) - 1]
        np.testing.assert_allclose(np.exp(np.ravel(row.policy_info[0])), chances, rtol=1e-5)


@pytest.mark.thorough
def test_continuous_actions_keep_their_bounds(user, tmp_path):
    bindings = ["import tf_agents_module", "tf_agents_module.Corridor.actions = 'floats'"]
    bindings += ["Runner.num_iterations = 1", "Runner.training_steps = 20"]
    run = api.load(api.train("gin/sac.gin", bindings, env=ENV))
    rows = []
    drive(user.Corridor("floats"), run, lambda policy: [rows.append], max_steps=1)
    np.testing.assert_allclose(rows[0].action, [5, -2] + [5, 1] * run.actions([1, 0]), rtol=1e-5)
    with pytest.raises(UserError, match=r"2 continuous actions, but .* 3 discrete"):
        drive(user.Corridor(), run, lambda policy: [], max_steps=1)


@pytest.mark.thorough
def test_recorded_trajectories_are_a_dataset(records):
    path, rows = records
    episodes = sources.reader(path, None).episodes()
    outline = [(len(e.rewards), e.terminated, e.has_last_frame) for e in episodes]
    assert outline == [(3, True, True), (5, False, True)] * 2 + [(2, False, False)]
    assert episodes[1].frames.tolist() == [[2, time] for time in range(6)]
    played = [row for row in rows if not row.is_boundary()]
    for name, expected in (
        ("actions", [row.action - 1 for row in played]),
        ("rewards", [row.reward for row in played]),
        ("probabilities", [np.exp(row.policy_info.log_probability) for row in played]),
    ):
        found = np.concatenate([getattr(episode, name) for episode in episodes])
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    metrics = api.load(tiny_data.train(path, env=ENV)).metrics
    assert metrics[-1]["eval_return"] > 0 < metrics[-1]["weighted_estimate"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("steps.tfrecord", lambda data: data[:-7], "is cut off"),
        ("steps.tfrecord", lambda data: b"episode,action\n1,2\n", "no TFRecord"),
        ("steps.tfrecord", lambda data: b"", "holds no episodes"),
        ("steps.tfrecord.spec", lambda data: data[:20], "spec is damaged"),
        ("steps.tfrecord.spec", lambda data: b"", "spec is damaged"),
        ("steps.tfrecord.spec", None, r"needs steps\.tfrecord\.spec"),
    ],
)
def test_damaged_records_are_refused(name, change, message, records, tmp_path):
    file = shutil.copytree(records[0].parent, tmp_path / "data") / name
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    with pytest.raises(UserError, match=message):
        sources.reader(file.with_name("steps.tfrecord"), None)


@pytest.mark.parametrize(
    ("env", "binding", "message"),
    [
        (ENV, "actions = 'unbounded'", "must be one bounded integer"),
        (ENV, "actions = 'two integers'", "must be one bounded integer"),
        (ENV, "actions = 'nested'", "must be one bounded integer"),
        (ENV, "discount = 0.9", "discount of 0.9 within an episode"),
        ("tf_agents_module:batched", "discount = 1", "not batched"),
        ("tf_agents_module:ACTIONS", "discount = 1", "Cannot call"),
    ],
)
@pytest.mark.thorough
def test_environments_that_we_cannot_handle_are_refused(env, binding, message):
    with pytest.raises(UserError, match=message):
        tiny_config("import tf_agents_module", f"tf_agents_module.Corridor.{binding}", env=env)
