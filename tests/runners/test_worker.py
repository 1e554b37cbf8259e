import threading
from pathlib import Path

import jax
import numpy as np
import pytest
import tiny_runs
from tiny_suites import plan, work, write_launch
from user_module import Crash

from analysis import api as analysis
from harness import api
from harness.config import load
from harness.errors import UserError
from harness.host import device, machine
from harness.storage import locks, record
from harness.storage.checkpoints import CheckpointStore
from harness.train import on_device, programs
from harness.train.on_host import Team
from harness.train.online import OnlineRun
from harness.train.players import AgentRoutine
from runners import run_state
from runners.plan import Request, make


def states(launch):
    return [run_state.look(path).state for path in launch.runs]


@pytest.mark.thorough
def test_packed_runs_equal_lone_ones_and_share_their_programs(tmp_path, monkeypatch):
    built, build = [], AgentRoutine.__init__
    monkeypatch.setattr(AgentRoutine, "__init__", lambda *a: built.append(1) or build(*a))
    bindings = ["Runner.evaluation_steps = 20"]
    planned = plan(tmp_path, *bindings, seeds="0-1", sweeps=["shaped.scale=1,3"])
    launch = write_launch(tmp_path, planned)
    built.clear()
    work(launch, slots=3)
    # To train and to evaluate, for each value of the user's binding, and not for each seed.
    assert len(built) == 4
    for scale in (1, 3):
        lone = tiny_runs.train(
            tmp_path / f"lone{scale}", *bindings, f"shaped.scale={scale}", seed=1
        )
        tiny_runs.assert_same_run(lone, tmp_path / f"dqn+shaped.scale={scale}/Walk-v0/seed1")


@pytest.mark.thorough
def test_two_workers_never_take_the_same_run(tmp_path, monkeypatch):
    assemble, one_at_a_time = load.assemble, threading.RLock()

    def assemble_alone(*arguments, **options):
        with one_at_a_time:  # Real workers are processes. Two threads cannot parse code at once.
            return assemble(*arguments, **options)

    monkeypatch.setattr(load, "assemble", assemble_alone)
    launch = write_launch(tmp_path, plan(tmp_path, seeds="0-7"))
    workers = [threading.Thread(target=work, args=(launch, 2)) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert states(launch) == ["done"] * 8
    assert [(path / "log.txt").read_text().count("--- ") for path in launch.runs] == [1] * 8


@pytest.mark.thorough
def test_a_crash_is_retried_a_divergence_is_not_and_the_rest_go_on(tmp_path):
    sweeps = ["Troubled.fault='raise','nan',None"]
    planned = plan(tmp_path, envs=["Troubled-v0"], sweeps=sweeps)
    launch = write_launch(tmp_path, planned, retries=1)
    work(launch, slots=3)
    crashed, diverged, sound = map(run_state.look, launch.runs)
    assert (crashed.state, crashed.crashes) == ("failed", 2)
    assert crashed.error == "RuntimeError: the environment broke"
    assert Path(crashed.log).read_text().count("Traceback") == 2
    assert (diverged.state, diverged.crashes) == ("failed", 1)
    assert "not finite at agent step" in diverged.error
    assert sound.state == "done"
    assert states(write_launch(tmp_path, planned)) == ["waiting", "failed", "done"]


def fail_with(message):
    def fail(*arguments):
        raise jax.errors.JaxRuntimeError(message)

    return fail


OUT_OF_MEMORY = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 7056000000 bytes."


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("broken", "ILLEGAL_ADDRESS"), ("full", "GB free"), ("crowded", "ran out of memory")],
)
def test_runs_are_not_charged_for_a_faulty_device(tmp_path, monkeypatch, fault, cause):
    launch = write_launch(tmp_path, plan(tmp_path, seeds="0-2"), retries=0)
    with monkeypatch.context() as patch:
        if fault == "broken":
            patch.setattr(Team, "act", fail_with("CUDA_ERROR_ILLEGAL_ADDRESS"))
            patch.setattr(device, "works", lambda: False)
        elif fault == "full":
            patch.setattr(machine, "available_memory", lambda: 1)
        else:
            patch.setattr(Team, "act", fail_with(OUT_OF_MEMORY))
            patch.setattr(device, "is_crowded", lambda: True)
        work(launch, slots=2)
    first, *others = launch.runs
    assert cause in (first / "log.txt").read_text()
    assert not any((path / "log.txt").exists() for path in others)  # The worker gave up.
    assert [run_state.look(path).crashes for path in launch.runs] == [0] * 3
    assert states(launch) == ["waiting"] * 3


