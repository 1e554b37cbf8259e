"""The losses again, from their formulas: float64, one transition at a time, and no JAX."""

import numpy as np


def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def policy_and_gap(q, tau):
    if tau == 0:
        best = q == q.max()
        return best / best.sum(), q - q.max()
    return softmax(q / tau), q - tau * np.logaddexp.reduce(q / tau)


def outputs(params, observation, num_actions, fractions=None):
    """[actions, n], for an MLP torso of one layer."""

    def layer(name, x):
        return params[name]["kernel"] @ x + params[name]["bias"]

    def top(x):
        return layer("output", np.maximum(layer("hidden", x), 0))

    features = np.maximum(layer("Dense_0", observation.ravel()), 0)
    if fractions is None:
        return top(features).reshape(num_actions, -1)
    orders = np.arange(1, params["embedding"]["kernel"].shape[1] + 1)
    embeddings = [np.maximum(layer("embedding", np.cos(np.pi * orders * f)), 0) for f in fractions]
    return np.array([top(features * embedding) for embedding in embeddings]).T


def huber(error, kappa):
    return error**2 / 2 if abs(error) <= kappa else kappa * (abs(error) - kappa / 2)


def project(values, masses, support):
    result, spacing = np.zeros(len(support)), support[1] - support[0]
    for value, mass in zip(values, masses, strict=True):
        position = (min(max(value, support[0]), support[-1]) - support[0]) / spacing
        below = min(int(position), len(support) - 2)
        result[below] += mass * (below + 1 - position)
        result[below + 1] += mass * (position - below)
    return result


def transition_loss(head, online, frozen_online, target, step, draws, *, tau, alpha, floor, double):
    """`frozen_online` stands where double Q-learning lets no gradient through."""
    s, a, r, discount, s_next = step
    kind, num_actions = type(head).__name__, 3
    categorical = kind == "CategoricalHead"
    support = np.linspace(head.vmin, head.vmax, head.num_atoms) if categorical else None

    def q(params, observation):
        z = outputs(params, observation, num_actions, draws["mean"])
        return np.array([softmax(row) @ support if categorical else row.mean() for row in z])

    bonus = alpha * max(policy_and_gap(q(target, s), tau)[1][a], floor)
    pi, gap = policy_and_gap(q(frozen_online if double else target, s_next), tau)
    shift = -gap if tau else np.zeros(num_actions)
    z_next = outputs(target, s_next, num_actions, draws["target"])
    z = outputs(online, s, num_actions, draws["online"])[a]

    if categorical:
        atoms = [r + bonus + discount * (support + shift[b]) for b in range(num_actions)]
        masses = [pi[b] * softmax(z_next[b]) for b in range(num_actions)]
        return -project(np.ravel(atoms), np.ravel(masses), support) @ np.log(softmax(z))
    targets = r + bonus + discount * sum(pi[b] * (z_next[b] + shift[b]) for b in range(num_actions))
    if kind == "ScalarHead":
        error = targets[0] - z[0]
        return error**2 if head.loss == "squared" else huber(error, 1)
    fractions = (np.arange(len(z)) + 0.5) / len(z) if kind == "QuantileHead" else draws["online"]
    return sum(
        abs(fraction - (y < x)) * huber(y - x, head.kappa) / head.kappa / len(targets)
        for x, fraction in zip(z, fractions, strict=True)
        for y in targets
    )
