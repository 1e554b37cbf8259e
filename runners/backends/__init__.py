"""Where a suite's workers run: on this machine, on a Ray cluster or under Slurm."""
