"""Puts a report's files together, and writes them once all are ready."""

from pathlib import Path

import pandas as pd

from analysis.comparison import Comparison
from analysis.inputs import atari100k
from analysis.outputs import latex, markup, page, tables
from analysis.outputs.options import Options
from analysis.runs import Origin, Run
from harness.errors import UserError
from harness.host import files

PAGE = "report.html"
FIGURES = "figures"
TUNING = "tuning.csv"
LISTING = ".report_files"


def write_report(
    comparison: Comparison,
    out: str | Path,
    *,
    figures: bool = True,
    width: float | None = None,
    smooth: int = 1,
    spread: str = "std",
) -> Path:
    """Writes every table and figure into `out`, and returns the path of the HTML page.

    The keywords are the flags of `python -m analysis.report`.
    """
    out, options = Path(out).expanduser(), Options(width, smooth, spread)
    texts = {name: markup.csv(frame) for name, frame in _frames(comparison).items()}
    texts |= _tables(comparison, options)

    images: dict[str, bytes] = {}
    pictures = list(page.pictures(comparison, options, ["png", "pdf"])) if figures else []
    for name, kind, caption, inches, by_format in pictures:
        images |= {f"{FIGURES}/{name}.{suffix}": data for suffix, data in by_format.items()}
        if width:
            file = f"{FIGURES}/{kind}.tex"  # One file includes all parts, so none is forgotten.
            code = latex.figure(name, caption, inches, options.spans_columns)
            texts[file] = texts.get(file, "") + code
    texts[PAGE] = page.render(comparison, options, pictures, is_whole_page=True)

    _replace_report(out, {name: text.encode() for name, text in texts.items()} | images)
    return out / PAGE


def _tables(comparison: Comparison, options: Options) -> dict[str, str]:
    games = tables.per_game(comparison, options.spread)
    texts = {"report.tex": latex.DOCUMENT, "notes.tex": latex.notes(games.remarks)}
    for wide, narrow in (
        (tables.aggregates(comparison), tables.aggregates(comparison, is_narrow=True)),
        (games, games),
    ):
        texts[f"{wide.name}.md"] = markup.markdown(wide)
        for table, one_column in ((wide, False), (narrow, True)):
            name, inches = table.name + "_column" * one_column, options.table_width(one_column)
            texts[f"{name}.tex"] = latex.table(table, name, inches, spans_columns=not one_column)
    return texts


def _replace_report(out: Path, contents: dict[str, bytes]) -> None:
    """Overwrites and deletes only what an earlier report listed as its own."""
    listing = out / LISTING
    earlier = set(listing.read_text().splitlines()) if listing.exists() else set()
    if foreign := [name for name in contents if name not in earlier and (out / name).exists()]:
        raise UserError(f"{out / foreign[0]} is not from an earlier report. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    files.write_text(listing, "\n".join(sorted({*contents, *earlier})))
    for name, content in contents.items():
        (out / name).parent.mkdir(exist_ok=True)
        with files.replacing(out / name) as file:
            file.write(content)
    # An earlier report's figure or choice of settings would pass for this one's.
    for stale in (*(out / FIGURES).glob("*"), *out.glob(TUNING)):
        if stale.relative_to(out).as_posix() in earlier - contents.keys():
            stale.unlink()


def _frames(comparison: Comparison) -> dict[str, pd.DataFrame]:
    runs = {(run.game, run.agent): run for run in comparison.scored}
    per_game = comparison.per_game
    cells = [runs.get(key) for key in zip(per_game.game, per_game.agent, strict=True)]
    per_game = per_game.assign(
        in_aggregates=per_game.game.isin(comparison.games),
        normalization=comparison.normalization.kind,
    ).join(
        pd.DataFrame([_conditions(run, comparison) if run else {} for run in cells], dtype=object)
    )

    def credited(table: pd.DataFrame) -> pd.DataFrame:
        papers = comparison.papers
        return table.assign(published_in=table.agent.map(papers)) if papers else table

    return {
        "aggregates.csv": credited(comparison.aggregates),
        "differences.csv": comparison.differences,
        "games.csv": credited(per_game),
        "improvement.csv": credited(comparison.improvement),
        "notes.csv": comparison.notes,
    } | ({TUNING: comparison.tuning.scores} if comparison.tuning else {})


def _conditions(run: Run, comparison: Comparison) -> dict[str, object]:
    frames = "not stated" if run.frames is None else comparison.frames_of[run.game]
    phase = "not stated" if run.origin == Origin.CSV else comparison.phase
    return {
        "protocol": run.protocol,
        "frames": atari100k.FRAMES if run.is_published_mean else frames,
        "scores": "eval" if run.is_published_mean else phase,
        "task_changes": "" if run.is_imported else ", ".join(run.task.changes),
    }
