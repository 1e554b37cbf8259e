import ast
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_runs import train

from harness import api
from harness.config import values
from harness.config.load import load
from harness.errors import UserError

DQN = ["gin/dqn.gin"]


def refusal(*arguments, **options):
    with pytest.raises(UserError) as caught:
        load(*arguments, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Agent.gama = 0.9", "Did you mean Agent.gamma?"),
        ("Agnet.gamma = 0.9", "Did you mean Agent.gamma?"),
        ("agent.Gamma = 0.9", "Did you mean Agent.gamma?"),
        ("Agent.batch_size = 8", "Did you mean ReplayBuffer.batch_size?"),
        ("Agent.gamma = 'high'", "expected float, got str"),
        ("Agent.gamma = 1.5", "expected float <= 1"),
        ("Agent.update_period = 2.5", "expected int, got float"),
        ("Agent.update_period = True", "expected int, got bool"),
        ("Agent.update_period = 0", ">= 1"),
        ("Agent.double_dqn = 1", "expected bool"),
        ("Agent.double_dqn = true", "Write True"),
        ("Adam.learning_rate = 1e999", "finite"),
        ("Agent.acting = 'sampel'", "Did you mean 'sample'?"),
        ("Agent.acting = 'sample'", "needs Entropy.tau"),
        ("Agent.head = 'scalar'", "reference"),
        ("Agent.head = @Adam()", "to a Head"),
        ("Agent.head = @Agent()", "group of settings"),
        ("Agent.head = @QuantilHead()", "Did you mean QuantileHead?"),
        ("Environment.name = Pong", "Text needs quotes, as in 'Pong'"),
        ("Environment.name = 'Pnog'", "Did you mean Pong?"),
        ("Environment.name = 'Pong", "valid gin|cannot read"),
        ("Environment.num_envs = 3", "must be a multiple"),
        ("Agent.gamma = (0.9", "valid gin|cannot read"),
        ("Agent.gamma = 0,9", "cannot read"),
        ("Agent.gamma", "cannot read"),
        ("Agent.gamma = %GAMMA", "no macro %GAMMA"),
        ("G = %G\nAgent.gamma = %G", "defined by itself"),
        ("ReplayBuffer.max_capacity = 4", "at least 12"),
        ("Runner.num_iterations = 100000", "over the limit"),
        ("Munchausen.alpha = 0.5", "reads Munchausen.alpha. Add --gin_files=gin/regularizers/mun"),
        ("QuantileHead.num_atoms = 8", "nothing in this run reads QuantileHead.num_atoms"),
        ("RATE = 0.1", "no setting uses the macro %RATE"),
        ("eval/Agent.gamma = 0.5", "not used in the scope eval"),
        ("import absent_module", "cannot import absent_module"),
        ("from __gin__ import dynamic_registration", "not supported"),
        ("include 'gin/fats.gin'", "Did you mean gin/fast.gin?"),
        ("import user_module\nAgent.gamma = @shaped()", "missing 1 required positional argument"),
        ("import user_module\nproduct.aa = 1", "Did you mean a?"),
    ],
)
def test_a_bad_binding_gets_one_line_with_its_place(binding, message):
    text = refusal(DQN, [binding])
    assert text.startswith(f"--gin_bindings={binding!r}: ")
    assert any(option in text for option in message.split("|"))


def test_a_fault_in_a_file_names_its_line(tmp_path):
    (tmp_path / "mine.gin").write_text("include 'gin/c51.gin'\n\nCategoricalHead.vmin = 20\n")
    assert refusal(["mine.gin"]).startswith("mine.gin, line 3: CategoricalHead.vmin")


def test_atari_settings_are_refused_elsewhere():
    assert "reads Atari.frame_skip" in refusal(DQN, ["Atari.frame_skip = 2"], env="CartPole-v1")


def test_flags_are_checked_and_named():
    assert refusal(DQN, seed=-1).startswith("--seed: ")
    assert refusal(DQN, env="Qbret").startswith("--env: ")


def test_there_must_be_exactly_one_experiment(tmp_path):
    assert "No agent is chosen" in refusal(["gin/envs/classic.gin"])
    assert "gin/dqn.gin and gin/m_dqn.gin" in refusal([*DQN, "gin/m_dqn.gin"])
    (tmp_path / "mine.gin").write_text("include 'gin/iqn.gin'")
    assert "gin/dqn.gin and gin/iqn.gin" in refusal([*DQN, "mine.gin"])


