"""Value heads: what a network's outputs mean, and the loss that fits them to a backup.

Outputs have the shape [batch, actions, n], where n counts atoms, quantiles or draws.
"""

import abc
import dataclasses
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from msgspec import Meta

from harness.config.ranges import Count, Positive
from harness.errors import SettingError
from harness.rules.backup import Backup


class Draws(NamedTuple):
    """Quantile fractions [batch, n] at which to query a network, for heads that take them."""

    mean: Array | None = None
    online: Array | None = None
    target: Array | None = None


class Head(abc.ABC):
    """A head never sees a regularizer's settings, only the `Backup` that they produce."""

    @property
    def outputs_per_action(self) -> int:
        return 1

    @property
    def initializer(self) -> str:
        """How the published agent with this head draws its first weights."""
        return "variance_scaling"

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and highest value that it can learn, if it has any."""
        return None

    def draw(self, key: Array, batch_size: int) -> Draws:
        return Draws()

    @property
    def draws_fractions(self) -> bool:
        return jax.eval_shape(lambda: self.draw(jax.random.key(0), 1)).mean is not None

    def embed(self, fractions: Array) -> Array:
        """The network's input for each fraction. Only a head that draws fractions needs it."""
        raise NotImplementedError

    def mean(self, outputs: Array) -> Array:
        """Action values, [batch, actions]."""
        return outputs.mean(axis=-1)

    @abc.abstractmethod
    def losses(self, chosen_tm1: Array, outputs_t: Array, backup: Backup, draws: Draws) -> Array:
        """One loss per transition, for the online outputs [batch, n] of the action taken."""

    def metrics(self, outputs_t: Array, backup: Backup) -> dict[str, Array]:
        """By name, one number per transition, whose mean is logged."""
        return {}


@dataclasses.dataclass(frozen=True)
class ScalarHead(Head):
    """One value per action (DQN)."""

    loss: Literal["squared", "huber"] = "squared"
    """The loss on the difference from the target. The squared error has no factor ½."""

    @property
    def initializer(self) -> str:
        return "xavier_uniform"

    def losses(self, chosen_tm1: Array, outputs_t: Array, backup: Backup, draws: Draws) -> Array:
        error = (backup.expected(outputs_t) - chosen_tm1)[:, 0]
        return optax.huber_loss(error) if self.loss == "huber" else jnp.square(error)


@dataclasses.dataclass(frozen=True)
class CategoricalHead(Head):
    """Logits over evenly spaced returns (C51; Bellemare, Dabney and Munos, 2017)."""

    num_atoms: Annotated[int, Meta(ge=2)] = 51
    """How many evenly spaced returns, or atoms, the distribution has. For `HLGaussHead`, its
    bins."""
    vmin: float = -10.0
    """The lowest return that the head can represent."""
    vmax: float = 10.0
    """The highest return that the head can represent."""

    def __post_init__(self) -> None:
        if self.vmin >= self.vmax:
            raise SettingError(
                f"CategoricalHead.vmin ({self.vmin}) must be below vmax ({self.vmax}).",
                "CategoricalHead.vmin",
                "CategoricalHead.vmax",
            )

    @property
    def outputs_per_action(self) -> int:
        return self.num_atoms

    @property
    def bounds(self) -> tuple[float, float]:
        return self.vmin, self.vmax

    @property
    def support(self) -> Array:
        return jnp.linspace(self.vmin, self.vmax, self.num_atoms)

    def mean(self, outputs: Array) -> Array:
        return jnp.sum(jax.nn.softmax(outputs) * self.support, axis=-1)

    def target(self, logits_t: Array, backup: Backup) -> Array:
        """The π-mixture of each action's shifted atoms, projected once onto the support."""
        spacing = (self.vmax - self.vmin) / (self.num_atoms - 1)
        position = (backup.per_action(self.support) - self.vmin) / spacing
        position = jnp.clip(position, 0, self.num_atoms - 1)
        mass = backup.policy_t[:, :, None] * jax.nn.softmax(logits_t)
        # Each mass is split between the atom at or below its position, and the next one.
        below = jnp.minimum(position.astype(int), self.num_atoms - 2)
        upper_share, row = position - below, jnp.arange(len(mass))[:, None, None]
        target = jnp.zeros((len(mass), self.num_atoms), mass.dtype)
        target = target.at[row, below].add(mass * (1 - upper_share))
        return target.at[row, below + 1].add(mass * upper_share)

    def losses(self, chosen_tm1: Array, outputs_t: Array, backup: Backup, draws: Draws) -> Array:
        return optax.softmax_cross_entropy(chosen_tm1, self.target(outputs_t, backup))

    def metrics(self, outputs_t: Array, backup: Backup) -> dict[str, Array]:
        mass = backup.policy_t[:, :, None] * jax.nn.softmax(outputs_t)
        is_cut_off = self.is_outside(backup.per_action(self.support))
        return {"clipped_target_share": jnp.sum(mass * is_cut_off, axis=(1, 2))}

    def is_outside(self, values: Array) -> Array:
        slack = 1e-5 * (self.vmax - self.vmin)  # 1 + 0.99 × 100 may round to just past 100.
        return (values < self.vmin - slack) | (values > self.vmax + slack)


