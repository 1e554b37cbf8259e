"""From gin files, bindings and flags to one checked experiment."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness import settings
from harness.config import shipped, statements, user_code, values
from harness.config.binder import Binder
from harness.config.statements import Binding, Import, Opened, Statement
from harness.envs.atari import Atari
from harness.envs.names import Family, identify
from harness.errors import SettingError, UserError
from harness.networks import torsos
from harness.rules import heads
from harness.rules.regularizers import Entropy, Munchausen, Regularizer
from harness.storage.record import fixed_settings

SECTIONS = (
    settings.Runner,
    settings.Environment,
    Atari,
    settings.Agent,
    settings.Adam,
    settings.ReplayBuffer,
    settings.Network,
    settings.Checkpoints,
    heads.ScalarHead,
    heads.CategoricalHead,
    heads.QuantileHead,
    heads.ImplicitQuantileHead,
    torsos.NatureTorso,
    torsos.ImpalaTorso,
    torsos.MinAtarTorso,
    torsos.MLPTorso,
)
SWITCHED = (Entropy, Munchausen)


@dataclasses.dataclass(frozen=True)
class Config:
    experiment: settings.Experiment
    label: str
    settings: dict[str, str]  # Every effective setting, as gin text.
    imports: list[str]
    _binder: Binder

    @property
    def text(self) -> str:
        """A gin file that repeats the run by itself."""
        lines = [statements.SAVED_CONFIG_HEADER, *(f"import {name}" for name in self.imports)]
        previous = None
        for key, value in sorted(self.settings.items()):
            section = key.rpartition(".")[0]
            lines += [""] * (section != previous) + [f"{key} = {value}"]
            previous = section
        return "\n".join(lines) + "\n"

    @property
    def defaults(self) -> dict[str, str]:
        return self._binder.defaults

    @property
    def fingerprint(self) -> str:
        """Tells experiments apart. Defaults are left out, so new settings will not change it."""
        chosen = fixed_settings(self.settings).items() - self.defaults.items()
        chosen -= {(key, self.settings[key]) for key in ("Runner.seed", "Environment.name")}
        return hashlib.sha256(repr(sorted(chosen)).encode()).hexdigest()[:8]

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Gives the user's own code its bindings, and errors in settings their place."""
        with _active(self._binder):
            yield

    def refuse_unread_user_bindings(self, last_chance: Callable[[], None]) -> None:
        """Call this once the run is built. `last_chance` runs more of the user's code."""
        try:
            self._binder.refuse_unread(in_user_code=True)
        except UserError:
            last_chance()
            self._binder.refuse_unread(in_user_code=True)


def load(
    gin_files: Sequence[str | Path],
    gin_bindings: Sequence[str] = (),
    *,
    env: str | None = None,
    seed: int | None = None,
    label: str | None = None,
) -> Config:
    """Later files override earlier ones, bindings override files, and keywords override both."""
    by_file = [statements.read_file(str(name)) for name in gin_files]
    read = [statement for file in by_file for statement in file]
    read += [statement for text in gin_bindings for statement in statements.read_binding(text)]
    flags = (("env", "Environment", "name", env), ("seed", "Runner", "seed", seed))
    for flag, name, field, value in (*flags, ("label", "Runner", "label", label)):
        if value is not None:
            read.append(Binding("", name, field, value, f"--{flag}"))
    _refuse_two_experiments(read)

    imports = [statement for statement in read if isinstance(statement, Import)]
    for statement in imports:
        user_code.import_module(statement)
    bindings = (s for s in read if isinstance(s, Binding) and not _is_saved_label(s))
    binder = Binder(bindings, SECTIONS, SWITCHED)
    if not binder.is_bound("Agent.head"):
        raise UserError("No agent is chosen. Start with an experiment: --gin_files=gin/m_iqn.gin.")
    with _active(binder):
        experiment = _build_experiment(binder)
    binder.refuse_unread(in_user_code=False)

    label = experiment.runner.label or _default_label(by_file)
    resolved = {
        "Runner.label": label,
        "Runner.max_steps_per_episode": experiment.runner.max_steps_per_episode,
        "Environment.name": experiment.environment.name,
    }
    effective = binder.effective | {key: values.to_gin(value) for key, value in resolved.items()}
    modules = list(dict.fromkeys(statement.module for statement in imports))
    return Config(experiment, label, effective, modules, binder)


@contextlib.contextmanager
def _active(binder: Binder) -> Iterator[None]:
    try:
        with binder.user_code.active():
            yield
    except SettingError as error:
        raise binder.with_place(error) from error


def _build_experiment(binder: Binder) -> settings.Experiment:
    runner, environment = binder.build(settings.Runner), binder.build(settings.Environment)
    found = identify(environment.name)
    step_limit = runner.max_steps_per_episode or found.step_limit
    return settings.Experiment(
        runner=dataclasses.replace(runner, max_steps_per_episode=step_limit),
        environment=dataclasses.replace(environment, name=found.name),
        family=found.family,
        own_step_limit=found.step_limit,
        atari=binder.build(Atari) if found.family == Family.ATARI else None,
        agent=binder.build(settings.Agent),
        network=binder.build(settings.Network),
        regularizer=Regularizer(
            entropy=binder.build_if_enabled(Entropy),
            munchausen=binder.build_if_enabled(Munchausen),
        ),
        replay=binder.build(settings.ReplayBuffer),
        checkpoints=binder.build(settings.Checkpoints),
    )


def _refuse_two_experiments(read: list[Statement]) -> None:
    chosen = dict.fromkeys(
        file.path
        for file in read
        if isinstance(file, Opened)
        and (file.is_saved_config or file.path in shipped.EXPERIMENTS)
        and shipped.EXPERIMENTS.isdisjoint(file.included_by)
    )
    if len(chosen) > 1:
        raise UserError(
            f"{' and '.join(f'{path.parent.name}/{path.name}' for path in chosen)} are each a "
            "whole experiment. Choose one, and add regularizers to it from gin/regularizers/."
        )


def _is_saved_label(binding: Binding) -> bool:
    """A saved label only stands in for its file's stem, so that added regularizers show in it."""
    return binding.key == "Runner.label" and not binding.must_be_read


def _default_label(by_file: list[list[Statement]]) -> str:
    """The stems of the files that choose the agent, then of those that switch on regularizers."""
    switches = {f"{section.__name__}.enabled" for section in SWITCHED}
    agents, regularizers = [], []
    for opened, *rest in by_file:
        assert isinstance(opened, Opened)
        bound = {s.key: s.value for s in rest if isinstance(s, Binding)}
        if opened.is_saved_config and "Runner.label" in bound:
            agents.append(str(bound["Runner.label"]))
        elif "Agent.head" in bound:
            agents.append(opened.path.stem)
        elif bound.keys() & switches:
            regularizers.append(opened.path.stem)
    return "+".join(dict.fromkeys([*agents, *sorted(regularizers)])) or "agent"
