import imageio_ffmpeg
import numpy as np
import pytest
from tiny_runs import contents, train

from harness import api
from harness.errors import UserError


@pytest.mark.thorough
def test_action_values_and_policy(tmp_path):
    folder = train(tmp_path / "run", "Entropy.tau = 0.5", agent="m_iqn")
    before, run = contents(folder), api.load(folder)
    observations = np.random.default_rng(0).normal(size=(40, 2))
    q = run.action_values(observations)
    assert (q.shape, run.observation_shape, run.agent_steps) == ((40, 3), (2, 1), 360)
    np.testing.assert_allclose(run.action_values(observations[35]), q[35], atol=1e-6)
    np.testing.assert_array_equal(run.action_values(observations[..., None]), q)
    weights = np.exp(q / 0.5)
    np.testing.assert_allclose(run.policy(observations).T, weights.T / weights.sum(1), atol=1e-6)
    with pytest.raises(UserError, match=r"shape \(2, 1\), got \(5,\)"):
        run.action_values(np.zeros(5))

    assert run.evaluate(7) == run.evaluate(7) != run.evaluate(7, seed=1)
    assert contents(folder) == before


@pytest.mark.thorough
def test_loaded_values_are_the_ones_that_were_learned(tmp_path):
    """Two steps paying 1 each, and then the end: q is 1 + γ and then 1."""
    bindings = ["Scripted.lengths = (2,)", "Agent.gamma = 0.5", "Runner.training_steps = 2000"]
    bindings += ["Environment.num_envs = 20", "Agent.epsilon_train = 1", "Agent.update_period = 1"]
    run = api.load(
        train(tmp_path / "run", *bindings, "ReplayBuffer.max_capacity = 9000", env="Scripted-v0")
    )
    q = run.action_values([[0, 30, 0], [0, 30, 1]])
    np.testing.assert_allclose(q, [[1.5, 1.5], [1, 1]], atol=0.15)


@pytest.mark.filterwarnings("ignore:os.fork")  # From reading the video back.
@pytest.mark.parametrize(
    ("env", "name", "size"),
    [
        ("Pong", "a b.mp4", (160, 210)),
        ("Breakout-MinAtar", "a.GIF", (240, 240)),
        ("CartPole-v1", "a.mp4", (600, 400)),
        ("Walk-v0", "a.mp4", (16, 16)),
    ],
)
@pytest.mark.thorough
def test_a_video_shows_the_first_episode(env, name, size, tmp_path):
    brief = ("Runner.max_steps_per_episode = 4", "Runner.training_steps = 2")
    run = api.load(train(tmp_path / "run", *brief, env=env))
    run.evaluate(2, seed=1, video=name)
    about, *pictures = imageio_ffmpeg.read_frames(name)
    assert about["size"] == size
    assert len(pictures) == 4
    assert pictures[0] != pictures[-1]


@pytest.mark.thorough
def test_bad_requests(tmp_path):
    with pytest.raises(UserError, match="not a run folder"):
        api.load(tmp_path)
    run = api.load(train(tmp_path / "run", env="Scripted-v0"))
    for options, message in [
        ({"episodes": 0}, "1 to 1,000,000 episodes"),
        ({"video": "a.txt"}, r"must end in \.mp4"),
        ({"video": "absent/a.mp4"}, "no folder absent"),
        ({"video": "a.mp4"}, "cannot be filmed"),
    ]:
        with pytest.raises(UserError, match=message):
            run.evaluate(**options)
