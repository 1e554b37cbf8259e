"""One run of regularized reinforcement learning. `harness.api` is the Python interface."""
