import pytest

from harness.config import shipped
from harness.config.load import load
from harness.errors import UserError


def config(names, *bindings, env=None):
    return load([shipped.BY_STEM[name] for name in names.split("+")], bindings, env=env)


@pytest.mark.parametrize(
    ("names", "binding", "reason"),
    [
        ("m_dqn+kl", "Entropy.tau = 0", "bonus α τ ln π vanishes"),
        ("tabular+kl+advantage_learning", "", "bonus α τ ln π vanishes"),
        ("m_dqn+kl+tsallis", "", "Munchausen cannot go on top of both KL and Tsallis"),
        ("tabular+averaging+kl+tsallis", "", "Averaging cannot go on top"),
        ("dqn+plain_evaluation+entropy_evaluation", "", "two types of evaluation"),
        ("dqn+entropy_evaluation+trpo", "", "two types of evaluation"),
        ("dqn+tsallis+mellowmax", "", "each take the entropy's place"),
        ("dqn+mellowmax+plain_evaluation", "", "a term that plain evaluation drops"),
        ("dqn+dpp+cvi", "", "each a whole scheme"),
        ("sac+tabular", "", "each a whole experiment"),
        ("dqn+politex", "", r"politex.gin, line \d+: Evaluation.steps is inf, but a deep agent"),
        ("sac", "Evaluation.steps = 1e999", "Evaluation.steps is inf"),
        ("sac+tsallis", "", "Tsallis is defined by a sum over actions"),
        ("sac+mellowmax", "", "Mellowmax is defined by a sum over actions"),
        ("sac+averaging", "", "a table of action values"),
        ("sac", "Entropy.tau = [(0, 1), (9, 0.1)]", "must be one number above 0"),
        ("sac", "Agent.epsilon_train = 0.1", "no effect with these settings"),
        ("sac", "ActorCritic.action_samples = 4", "no effect with these settings"),
        ("sac+kl", "PolicyNetwork.fit = 'direct'", "nothing in this run reads"),
        ("dqn+kl", "Agent.double_dqn = True", "the second network gives it"),
        ("dqn+kl+averaging", "Averaging.beta = 0.5", "follows from KL.weight"),
        ("dqn+kl+averaging", "PolicyNetwork.fit = 'direct'", "nothing in this run reads"),
        ("dqn+kl", "KL.weight = [(0, 0.1), (9, 0)]", "KL divergence is infinite"),
        ("m_dqn+value_iteration", "", "each a whole scheme"),
        ("advantage_learning+sac", "", "bonus α τ ln π vanishes"),
        ("tabular+offline", "", "one table or one dataset"),
        ("reinforce", "Objective.baseline = True", "a batch's other episodes"),
        ("dqn+entropy", "Entropy.tau = 1e-38", "must be 0, or at least"),
        ("dqn+entropy", "Entropy.tau = [(5, 0.1), (5, 0.2)]", "must rise"),
        ("m_dqn", "Munchausen.alpha = [(0, 0.1), (5, 2)]", "<= 1"),
        ("dqn", "KL.weight = 0.1", "Add --gin_files=gin/regularizers/kl.gin"),
        ("dqn", "Environment.name = 'garnet'", "needs --gin_files=gin/tabular.gin"),
        ("tabular", "Environment.name = 'Pong'", "Pong is not a table"),
        ("tabular", "Runner.training_steps = 5", "no effect with these settings"),
        ("tabular", "Noise.scale = 1", "nothing in this run reads"),
        ("tabular", "Tabular.backups = 'given'", "whose array noise"),
        ("tabular", "Garnet.num_states = 1e5", "over the limit"),
    ],
)
def test_what_has_no_meaning_is_refused_with_the_reason(names, binding, reason):
    with pytest.raises(UserError, match=reason):
        config(names, binding)


NAMED = {  # τ, λ, α, averaging, evaluation, m
    "value_iteration": (0, 0, 0, None, "full", 1),
    "soft_q_learning": (0.03, 0, 0, None, "full", 1),
    "mellowmax": (0.03, 0, 0, None, "full", 1),
    "softmax_dqn": (0.03, 0, 0, None, "plain", 1),
    "dpp": (0, 0.03, 0, None, "full", 1),
    "speedy_q_learning": (0, 0, 1, None, "full", 1),
    "cvi": (0.03, 0.03, 0, None, "full", 1),
    "munchausen_vi": (0.03, 0, 0.9, None, "full", 1),
    "advantage_learning": (0, 0, 0.9, None, "full", 1),
    "trpo": (0, 0.03, 0, None, "plain", 1),
    "mpo": (0, 0.03, 0, None, "plain", 1),
    "politex": (0, 0.03, 0, "running", "plain", "inf"),
    "momentum_vi": (0, 0, 0, "running", "plain", 1),
    "momentum_dqn": (0, 0, 0, 0.9, "plain", 1),
    "softened_lspi": (0, 0, 0, 0.9, "plain", "inf"),
}


@pytest.mark.parametrize("name", sorted(file.stem for file in shipped.SCHEMES))
def test_each_scheme_has_its_settings_and_repeats_from_its_saved_form(name, tmp_path):
    for agent in ("tabular", "iqn")[: 1 + (NAMED[name][-1] == 1)]:
        chosen = config(f"{agent}+{name}")
        r = chosen.experiment.regularizer
        averaging = r.averaging and (r.averaging.beta or "running")
        found = (r.tau, r.kl_weight, r.alpha, averaging, r.evaluation.kind, r.evaluation.steps)
        assert found == NAMED[name]
        assert chosen.label == f"{agent}+{name}"
        (tmp_path / "config.gin").write_text(chosen.text)
        assert load(["config.gin"]).experiment == chosen.experiment


def test_the_files_combine_in_any_order():
    names = ["kl", "c51", "entropy_evaluation", "munchausen", "averaging"]
    one, other = (config("+".join(order)) for order in (names, names[::-1]))
    assert one.experiment == other.experiment
    assert one.label == other.label == "c51+averaging+entropy_evaluation+kl+munchausen"


def test_every_gin_file_is_listed():
    assert set((shipped.ROOT / "gin").rglob("*.gin")) == shipped.FILES
    assert len(shipped.BY_STEM) == len(shipped.FILES)
