import json
import shutil
from pathlib import Path

import gymnasium
import h5py
import jax
import minari
import numpy as np
import pytest
import tiny_data
import tiny_runs
from tiny_data import episode, learner_and_data, outline_of, train

from analysis import api as analysis
from harness import api
from harness.config.settings import Environment
from harness.data import collection, minari_format
from harness.envs.gymnasium_env import GymnasiumEnv
from harness.errors import RunStoppedError, UserError
from harness.storage import logs
from harness.train import new_datasets
from harness.train.offline import OfflineRun


@pytest.fixture
def walks():
    minari_format.write(
        Path("walks-v0"), *new_datasets.at_random("Walk-v0", new_datasets.Amount(12, 0, None))
    )
    return Path("walks-v0")


@pytest.fixture
def minari_home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def test_collected_episodes_are_whole_and_short_ones_get_no_extra_weight():
    config = tiny_runs.tiny_config("Scripted.lengths = (1, 9)", "Scripted.terminates = False")
    with config.active():
        env = GymnasiumEnv(Environment("Scripted-v0"), 2, 100)
        _, episodes = collection.collect(env, "Scripted", collection.uniform(env.spec), 6, seed=0)
    assert sorted(len(e.rewards) for e in episodes) == [1, 1, 1, 9, 9, 9]
    for e in episodes:
        assert e.frames[:, 2].tolist() == list(range(len(e.rewards) + 1))
        assert (np.ptp(e.frames[:, :2], axis=0) == 0).all()
        assert (set(e.probabilities), e.terminated) == ({0.5}, False)


@pytest.mark.parametrize("has_last_frame", [True, False])
def test_a_value_agent_samples_exactly_the_logged_transitions(has_last_frame):
    ended = episode([[1], [2], [3]], [0, 1], [1, 2], None)
    cut_off = episode([[4], [5], [6]], [1, 0], [4, 8], None, terminated=False)
    cut_off = cut_off._replace(has_last_frame=has_last_frame)
    files = ["gin/dqn.gin", "gin/batch/offline_cartpole.gin"]
    bindings = ["Agent.update_horizon = 2", "Agent.gamma = 0.5", "Agent.stack_size = 2"]
    agent, data = learner_and_data([ended, cut_off], *bindings, files=files)
    b = agent.learner.replay.sample(data, jax.random.PRNGKey(0), 200)
    ahead = b.s_t[:, 0, 1] * (b.discount_t > 0)
    rows = np.unique(np.column_stack([b.s_tm1[:, 0], b.a_tm1, b.r_t, b.discount_t, ahead]), axis=0)
    of_cut_off = (
        [[0, 4, 1, 8, 0.25, 6], [4, 5, 0, 8, 0.5, 6]] if has_last_frame else [[0, 4, 1, 4, 0.5, 5]]
    )
    assert rows.tolist() == sorted([[0, 1, 0, 2, 0, 0], [1, 2, 1, 2, 0, 0], *of_cut_off])


@pytest.mark.thorough
def test_the_talks_experiment_learns_from_its_own_data_and_is_reported():
    run = api.train("gin/batch/backward_kl_8.gin", ["Runner.num_iterations = 4"], base_dir="run")
    rows = logs.read_metrics(run)
    assert max(row["eval_return"] for row in rows) > 80
    assert all(row["gradient_variance"] > 0 and row["train_return"] is None for row in rows)
    comparison = analysis.compare(run)
    assert comparison.scores.score.tolist() == [rows[-1]["eval_return"]]
    assert "evaluation returns" in analysis.write_report(comparison, "report").read_text()
    assert Path("report/figures/variances.png").exists()


