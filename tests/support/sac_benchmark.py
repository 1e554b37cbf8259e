"""Steps per second of SAC on Pendulum while it learns: regrl's, then Stable-Baselines3's.

python tests/support/sac_benchmark.py PYTHON_WITH_STABLE_BASELINES3
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Hidden units, batch size, and the steps that each library is timed on.
SIZES = {"gin/sac.gin": (64, 128, 30_000, 1500), "published": (256, 256, 3000, 1000)}


def ours(units, batch_size, steps):
    """The gap between two iterations' lines, which leaves out compiling."""
    bindings = [f"MLPTorso.layer_sizes = ({units},)", f"Network.hidden_units = {units}"]
    bindings += [f"ReplayBuffer.batch_size = {batch_size}", "Agent.min_replay_history = 100"]
    bindings += [f"Runner.training_steps = {steps // 3}", "Runner.num_iterations = 3"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "harness.run", "--gin_files=gin/sac.gin"]
        command += [f"--base_dir={folder}", *(f"--gin_bindings={text}" for text in bindings)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
            ends = [time.monotonic() for line in run.stderr if line.startswith("Iteration")]
    return steps // 3 * 2 / (ends[2] - ends[0])


def theirs(units, batch_size, steps, threads):
    import torch
    from stable_baselines3 import SAC

    torch.set_num_threads(threads)
    network = {"net_arch": [units, units]}
    model = SAC("MlpPolicy", "Pendulum-v1", 1e-3, batch_size=batch_size, policy_kwargs=network)
    model.learn(300)
    start = time.monotonic()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.monotonic() - start)


if __name__ == "__main__" and sys.argv[1] == "theirs":
    print(max(theirs(*map(int, sys.argv[2:]), threads) for threads in (1, 2)))
elif __name__ == "__main__":
    for name, (*size, our_steps, their_steps) in [*SIZES.items()] * 2:
        command = [sys.argv[1], Path(__file__), "theirs", *map(str, (*size, their_steps))]
        one, other = ours(*size, our_steps), float(subprocess.check_output(command))
        print(f"{name}: {one:,.0f} against {other:,.0f} steps/s, {one / other:.2f}×", flush=True)
