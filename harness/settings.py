"""The settings of a run. A class is a gin name, and the defaults are Dopamine's for Atari."""

import dataclasses
from typing import Annotated, Literal

from msgspec import Meta

from harness.networks.torsos import NatureTorso, Torso
from harness.ranges import Count, CountOrZero, Decay, Fraction, NonNegative, Positive
from harness.rules.heads import Head, ScalarHead
from harness.rules.optimizers import Adam, Optimizer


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


@dataclasses.dataclass(frozen=True)
class Agent:
    head: Head = ScalarHead()  # noqa: RUF009 (it is frozen)
    optimizer: Optimizer = Adam()  # noqa: RUF009 (it is frozen)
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
    epsilon_decay_period: CountOrZero | None = 250_000


@dataclasses.dataclass(frozen=True)
class Network:
    torso: Torso = NatureTorso()  # noqa: RUF009 (it is frozen)
    hidden_units: Count = 512
    precision: Literal["float32", "bfloat16"] = "float32"
    initializer: Literal["xavier_uniform", "variance_scaling"] | None = None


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
    status_seconds: Positive = 5.0
