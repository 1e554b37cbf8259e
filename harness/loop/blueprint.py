"""The traced programs of a run, which serve any seed and any game with the same spaces."""

import contextlib

import jax

from harness import device, seeds, trees
from harness.agent import agent, building
from harness.envs.atari import MOST_ACTIONS, frames_spec
from harness.envs.names import Family
from harness.envs.step import Spec
from harness.footprint import Footprint
from harness.loop.evaluation import Evaluator
from harness.loop.program import Program
from harness.loop.setup import Env, make_driver, make_env
from harness.settings import Experiment

PIXEL_COMPRESSION = 20  # Atari frames shrink about 25 to 1 on disk.


class Blueprint:
    """Building one traces everything, which finds the faults that settings can have."""

    def __init__(self, experiment: Experiment, env: Env) -> None:
        trained = building.for_training(experiment, env.spec)
        assert trained.learner is not None
        self.replay, self.shapes = trained.learner.replay, trained.shapes()
        assert self.shapes.replay is not None
        self.driver = make_driver(trained, env, self.shapes)
        self.evaluator = Evaluator(experiment, env) if experiment.runner.evaluation_steps else None
        params, _, learner, replay = self.shapes
        self.diagnose = Program(
            trained.learner.diagnose, params, learner, replay, donate=(), replay=None
        )
        self._init = jax.jit(lambda keys: trained.init(*keys).with_frames(None))
        self._allocate_frames = device.frame_allocator(self.shapes.replay.frames)

    def initial_state(self, seed: int) -> agent.State:
        replay_bytes = trees.size_in_bytes(self.shapes.replay)
        device.require_memory(replay_bytes, trees.size_in_bytes(self.shapes) - replay_bytes)
        state: agent.State = self._init(seeds.agent_keys(seed))
        return state.with_frames(self._allocate_frames())


def footprint(experiment: Experiment) -> Footprint:
    """Found without allocating anything. All Atari games get that of the largest."""
    if experiment.atari:
        return _footprint(experiment, frames_spec(MOST_ACTIONS))
    with contextlib.closing(make_env(experiment, 1)) as env:
        return _footprint(experiment, env.spec)


def _footprint(experiment: Experiment, spec: Spec) -> Footprint:
    shapes = building.for_training(experiment, spec).shapes()
    assert shapes.replay is not None
    frames = trees.size_in_bytes(shapes.replay.frames)
    saved_frames = frames * min(1, experiment.total_steps / experiment.replay.max_capacity)
    if spec.frame_dtype.itemsize == 1:
        saved_frames /= PIXEL_COMPRESSION
    memory = trees.size_in_bytes(shapes)
    weights = sum(leaf.size for leaf in jax.tree.leaves(shapes.params))
    return Footprint(
        memory,
        disk=int(2 * (memory - frames) + saved_frames),
        weights=weights if experiment.family == Family.GYMNAX else None,
    )
