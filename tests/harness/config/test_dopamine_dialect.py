import sys

import dopamine_files
import pytest
from tiny_runs import command

from harness import api
from harness.agents import schedule
from harness.config.load import load
from harness.errors import UserError
from runners import plan


@pytest.mark.parametrize("agent", ["dqn", "c51", "rainbow", "qr_dqn", "iqn"])
def test_the_published_settings_are_those_of_our_file(agent):
    assert load([dopamine_files.write(agent)]).text == load([f"gin/{agent}.gin"]).text


@pytest.mark.parametrize("agent", ["full_rainbow", "drq_eps", "otrainbow"])
def test_full_rainbow_and_the_agents_of_100k_are_those_of_our_file(agent):
    """Dopamine evaluates after each iteration. A scalar head starts from Xavier's anyway."""
    same = ["Network.initializer = 'xavier_uniform'"]
    same += ["Runner.evaluate_only_at_end = False"] * (agent != "full_rainbow")
    assert load([dopamine_files.write(agent)]).text == load([f"gin/{agent}.gin"], same).text


@pytest.mark.parametrize(
    ("text", "ours"),
    [
        ("import dopamine.jax.agents.sac.sac_agent\nSACAgent.reward_scale_factor = 0.1", "sac"),
        ("import munchausen_rl.agents.m_iqn\nMunchausenIQNAgent.tau = 0.03", "m_iqn"),
        ("import dopamine.discrete_domains\nMunchausenIQNAgent.x = 1\nALDQNAgent.x = 1", "m_dqn"),
        ("include 'gin/dqn.gin'\nimport dopamine.jax.agents.ppo\nPPOAgent.gamma = 0.9", "sac"),
        ("import dopamine.labs.atari_100k.spr_agent\nSPRAgent.jumps = 5", "der"),
        ("create_agent.agent_name = 'rainbow'\nRainbowAgent.num_atoms = 51", "rainbow"),
    ],
)
def test_another_agents_file_imports_nothing_and_is_told_our_nearest(text, ours, tmp_path):
    (tmp_path / "theirs.gin").write_text(text)
    before = set(sys.modules)
    with pytest.raises(
        UserError, match=rf"theirs\.gin, line \d: .*nearest file is gin/{ours}\.gin"
    ):
        load(["theirs.gin"])
    assert not [name for name in sys.modules.keys() - before if name.startswith("dopamine")]


