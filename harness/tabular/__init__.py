"""The tabular lab: the regularized schemes on exact MDPs, in float64."""
