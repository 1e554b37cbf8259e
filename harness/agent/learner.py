"""One gradient step toward the regularized backup, for any head."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from harness import settings
from harness.agent import schedule
from harness.networks.value_network import Params, ValueNetwork
from harness.replay.buffer import Batch, Replay, ReplayState
from harness.rules.backup import of_action, regularized_backup
from harness.rules.regularizers import Regularizer

NEVER = -1


class LearnerState(NamedTuple):
    target_params: Params
    optimizer_state: Any
    key: Array
    updates: Array
    refreshes: Array
    loss_sum: Array  # Over this iteration: the sum, and the rounding error that it has lost.
    diverged_at: Array  # The agent step of the first loss that was not finite, or NEVER.


@dataclasses.dataclass(frozen=True)
class Learner:
    agent: settings.Agent
    batch_size: int
    network: ValueNetwork
    regularizer: Regularizer
    replay: Replay

    def init(self, key: Array, params: Params) -> LearnerState:
        return LearnerState(
            target_params=jax.tree.map(jnp.copy, params),
            optimizer_state=self.agent.optimizer.init(params),
            key=key,
            updates=jnp.zeros((), jnp.int32),
            refreshes=jnp.zeros((), jnp.int32),
            loss_sum=jnp.zeros(2, jnp.float32),
            diverged_at=jnp.full((), NEVER, jnp.int32),
        )

    def loss(
        self, params: Params, target_params: Params, batch: Batch, key: Array
    ) -> tuple[Array, Array]:
        """The weighted mean loss, and the loss of each transition."""
        network, head = self.network, self.network.head
        draws = head.draw(key, len(batch.a_tm1))

        # The compiler drops each of these passes whose result the backup does not use.
        [for_bonus] = network.outputs(target_params, batch.s_tm1, draws.mean)
        for_policy, outputs_t = network.outputs(target_params, batch.s_t, draws.mean, draws.target)
        if self.agent.double_dqn:
            [for_policy] = network.outputs(jax.lax.stop_gradient(params), batch.s_t, draws.mean)
        backup = regularized_backup(
            self.regularizer,
            q_tm1=head.mean(for_bonus),
            a_tm1=batch.a_tm1,
            r_t=batch.r_t,
            discount_t=batch.discount_t,
            q_t=head.mean(for_policy),
        )

        [outputs_tm1] = network.outputs(params, batch.s_tm1, draws.online)
        losses = head.losses(of_action(outputs_tm1, batch.a_tm1), outputs_t, backup, draws)
        return jnp.mean(batch.weights * losses), losses

    def update(
        self, params: Params, state: LearnerState, replay: ReplayState
    ) -> tuple[Params, LearnerState, ReplayState]:
        sample_key, draw_key = jax.random.split(jax.random.fold_in(state.key, state.updates))
        batch = self.replay.sample(replay, sample_key, self.batch_size)
        (loss, losses), grads = jax.value_and_grad(self.loss, has_aux=True)(
            params, state.target_params, batch, draw_key
        )
        changes, optimizer_state = self.agent.optimizer.update(grads, state.optimizer_state, params)
        params = optax.apply_updates(params, changes)

        refresh = schedule.refresh_follows(self.agent, state.updates)
        diverged = (state.diverged_at == NEVER) & ~jnp.isfinite(loss)
        step = schedule.step_of_update(self.agent, state.updates)
        state = state._replace(
            target_params=_choose(refresh, params, state.target_params),
            optimizer_state=optimizer_state,
            updates=state.updates + 1,
            refreshes=state.refreshes + refresh,
            loss_sum=_kahan_add(state.loss_sum, loss),
            diverged_at=jnp.where(diverged, step, state.diverged_at),
        )
        return params, state, self.replay.reprioritize(replay, batch, losses)


def _choose(condition: Array, new: Params, old: Params) -> Params:
    """A branch saves a CPU a pass over the weights, but would make the host wait for a GPU."""
    if jax.default_backend() == "cpu":
        return jax.lax.cond(condition, lambda: new, lambda: old)
    return optax.tree.where(condition, new, old)


def _kahan_add(total: Array, value: Array) -> Array:
    """A plain float32 sum of millions of losses would stop growing."""
    corrected = value + total[1]
    new_sum = total[0] + corrected
    return jnp.stack([new_sum, corrected - (new_sum - total[0])])
