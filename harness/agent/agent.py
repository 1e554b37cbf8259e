"""An actor and a learner over one state. Both drivers call these functions."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from harness import settings
from harness.agent import schedule
from harness.agent.actor import Actor, ActorState
from harness.agent.learner import Learner, LearnerState
from harness.envs.step import Spec, Step
from harness.networks.value_network import Params, ValueNetwork
from harness.replay.buffer import Replay, ReplayState
from harness.rules.regularizers import Regularizer


class State(NamedTuple):
    """All that one run keeps on its device, random streams included. Runs share nothing."""

    params: Params
    actor: ActorState
    learner: LearnerState | None = None
    replay: ReplayState | None = None

    def with_frames(self, frames: Any) -> "State":
        """The frames are too large to be made and saved with the rest."""
        assert self.replay is not None
        return self._replace(replay=self.replay._replace(frames=frames))

    def with_counters_of(self, other: "State") -> "State":
        assert self.learner is not None
        assert other.learner is not None
        return self._replace(
            actor=self.actor._replace(steps=other.actor.steps),
            learner=self.learner._replace(updates=other.learner.updates),
        )


@dataclasses.dataclass(frozen=True)
class Agent:
    """Without a learner it only plays, as in evaluation."""

    actor: Actor
    learner: Learner | None = None
    clip_rewards: bool = False

    def init(self, weights_key: Array, actor_key: Array, learner_key: Array) -> State:
        actor = self.actor.init(actor_key)
        params = self.actor.network.initial_params(weights_key, actor.stack)
        if self.learner is None:
            return State(params, actor)
        learner = self.learner.init(learner_key, params)
        return State(params, actor, learner, self.learner.replay.init())

    def shapes(self) -> State:
        """The state's shapes and types, without its arrays."""
        key = jax.ShapeDtypeStruct((2,), jnp.uint32)
        return jax.eval_shape(self.init, key, key, key)

    def observe(
        self, params: Params, actor: ActorState, replay: ReplayState | None, step: Step
    ) -> tuple[ActorState, ReplayState | None]:
        """Stores what the last actions led to, and chooses the next."""
        if self.learner is not None and replay is not None:
            reward = jnp.clip(step.reward, -1, 1) if self.clip_rewards else step.reward
            replay = self.learner.replay.add(replay, actor.actions, step._replace(reward=reward))
        return self.actor.act(params, actor, step), replay

    def learn(
        self, count: int | Array, params: Params, state: LearnerState, replay: ReplayState
    ) -> tuple[Params, LearnerState, ReplayState]:
        """Samples and updates `count` times."""
        assert self.learner is not None
        update = self.learner.update
        if isinstance(count, int) and count == 1:
            return update(params, state, replay)
        return jax.lax.fori_loop(0, count, lambda _, parts: update(*parts), (params, state, replay))

    def updates_due(self, steps: schedule.Int) -> schedule.Int:
        return schedule.updates_due(self.learner.agent, steps) if self.learner else 0 * steps


def for_training(experiment: settings.Experiment, spec: Spec) -> Agent:
    agent, num_envs = experiment.agent, experiment.environment.num_envs
    actor = dataclasses.replace(
        for_evaluation(experiment, spec, num_envs).actor,
        epsilon=functools.partial(schedule.training_epsilon, agent),
    )
    replay = Replay(
        spec=spec,
        num_envs=num_envs,
        ring_size=experiment.replay.max_capacity // num_envs,
        stack_size=agent.stack_size,
        horizon=agent.update_horizon,
        gamma=agent.gamma,
        prioritized=experiment.replay.prioritized,
    )
    batch_size = experiment.replay.batch_size
    learner = Learner(agent, batch_size, actor.network, experiment.regularizer, replay)
    return Agent(actor, learner, experiment.runner.clip_rewards)


def for_evaluation(experiment: settings.Experiment, spec: Spec, num_envs: int) -> Agent:
    agent, network = experiment.agent, experiment.network
    actor = Actor(
        spec=spec,
        num_envs=num_envs,
        stack_size=agent.stack_size,
        network=ValueNetwork(network.torso, network.hidden_units, agent.head, spec.num_actions),
        regularizer=experiment.regularizer if agent.acting == "sample" else Regularizer(),
        epsilon=lambda steps: agent.epsilon_eval,
    )
    return Agent(actor)
