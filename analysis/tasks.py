"""Deciding which runs played the same task. Only their scores can be ranked against each other."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence

from analysis.runs import ATARI, Note, Origin, Run, State, Task, Topic
from harness.envs import games
from harness.errors import UserError
from harness.host.console import count_text
from harness.storage.record import Record

STEP_LIMIT = "Runner.max_steps_per_episode"
_CHECKSUM = "MDPFile.checksum"
# Whole names, and the beginnings of names.
_TASK_SETTINGS = (
    *(STEP_LIMIT, "Environment.kwargs", "Environment.wrappers"),
    *("Atari.", "Garnet.", "Gridworld.", _CHECKSUM),
)
# Atari's are those of Dopamine's published runs.
_STANDARD_VALUES = {
    "Environment.kwargs": ("{}",),
    "Environment.wrappers": ("()", "[]"),
    "Atari.sticky_action_probability": ("0.25",),
    "Atari.frame_skip": ("4",),
    "Atari.full_action_space": ("False",),
    "Atari.noop_max": ("0",),
}
_OF_THE_AGENT = "Atari.terminal_on_life_loss"  # The game and its score stay the same.
# A suite labels each value of a sweep as in dqn+Agent.gamma=0.9+Atari.frame_skip=2.
_SWEPT_PART = re.compile(r"(?=\+[\w./]+\.\w+=)")
_MOST_GAMES_NAMED = 6


def split_settings(
    name: str, settings: Mapping[str, str], saved: Record
) -> tuple[Task, dict[str, str]]:
    """A run's task, and the settings that remain as its agent's."""
    family, own_limit, own_keys = saved.family, saved.own_step_limit, tuple(saved.of_environment)
    standard = {key: (settings.get(key),) for key in saved.at_default} | _STANDARD_VALUES
    standard |= {STEP_LIMIT: (str(own_limit),), _CHECKSUM: (settings.get(_CHECKSUM),)}
    of_task = {key: value for key, value in settings.items() if _is_of_task(key, own_keys)}
    changes = {key: value for key, value in of_task.items() if value not in standard.get(key, ())}
    # Two environments of one name may differ in these two even where neither was changed.
    facts = changes | {key: of_task[key] for key in (STEP_LIMIT, _CHECKSUM) if key in of_task}
    task = Task(name, family, frozenset(bindings(facts)), tuple(bindings(changes)), own_keys)
    return task, {key: value for key, value in settings.items() if key not in of_task}


def _is_of_task(key: str, own_keys: Iterable[str]) -> bool:
    """A label has the user's names as they were typed, perhaps without their module."""
    is_own = any(f".{own}".endswith(f".{key}") for own in own_keys)
    return is_own or (key.startswith(_TASK_SETTINGS) and key != _OF_THE_AGENT)


def bindings(settings: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in sorted(settings.items())]


def assigned(runs: Sequence[Run]) -> list[Run]:
    """Gives each run its task, and each task a name of its own as the run's `game`."""
    begun = [run for run in runs if not run.is_imported and run.state != State.NOT_BEGUN]
    of_siblings = {(run.agent, run.game): run.task for run in begun}
    known = _KnownTasks(run.task for run in begun)
    placed = []
    for run in runs:
        if run.is_imported:
            placed += [(run, run.agent, task) for task in known.for_imported(run.task)]
        elif run.state != State.NOT_BEGUN:
            placed.append((run, _without_task_sweeps(run.agent, run.task), known.first(run.task)))
        elif sibling := of_siblings.get((run.agent, run.game)):
            placed.append((run, _without_task_sweeps(run.agent, sibling), known.first(sibling)))
        else:
            placed.append((run, run.agent, known.for_planned(run.task)))
    names = _names({task for *_, task in placed})
    return [
        dataclasses.replace(run, agent=agent, task=task, game=names[task])
        for run, agent, task in placed
    ]


