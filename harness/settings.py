"""The settings of a run. A class is a gin name, and the defaults are Dopamine's for Atari."""

import dataclasses
from typing import Annotated, Any, Literal, Protocol, runtime_checkable

import optax
from msgspec import Meta

from harness.envs.atari import Atari
from harness.envs.names import Family
from harness.errors import SettingError
from harness.networks.torsos import NatureTorso, Torso
from harness.ranges import MAX_STEPS, Count, CountOrZero, Decay, Fraction, NonNegative, Positive
from harness.rules import combinations, weights
from harness.rules.heads import Head, ScalarHead
from harness.rules.objectives import Objective
from harness.rules.regularizers import Regularizer


@dataclasses.dataclass(frozen=True)
class Runner:
    num_iterations: Count = 200
    training_steps: Count = 250_000  # Agent steps per iteration, over all copies.
    evaluation_steps: CountOrZero = 0
    max_steps_per_episode: Count | None = None  # None is the environment's own limit.
    clip_rewards: bool = True  # To [−1, 1], for learning only.
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    label: Annotated[str, Meta(min_length=1, max_length=200)] | None = None


@dataclasses.dataclass(frozen=True)
class Environment:
    name: str = "Pong"
    num_envs: Annotated[int, Meta(ge=1, le=4096)] = 1


@dataclasses.dataclass(frozen=True)
class ReplayBuffer:
    max_capacity: Count = 1_000_000  # Frames, over all copies.
    batch_size: Annotated[int, Meta(ge=1, le=65_536)] = 32
    prioritized: bool = False


@runtime_checkable
class Optimizer(Protocol):
    """Any Optax gradient transformation."""

    def init(self, params: Any) -> Any: ...

    def update(self, grads: Any, state: Any, params: Any) -> tuple[Any, Any]: ...


@dataclasses.dataclass(frozen=True)
class Adam:
    learning_rate: Positive = 6.25e-5
    eps: Positive = 1.5e-4
    beta1: Decay = 0.9
    beta2: Decay = 0.999

    def init(self, params: Any) -> Any:
        return self._optax().init(params)

    def update(self, grads: Any, state: Any, params: Any) -> tuple[Any, Any]:
        return self._optax().update(grads, state, params)

    def _optax(self) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate, self.beta1, self.beta2, self.eps)


@dataclasses.dataclass(frozen=True)
class Agent:
    head: Head = ScalarHead()  # noqa: RUF009 (it is frozen)
    optimizer: Optimizer = Adam()
    gamma: Fraction = 0.99
    update_horizon: Annotated[int, Meta(ge=1, le=1000)] = 1
    double_dqn: bool = False
    stack_size: Annotated[int, Meta(ge=1, le=1000)] = 4
    min_replay_history: Count = 20_000  # This and the periods count agent steps.
    update_period: Count = 4
    target_update_period: Count = 8000
    acting: Literal["greedy", "sample"] = "greedy"
    epsilon_train: Fraction = 0.01
    epsilon_eval: Fraction = 0.001
    epsilon_decay_period: CountOrZero = 250_000


@dataclasses.dataclass(frozen=True)
class Network:
    torso: Torso = NatureTorso()  # noqa: RUF009 (it is frozen)
    hidden_units: Count = 512
    precision: Literal["float32", "bfloat16"] = "float32"  # Of the layers before the last.


@dataclasses.dataclass(frozen=True)
class PolicyNetwork:
    """The second network of explicit KL. It has the first one's torso and hidden layer."""

    fit: Literal["direct", "indirect"] = "indirect"


