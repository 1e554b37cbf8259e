"""The names that gin files may bind, and which of them each kind of experiment reads."""

import dataclasses
from typing import Any

from harness import settings
from harness.config.binder import Binder
from harness.envs.atari import Atari
from harness.envs.names import EnvironmentId, Family, identify
from harness.errors import SettingError, UserError
from harness.networks import torsos
from harness.rules import combinations, heads, penalties
from harness.rules.regularizers import KL, Averaging, Entropy, Evaluation, Munchausen, Regularizer
from harness.settings import ActorCritic, Experiment
from harness.tabular import mdp_files
from harness.tabular.mdps import Garnet, Gridworld, Source
from harness.tabular.settings import Noise, Tabular, TabularExperiment

AnyExperiment = Experiment | TabularExperiment

SECTIONS = (
    settings.Runner,
    settings.Environment,
    Atari,
    settings.Agent,
    settings.Adam,
    settings.ReplayBuffer,
    settings.Network,
    settings.PolicyNetwork,
    settings.Checkpoints,
    Evaluation,
    penalties.Shannon,
    penalties.Mellowmax,
    penalties.Tsallis,
    heads.ScalarHead,
    heads.CategoricalHead,
    heads.QuantileHead,
    heads.ImplicitQuantileHead,
    torsos.NatureTorso,
    torsos.ImpalaTorso,
    torsos.MinAtarTorso,
    torsos.MLPTorso,
    Garnet,
    Gridworld,
    mdp_files.MDPFile,
    Noise,
)
_REGULARIZERS = (Entropy, KL, Munchausen, Averaging)
SWITCHED = (*_REGULARIZERS, ActorCritic, Tabular)

# A file that binds one of these is named in the run's label.
AGENT_CHOICES = {"Agent.head", "Tabular.enabled"}
REGULARIZER_CHOICES = {
    *(f"{section.__name__}.enabled" for section in _REGULARIZERS),
    "Entropy.penalty",
    "Evaluation.kind",
}

_ONLY_FOR_DISCRETE_ACTIONS = (
    *("acting", "double_dqn", "target_update_period"),
    *("epsilon_train", "epsilon_eval", "epsilon_decay_period"),
)


def build(binder: Binder) -> AnyExperiment:
    if binder.is_bound("Tabular.enabled") and binder.is_enabled(Tabular):
        return _tabular(binder)
    if not binder.is_bound("Agent.head"):
        raise UserError("No agent is chosen. Start with an experiment: --gin_files=gin/m_iqn.gin.")
    return _deep(binder)


def resolved(experiment: AnyExperiment) -> dict[str, Any]:
    """The settings that were completed or respelt after they were read."""
    found: dict[str, Any] = {"Environment.name": experiment.environment.name}
    if isinstance(experiment, Experiment):
        return found | {"Runner.max_steps_per_episode": experiment.runner.max_steps_per_episode}
    if isinstance(experiment.source, mdp_files.Loaded):
        found["MDPFile.checksum"] = experiment.source.checksum
    return found


def _regularizer(binder: Binder) -> Regularizer:
    regularizer = Regularizer(
        entropy=binder.build_if_enabled(Entropy),
        munchausen=binder.build_if_enabled(Munchausen),
        kl=binder.build_if_enabled(KL),
        averaging=binder.build_if_enabled(Averaging),
        evaluation=binder.build(Evaluation),
    )
    combinations.check(regularizer)
    return regularizer


def _identify(binder: Binder, *, tabular: bool) -> EnvironmentId:
    found = identify(binder.peek(settings.Environment, "name"))
    if tabular and found.family != Family.TABULAR:
        message = f"{found.name} is not a table. Use --env=garnet, gridworld or FILE.npz."
        raise SettingError(message, "Environment.name")
    if not tabular and found.family == Family.TABULAR:
        message = f"{found.name} is a table, which needs --gin_files=gin/tabular.gin as the agent."
        raise SettingError(message, "Environment.name")
    return found


def _deep(binder: Binder) -> Experiment:
    found, regularizer = _identify(binder, tabular=False), _regularizer(binder)
    runner, environment = binder.build(settings.Runner), binder.build(settings.Environment)
    step_limit = runner.max_steps_per_episode or found.step_limit
    actor_critic = _actor_critic(binder) if binder.is_enabled(ActorCritic) else None
    fits_a_policy = regularizer.kl and not regularizer.averaging and not actor_critic
    return Experiment(
        runner=dataclasses.replace(runner, max_steps_per_episode=step_limit),
        environment=dataclasses.replace(environment, name=found.name),
        family=found.family,
        own_step_limit=found.step_limit,
        atari=binder.build(Atari) if found.family == Family.ATARI else None,
        agent=binder.build(settings.Agent, without=_ONLY_FOR_DISCRETE_ACTIONS * bool(actor_critic)),
        network=binder.build(settings.Network),
        regularizer=regularizer,
        policy_network=binder.build(settings.PolicyNetwork) if fits_a_policy else None,
        actor_critic=actor_critic,
        replay=binder.build(settings.ReplayBuffer),
        checkpoints=binder.build(settings.Checkpoints),
    )


def _actor_critic(binder: Binder) -> ActorCritic:
    unused = ["action_samples"] * (binder.peek(ActorCritic, "actor_loss") == "reparameterized")
    unused += ["target_entropy"] * (not binder.peek(ActorCritic, "tune_temperature"))
    return binder.build(ActorCritic, without=unused)


def _tabular(binder: Binder) -> TabularExperiment:
    name, lab = _identify(binder, tabular=True).name, binder.build(Tabular)
    source: Source
    if name in ("garnet", "gridworld"):
        source = binder.build(Garnet) if name == "garnet" else binder.build(Gridworld)
    else:
        source = mdp_files.load(name, binder.build(mdp_files.MDPFile))
    of_episodes = ("training_steps", "evaluation_steps", "max_steps_per_episode", "clip_rewards")
    return TabularExperiment(
        runner=binder.build(settings.Runner, without=of_episodes),
        environment=settings.Environment(name),
        lab=lab,
        source=source,
        noise=binder.build(Noise) if lab.backups == "noisy" else None,
        regularizer=_regularizer(binder),
    )