def test_later_sources_win_and_flags_change_nothing_else(tmp_path):
    (tmp_path / "a.gin").write_text("Agent.gamma = 0.1\nAgent.stack_size = 2\nRunner.seed = 5")
    (tmp_path / "b.gin").write_text("Agent.gamma = 0.2\nAgent.stack_size = 3")
    sources = [*DQN, "a.gin", "b.gin"], ["Agent.gamma = 0.3", "Environment.name = 'Qbert'"]
    plain, flagged = load(*sources), load(*sources, env="ms_pacman", seed=0)
    assert (plain.experiment.agent.gamma, plain.experiment.agent.stack_size) == (0.3, 3)
    assert (plain.experiment.runner.seed, plain.experiment.environment.name) == (5, "Qbert")
    changed = dict(flagged.settings.items() - plain.settings.items())
    assert changed == {"Runner.seed": "0", "Environment.name": "'MsPacman'"}


def test_a_sibling_is_included_from_another_folder(tmp_path):
    (folder := tmp_path / "my études").mkdir()
    (folder / "base.gin").write_text("include 'gin/m_dqn.gin'\nMunchausen.clip_min = None")
    (folder / "mine.gin").write_text("include 'base.gin'\nReplayBuffer.max_capacity = 1e5")
    config = load([folder / "mine.gin"])
    assert config.experiment.regularizer.munchausen.clip_min is None
    assert (config.label, config.settings["ReplayBuffer.max_capacity"]) == ("mine", "100000")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"include 'mine.gin'", "cycle: mine.gin → mine.gin"),
        ("Agent.gamma = 0.5".encode("utf-16"), "Save it as UTF-8"),
        (b"#" * 2**21, "limit of 1 MiB"),
        (b"include 'gin/fast.gin'\n" * 1001, "limit of 1000 files"),
        (b"Agent.gamma = 0.5\x00", "mine.gin"),
    ],
    ids=["cycle", "utf-16", "large", "many", "null"],
)
def test_unreadable_files(content, message, tmp_path):
    (tmp_path / "mine.gin").write_bytes(content)
    assert message in refusal([*DQN, "mine.gin"])


def test_a_file_as_windows_saves_it(tmp_path):
    text = "\ufeff# é\r\n\r\ninclude 'gin/dqn.gin'\r\nAgent:\r\n\tgamma = 0.5 \r\n\r\n "
    (tmp_path / "mine.gin").write_bytes(text.encode())
    assert load(["mine.gin"]).experiment.agent.gamma == 0.5


def test_macros_constants_scopes_and_references():
    bindings = [
        "import user_module",
        "Agent.gamma = @product()",
        "product.a = %HALF",
        "Agent.epsilon_train = @small/product()",
        "small/product.b = %user_module.RATE",
        "Agent.optimizer = @slow/Adam()",
        "slow/Adam.learning_rate = %HALF",
        "HALF = 0.4",
        "HALF = 0.5",
    ]
    agent = load(DQN, bindings).experiment.agent
    assert (agent.gamma, agent.epsilon_train) == (0.5, 0.0625)
    assert (agent.optimizer.learning_rate, agent.optimizer.eps) == (0.5, 1.5e-4)


def test_nothing_leaks_from_one_configuration_to_the_next():
    common = ["import user_module", "Agent.gamma = @product()"]
    first = load(["gin/m_dqn.gin"], [*common, "product.a = 0.5", "shaped.scale = 3"])
    second = load(DQN, common)
    assert (second.experiment.agent.gamma, second.experiment.regularizer.entropy) == (1, None)
    from user_module import shaped

    for config, expected in ((first, 3), (second, 1)):
        with config.active():
            assert shaped(1) == expected


@pytest.mark.thorough
def test_a_users_own_parts_train_and_config_gin_repeats_them(tmp_path):
    run = train(
        tmp_path / "run",
        "Network.torso = @TanhTorso()",
        "TanhTorso.width = 7",
        "Agent.optimizer = @clipped_sgd()",
        "clipped_sgd.max_norm = 1e999",
        "clipped_sgd.rate = @product()",
        "product.a = 0.01",
        "shaped.scale = 0.5",
    )
    assert api.load(run).params["torso"]["Dense_0"]["kernel"].shape == (2, 7)
    assert "user_module.clipped_sgd.max_norm = 1e999" in (run / "config.gin").read_text()
    again = api.train(run / "config.gin", base_dir=tmp_path / "again")
    assert (again / "metrics.csv").read_text() == (run / "metrics.csv").read_text()


def test_a_binding_that_the_users_code_never_reads_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"nothing in this run reads user_module\.product\.a"):
        train(tmp_path / "run", "product.a = 2")
    assert not (tmp_path / "run").exists()


def test_our_names_stay_out_of_gins_registry_and_readers_need_no_jax():
    script = """
import sys
import harness.envs.names, harness.storage.logs, harness.storage.record
assert "jax" not in sys.modules
import gin
from harness.config.load import load
load(["gin/dqn.gin"])
gin.configurable("Runner", module="theirs")(lambda steps=0: steps)
gin.parse_config("Runner.steps = 3")
print(gin.get_configurable("Runner")())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3\n"


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    )
)
def test_written_values_read_back(value):
    assert ast.literal_eval(values.to_gin(value)) == value
