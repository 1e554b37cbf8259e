"""The one loop, and the structure that speed on a GPU rests on, checked without a clock."""

import collections
import contextlib
import re
import threading
import traceback
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_runs import TINY, assert_same_run, command, tiny_config, train
from user_module import Walk

import harness.api
from harness.agents.value_model import ValueModel
from harness.config import settings
from harness.config.load import load
from harness.host import device
from harness.storage.checkpoints import CheckpointStore
from harness.storage.folder import RunFolder
from harness.storage.logs import read_metrics
from harness.train import loop, on_device, players, programs
from harness.train.runs import Seat

SMALL = ["Network.torso = @MLPTorso()", "MLPTorso.layer_sizes = (4,)", "Network.hidden_units = 8"]


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as resources:

        def start(config, seat=None, folder=None):
            run = loop.new_run(config, seat)
            path = folder or tmp_path / f"run{len(list(tmp_path.iterdir()))}"
            resources.enter_context(run.resources)
            run.start(resources.enter_context(contextlib.closing(RunFolder(path))))
            assert run.error is None
            return run

        yield start


def finish_iteration(*runs):
    last = runs[0].iteration
    loop.train(list(runs), lambda all_: loop.under_way(all_) * (runs[0].iteration == last))
    assert [run.error for run in runs] == [None] * len(runs)


@pytest.fixture
def compiled(monkeypatch):
    """Each program that is compiled, with counts of its calls and of the arrays that they send."""
    found, compile_ = [], programs.compiled

    def recording(*arguments, **options):
        program, counts = compile_(*arguments, **options), collections.Counter()

        def call(*given):
            counts["calls"] += 1
            counts["uploads"] += sum(not isinstance(x, jax.Array) for x in jax.tree.leaves(given))
            return program(*given)

        found.append((program, counts))
        return call

    monkeypatch.setattr(programs, "compiled", recording)
    return found


@pytest.mark.parametrize(
    "files",
    [
        ["gin/m_iqn.gin", "gin/smoke.gin"],
        ["gin/rainbow.gin", "gin/smoke.gin", "gin/fast.gin"],
        ["gin/m_qr_dqn.gin", "gin/envs/minatar.gin", "gin/smoke.gin"],
    ],
    ids=["reference", "fast", "compiled"],
)
@pytest.mark.thorough
def test_the_replay_is_never_copied_and_nothing_recompiles(files, start, caplog):
    fewer = ["Environment.num_envs = 8", "Agent.update_period = 4"] * ("gin/fast.gin" in files)
    run = start(load(files, [*SMALL, *fewer, "Runner.num_iterations = 4"]))
    address = run.training.state.replay.frames.unsafe_buffer_pointer()
    finish_iteration(run)
    finish_iteration(run)
    assert "copies the replay" not in caplog.text
    with jax.log_compiles():
        finish_iteration(run)
    assert "Compiling" not in caplog.text
    assert run.training.state.replay.frames.unsafe_buffer_pointer() == address
    assert np.isfinite(run.progress.rows[1]["loss"])


@pytest.mark.thorough
def test_what_unwritten_frames_hold_does_not_matter(start, monkeypatch):
    config, weights = load(["gin/rainbow.gin", "gin/smoke.gin"], SMALL), []
    for junk in (0, 201):
        monkeypatch.setattr(
            device, "frame_allocator", lambda like, x=junk: lambda: jnp.full_like(like, x)
        )
        finish_iteration(run := start(config))
        weights.append(jax.tree.map(np.array, run.training.state.params))
    np.testing.assert_equal(*weights)


def test_the_copy_check_notices_a_copy():
    frames = jax.ShapeDtypeStruct((100, 8, 8), jnp.uint8)

    def write(x):
        return x.at[3].set(1)

    def write_and_keep_the_old(x):
        return write(x), x

    def copies(function, **options):
        return programs.copies_any(jax.jit(function, **options).lower(frames).compile(), [frames])

    assert not copies(write, donate_argnums=0)
    assert copies(write)
    assert copies(write_and_keep_the_old, donate_argnums=0)


@pytest.mark.thorough
def test_an_update_does_not_copy_a_large_kernel(start, compiled):
    finish_iteration(
        start(tiny_config("MLPTorso.layer_sizes = (600,)", "Network.hidden_units = 400"))
    )
    _, (learning, _) = compiled
    text = learning.as_text()
    every_update = text[text.index("ENTRY") :]  # A refresh, which copies it, is a loop.
    assert "[400,600]" in every_update
    assert not re.search(r"\[400,600\]\S* copy\(", every_update)