@pytest.mark.thorough
def test_a_worker_that_runs_out_of_memory_takes_fewer_runs(tmp_path, monkeypatch):
    launch, learn = write_launch(tmp_path, plan(tmp_path, seeds="0-2"), retries=0), Team.learn

    def with_room_for_two(team, counts):
        (fail_with(OUT_OF_MEMORY) if len(counts) > 2 else learn)(team, counts)

    monkeypatch.setattr(programs, "sharing", lambda members: [list(members)])
    monkeypatch.setattr(Team, "learn", with_room_for_two)
    work(launch, slots=3)
    assert states(launch) == ["done"] * 3


def test_a_run_that_is_too_large_for_a_device_of_its_own_fails(tmp_path, monkeypatch):
    launch = write_launch(tmp_path, plan(tmp_path), retries=0)
    monkeypatch.setattr(Team, "learn", fail_with(OUT_OF_MEMORY))
    work(launch)
    [run] = map(run_state.look, launch.runs)
    assert (run.state, "ran out of memory" in run.error) == ("failed", True)


@pytest.mark.thorough
def test_of_the_runs_in_a_program_that_fails_only_the_one_at_fault_does(tmp_path, monkeypatch):
    planned = plan(tmp_path, sweeps=["Agent.gamma=0.5,0.9"])
    launch, learn = write_launch(tmp_path, planned, retries=0), Team.learn

    def learn_unless_doomed(team, counts):
        is_doomed = any(routine.schedule.gamma == 0.5 for routine in team._routines)
        (fail_with("a user's callback raised") if is_doomed else learn)(team, counts)

    monkeypatch.setattr(Team, "learn", learn_unless_doomed)
    work(launch, slots=2)
    assert states(launch) == ["failed", "done"]


@pytest.mark.thorough
def test_a_run_gives_its_memory_back_before_the_next_one_starts(tmp_path, monkeypatch):
    sweeps, replays, build = ["Troubled.fault='raise',None,'nan'"], [], OnlineRun.build
    planned = plan(tmp_path, "ReplayBuffer.max_capacity = 173", envs=["Troubled-v0"], sweeps=sweeps)

    def count_and_build(run):
        replays.append(sum(array.shape == (173, 2) for array in jax.live_arrays()))
        build(run)

    monkeypatch.setattr(OnlineRun, "build", count_and_build)
    work(write_launch(tmp_path, planned, retries=1))
    assert replays == [0] * 4


def test_of_two_launches_with_other_settings_only_one_counts(tmp_path):
    plans = [plan(tmp_path, f"Agent.gamma = {gamma}") for gamma in (0.5, 0.9)]
    earlier, later = (write_launch(tmp_path, planned) for planned in plans)
    work(earlier)
    work(later)
    [(path, group)] = earlier.runs.items()
    assert record.read(path).settings["Agent.gamma"] == "0.9"
    assert "other settings" in run_state.look(path, group).error
    with pytest.raises(UserError, match=r"0\.9 there, 0\.5 now"):
        write_launch(tmp_path, plans[0])


def test_crashes_count_only_while_there_is_no_new_checkpoint(tmp_path):
    run_state.write_attempts(tmp_path, run_state.Attempts(retries=2, crashes=3))
    assert run_state.read_attempts(tmp_path).gave_up
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/step-0000000100.npz").touch()
    assert run_state.read_attempts(tmp_path).crashes == 1


@pytest.mark.thorough
def test_status_and_report_name_the_runs_that_have_not_finished(tmp_path):
    launch = write_launch(tmp_path, plan(tmp_path, seeds="0-3"))
    done, stale, running, waiting = launch.runs
    tiny_runs.train(done)
    with pytest.raises(Crash):
        tiny_runs.train(stale, seed=1, faults={200: "crash"})
    with locks.acquire(running / ".lock"):
        assert states(launch) == ["done", "stale", "running", "waiting"]
    notes = "\n".join(analysis.compare(tmp_path).notes.text)
    assert "dqn on Walk-v0, seed 3 (planned, but not begun)" in notes
    assert "shown as" not in notes

    (waiting / "planned.json").write_text("{")
    assert "planned.json is damaged" in run_state.look(waiting).error
    longer = write_launch(tmp_path, plan(tmp_path, "Runner.num_iterations = 4", seeds="0"))
    assert states(longer) == ["waiting"]
    work(longer)
    assert (states(longer), record.read(done).agent_steps) == (["done"], 480)