@dataclasses.dataclass(frozen=True)
class HLGaussHead(CategoricalHead):
    """Classifies the scalar target, spread as a Gaussian over bins (Farebrother et al., 2024).

    `num_atoms` counts the bins, which fill the range from `vmin` to `vmax`.
    """

    sigma: Positive = 0.75
    """The standard deviation of the Gaussian that spreads the target, in bin widths."""

    @property
    def edges(self) -> Array:
        return jnp.linspace(self.vmin, self.vmax, self.num_atoms + 1)

    @property
    def support(self) -> Array:
        return (self.edges[:-1] + self.edges[1:]) / 2

    def scalar_target(self, logits_t: Array, backup: Backup) -> Array:
        """The backup of the mean values, [batch, 1]."""
        return backup.expected(self.mean(logits_t)[..., None])

    def target(self, logits_t: Array, backup: Backup) -> Array:
        centre = self.scalar_target(logits_t, backup).clip(self.vmin, self.vmax)
        deviation = self.sigma * (self.vmax - self.vmin) / self.num_atoms
        masses = jnp.diff(jax.scipy.special.ndtr((self.edges - centre) / deviation))
        return masses / masses.sum(axis=-1, keepdims=True)

    def metrics(self, outputs_t: Array, backup: Backup) -> dict[str, Array]:
        return {
            "clipped_target_share": self.is_outside(self.scalar_target(outputs_t, backup)[:, 0])
        }


@dataclasses.dataclass(frozen=True)
class QuantileHead(Head):
    """Returns at fixed quantile midpoints (QR-DQN; Dabney et al., 2018)."""

    num_atoms: Count = 200
    """How many quantiles of the return are predicted."""
    kappa: Positive = 1.0
    """κ, the error at which the quantile Huber loss turns from quadratic to linear."""

    @property
    def outputs_per_action(self) -> int:
        return self.num_atoms

    def losses(self, chosen_tm1: Array, outputs_t: Array, backup: Backup, draws: Draws) -> Array:
        midpoints = (jnp.arange(self.num_atoms) + 0.5) / self.num_atoms
        return quantile_huber(chosen_tm1, midpoints, backup.expected(outputs_t), self.kappa)


@dataclasses.dataclass(frozen=True)
class ImplicitQuantileHead(Head):
    """Returns at quantile fractions drawn anew for each use (IQN; Dabney et al., 2018)."""

    num_tau_samples: Count = 64
    """N, the quantiles drawn for the online network in the loss."""
    num_tau_prime_samples: Count = 64
    """N′, the quantiles drawn for the target in the loss."""
    num_quantile_samples: Count = 32
    """K, the quantiles drawn to estimate an action's mean value."""
    quantile_embedding_dim: Count = 64
    """How many cosine features encode a quantile's level for the network."""
    kappa: Positive = 1.0
    """κ, the error at which the quantile Huber loss turns from quadratic to linear."""

    def draw(self, key: Array, batch_size: int) -> Draws:
        counts = (self.num_quantile_samples, self.num_tau_samples, self.num_tau_prime_samples)
        keys = jax.random.split(key, len(counts))
        return Draws(*(jax.random.uniform(keys[i], (batch_size, n)) for i, n in enumerate(counts)))

    def embed(self, fractions: Array) -> Array:
        frequencies = jnp.pi * jnp.arange(1, self.quantile_embedding_dim + 1)
        return jnp.cos(fractions[..., None] * frequencies)

    def losses(self, chosen_tm1: Array, outputs_t: Array, backup: Backup, draws: Draws) -> Array:
        assert draws.online is not None
        return quantile_huber(chosen_tm1, draws.online, backup.expected(outputs_t), self.kappa)


def quantile_huber(quantiles: Array, fractions: Array, targets: Array, kappa: float) -> Array:
    """Σᵢ meanⱼ |τᵢ − 1[δᵢⱼ < 0]| Huber_κ(δᵢⱼ) / κ, where δᵢⱼ = targetⱼ − quantileᵢ."""
    errors = targets[:, None, :] - quantiles[:, :, None]
    weights = jnp.abs(fractions[..., None] - (errors < 0))
    return (weights * optax.huber_loss(errors, delta=kappa)).mean(axis=2).sum(axis=1) / kappa
