"""What the figures share: a look for each agent, legends, and readable axes."""

from collections.abc import Sequence
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analysis.outputs.markup import wrap

RC: dict[Any, Any] = {
    "text.parse_math": False,  # A label with dollar signs is text.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.92",
}

# Okabe and Ito's palette without its yellow, then Paul Tol's muted one. No dozen colours are
# all distinct to every reader, so agents after the sixth differ in their dashes too.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#000000", "#882255", "#999933", "#332288", "#44AA99", "#888888"),
)
_DASHES = ("-", "--", "-.", (0, (1, 1)))


class Looks:
    def __init__(self, agents: Sequence[str]) -> None:
        self._places = {agent: place for place, agent in enumerate(agents)}

    def colour(self, agent: str) -> str:
        return _COLOURS[self._places[agent] % len(_COLOURS)]

    def line(self, agent: str, **changes: Any) -> dict[str, Any]:
        dashes = _DASHES[self._places[agent] // 6 % len(_DASHES)]
        return {"color": self.colour(agent), "linestyle": dashes, "linewidth": 1.4, **changes}

    def add_legend(self, figure: Figure, agents: Sequence[str]) -> None:
        """Below the axes, in a strip by which the figure grows."""
        labels = [wrap(agent, 32) for agent in agents]
        widest = max(len(line) for label in labels for line in label.splitlines() or [""])
        columns = max(1, min(len(labels), int(figure.get_figwidth() / (0.075 * widest + 0.75))))
        handles = [Line2D([], [], **self.line(agent)) for agent in agents]
        legend = figure.legend(
            handles,
            labels,
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            handlelength=3,
        )
        figure.set_figheight(
            figure.get_figheight() + legend.get_window_extent().height / figure.dpi
        )


def grid(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """`count` panels of about `size` inches each."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((max(columns * size[0], 5), rows * size[1]), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def frames_axis(axes: Axes, ticks: int = 5) -> None:
    axes.xaxis.set_major_locator(ticker.MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.set_xlim(left=0)


def log_axis(axes: Axes) -> None:
    """Matplotlib's own labels for one are mathematics, which `RC` turns off."""
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(ticker.LogFormatter(minor_thresholds=(1, 0.4)))


def band(axes: Axes, x: Any, low: Any, high: Any, colour: str) -> None:
    axes.fill_between(x, low, high, color=colour, alpha=0.14, linewidth=0)