@pytest.mark.parametrize("agent", ["per_decision_reinforce_8", "rainbow"])
@pytest.mark.thorough
def test_a_run_with_no_simulator_estimates_its_return_and_resumes(
    walks, agent, monkeypatch, minari_home
):
    bindings = ["Agent.epsilon_eval = 0.5", "Dataset.held_out_share = 0.25"]
    bindings += ["CategoricalHead.vmin = -50"] if agent == "rainbow" else []
    whole = train(walks, *bindings, agent=agent, folder="whole")
    prepare = OfflineRun._prepare_slice

    def interrupted(run):
        if run.training.steps > 25:
            run.seat.stop.ask()
        prepare(run)
        run.training.pause = min(run.training.pause, run.training.steps + 3)

    with monkeypatch.context() as patch, pytest.raises(RunStoppedError):  # noqa: PT012
        patch.setattr(OfflineRun, "_prepare_slice", interrupted)
        train(walks, *bindings, agent=agent, folder="parts")
    tiny_runs.assert_same_run(whole, train(walks, *bindings, agent=agent, folder="parts"))

    held_out = list(minari.load_dataset("walks-v0"))[9:]
    shutil.rmtree(walks)
    run, rhos = api.load(whole), []
    for e in held_out:
        chances = 0.5 * run.policy(e.observations[:-1]) + 0.5 / 3
        rhos.append(np.cumprod(3 * chances[np.arange(len(e)), e.actions]))
    last, row = np.array([rho[-1] for rho in rhos]), run.metrics[-1]
    per_decision = np.mean([rho @ e.rewards for rho, e in zip(rhos, held_out, strict=True)])
    assert row["per_decision_estimate"] == pytest.approx(per_decision, rel=1e-4)
    weighted = np.average([e.rewards.sum() for e in held_out], weights=last)
    assert row["weighted_estimate"] == pytest.approx(weighted, rel=1e-4)
    assert row["effective_sample_size"] == pytest.approx(last.sum() ** 2 / (last @ last), rel=1e-4)
    assert analysis.compare(whole).scores.score.tolist() == [row["weighted_estimate"]]
    with pytest.raises(UserError, match="no environment"):
        run.evaluate(1)

    minari_format.write(walks, *new_datasets.at_random("Walk-v0", new_datasets.Amount(12, 1, None)))
    with pytest.raises(UserError, match="dataset has changed"):
        train(walks, *bindings, "Runner.num_iterations = 3", agent=agent, folder="whole")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.thorough
def test_a_dataset_from_minaris_own_collector_trains(minari_home):
    collector = minari.DataCollector(gymnasium.make("FrozenLake-v1"))
    for seed in range(5):
        collector.reset(seed=seed)
        while not any(collector.step(collector.action_space.sample())[2:4]):
            pass
    collector.create_dataset("lake-v0")
    with pytest.raises(
        UserError, match=r"main_data.hdf5, every episode: there are no behaviour prob"
    ):
        train("lake-v0", env="FrozenLake-v1")
    with pytest.raises(UserError, match="is from FrozenLake-v1, not CartPole-v1"):
        train("lake-v0", env="CartPole-v1")
    assert not Path("run").exists()
    run = api.load(train("lake-v0", agent="m_dqn", env="FrozenLake-v1"))
    assert (run.observation_shape, run.metrics[-1]["eval_episodes"]) == ((16, 1), 20)
    assert train("lake-v0", "Dataset.is_uniform = True", folder="other").exists()


@pytest.mark.thorough
def test_the_command_collects_from_a_saved_run_with_its_probabilities(minari_home):
    run = api.load(tiny_runs.train("run", "Agent.acting = 'sample'", agent="m_dqn"))
    arguments = ["--run=run", "--out=mine-v3", "--episodes=3", "--epsilon=0.3"]
    code, output = tiny_runs.command("harness.collect", *arguments)
    assert (code, "3 episodes" in output) == (0, True), output
    dataset = minari.load_dataset("mine-v3")
    assert (dataset.total_episodes, list(minari.list_local_datasets())) == (3, ["mine-v3"])
    for e in dataset:
        chances = 0.7 * run.policy(e.observations[:-1]) + 0.1
        expected = chances[np.arange(len(e)), e.actions]
        np.testing.assert_allclose(e.infos["action_probability"][1:], expected, atol=1e-4)
    with pytest.raises(UserError, match="is not empty"):
        minari_format.check_free(Path("mine-v3"))


