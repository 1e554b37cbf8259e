"""Gradient steps on whole episodes, for the batch off-policy objectives."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from harness.agent import schedule
from harness.agent.learner import Gradient, Learner, LearnerState
from harness.networks.value_network import Params, ValueNetwork
from harness.replay.buffer import ReplayState
from harness.rules import objectives
from harness.rules.backup import of_action
from harness.rules.objectives import Objective
from harness.rules.regularizers import Regularizer

MAX_CHUNK_SIZE = 256


class Chunk(NamedTuple):
    """Some steps of a batch. Its episodes lie end to end, so only the last chunk has padding."""

    is_real: Array
    slot: Array  # The episode's place in the batch.
    time: Array
    observations: Array
    actions: Array
    rewards: Array
    probabilities: Array
    returns: Array
    baselines: Array

    def sums_so_far(self, values: Array, earlier: Array) -> tuple[Array, Array]:
        """Running sums within each episode, and their totals for the next chunk to go on from."""
        values = jnp.where(self.is_real, values, 0)
        is_past = (self.slot[:, None] == self.slot) & (self.time[:, None] >= self.time)
        running = earlier[self.slot] + jnp.sum(is_past * values, axis=1)
        return running, earlier.at[self.slot].add(values)


class Sums(NamedTuple):
    """For each episode of the batch, over the chunks so far."""

    log_rho: Array
    paid: Array  # Σ γᵘ ρᵤ rᵤ


@dataclasses.dataclass(frozen=True)
class ObjectiveLearner(Learner):
    """A batch is `batch_size` different episodes. One program serves any lengths."""

    objective: Objective
    network: ValueNetwork
    regularizer: Regularizer
    chunk_size: int

    def gradient(
        self, params: Params, target_params: Params, replay: ReplayState, key: Array, step: Array
    ) -> Gradient:
        episodes = self._draw(replay, key)
        everyone = jnp.ones(self.batch_size, bool)
        total = self.summed_gradient(params, target_params, replay, episodes, everyone, step)
        loss, grads = optax.tree.scale(1 / self.batch_size, total)
        return Gradient(grads, loss, loss, replay)

    def summed_gradient(
        self,
        params: Params,
        target_params: Params,
        replay: ReplayState,
        episodes: Array,
        counted: Array,
        step: Array,
    ) -> tuple[Array, Params]:
        """The loss and gradient of the counted episodes. The others still give the baseline."""
        assert replay.episodes is not None
        lengths = replay.episodes.lengths[episodes] * counted
        count, no_sums = -(-lengths.sum() // self.chunk_size), Sums(*jnp.zeros((2, len(episodes))))

        def over_chunks(function: Callable[[Chunk, Any], Any], start: Any) -> Any:
            def body(index: Array, carry: Any) -> Any:
                return function(self._chunk(replay, episodes, lengths, index), carry)

            return jax.lax.fori_loop(0, count, body, start)

        def weigh(chunk: Chunk, sums: Sums) -> Sums:
            return self._weights(self._values(params, chunk), chunk, sums)[2]

        # A step's share of the per-decision gradient depends on the rest of its episode.
        needs_totals = self.objective.kind == "per_decision_reinforce"
        totals = over_chunks(weigh, no_sums) if needs_totals else no_sums

        def add(chunk: Chunk, carry: tuple[Any, Sums]) -> tuple[Any, Sums]:
            (loss, sums), grads = jax.value_and_grad(self._loss, has_aux=True)(
                params, target_params, chunk, carry[1], totals, step
            )
            return optax.tree.add(carry[0], (loss, grads)), sums

        return over_chunks(add, ((jnp.zeros(()), optax.tree.zeros_like(params)), no_sums))[0]

    def _loss(
        self, params: Params, frozen: Params, chunk: Chunk, sums: Sums, totals: Sums, step: Array
    ) -> tuple[Array, Sums]:
        objective, q = self.objective, self._values(params, chunk)
        returns, log_policy = chunk.returns - chunk.baselines, jax.nn.log_softmax(q)
        if objective.is_kl:
            estimates = objective.estimates(q, chunk.actions, returns, chunk.probabilities)
            losses = objective.divergences(q, estimates)
        else:
            if objective.is_weighted:
                rho, paid_before, sums = self._weights(jax.lax.stop_gradient(q), chunk, sums)
                returns = rho * returns
            if objective.kind == "per_decision_reinforce":
                expected = self.agent.gamma**chunk.time * rho * chunk.baselines
                returns = totals.paid[chunk.slot] - paid_before - expected
            losses = -returns * of_action(log_policy, chunk.actions)

        regularizer = self.regularizer.at(step)
        if regularizer.has_entropy or regularizer.has_kl:
            choice = regularizer.given(log_policy)
            log_previous = jax.nn.log_softmax(self._values(frozen, chunk))
            losses -= jnp.sum(choice.policy * regularizer.full_shift(choice, log_previous), axis=-1)
        return jnp.sum(losses, where=chunk.is_real), sums

    def _weights(self, q: Array, chunk: Chunk, sums: Sums) -> tuple[Array, Array, Sums]:
        """ρₜ, and Σ γᵘ ρᵤ rᵤ over the steps before t."""
        log_ratios = of_action(jax.nn.log_softmax(q), chunk.actions) - jnp.log(chunk.probabilities)
        log_rho, log_rho_sums = chunk.sums_so_far(log_ratios, sums.log_rho)
        rho = self.objective.weights(log_rho)
        payments = self.agent.gamma**chunk.time * rho * chunk.rewards
        paid, paid_sums = chunk.sums_so_far(payments, sums.paid)
        return rho, paid - payments, Sums(log_rho_sums, paid_sums)

    def _values(self, params: Params, chunk: Chunk) -> Array:
        return self.network.outputs(params, chunk.observations, None)[0][..., 0]

    def _chunk(self, replay: ReplayState, episodes: Array, lengths: Array, index: Array) -> Chunk:
        assert replay.episodes is not None
        columns, ends = replay.episodes, jnp.cumsum(lengths)
        places = index * self.chunk_size + jnp.arange(self.chunk_size)
        is_real = places < ends[-1]
        places = jnp.minimum(places, ends[-1] - 1)
        slot = jnp.searchsorted(ends, places, side="right", method="compare_all")
        time = places - (ends - lengths)[slot]
        # A row holds the action that led to it, so a step's own are in the row after its frame.
        peers = columns.starts[episodes] + time[:, None] + 1
        rows = of_action(peers, slot)
        is_peer = (time[:, None] < columns.lengths[episodes]) & (episodes != episodes[slot, None])
        return Chunk(
            is_real=is_real,
            slot=slot,
            time=time,
            observations=self.replay.stack(replay, jnp.zeros_like(rows), rows - 1),
            actions=replay.actions[rows],
            rewards=replay.rewards[rows],
            probabilities=columns.probabilities[rows],
            returns=columns.returns[rows],
            baselines=objectives.baselines(
                columns.returns[peers], is_peer & self.objective.baseline
            ),
        )

    def _draw(self, replay: ReplayState, key: Array) -> Array:
        """Floyd's algorithm, whose cost does not grow with the number of episodes."""
        assert replay.episodes is not None
        tops = len(replay.episodes.lengths) - self.batch_size + jnp.arange(self.batch_size)
        draws = jax.random.randint(key, tops.shape, 0, tops + 1)

        def take(i: Array, taken: Array) -> Array:
            return taken.at[i].set(jnp.where((taken == draws[i]).any(), tops[i], draws[i]))

        return jax.lax.fori_loop(0, self.batch_size, take, jnp.full_like(draws, -1))

    def diagnose(
        self, params: Params, state: LearnerState, replay: ReplayState
    ) -> dict[str, Array]:
        """Adds the variance of one episode's gradient across episodes, summed over the weights."""
        assert replay.episodes is not None
        key, available = self.diagnosis_key(state), len(replay.episodes.lengths)
        chosen = jax.random.permutation(key, available)[: self.objective.variance_episodes]
        step = schedule.step_of_update(self.agent, state.updates)

        def welford(i: Array, carry: tuple[Params, Array]) -> tuple[Params, Array]:
            batch = self._draw(replay, jax.random.fold_in(key, i))
            is_own = batch == chosen[i]
            place = jnp.where(
                is_own.any(),
                is_own.argmax(),
                jax.random.randint(jax.random.fold_in(key, -1 - i), (), 0, len(batch)),
            )
            batch, counted = batch.at[place].set(chosen[i]), jnp.arange(len(batch)) == place
            _, grads = self.summed_gradient(
                params, state.target_params, replay, batch, counted, step
            )
            mean, squares = carry
            change = optax.tree.sub(grads, mean)
            squares += optax.tree.norm(change, squared=True) * i / (i + 1)
            return optax.tree.add_scale(mean, 1 / (i + 1), change), squares

        start = optax.tree.zeros_like(params), jnp.zeros(())
        _, squares = jax.lax.fori_loop(0, len(chosen), welford, start)
        variance = squares / jnp.float32(len(chosen) - 1)
        return {**super().diagnose(params, state, replay), "gradient_variance": variance}
