import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedgen_app.errors import FedGenError
from fedgen_app.models.inputs import input_weight_name
from fedgen_app.models.networks import CNN, GRU, MLP
from fedgen_app.models.state import ModelState, read_state
from fedgen_app.training.batches import LocalWork, Rows
from fedgen_app.training.devices import choose_device
from fedgen_app.training.masks import MaskRule
from fedgen_app.training.objectives import L1, InvariancePenalty, Proximal
from fedgen_app.training.scoring import Score, Scorer
from fedgen_app.training.stack import can_stack
from fedgen_app.training.trainer import Learner, Recipe, Trainer
from tests.examples import Awkward, Normalised
from tests.training.textbook import train_one

FEATURE_OF = torch.tensor([0, 0, 1, 2, 2])
PRINTED = MaskRule(alpha=10, beta=0.1, delta=0.9, warm_up=0.25, rate=1, normalise=False)
NORMALISED = MaskRule(alpha=0.8, beta=0.1, delta=0.9, warm_up=0.25, rate=0.7, normalise=True)
OBJECTIVES = {
    "fedavg": {},
    "fedprox": {"mu": 0.3},
    "l1": {"l1": 0.01},
    "first-layer-l1": {"first_l1": 0.01},
    "penalty": {"penalty": 1.0},
    "fedgen-as-printed": {"l1": 0.001, "penalty": 1.0, "rule": PRINTED},
    "fedgen": {"l1": 0.001, "penalty": 1.0, "rule": NORMALISED},
}
ALIASES = {f"chain.{layer}.{kind}" for layer in (0, 3) for kind in ("weight", "bias")}
NETWORKS = {
    "mlp": (lambda: MLP(5, 3, (7, 6)), ()),
    "no-bias": (lambda: nn.Sequential(nn.Linear(5, 4, False), nn.Tanh(), nn.Linear(4, 3)), ()),
    "cnn": (lambda: CNN(5, 3, (4, 4)), (9,)),
    "gru": (lambda: GRU(5, 3, (4,)), (6,)),
    "awkward": (lambda: Awkward(5, 3), ()),
    "batchnorm": (lambda: Normalised(5, 3), ()),
}


def learners_of(sizes, time=(), dtype=torch.float64):
    return [
        Learner(Rows(torch.randn(size, *time, 5, dtype=dtype), torch.randint(3, (size,))), seed)
        for seed, size in enumerate(sizes)
    ]


def recipe_of(parts, work, optimizer="adam", first="0.weight"):
    builders = {"mu": Proximal, "l1": L1, "penalty": InvariancePenalty}
    builders["first_l1"] = lambda strength: L1(strength, first)
    terms = [builders[name](value) for name, value in parts.items() if name != "rule"]
    return Recipe(work, optimizer, 0.01, terms, parts.get("rule"))


def start_of(network, parts):
    state = read_state(network)
    return ModelState(state.weights, state.buffers, np.ones(3) if "rule" in parts else None)


def check_against_textbook(kind, sizes, parts, work, optimizer):
    """In double precision, so that any difference is one of logic."""
    torch.manual_seed(0)
    build, time = NETWORKS[kind]
    network, learners = build().double(), learners_of(sizes, time)
    first = input_weight_name(network, 5)
    expected = [
        train_one(network, learner, work, optimizer, 0.01, FEATURE_OF, first, parts)
        for learner in learners
    ]
    recipe = recipe_of(parts, work, optimizer, first)
    results = Trainer(network, FEATURE_OF).train(start_of(network, parts), learners, recipe)
    for result, (tensors, masks, loss) in zip(results, expected, strict=True):
        arrays = result.state.weights | result.state.buffers
        assert arrays.keys() == tensors.keys() - ALIASES
        for name, values in arrays.items():
            np.testing.assert_allclose(values, tensors[name], atol=1e-8, err_msg=name)
        assert result.loss == pytest.approx(loss)
        if "rule" in parts:
            np.testing.assert_allclose(result.state.masks, masks, atol=1e-8)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("work", [LocalWork(8, epochs=2), LocalWork(8, steps=5)], ids=repr)
def test_a_stack_of_unequal_clients_equals_the_plain_loop(objective, optimizer, work):
    check_against_textbook("mlp", [9, 40, 1, 17, 3, 40, 8], OBJECTIVES[objective], work, optimizer)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("kind", ["no-bias", "cnn", "gru", "batchnorm", "awkward"])
def test_other_networks_equal_the_plain_loop(kind, objective):
    check_against_textbook(kind, [9, 20, 3], OBJECTIVES[objective], LocalWork(8), "adam")


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(1, 12))
def test_any_client_sizes_equal_the_plain_loop(sizes, batch_size):
    check_against_textbook("mlp", sizes, OBJECTIVES["fedgen"], LocalWork(batch_size), "adam")