@pytest.mark.parametrize("copies", [1, 8])
@pytest.mark.thorough
def test_on_a_gpu_a_tick_is_one_upload_one_call_to_act_and_one_to_learn_for_all(
    copies, start, compiled, monkeypatch
):
    monkeypatch.setattr(device, "is_cpu", lambda: False)
    seat, bindings = Seat(slots=3), [f"Environment.num_envs = {copies}", "Agent.epsilon_train = 1"]
    configs = [
        tiny_config(*bindings),
        tiny_config(*bindings, agent="m_dqn", env="Scripted-v0"),
        tiny_config(*bindings, "Runner.seed = 1"),
    ]
    runs = [start(config, seat) for config in configs]
    finish_iteration(*runs)
    for _, counts in compiled:
        counts.clear()
    finish_iteration(*runs)
    ticks = 120 // copies
    assert [counts for _, counts in compiled if counts] == [
        {"calls": ticks, "uploads": ticks},
        {"calls": min(ticks, 60), "uploads": 0},
    ]
    loop.train([*runs])
    loop.train([alone := start(configs[2], seat)])
    assert_close_runs(runs[2].folder.path, alone.folder.path)


@pytest.mark.thorough
def test_on_a_gpu_compiled_runs_share_a_program_and_learn_as_they_do_alone(start, monkeypatch):
    bindings = ["Agent.epsilon_train = 1", "Runner.num_iterations = 1"]
    configs = [tiny_config(*bindings, env=env) for env in ("CartPole-v1", "MountainCar-v0")]
    loop.train([alone := start(configs[1])])
    monkeypatch.setattr(device, "is_cpu", lambda: False)
    seat = Seat(slots=2, width=2)
    loop.train(runs := [start(config, seat) for config in configs])
    assert_close_runs(runs[1].folder.path, alone.folder.path)


@pytest.mark.thorough
def test_runs_of_every_kind_advance_together_and_equal_themselves_alone(start, tmp_path):
    """One is ahead and off the beat of the updates, and one breaks."""
    evaluated = ("Runner.evaluation_steps = 30", "Environment.num_envs = 3")
    configs = [
        tiny_config("Agent.update_period = 4"),
        tiny_config("Agent.update_period = 4", env="Scripted-v0", agent="m_c51"),
        tiny_config(*evaluated),
        tiny_config(*evaluated, "Runner.seed = 1"),
        load(["gin/sac.gin"], [b for b in TINY if "period" not in b], env="Reach-v0"),
        tiny_config(env="CartPole-v1"),
        tiny_config(env="Acrobot-v1", agent="m_dqn"),
        load(["gin/batch/backward_kl.gin"], ["Runner.num_iterations = 1"]),
        load(["gin/tabular.gin"], ["Runner.num_iterations = 40"]),
    ]
    seat = Seat(slots=10)
    ahead = start(configs[0], seat, tmp_path / "together0")
    ahead.training.pause = 43
    loop.train([ahead], lambda runs: runs * (ahead.training.steps < 43))
    others = [start(c, seat, tmp_path / f"together{i}") for i, c in enumerate(configs) if i]
    broken = start(tiny_config("Troubled.fault = 'raise'", env="Troubled-v0"), seat)
    loop.train([ahead, broken, *others])
    assert str(broken.error) == "the environment broke"
    for index, config in enumerate(configs):
        loop.train([alone := start(config, Seat(cache=seat.cache), tmp_path / f"alone{index}")])
        assert alone.error is None
        assert_same_run(tmp_path / f"together{index}", alone.folder.path)


def test_python_environments_step_at_the_same_time_each_in_one_thread(start, monkeypatch):
    meeting, threads, step = (
        threading.Barrier(2, timeout=20),
        collections.defaultdict(set),
        Walk.step,
    )

    def meet_and_step(env, action):
        threads[env].add(threading.get_ident())
        meeting.wait()
        return step(env, action)

    seat = Seat(cores=2, slots=2)
    runs = start(tiny_config(), seat), start(tiny_config("Runner.seed = 1"), seat)
    monkeypatch.setattr(Walk, "step", meet_and_step)
    finish_iteration(*runs)
    assert [len(own) for own in threads.values()] == [1, 1]


@pytest.mark.parametrize("env", ["Walk-v0", "CartPole-v1"])
@pytest.mark.thorough
def test_results_do_not_depend_on_how_time_is_sliced(env, start, monkeypatch):
    results, seat = [], Seat()
    for seconds in (0, 100):
        monkeypatch.setattr(players, "SLICE_SECONDS", seconds)
        run = start(tiny_config("Environment.num_envs = 3", env=env, agent="rainbow"), seat)
        finish_iteration(run)
        results.append((jax.tree.map(np.array, run.training.state), vars(run.progress)))
    np.testing.assert_equal(*results)


FAST = "Environment.num_envs = 8"


