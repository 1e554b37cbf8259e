"""For contributors: adds finished runs to one of the studies that `--regrl` shows.

python -m analysis.add_baselines STUDY FOLDER
"""

from pathlib import Path

from analysis.inputs import baselines, folders
from harness.errors import UserError
from harness.host import cli
from harness.storage import folder


def main(arguments: list[str]) -> None:
    if len(arguments) != 2:
        raise UserError("Name the study, and then the folder of its runs.")
    study, suite = arguments
    paths = filter(Path.is_dir, folder.walk(Path(suite)))
    baselines.add(study, [folders.read(path, by_estimate=False) for path in paths])


if __name__ == "__main__":
    cli.run(main)