@pytest.mark.parametrize("stack_size", [1, 2, 3])
def test_company_does_not_change_a_client(stack_size):
    torch.manual_seed(0)
    network, parts = MLP(5, 3), OBJECTIVES["fedgen"]
    learners = learners_of([90, 300, 20, 211, 7], dtype=torch.float32)
    trainer, start = Trainer(network, FEATURE_OF), start_of(network, parts)
    together = trainer.train(start, learners, recipe_of(parts, LocalWork(32)))
    trainer.stack_size = stack_size
    apart = trainer.train(start, learners, recipe_of(parts, LocalWork(32)))
    for one, other in zip(together, apart, strict=True):
        for name, values in one.state.learned.items():
            np.testing.assert_allclose(values, other.state.learned[name], atol=1e-6)


def test_a_bad_value_stays_with_its_client():
    network, learners = MLP(5, 3), learners_of([20, 9], dtype=torch.float32)
    learners[0].rows.inputs[:] = torch.nan
    recipe = recipe_of({}, LocalWork(8))
    bad, good = Trainer(network, FEATURE_OF).train(read_state(network), learners, recipe)
    assert np.isnan(bad.loss)
    assert all(np.isfinite(values).all() for values in good.state.weights.values())


def test_masks_move_at_a_client_with_80_rows():
    network, parts = MLP(5, 3).double(), OBJECTIVES["fedgen"]
    trainer, recipe = Trainer(network, FEATURE_OF), recipe_of(parts, LocalWork(32, epochs=1))
    [result] = trainer.train(start_of(network, parts), learners_of([56]), recipe)  # 70% of 80
    assert (result.state.masks != 1).all()


def test_training_leaves_the_global_generator_alone():
    network, learners = Normalised(5, 3).double(), learners_of([9])
    before = torch.get_rng_state()
    Trainer(network, FEATURE_OF).train(read_state(network), learners, recipe_of({}, LocalWork(8)))
    assert torch.equal(torch.get_rng_state(), before)


def test_only_plain_chains_are_stacked():
    class Residual(nn.Sequential):
        def forward(self, inputs):
            return inputs + super().forward(inputs)

    layer, activation, hooked, tied = nn.Linear(3, 3), nn.ReLU(), MLP(3, 3), MLP(3, 3, (3,))
    hooked[0].register_forward_hook(lambda module, inputs, output: output * 2)
    tied[2].weight = tied[0].weight
    assert can_stack(MLP(3, 3))
    for network in [
        Residual(layer),
        hooked,
        tied,
        nn.Sequential(layer, nn.Dropout()),
        nn.Sequential(layer, nn.BatchNorm1d(3)),
        nn.Sequential(layer, layer),
        nn.Sequential(activation, layer, activation),
        nn.Sequential(nn.Linear(3, 3).requires_grad_(False), layer),
    ]:
        assert not can_stack(network), network


def test_an_unknown_class_scores_as_wrong():
    network = nn.Linear(2, 2, bias=False)
    scorer = Scorer(network, torch.arange(2), ModelState({"weight": np.eye(2, dtype="f")}, {}))
    inputs = torch.tensor([[np.log(3), 0]] * 4, dtype=torch.float32)
    score = Score.of(scorer.logits(inputs), torch.tensor([0, 0, 1, -1]))
    assert score.accuracy == 0.5
    assert score.loss == pytest.approx((2 * np.log(4 / 3) + np.log(4)) / 3)


def test_scoring_does_not_let_a_network_change_the_rows():
    network, inputs = Awkward(5, 3), torch.zeros(4, 5)
    Scorer(network, FEATURE_OF, read_state(network)).logits(inputs)
    assert not inputs.any()


@pytest.mark.parametrize(
    ("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_auto_takes_the_best_device_present(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert choose_device("auto").type == chosen
    assert choose_device("cpu").type == "cpu"


def test_an_absent_device_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(FedGenError, match=r"device is 'cuda'.*'auto' or 'cpu'"):
        choose_device("cuda")


@pytest.mark.parametrize("kind", ["mlp", "cnn", "gru"])
def test_an_accelerator_agrees_with_the_cpu(kind):
    device = choose_device("auto")
    if device.type == "cpu":
        pytest.skip("no accelerator")
    build, time = NETWORKS[kind]
    network, parts = build(), OBJECTIVES["fedgen"]
    learners = learners_of([20, 9], time, torch.float32)
    start, recipe = start_of(network, parts), recipe_of(parts, LocalWork(8), "sgd")
    expected = Trainer(network, FEATURE_OF).train(start, learners, recipe)
    moved = [
        Learner(Rows(each.rows.inputs.to(device), each.rows.labels.to(device)), each.seed)
        for each in learners
    ]
    results = Trainer(network.to(device), FEATURE_OF.to(device)).train(start, moved, recipe)
    for result, reference in zip(results, expected, strict=True):
        for name, values in result.state.learned.items():
            np.testing.assert_allclose(values, reference.state.learned[name], atol=1e-3)