def test_time_left_is_that_of_the_whole_or_of_the_slowest_run():
    def run(state, steps, speed=None):
        left = (1000 - steps) / speed if speed else None
        return run_state.RunStatus("", state, None, None, None, steps, 1000, speed, left)

    fast, slow, waiting = run("running", 0, 99), run("running", 500, 1), run("waiting", 0)
    assert run_state.summarise([fast, waiting, run("failed", 0)]).seconds_left == 20
    assert run_state.summarise([fast, slow, waiting]).seconds_left == 500
    assert run_state.summarise([waiting]).seconds_left is None


class TestSeedsInOneCall:
    def train(self, folder, chosen, *bindings, **options):
        planned = plan(folder, *bindings, envs=["CartPole-v1"], seeds=chosen)
        work(write_launch(folder, planned, **options))
        return folder / "dqn/CartPole-v1"

    @pytest.mark.thorough
    def test_by_default_a_seed_among_others_equals_a_lone_run(self, tmp_path):
        lone = tiny_runs.train(tmp_path / "b", env="CartPole-v1", seed=1)
        tiny_runs.assert_same_run(lone, self.train(tmp_path / "a", "0-3") / "seed1")

    @pytest.mark.thorough
    def test_one_update_under_vmap_matches_a_lone_run(self, tmp_path):
        one_update = ["Runner.num_iterations = 1", "Agent.min_replay_history = 120"]
        together = self.train(tmp_path / "a", "0-3", *one_update, seeds_per_call=2) / "seed1"
        lone = tiny_runs.train(tmp_path / "b", *one_update, env="CartPole-v1", seed=1)
        assert record.read(together).seeds_per_call == 2
        ours, theirs = (CheckpointStore(run).load_newest().arrays for run in (together, lone))
        assert ours["learner/updates"] == 1
        for name, array in theirs.items():
            np.testing.assert_allclose(ours[name], array, rtol=1e-5, atol=1e-7, err_msg=name)

    @pytest.mark.thorough
    def test_no_result_depends_on_the_neighbours_or_on_who_was_ahead(self, tmp_path, monkeypatch):
        first = self.train(tmp_path / "a", "1", seeds_per_call=2)
        # Seed 1 takes the other place, beside a run that is an iteration ahead and later a NaN.
        self.train(tmp_path / "b", "7", "Runner.num_iterations = 1", seeds_per_call=2)
        prepare = OnlineRun._prepare_slice

        def poison(run):
            if (run.experiment.runner.seed, run.training.steps) == (7, 240):
                state = run.training.state
                params = jax.tree.map(lambda x: x * np.nan, state.params)
                run.training.state = state._replace(params=params)
            prepare(run)

        monkeypatch.setattr(OnlineRun, "_prepare_slice", poison)
        second = self.train(tmp_path / "b", "7,1", seeds_per_call=2)
        tiny_runs.assert_same_run(first / "seed1", second / "seed1")
        assert "not finite at agent step 242" in run_state.look(second / "seed7").error

    @pytest.mark.thorough
    def test_offline_seeds_share_a_call_and_match_lone_runs(self, tmp_path, monkeypatch):
        bindings = ["Runner.num_iterations = 1", "Runner.training_steps = 20"]
        request = Request(["backward_kl"], seeds="0-1", gin_bindings=bindings)
        launch, widths = write_launch(tmp_path, make(request, tmp_path), seeds_per_call=2), set()
        stack = on_device._stack
        monkeypatch.setattr(
            on_device, "_stack", lambda x: widths.add(len(set(map(id, x)))) or stack(x)
        )
        work(launch)
        assert 2 in widths
        lone = api.train("gin/batch/backward_kl.gin", bindings, seed=1, base_dir="lone")
        ours, theirs = (api.load(run).params for run in (lone, list(launch.runs)[1]))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, theirs)