@pytest.mark.parametrize(
    ("agent", "env", "bindings"),
    [
        ("m_dqn", "Walk-v0", [FAST, "Agent.target_update_period = 48"]),
        ("m_iqn", "CartPole-v1", [FAST, "Agent.target_update_period = 48"]),
        ("m_c51", "Walk-v0", [FAST]),  # Refreshes fall in the middle of ticks.
        ("dqn", "Walk-v0", [FAST, "Agent.target_update_period = 48", "KL.enabled = True"]),
        ("dqn", "CartPole-v1", ["Agent.update_period = 4", "Runner.evaluation_steps = 1"]),
        ("dqn", "CartPole-v1", ["Agent.updates_per_period = 3", "Agent.target_update_rate = 0.5"]),
    ],
)
@pytest.mark.thorough
def test_the_programs_for_a_gpu_learn_what_those_for_a_cpu_do(agent, env, bindings, monkeypatch):
    # With random actions, rounding cannot lead to other data.
    bindings = [*bindings, "Agent.epsilon_train = 1", "Runner.num_iterations = 1"]
    bindings += ["Runner.training_steps = 200"]
    for_cpu = train("cpu", *bindings, agent=agent, env=env)
    monkeypatch.setattr(device, "is_cpu", lambda: False)
    assert_close_runs(for_cpu, train("gpu", *bindings, agent=agent, env=env))


@pytest.mark.thorough
def test_an_objective_learns_the_same_in_the_padded_chunks_of_a_gpu(monkeypatch):
    def run(folder):
        bindings = ["Runner.num_iterations = 1", "Runner.training_steps = 70"]
        bindings += ["Runner.evaluation_steps = 0", "Objective.baseline = True"]
        return harness.api.train(
            "gin/batch/per_decision_reinforce_8.gin", bindings, base_dir=folder
        )

    for_cpu = run("cpu")
    monkeypatch.setattr(device, "is_cpu", lambda: False)
    assert_close_runs(for_cpu, run("gpu"))


def assert_close_runs(one, other):
    ours, theirs = (CheckpointStore(run).load_newest().arrays for run in (one, other))
    assert ours["learner/updates"] > 40
    for name, array in theirs.items():
        if name != "learner/loss_sum":
            np.testing.assert_allclose(ours[name], array, rtol=1e-3, atol=2e-5, err_msg=name)
    assert read_metrics(one)[0]["loss"] == pytest.approx(read_metrics(other)[0]["loss"], rel=1e-4)


@given(
    st.integers(1, 12),
    st.integers(1, 12),
    st.integers(1, 90),
    st.integers(0, 40),
    st.integers(1, 200),
)
def test_a_gpus_calls_make_each_update_after_its_own_tick(copies, period, first, done, ticks):
    routine = players.Routine(programs.Cache())
    routine.copies = copies
    routine.schedule = settings.Agent(min_replay_history=first, update_period=period)
    branch = on_device._Branch(routine, 1, [], routine.updates_owed(done * copies, ticks))
    made = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "is_cpu", lambda: False)
        for [rounds], _ in on_device._calls([branch], ticks, 4 * routine.cycle):
            made += ([0] * (rounds.ticks - 1) + [rounds.updates]) * rounds.count
    steps = np.arange(done * copies, (done + ticks) * copies).reshape(ticks, copies) + 1
    assert made == ((steps % period == 0) & (steps >= first)).sum(axis=1).tolist()


@pytest.mark.parametrize("env", ["Walk-v0", "CartPole-v1"])
@pytest.mark.thorough
def test_without_jit_a_debugger_stops_in_the_loss_and_sees_values(env, monkeypatch):
    seen, losses = [], ValueModel.losses

    def breakpoint_(model, params, target_params, batch, *rest):
        stack = [Path(frame.filename) for frame in traceback.extract_stack()]
        depth = sum(file.is_relative_to(Path(harness.__file__).parent) for file in stack)
        seen.append((depth, np.array(batch.r_t)))
        return losses(model, params, target_params, batch, *rest)

    bindings = ["Runner.num_iterations = 1", "Runner.training_steps = 6"]
    bindings += ["Agent.min_replay_history = 4", "Agent.epsilon_train = 1"]
    [expected] = read_metrics(train("compiled", *bindings, env=env))
    monkeypatch.setattr(ValueModel, "losses", breakpoint_)
    with jax.disable_jit():
        [row] = read_metrics(train("eager", *bindings, env=env))
    assert (len(seen), row["loss"]) == (3, pytest.approx(expected["loss"], rel=1e-4))
    if env == "Walk-v0":  # Two updates, and then the iteration's metrics.
        assert seen[0][0] + 1 <= 7  # The command calls `api.train`, and the last frame the loss.


@pytest.mark.thorough
def test_a_cache_that_cannot_be_written_costs_one_line():
    Path("file").write_text("")
    code, output = command(
        "harness.run", "--gin_files=gin/tabular.gin", JAX_COMPILATION_CACHE_DIR="file/cache"
    )
    assert code == 0, output
    assert output.count("Warning") == output.count("will not be kept") == 1
