import io
import itertools

import matplotlib
import numpy as np
import pytest
from fake_runs import write_run, write_sweep
from matplotlib import colors
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from two_column_paper import SIZES, write_study

from analysis import api
from analysis.outputs import figures, sheets, style
from analysis.outputs.options import Options


def draw(name, comparison, **options):
    with matplotlib.rc_context(style.RC):
        return list(
            figures.KINDS[name](comparison, style.Looks(comparison.agents, Options(**options)))
        )


def words(figure):
    """All that a figure and its caption say."""
    return " ".join(
        " ".join([figure.caption, *(t.get_text() for t in figure.findobj(Text))]).split()
    )


def assert_fits(name, figure, width):
    FigureCanvasAgg(figure).draw()
    boxes = [part.get_tightbbox() for part in (*figure.axes, *figure.legends, *figure.texts)]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2)), name
    page = figure.bbox.padded(1)
    assert all(page.contains(*box.min) and page.contains(*box.max) for box in boxes), name
    for axes in figure.axes:
        ticks = [label.get_window_extent() for label in axes.get_xticklabels() if label.get_text()]
        assert not any(a.overlaps(b) for a, b in itertools.pairwise(ticks)), name
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 7
    if width:
        assert figure.get_figwidth() == width
        assert figure.get_figheight() < sheets.PAGE_HEIGHT + 0.3, name


@pytest.mark.parametrize(("count", "width"), [(2, 3.25), (12, None)])
@pytest.mark.thorough
def test_figures_with_long_names_fit_and_each_agent_keeps_its_colour(count, width, tmp_path):
    agents = [f"m_dqn+a_rather_long_regularizer Munchausen.alpha=0.{i}" for i in range(count)]
    for (rank, agent), game in itertools.product(enumerate(agents), ["Pong", "Qbert"]):
        write_run(tmp_path, agent, game, 0, [rank, rank + 1], settings={"A.b": str(rank)})
    looks = style.Looks(agents)
    assert len({looks.colour(agent) for agent in agents}) == count
    drawn = api.compare(tmp_path).figures(width=width)
    for name, figure in drawn.items():
        assert_fits(name, figure, width)
    for name in ("curves", "profiles", "game_curves"):
        colours = [handle.get_color() for handle in drawn[name].legends[0].legend_handles]
        assert colours == [looks.colour(agent) for agent in agents]


@pytest.mark.slow
@pytest.mark.parametrize(("agents", "games"), SIZES)
def test_a_papers_figures_fit_their_width(agents, games, tmp_path):
    write_study(tmp_path, agents, games)
    comparison = api.compare(tmp_path, tune="0-1", stand_ins=True)
    for width in (3.25, 5.5):
        drawn = comparison.figures(width=width)
        for name, figure in drawn.items():
            assert_fits(name, figure, width)
        parts = [figure for figure in drawn.values() if figure.kind == "game_curves"]
        titles = [axes.get_title().replace("\n", "") for part in parts for axes in part.axes]
        assert titles == comparison.games


def test_equal_curves_are_all_seen(tmp_path):
    for agent in "abcdefgh":
        write_run(tmp_path, agent, "Maze", 0, list(range(20)))
    comparison = api.compare(tmp_path)
    [figure] = draw("curves", comparison, width=3.25)
    figure.legends[0].remove()
    figure.set_dpi(300)
    (canvas := FigureCanvasAgg(figure)).draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3]
    for agent in "abcdefh":  # The seventh is black, as the axes are.
        colour = np.round(255 * np.array(colors.to_rgb(style.Looks("abcdefgh").colour(agent))))
        assert (pixels == colour).all(axis=-1).sum() > 50, agent


@pytest.mark.parametrize("games", [["Maze"], ["Maze", "Cliff"]])
def test_bars_that_are_compared_share_an_axis(games, tmp_path):
    scores = {"dqn": 0, "far": 119, "near": 0.13, "behind": -5}
    for (agent, score), game in itertools.product(scores.items(), games):
        write_run(tmp_path, agent, game, 0, [score])
    [figure] = draw("improvement", api.compare(tmp_path, normalize="raw"))
    figure.fix_layout()
    bars = [bar for axes in figure.axes for bar in axes.patches]
    inches_per_point = [bar.get_window_extent().width / abs(bar.get_width()) for bar in bars]
    assert inches_per_point == pytest.approx([inches_per_point[0]] * 3 * len(games), rel=1e-3)