@pytest.mark.parametrize("env", ["Pong", "Breakout-MinAtar", "MinAtar/Breakout-v1", "Reach-v0"])
def test_pixels_flags_and_continuous_actions_read_back_as_they_were(env):
    made = new_datasets.at_random(env, new_datasets.Amount(2, 0, 6))
    minari_format.write(Path("data"), *made)
    reader = minari_format.Reader(Path("data"))
    assert reader.outline.fitted_to(env, made.outline.spec).bounds == made.outline.bounds
    assert reader.outline.spec.frame_dtype == made.outline.spec.frame_dtype
    if env == "Pong":
        with pytest.raises(UserError, match=r"with Atari\.frame_skip = 4, but this run has 1"):
            train("data", "Atari.frame_skip = 1", env=env)
    for back, there in zip(reader.episodes(), made.episodes, strict=True):
        assert back.has_last_frame == there.has_last_frame == (env != "Pong")
        np.testing.assert_array_equal(back.frames, there.frames)
        np.testing.assert_allclose(back.actions, there.actions, atol=1e-6)


def edit(change):
    def apply(folder):
        with h5py.File(folder / "data/main_data.hdf5", "a") as file:
            change(file)

    return apply


def edit_metadata(**changes):
    def apply(folder):
        path = folder / "data/metadata.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return apply


def cut_off(folder):
    path = folder / "data/main_data.hdf5"
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "There is no dataset walks-v0"),
        (lambda f: (f / "data/metadata.json").unlink(), "has no data/metadata.json"),
        (lambda f: (f / "data/metadata.json").write_text("{"), "metadata.json: missing or damaged"),
        (lambda f: (f / "data/main_data.hdf5").unlink(), "main_data.hdf5, every episode: missing"),
        (cut_off, "main_data.hdf5, episode 0: missing or damaged"),
        (edit(lambda f: f.pop("episode_7")), "main_data.hdf5, episode 7: missing or damaged"),
        (edit(lambda f: f["episode_3/rewards"].__setitem__(0, 9)), "episode 3: damaged or edited"),
        (edit_metadata(total_episodes=11), "episode 11: missing"),
        (edit_metadata(total_episodes=0, total_steps=0, regrl={}), "holds no episodes"),
        (edit_metadata(total_steps=3), "not metadata.json's count"),
        (edit_metadata(total_steps=10**15), "GB are free"),
        (edit_metadata(regrl={"format_version": 2}), "from a later regrl"),
    ],
)
def test_a_damaged_dataset_is_refused_with_the_file_and_episode(walks, damage, message):
    damage(walks)
    with pytest.raises(UserError, match=message):
        train(walks)
    assert not Path("run").exists()


def test_data_that_do_not_suit_the_run_are_refused():
    sound = episode(np.zeros((3, 4)), [0, 1], [1, 1], [0.5, 0.5])
    unlikely = sound._replace(probabilities=np.array([0.5, 0.0]))
    minari_format.write(Path("zero"), outline_of([sound] * 2), [sound, unlikely], "")
    minari_format.write(Path("three"), outline_of([sound], num_actions=3), [sound], "")
    for arguments, options, message in [
        (["zero"], {}, "main_data.hdf5, episode 1: the probability at step 1 is 0"),
        (["three"], {"env": "CartPole-v1"}, "3 discrete actions, but CartPole-v1 has 2"),
        (["three"], {"env": "Acrobot-v1"}, r"shape \(4,\), but those of Acrobot-v1 have \(6,\)"),
        (["three"], {"agent": "reinforce_8"}, "0 episodes to learn from, but a batch takes 8"),
        ([None], {}, "With no environment, a run needs Dataset.path"),
        (["three", "Munchausen.enabled = True"], {}, "a batch objective has none"),
        (["three", "Objective.imputed_return = 1"], {}, "no effect with these settings"),
        (["three", "ReplayBuffer.batch_size = 1"], {}, "nothing in this run reads"),
    ]:
        with pytest.raises(UserError, match=message):
            train(*arguments, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        ["gin/batch/backward_kl.gin", "gin/batch/atari.gin"],
        ["gin/m_dqn.gin", "gin/batch/offline.gin"],
    ],
)
def test_a_small_atari_dataset_trains(files):
    minari_format.write(
        Path("Breakout"), *new_datasets.at_random("Breakout", new_datasets.Amount(4, 0, None))
    )
    bindings = [*tiny_data.QUICK[:2], "Dataset.path = '{env}'", "Runner.evaluation_steps = 1"]
    bindings.append("Runner.max_steps_per_episode = 200")
    rows = logs.read_metrics(api.train(files, bindings, env="Breakout"))
    assert len(rows) == 2
    assert all(np.isfinite([row["loss"], row["eval_return"]]).all() for row in rows)
