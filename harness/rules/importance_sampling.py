"""A policy's mean return, estimated from another policy's episodes. In float64, on the host."""

import numpy as np

NAMES = ("per_decision_estimate", "weighted_estimate", "effective_sample_size")

_MAX_LOG_WEIGHT = 600  # Keeps sums of weighted rewards within a float64.


def estimate(log_ratios: list[np.ndarray], rewards: list[np.ndarray]) -> dict[str, float]:
    """Takes ln(π / β) and the reward of each step of each episode."""
    log_rhos = [np.cumsum(steps, dtype=np.float64) for steps in log_ratios]
    pairs = zip(log_rhos, rewards, strict=True)
    per_decision = np.mean([np.exp(np.minimum(x, _MAX_LOG_WEIGHT)) @ paid for x, paid in pairs])
    last = np.array([log_rho[-1] for log_rho in log_rhos])
    if last.max() == -np.inf:  # The policy would have played none of these episodes.
        return dict(zip(NAMES, (per_decision, np.nan, 0.0), strict=True))
    shares = np.exp(last - last.max())
    shares /= shares.sum()
    weighted = shares @ [paid.sum(dtype=np.float64) for paid in rewards]
    return dict(zip(NAMES, (per_decision, weighted, 1 / (shares @ shares)), strict=True))