@pytest.mark.thorough
def test_a_classic_file_runs_without_dopamine_and_its_record_repeats_it(tmp_path):
    hidden = tmp_path / "hidden"
    hidden.mkdir()
    for package in ("dopamine", "tensorflow", "tf_agents"):
        (hidden / f"{package}.py").write_text("raise SystemExit(f'{__name__} was imported')")
    file, binding = dopamine_files.write("cartpole"), "JaxRainbowAgent.num_atoms=7"
    arguments = [f"--gin_files={file}", f"--gin_bindings={binding}", "--base_dir=run"]
    code, output = command("harness.run", *arguments, PYTHONPATH=f"{hidden}:{':'.join(sys.path)}")
    assert code == 0, output
    run = api.load("run")
    assert run.config.text == load([file], [binding]).text
    assert (run.record.label, run.record.environment) == ("cartpole", "CartPole-v1")
    assert [row["eval_episodes"] for row in run.metrics] == [0, 0]
    assert run.params["output"]["bias"].shape == (14,)
    assert float(schedule.training_epsilon(run.config.experiment.agent, 0)) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("agent", "bindings", "expected"),
    [
        ("dqn", ["JaxDQNAgent.gamma=0.5", "Agent.gamma=0.6"], "Agent.gamma = 0.6"),
        ("dqn", ["Agent.gamma=0.6", "dqn_agent.JaxDQNAgent.gamma=0.5"], "Agent.gamma = 0.5"),
        ("dqn", ["G=0.5", "JaxDQNAgent.gamma=%G"], "Agent.gamma = 0.5"),
        ("dqn", ["create_atari_environment.game_name='ms_pacman'"], "name = 'MsPacman'"),
        ("dqn", ["create_atari_environment.sticky_actions=False"], "probability = 0.0"),
        ("dqn", ["create_runner.schedule='continuous_train_and_eval'"], "tion_steps = 125000"),
        ("dqn", ["JaxDQNAgent.loss_type='huber'"], "ScalarHead.loss = 'huber'"),
        ("dqn", ["JaxDQNAgent.seed=7", "create_agent.debug_mode=False"], "Runner.seed = 7"),
        ("dqn", ["JaxDQNAgent.optimizer='rmsprop'"], "RMSProp.decay = 0.999"),
        ("dqn", ["OutOfGraphReplayBuffer.replay_capacity=5000"], "max_capacity = 5000"),
        (
            "dqn",
            ["JaxDQNAgent.network=@ImpalaDQNNetwork", "ImpalaDQNNetwork.nn_scale=2"],
            "ImpalaTorso.channels = (32, 64, 64)",
        ),
        ("dqn", ["JaxDQNAgent.epsilon_fn=@dqn_agent.identity_epsilon"], "decay_period = None"),
        ("dqn", ["AtariPreprocessing.terminal_on_life_loss=True"], "on_life_loss = True"),
        ("drq_eps", ["DataEfficientAtariRunner.num_eval_episodes=7"], "evaluation_episodes = 7"),
        ("drq_eps", ["Atari100kRainbowAgent.mse_loss=True"], "ScalarHead.loss = 'squared'"),
        ("c51", ["JaxRainbowAgent.vmax=3."], "CategoricalHead.vmin = -3.0"),
        ("c51", ["JaxRainbowAgent.vmin=0"], "CategoricalHead.vmin = -10.0"),
        ("c51", ["CategoricalHead.vmin=0", "JaxRainbowAgent.vmax=20"], "vmin = 0.0"),
        (
            "cartpole",
            ["Environment.name='CartPole-v1'", "Runner.max_steps_per_episode=500"],
            "= 500",
        ),
        ("iqn", ["JaxImplicitQuantileAgent.double_dqn=True"], "Agent.double_dqn = True"),
        ("cartpole", ["Runner.max_steps_per_episode=None"], "per_episode = 200"),
        ("cartpole", ["ClassicControlRainbowNetwork.num_layers=3"], "layer_sizes = (8, 8)"),
    ],
)
def test_bindings_on_the_command_line(agent, bindings, expected):
    assert f"{expected}\n" in load([dopamine_files.write(agent)], bindings).text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("JaxDQNAgent.network = @networks.JaxFourierDQNNetwork", "FourierDQNNetwork has no equiv"),
        ("AtariPreprocessing.screen_size = 42", "screen_size = 42 has no equivalent"),
        ("JaxDQNAgent.optimizer = 'sgd'", "'sgd' has no equivalent"),
        ("JaxDQNAgent.gama = 0.9", "Did you mean JaxDQNAgent.gamma"),
        ("JaxDQNAgent.gamma = 2", "Agent.gamma = 2: expected"),
        ("JaxDQNAgent.stack_size = %gym_lib.POLE_STACK_SIZE", "Did you mean CARTPOLE_STACK_SIZE"),
        ("Munchausen.alpha = 0.5", "nothing in this run reads Munchausen.alpha"),
    ],
)
def test_what_has_no_equivalent_is_refused_by_name_and_line(line, message):
    with pytest.raises(UserError, match=rf"dqn\.gin, line 15: .*{message}"):
        load([dopamine_files.write("dqn", line)])


@pytest.mark.parametrize("binding", ["JaxRainbowAgent.gamma=0.5", "Runner.evaluation_steps=10"])
def test_what_dopamine_would_ignore_is_refused_unless_it_is_in_its_file(binding):
    assert load([dopamine_files.write("dqn", binding)]).text == load(["gin/dqn.gin"]).text
    with pytest.raises(UserError, match=f"nothing in this run reads {binding.partition('=')[0]}"):
        load([dopamine_files.write("dqn")], [binding])


def test_our_files_add_onto_dopamines():
    file = dopamine_files.write("iqn")
    config = load(["gin/regularizers/munchausen.gin", file, "gin/smoke.gin"])
    ours = load(["gin/m_iqn.gin", "gin/smoke.gin"], label="iqn+munchausen")
    assert config.text == ours.text
    with pytest.raises(UserError, match="each a whole experiment"):
        load(["gin/dqn.gin", file])
    with pytest.raises(UserError, match="ends after 200 steps"):
        load([dopamine_files.write("cartpole")], ["Runner.max_steps_per_episode=500"])


def test_a_sweep_applies_to_the_agents_that_read_it(tmp_path):
    agents = [dopamine_files.write("dqn"), dopamine_files.write("c51")]
    request = plan.Request(agents, sweeps=["JaxRainbowAgent.num_atoms=11,21"])
    assert [cell.config.label for cell in plan.make(request, tmp_path).cells] == [
        "dqn",
        "c51+JaxRainbowAgent.num_atoms=11",
        "c51+JaxRainbowAgent.num_atoms=21",
    ]


@pytest.mark.parametrize(
    "sweep", ["JaxDQNAgent.seed=1,2", "create_atari_environment.game_name='Qbert'"]
)
def test_a_suites_own_axes_cannot_be_swept_under_dopamines_names(sweep, tmp_path):
    with pytest.raises(UserError, match=r"use --(seeds|envs) for that"):
        plan.make(plan.Request([dopamine_files.write("dqn")], sweeps=[sweep]), tmp_path)