@dataclasses.dataclass(frozen=True)
class ActorCritic:
    num_critics: Annotated[int, Meta(ge=1, le=20)] = 2
    target_update_rate: Annotated[float, Meta(gt=0, le=1)] = 0.005  # Per update.
    actor_loss: Literal["reparameterized", "importance_sampling", "weighted_likelihood"] = (
        "reparameterized"
    )
    action_samples: Annotated[int, Meta(ge=2, le=1024)] = 16  # Unless reparameterized.
    tune_temperature: bool = True  # From Entropy.tau on.
    target_entropy: float | None = None  # None is −1 for each dimension.


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Fixed episodes to learn from, in place of the agent's own."""

    path: Annotated[str, Meta(min_length=1)] | None = None  # None plays a uniform policy.
    num_episodes: Annotated[int, Meta(ge=1, le=1_000_000)] = 50  # Of that policy.
    is_uniform: bool = False  # Stands in for probabilities that the file lacks.
    num_actions: Annotated[int, Meta(ge=1, le=10_000)] | None = None  # Of a CSV file.
    estimate_returns: bool = True
    held_out_share: Decay = 0.0  # The last episodes, kept for those estimates alone.


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    period_seconds: NonNegative = 600.0
    max_time_share: Annotated[float, Meta(gt=0, le=1)] = 0.02
    keep_final_replay: bool = True


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Everything that one run needs to know, checked as a whole."""

    runner: Runner
    environment: Environment
    family: Family
    own_step_limit: int  # What `max_steps_per_episode` is unless it is bound.
    atari: Atari | None
    agent: Agent
    network: Network
    regularizer: Regularizer
    policy_network: PolicyNetwork | None
    actor_critic: ActorCritic | None
    dataset: Dataset | None
    objective: Objective | None
    replay: ReplayBuffer
    checkpoints: Checkpoints

    @property
    def protocol(self) -> str:
        if self.dataset:
            return "offline"
        return "reference" if self.environment.num_envs == 1 else "fast"

    @property
    def max_policy_lag(self) -> int:
        """The most updates that an action misses because the copies act together."""
        copies = 1 if self.dataset else self.environment.num_envs
        return -(-(copies - 1) // self.agent.update_period)

    @property
    def frame_skip(self) -> int:
        return self.atari.frame_skip if self.atari else 1

    @property
    def total_steps(self) -> int:
        return self.runner.num_iterations * self.runner.training_steps

    def __post_init__(self) -> None:
        if self.total_steps > MAX_STEPS:
            raise SettingError(
                f"Runner.num_iterations × Runner.training_steps is {self.total_steps:,}, "
                f"over the limit of {MAX_STEPS:,} agent steps.",
                "Runner.num_iterations",
                "Runner.training_steps",
            )
        if not self.dataset:
            self._check_replay()
        if self.objective:
            combinations.check_objective(self.regularizer)
        else:
            self._check_regularizer()

    def _check_replay(self) -> None:
        runner, agent, copies = self.runner, self.agent, self.environment.num_envs
        if runner.training_steps % copies:
            raise SettingError(
                f"Runner.training_steps ({runner.training_steps}) must be a multiple of "
                f"Environment.num_envs ({copies}), because the copies step together.",
                "Runner.training_steps",
                "Environment.num_envs",
            )
        if agent.min_replay_history < (least := copies * agent.update_horizon):
            raise SettingError(
                f"Agent.min_replay_history must be at least {least}, or learning would start "
                f"before {copies} copies have played Agent.update_horizon steps each.",
                "Agent.min_replay_history",
                "Agent.update_horizon",
                "Environment.num_envs",
            )
        least = copies * 2 * (agent.stack_size + agent.update_horizon + 1)
        if self.replay.max_capacity < least:
            raise SettingError(
                f"ReplayBuffer.max_capacity must be at least {least}, to hold a stack and an "
                "n-step return for each copy.",
                "ReplayBuffer.max_capacity",
                "Environment.num_envs",
            )

    def _check_regularizer(self) -> None:
        regularizer = self.regularizer
        combinations.check_deep(regularizer)
        if self.agent.acting == "sample" and not (regularizer.has_entropy or regularizer.has_kl):
            raise SettingError(
                "Agent.acting = 'sample' needs Entropy.tau above 0, or the policy is greedy. "
                "Add --gin_files=gin/regularizers/entropy.gin.",
                "Agent.acting",
            )
        if self.agent.double_dqn and regularizer.has_memory:
            raise SettingError(
                "Agent.double_dqn chooses which value network gives the policy, but with KL or "
                "averaging the second network gives it.",
                "Agent.double_dqn",
            )
        if not self.actor_critic:
            return
        combinations.check_continuous(regularizer)
        is_a_start = regularizer.has_entropy and not weights.is_scheduled(regularizer.tau)
        if self.actor_critic.tune_temperature and not is_a_start:
            raise SettingError(
                "A tuned temperature starts from Entropy.tau, which must be one number above 0. "
                "For anything else, bind ActorCritic.tune_temperature = False.",
                "Entropy.tau",
                "ActorCritic.tune_temperature",
            )