def test_a_figure_states_its_band_and_smoothing_only_if_it_has_them(tmp_path):
    for seed in range(5):
        write_run(tmp_path, "a", "Maze", seed, [0, seed**2, 10 * seed])
    [banded] = draw("curves", api.compare(tmp_path), smooth=2)
    assert "Bands: 95% bootstrap intervals. Smoothed over the last 2 iterations." in words(banded)
    assert [axes.get_title() for axes in banded.axes] == ["Mean on Maze", "IQM on Maze"]
    assert banded.axes[0].lines[0].get_ydata() == pytest.approx([0, 3, 13])
    highest = banded.axes[0].collections[0].get_paths()[0].vertices[:, 1].max()
    assert 13 < highest < 28  # An interval of the mean, and not the highest run.

    drawn = api.compare(tmp_path, seeds="0-2").figures()
    assert list(drawn) == ["intervals", "curves", "profiles"]
    assert [len(figure.axes) for figure in drawn.values()] == [1, 1, 1]
    for word in ("interval", "Smoothed", "gap"):
        assert not any(word in words(figure) for figure in drawn.values())


def test_a_users_metric_gets_a_figure_of_the_agents_that_log_it(tmp_path):
    for seed in range(5):
        write_run(tmp_path, "dqn", "Maze", seed, [1, 2, 3])
        logged = {"my_gap": [None, seed, 4], "My gap": [None, None, seed], "distance": [1, 1, 1]}
        write_run(tmp_path, "mine", "Maze", seed, [1, 2, 3], logged=logged)
    drawn = api.compare(tmp_path).figures()
    assert sum(name.startswith("metric_") for name in drawn) == 3
    [axes] = drawn["metric_my_gap"].axes
    [line] = axes.lines
    assert (axes.get_ylabel(), line.get_label()) == ("my_gap", "mine")
    np.testing.assert_allclose(line.get_xydata(), [[2e6, 2], [3e6, 4]])
    assert "Bands: 95%" in words(drawn["metric_my_gap"])
    assert "dqn" not in words(drawn["metric_my_gap"])


def test_one_swept_setting_gives_a_curve_and_two_give_a_heat_map(tmp_path):
    for seed, (x, y) in itertools.product((0, 1), itertools.product((2, 10, 9), (100, 300))):
        write_sweep(tmp_path, "two", "Maze", seed, [x + y + 1000 * seed], {"A.x": x, "A.y": y})
        if y == 100:
            write_sweep(tmp_path, "one", "Maze", seed, [-x + 1000 * seed], {"B.z": x})
    comparison = api.compare(tmp_path, tune=0, rename=["one=One"])
    [curve], [heat] = draw("sweeps", comparison), draw("heat_maps", comparison)
    [axes] = curve.axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["2", "9", "10"]
    assert [line.get_ydata().tolist() for line in axes.lines] == [[-2, -9, -10], [-2]]
    assert all(part in words(curve) for part in ("B.z", "One", "tuning seed 0", "Ringed"))
    [axes] = heat.axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("A.y", "A.x")
    assert axes.collections[0].get_array().tolist() == [[102, 302], [109, 309], [110, 310]]
    assert axes.patches[0].get_center().tolist() == [1, 2]


def test_a_notebook_shows_tables_and_figures_and_can_adjust_them(tmp_path):
    write_run(tmp_path, "<b>", "Maze", 0, [1, 2])
    comparison = api.compare(tmp_path)
    html = comparison._repr_html_()
    assert (html.count("<table>"), html.count("<img "), html.count("<html")) == (2, 3, 0)
    assert "<td>&lt;b&gt;</td>" in html
    assert all(rule.startswith(".regrl") for rule in html.splitlines() if rule.endswith("; }"))
    figure = comparison.figures(width=3.25)["curves"]
    figure.axes[0].set_ylim(0, 50)
    assert figure._repr_png_().startswith(b"\x89PNG")
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/FontFile2" in pdf.getvalue()
    assert matplotlib.rcParams["pdf.fonttype"] == 3  # The user's own settings are as they were.