class _KnownTasks:
    """Finds the task of a run that gives only an environment's name, among our runs' tasks."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._by_name: dict[str, list[Task]] = collections.defaultdict(list)
        self._by_atari_key: dict[str, list[Task]] = collections.defaultdict(list)
        self._datasets: dict[frozenset[str], Task] = {}
        for task in dict.fromkeys(map(self.first, tasks)):
            self._by_name[task.name.casefold()].append(task)
            if task.family == ATARI:
                self._by_atari_key[games.atari_key(task.name)].append(task)

    def first(self, task: Task) -> Task:
        """Copies of one dataset are one task, whatever their files are called."""
        return self._datasets.setdefault(task.facts, task) if task.family == "none" else task

    def for_planned(self, task: Task) -> Task:
        alike = self._by_name[task.name.casefold()]
        return alike[0] if alike else task

    def for_imported(self, task: Task) -> list[Task]:
        """Our tasks of that name that have its facts, or else the standard one, or else all."""
        alike = [] if task.family == ATARI else self._by_name[task.name.casefold()]
        if alike := alike or self._by_atari_key[games.atari_key(task.name)]:
            fitting = [one for one in alike if task.facts and task.facts <= one.facts]
            return fitting or [one for one in alike if not one.changes] or alike
        if game := games.find(task.name):
            return [Task(game.name, ATARI)]
        self._by_name[task.name.casefold()] = [task]  # Later spellings follow this one.
        return [task]


def split_label(label: str) -> tuple[str, dict[str, str]]:
    """The agent's name in a suite's label, and the swept settings that follow it."""
    agent, *parts = _SWEPT_PART.split(label)
    return agent, dict(part[1:].split("=", 1) for part in parts)


def _without_task_sweeps(label: str, task: Task) -> str:
    """Drops a task's swept settings from a label, so that one agent plays several tasks."""
    agent, swept = split_label(label)
    return agent + "".join(
        f"+{k}={v}" for k, v in swept.items() if not _is_of_task(k, task.own_keys)
    )


def _names(tasks: set[Task]) -> dict[Task, str]:
    """The environment's name, with what tells the task from others of that name."""
    by_name: dict[str, dict[Task, frozenset[str]]] = collections.defaultdict(dict)
    for task in tasks:
        by_name[task.name][task] = task.facts | {task.family or "imported"}
    names = {}
    for name, marks_of in by_name.items():
        shared = frozenset.intersection(*marks_of.values())
        for task, marks in marks_of.items():
            own = ", ".join(sorted(marks - shared))
            names[task] = f"{name} ({own})" if own else name
    return names


def require_a_shared_task(runs: Iterable[Run]) -> None:
    played = collections.defaultdict(set)
    for run in runs:
        played[run.agent].add(run.game)
    if not set.intersection(*played.values()):
        each = "; ".join(f"{agent} on {games_text(own)}" for agent, own in played.items())
        raise UserError(
            f"No task has a score from every agent, so they cannot be ranked: {each}. Run them "
            "on the same task, or choose among them with --agents."
        )


def note_imported_protocols(runs: Iterable[Run], notes: list[Note]) -> None:
    """Imported scores stand beside ours even where we changed the task, so this says how."""
    agents, names = collections.defaultdict(set), collections.defaultdict(set)
    for run in runs:
        if run.is_imported and not run.is_published_mean and run.task.changes:
            key = run.task.changes, run.origin == Origin.DOPAMINE
            agents[key].add(run.agent)
            names[key].add(run.game)
    for key in agents:
        changes, is_published = key
        verb = "were published without that" if is_published else "do not state theirs"
        ours = f"our runs on {games_text(names[key])} have {', '.join(changes)}"
        theirs = f"the scores of {', '.join(sorted(agents[key]))} {verb}"
        notes.append(Note(Topic.PROTOCOL, f"{ours}, and {theirs}"))


def note_wrapping_scores(runs: Iterable[Run], notes: list[Note]) -> None:
    if names := sorted(games.WRAPPING & {r.task.name for r in runs if r.task.family == ATARI}):
        text = (
            f"{', '.join(names)}. An episode that fills the counter loses those points, unless "
            "the harness counts on. regrl does. Dopamine does not, nor did regrl's first release"
        )
        notes.append(Note(Topic.WRAPPING, text))


def games_text(names: Iterable[str]) -> str:
    """The first few by name, and a count of the rest."""
    ordered = sorted(names)
    shown, rest = ordered[:_MOST_GAMES_NAMED], ordered[_MOST_GAMES_NAMED:]
    return ", ".join(shown) + (f" and {count_text(len(rest), 'other')}" if rest else "")
