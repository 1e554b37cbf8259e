"""Users' environments: their arguments, wrappers and faults, and the data recorded in them."""

import csv
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
import tiny_data
from odd_envs import SourInEvaluation
from tiny_runs import TINY
from tiny_suites import work, write_launch

from analysis import api as analysis
from harness import api
from harness.config.load import load
from harness.data import minari_format
from harness.errors import RunDivergedError, RunFailedError, UserError
from harness.storage import logs, record
from harness.train import new_datasets
from runners import plan

NO_UPDATES = ["Runner.num_iterations = 1", "Agent.min_replay_history = 500"]


def play(env, *bindings, folder="run", **kwargs):
    name = env if "-v1" in env else f"odd_envs:{env}"
    settings = [*TINY, *NO_UPDATES, f"Environment.kwargs = {kwargs!r}", *bindings]
    return api.train("gin/dqn.gin", settings, env=name, base_dir=folder)


def lengths(run):
    with (run / "episodes.csv").open() as file:
        return {int(row["length"]) for row in csv.DictReader(file)}


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("Levers-v0", {"flaw": "old_step"}, "returns 4 values, but must return Gymnasium's five"),
        ("Levers-v0", {"flaw": "shape"}, r"has the shape \(3,\), but its space has \(2,\)"),
        ("Levers-v0", {"flaw": "bare_reset"}, r"must return \(observation, info\)"),
        ("Levers-v0", {"flaw": "two_rewards"}, "reward must be one number"),
        ("Levers-v0", {"flaw": "fractions", "shape": (5, 5)}, "uint8, but its observation is not"),
        ("Levers-v0", {"mask": (1, 0, 1)}, "action mask must be 2 values"),
        ("Levers-v0", {"lenght": 3}, "unexpected keyword argument 'lenght'"),
        ("Levers-v0", {"pay": 3}, r"has no len\(\) \(odd_envs.py, line \d+\)"),
        ("Seedless-v0", {}, "keyword argument 'seed'.*must take the keywords seed"),
        ("Demanding-v0", {}, "argument: 'size'.*go in Environment.kwargs"),
        ("Talkative-v0", {}, "no fixed size.*Environment.wrappers"),
        (
            "CartPole-v1",
            {"gravitas": 1},
            "gymnax's, which has no argument gravitas. It has .*gravity",
        ),
    ],
)
def test_a_faulty_environment_gets_one_line_and_no_folder(env, kwargs, message):
    with pytest.raises(UserError, match=message) as refusal:
        play(env, **kwargs)
    assert refusal.value.exit_code == 2
    assert "\n" not in str(refusal.value)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("env", "binding", "message"),
    [
        ("Pong", "Environment.kwargs = {'mode': 1}", "--env=gymnasium:ALE/Pong-v5"),
        ("CartPole-v1", "Environment.wrappers = ['a.B']", "--env=gymnasium:CartPole-v1"),
        ("Taxi-v4", "Environment.wrappers = ['gymnasium.wrappers.Nope']", "There is no wrapper"),
        ("Taxi-v4", "Environment.wrappers = [3]", "3 is not a wrapper"),
        ("Taxi-v4", "Environment.kwargs = 3", "expected dict"),
    ],
)
def test_arguments_and_wrappers_are_never_ignored(env, binding, message):
    with pytest.raises(UserError, match=message):
        load(["gin/dqn.gin"], [binding], env=env)


@pytest.mark.thorough
def test_arguments_override_the_registered_ones_and_reach_gymnax():
    assert lengths(play("Levers-v7", length=3, flaw="array")) == {3}
    assert lengths(play("CartPole-v1", folder="narrow", theta_threshold_radians=0.0)) == {1}
    one, other = (
        load(["gin/dqn.gin"], [f"Environment.kwargs = {text}"], env="odd_envs:Levers-v0")
        for text in ("{'pay': [1.0], 'length': 2}", "{'length': 2, 'pay': [1.0]}")
    )
    assert one.fingerprint == other.fingerprint
    assert one.settings["Environment.kwargs"] == "{'length': 2, 'pay': [1.0]}"


def test_a_binding_that_the_registration_overrides_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"passes that argument itself.*Environment\.kwargs"):
        play("Levers-v7", "import odd_envs", "Levers.length = 3")
    envs = ["odd_envs:Levers-v0", "odd_envs:Levers-v7"]
    request = plan.Request(["dqn"], envs=envs, sweeps=["Levers.length=3,10"])
    with pytest.raises(UserError, match="passes that argument itself"):
        plan.make(request, tmp_path)


@pytest.mark.thorough
def test_a_sweep_over_an_environments_own_binding_gives_tasks(tmp_path):
    bindings = [*TINY, *NO_UPDATES]
    request = plan.Request(
        ["dqn"], None, ["odd_envs:Levers-v0"], None, (), bindings, ["Levers.length=1,3"]
    )
    work(write_launch(tmp_path, plan.make(request, tmp_path)))
    assert sorted(lengths(run).pop() for run in tmp_path.glob("dqn*/*/seed0")) == [1, 3]
    comparison = analysis.compare(tmp_path, normalize="raw")
    assert (comparison.agents, len(comparison.games)) == (["dqn"], 2)


