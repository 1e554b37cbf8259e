"""Draws docs/figures/tabular.png: three claims about regularization, checked in the tabular lab.

python examples/tabular_studies.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness import api

BLUE, ORANGE = "#0072B2", "#D55E00"


def solve(folder: Path, files: list[str], bindings: list[str], env: str = "garnet") -> Path:
    return api.train(
        ["gin/tabular.gin", *(f"gin/{name}.gin" for name in files)],
        bindings,
        env=env,
        base_dir=folder,
    )


def sampled_backups(axes: Axes, folder: Path) -> None:
    for name, colour, files, bindings in (
        ("Value iteration", ORANGE, [], []),
        ("KL, λ = 0.1", BLUE, ["regularizers/kl"], ["KL.weight = 0.1"]),
    ):
        run = solve(folder / f"garnets{len(files)}", ["envs/garnets", *files], bindings)
        distances = np.load(run / "history.npz")["distance"]
        iterations = np.arange(1, len(distances) + 1)
        axes.loglog(iterations, distances.mean(axis=1), color=colour, label=name)
        quartiles = np.quantile(distances, [0.25, 0.75], axis=1)
        axes.fill_between(iterations, *quartiles, color=colour, alpha=0.15, linewidth=0)
        print(f"{name}: {distances.mean(axis=1)[[99, 399, 799]].round(3)} at 100, 400 and 800")
    axes.set(title="100 Garnets, sampled backups", xlabel="Iterations")
    axes.set(ylabel="Distance to the optimum", ylim=(5e-3, 5))


def fixed_points(axes: Axes, folder: Path) -> None:
    """In state 0, leaving pays 1 once, and staying pays 0.025 for ever, which is worth 2.5."""
    transitions = np.eye(2)[[[1, 0], [1, 1]]]
    for start in (0, 1.25, 1.4, 3):
        file = folder / f"start{start}.npz"
        np.savez(file, P=transitions, r=[[1, 0.025], [0, 0]], gamma=0.99, q0=[[1, start], [0, 0]])
        for name, colour, scheme in (
            ("Plain", ORANGE, "softmax_dqn"),
            ("Full", BLUE, "soft_q_learning"),
        ):
            bindings = ["Entropy.tau = 0.1", "Runner.num_iterations = 1000"]
            run = solve(folder / f"{scheme}{start}", [f"schemes/{scheme}"], bindings, str(file))
            staying = np.load(run / "history.npz")["policy_path"][:, 0, 1]
            label = f"{name} evaluation" if start == 0 else None
            axes.semilogx(np.arange(1, 1001), staying, color=colour, label=label)
            q = np.load(run / "solution.npz")["q"][0, 1]
            print(f"{name} evaluation from q(stay) = {start}: {q:.3f}")
    axes.set(title="Entropy, from four starts", xlabel="Iterations", ylabel="π(stay)")


def action_gaps(axes: Axes, folder: Path) -> None:
    """Each run solves the MDP with entropy 0.01, so only its gaps differ."""
    alphas, gaps = np.array([0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95]), []
    for alpha in alphas:
        bindings = [f"Munchausen.alpha = {alpha}", f"Entropy.tau = {0.01 / (1 - alpha)}"]
        bindings += ["Munchausen.clip_min = None", "Runner.num_iterations = 600"]
        run = solve(folder / f"alpha{alpha}", ["regularizers/munchausen"], bindings)
        gaps.append(np.load(run / "history.npz")["action_gap"][-1, 0])
    smooth = np.linspace(0, alphas[-1], 200)
    axes.plot(smooth, 1 / (1 - smooth), color="0.5", label="1 / (1 − α)")
    axes.plot(alphas, np.array(gaps) / gaps[0], "o", color=BLUE, label="Measured")
    axes.set(title="Munchausen on a Garnet", xlabel="α", ylabel="Action gap over that at α = 0")
    print(f"Gaps: {(np.array(gaps) / gaps[0]).round(6)}")


if __name__ == "__main__":
    (out := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    figure = Figure((11, 3.3), layout="constrained")
    for study, panel in zip(
        (sampled_backups, fixed_points, action_gaps), figure.subplots(1, 3), strict=True
    ):
        study(panel, out)
        panel.legend(frameon=False)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(out / "tabular.png", dpi=110)
