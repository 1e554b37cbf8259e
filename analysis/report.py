"""Makes a paper's tables and figures from run folders, Dopamine's curves and CSV files of scores.

python -m analysis.report PATH... --out=DIR [--regrl=STUDY] [--dopamine] [--atari100k]
"""

from absl import flags

from analysis import api, normalization, selection
from analysis.inputs import baselines, score_scales
from analysis.outputs import markup, options, tables
from harness.errors import UserError
from harness.host import cli

OUT = flags.DEFINE_string("out", None, "The folder for the report.")
REGRL = flags.DEFINE_enum("regrl", None, baselines.studies(), "Add regrl's own runs of this study.")
DOPAMINE = flags.DEFINE_bool("dopamine", False, "Add the final scores of Dopamine's agents.")
ATARI100K = flags.DEFINE_bool("atari100k", False, "Add published scores on Atari 100k.")
AGENTS = flags.DEFINE_list("agents", [], "Only these agents, in this order.")
ENVS = flags.DEFINE_list("envs", [], "Only these games.")
SEEDS = flags.DEFINE_string("seeds", None, "Only these seeds, such as 0-4 or 1,3,10-12.")
TUNE = flags.DEFINE_string(
    "tune",
    None,
    "Pick each agent's best swept setting on these seeds, and report it on the others.",
)
RENAME = flags.DEFINE_multi_string("rename", [], "An agent's name in the report: m_dqn=M-DQN.")
BASELINE = flags.DEFINE_string("baseline", None, "The agent to improve on. By default, dqn.")
NORMALIZE = flags.DEFINE_enum(
    "normalize",
    None,
    normalization.KINDS,
    "By default, the scale of fixed reference scores where there are some.",
)
STAND_INS = flags.DEFINE_bool("stand_ins", False, "Add the five games with stand-in human scores.")
SCORES = flags.DEFINE_enum("scores", None, selection.SCORES, "By default, what the protocol uses.")
FRAMES = flags.DEFINE_string("frames", None, "Compare at this frame count, such as 10M.")
LAST = flags.DEFINE_integer("last", 1, "Score a run by the mean of this many iterations.")
FRAMES_PER_ITERATION = flags.DEFINE_string(
    "frames_per_iteration", "1M", "In CSV files and Dopamine's logs."
)
COLUMNS = flags.DEFINE_list("columns", [], "Of CSV files, as in game=env_id,score=eval_return.")
CSV_SCORES = flags.DEFINE_enum(
    "csv_scores", None, score_scales.SCALES, "What CSV files hold. By default, raw scores."
)
RESAMPLES = flags.DEFINE_integer("resamples", 5000, "Of the bootstrap.")
FIGURES = flags.DEFINE_bool("figures", True, "Draw the figures. --nofigures is much faster.")
WIDTH = flags.DEFINE_float("width", None, "Lay the figures out for a paper, this many inches wide.")
SMOOTH = flags.DEFINE_integer("smooth", 1, "Draw curves as means of this many iterations.")
SPREAD = flags.DEFINE_enum("spread", "std", options.SPREADS, "What follows each game's mean.")


def main(paths: list[str]) -> None:
    if not OUT.value:
        raise UserError("Name a folder for the report with --out=DIR.")
    layout = options.Options(WIDTH.value, SMOOTH.value, SPREAD.value)  # Checked before any reading.
    try:
        comparison = _compare(paths)
    except api.NotTestedError as next_step:  # Not a fault: this is how the tuning stage ends.
        print(*map(markup.one_line, str(next_step).split("\n")), sep="\n")
        return
    page = api.write_report(comparison, OUT.value, figures=FIGURES.value, **vars(layout))
    print(markup.plain(tables.aggregates(comparison)))
    if lines := tables.differing_values(comparison):
        print("\nHow the runs differ:", *map(markup.one_line, lines), sep="\n  ")
    if comparison.tuning:
        print("\nThis runs any test seeds that are missing:", *comparison.tuning.commands, sep="\n")
    print(f"The report is {page}")


def _compare(paths: list[str]) -> api.Comparison:
    return api.compare(
        *paths,
        regrl=REGRL.value,
        dopamine=DOPAMINE.value,
        atari100k=ATARI100K.value,
        agents=AGENTS.value,
        envs=ENVS.value,
        seeds=SEEDS.value,
        tune=TUNE.value,
        rename=RENAME.value,
        baseline=BASELINE.value,
        normalize=NORMALIZE.value,
        stand_ins=STAND_INS.value,
        scores=SCORES.value,
        frames=FRAMES.value,
        last=LAST.value,
        frames_per_iteration=FRAMES_PER_ITERATION.value,
        columns=COLUMNS.value,
        csv_scores=CSV_SCORES.value,
        resamples=RESAMPLES.value,
    )


if __name__ == "__main__":
    cli.run(main)