@pytest.mark.parametrize(
    "wrapper", ["@ImageAlone", "'odd_envs.ImageAlone'", "'odd_envs:ImageAlone'"]
)
def test_a_wrapper_makes_an_environment_fit(wrapper):
    stacked = "('gymnasium.wrappers.FrameStackObservation', {'stack_size': 2})"
    run = play("Talkative-v0", "import odd_envs", f"Environment.wrappers = [{wrapper}, {stacked}]")
    assert api.load(run).params["Conv_0"]["kernel"].shape == (3, 3, 6, 16)


def test_a_bound_step_limit_counts_the_agents_steps_and_a_registered_one_the_frames():
    doubled = "Environment.wrappers = ['odd_envs.Doubled']"
    assert lengths(play("Levers-v8", doubled)) == {3}
    assert lengths(play("Levers-v8", doubled, "Runner.max_steps_per_episode = 8", folder="b")) == {
        8
    }


@pytest.mark.parametrize("flaw", ["observation", "reward"])
def test_a_number_that_is_not_finite_fails_an_evaluation(flaw):
    SourInEvaluation.stepped = 0
    with pytest.raises(
        RunDivergedError, match=f"{flaw} was not finite at step 3 of the evaluation"
    ):
        play("SourInEvaluation-v0", "Runner.evaluation_steps = 5", flaw=flaw)
    assert record.read(Path("run")).state == "failed"
    SourInEvaluation.stepped = 0  # What is played after the last episode that counts is ignored.
    play("SourInEvaluation-v0", "Runner.evaluation_steps = 2", flaw=flaw, folder="short")


def test_an_environment_that_exits_fails_the_run():
    with pytest.raises(RunFailedError, match=r"tried to exit: SystemExit: 0 \(odd_envs.py"):
        play("Levers-v0", flaw="exit")
    assert record.read(Path("run")).state == "failed"


def offline(env, *bindings, folder="run"):
    settings = [*tiny_data.QUICK, "Dataset.path = 'data-v0'", "Runner.evaluation_steps = 9"]
    files = ["gin/dqn.gin", "gin/batch/offline.gin"]
    return api.train(files, [*settings, *bindings], env=env, base_dir=folder)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.thorough
def test_a_minari_dataset_brings_its_environments_arguments(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gymnasium.make("FrozenLake-v1", is_slippery=False))
    rng, way = np.random.default_rng(0), {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}
    for seed in range(60):
        state, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            action = way[state] if state in way and rng.random() < 0.7 else int(rng.integers(4))
            state, _, terminated, truncated, _ = env.step(action)
            is_over = terminated or truncated
    env.create_dataset("data-v0")
    longer = "Runner.training_steps = 1000", "Agent.target_update_period = 50", "Agent.gamma = 0.8"
    run = offline("FrozenLake-v1", *longer, "Network.hidden_units = 64")
    assert logs.read_metrics(run)[-1]["eval_return"] == 1
    with pytest.raises(
        UserError, match=r"kwargs = \{'is_slippery': False\}, but this run has \{\}"
    ):
        offline("FrozenLake-v1", "Environment.kwargs = {}", folder="slippery")


@pytest.mark.thorough
def test_data_are_scored_only_on_their_own_task(caplog):
    bindings = ["import odd_envs", "Levers.pay = (1, 3)", "Environment.kwargs = {'length': 4}"]
    made = new_datasets.at_random("odd_envs:Levers-v0", new_datasets.Amount(9, 0, 2), bindings)
    minari_format.write(Path("data-v0"), *made)
    for env, binding, message in (
        ("Levers-v7", bindings[1], "is from odd_envs:Levers-v0, not odd_envs:Levers-v7"),
        ("Levers-v0", "Levers.pay = (3, 1)", r"Levers.pay = \(1, 3\), but this run has \(3, 1\)"),
        ("Levers-v0", "Environment.wrappers = ['odd_envs.Doubled']", "Environment.wrappers = "),
    ):
        with pytest.raises(UserError, match=message):
            offline(f"odd_envs:{env}", *bindings[:2], binding)
    assert lengths(offline("odd_envs:Levers-v0", *bindings[:2])) == {4}
    assert "cut off at 2 steps" in caplog.text


@pytest.mark.thorough
def test_an_estimate_that_is_the_score_is_not_made_on_the_training_episodes():
    rng = np.random.default_rng(0)
    rows = [
        f"{i},{','.join(map(str, rng.normal(size=8)))},{rng.integers(2)},{rng.choice([-1, 1])},.5"
        for i in range(200)
    ]
    header = f"episode,{','.join(f'obs_{i}' for i in range(8))},action,reward,probability"
    Path("noise.csv").write_text("\n".join([header, *rows]))
    fitted = "Runner.training_steps = 400", "Network.hidden_units = 64", "Adam.learning_rate = 3e-3"
    honest, flattered = (
        logs.read_metrics(tiny_data.train("noise.csv", *fitted, *more, agent="dqn", folder=name))
        for name, more in (("held", ()), ("all", ["Dataset.held_out_share = 0"]))
    )
    assert abs(honest[-1]["weighted_estimate"]) < 0.35
    assert flattered[-1]["weighted_estimate"] > 0.5


@pytest.mark.thorough
def test_sac_with_kl_learns_from_large_observations():
    files = ["gin/sac.gin", "gin/regularizers/kl.gin"]
    bindings = ["Runner.num_iterations = 3", "Runner.training_steps = 600"]
    run = api.train(files, [*bindings, "Agent.min_replay_history = 300"], env="odd_envs:Shove-v0")
    rows = logs.read_metrics(run)
    assert max(row["loss"] for row in rows) < 1000
    assert rows[-1]["train_return"] > 60  # Of 120. Random play gets 0.
