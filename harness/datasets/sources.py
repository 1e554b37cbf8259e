"""The episodes that a run's settings ask for, checked against its environment."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np

from harness.datasets import collection, csv_steps, episodes, minari_format
from harness.datasets.episodes import Episode, Outline
from harness.envs.names import Family
from harness.envs.step import Spec
from harness.errors import SettingError, UserError
from harness.loop.setup import make_env
from harness.settings import Experiment

CSV_SUFFIXES = (".csv", ".tsv", ".txt")


def reader(path: Path, num_actions: int | None) -> csv_steps.Reader | minari_format.Reader:
    if not path.exists():
        raise SettingError(f"There is no dataset {path}.", "Dataset.path")
    if path.is_dir():
        return minari_format.Reader(path)
    if path.suffix.lower() not in CSV_SUFFIXES:
        message = f"Cannot read {path}: name a Minari dataset's folder, or a CSV file of steps."
        raise SettingError(message, "Dataset.path")
    return csv_steps.Reader(path, num_actions)


def outline(experiment: Experiment) -> Outline:
    """Quick even for a large dataset. One that is yet to be collected is only guessed at."""
    assert experiment.dataset is not None
    if experiment.dataset.path:
        return _open(experiment)[0]
    spec, count = _env_spec(experiment), experiment.dataset.num_episodes
    assert spec is not None
    length = min(experiment.runner.max_steps_per_episode or 0, 1000)
    return Outline("The data", spec, None, count, count * length)


def load(experiment: Experiment) -> tuple[Outline, list[Episode]]:
    dataset, name = experiment.dataset, experiment.environment.name
    assert dataset is not None
    if dataset.path:
        found, source = _open(experiment)
        logged = source.episodes()
    else:
        with contextlib.closing(make_env(experiment, collection.COPIES)) as env:
            behaviour, seed = collection.uniform(env.spec), experiment.runner.seed
            found, logged = collection.collect(env, name, behaviour, dataset.num_episodes, seed)
    episodes.check(logged, found.spec, found.source)

    if logged[0].probabilities is None and dataset.is_uniform:
        chance = 1 / found.spec.num_actions
        logged = [e._replace(probabilities=np.full(len(e.rewards), chance)) for e in logged]
    objective = experiment.objective
    if logged[0].probabilities is None and objective and objective.kind != "reinforce":
        raise UserError(
            f"{found.source}, episode {logged[0].name}: it has no behaviour probabilities, which "
            f"{objective.kind} needs. Value agents and reinforce do without. If actions were "
            "chosen uniformly at random, bind Dataset.is_uniform = True."
        )
    return found, logged


def _env_spec(experiment: Experiment) -> Spec | None:
    if experiment.family == Family.NONE:
        return None
    with contextlib.closing(make_env(experiment, 1)) as env:
        return env.spec


def _open(experiment: Experiment) -> tuple[Outline, csv_steps.Reader | minari_format.Reader]:
    dataset, name, spec = experiment.dataset, experiment.environment.name, _env_spec(experiment)
    assert dataset is not None
    assert dataset.path is not None
    path = Path(dataset.path.replace("{env}", name)).expanduser()
    source = reader(path, spec.num_actions if spec else dataset.num_actions)
    if spec is None:
        return source.outline, source
    return dataclasses.replace(source.outline, spec=source.outline.fitted_to(name, spec)), source
