import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedgen_app.models.inputs import input_weight_name
from fedgen_app.models.networks import CNN, GRU, MLP, ImageCNN
from fedgen_app.models.state import read_state
from fedgen_app.training import batches
from fedgen_app.training.batches import LocalWork
from fedgen_app.training.stacking import can_stack, choose_stacking, resumed_stacking
from fedgen_app.training.trainer import Trainer
from tests.examples import Normalised
from tests.training import cases
from tests.training.cases import FEATURE_OF, OBJECTIVES, make_config, make_jobs, make_state, train
from tests.training.textbook import train_one


def check_against_textbook(kind, stacking, sizes, parts, work, optimizer="adam"):
    """Compare in double precision, so that any difference is one of logic."""
    torch.manual_seed(0)
    build, time = cases.NETWORKS[kind]
    network, jobs = build().double(), make_jobs(sizes, time)
    first = input_weight_name(network, 5)
    expected = [train_one(network, job, work, optimizer, FEATURE_OF, first, parts) for job in jobs]
    config = make_config(parts, work, optimizer, first)
    results = train(network, stacking, make_state(network, parts), jobs, config)
    for result, (tensors, masks, loss) in zip(results, expected, strict=True):
        arrays = result.state.weights | result.state.buffers
        assert arrays.keys() == tensors.keys() - cases.ALIASES
        for name, values in arrays.items():
            np.testing.assert_allclose(values, tensors[name], atol=1e-8, err_msg=name)
        assert result.loss == pytest.approx(loss)
        if "rule" in parts:
            np.testing.assert_allclose(result.state.masks, masks, atol=1e-8)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("work", [LocalWork(8, epochs=2), LocalWork(8, steps=5)], ids=repr)
@pytest.mark.parametrize("stacking", ["fused", "batched"])
def test_a_stack_of_unequal_clients_equals_the_plain_loop(stacking, objective, optimizer, work):
    sizes = [9, 40, 1, 17, 3, 40, 8]
    check_against_textbook("mlp", stacking, sizes, OBJECTIVES[objective], work, optimizer)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(("kind", "stacking"), cases.PATHS[2:])
def test_other_networks_equal_the_plain_loop(kind, stacking, objective):
    check_against_textbook(kind, stacking, [9, 20, 3], OBJECTIVES[objective], LocalWork(8))


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(1, 12))
def test_any_client_sizes_equal_the_plain_loop(sizes, batch_size):
    check_against_textbook("mlp", "fused", sizes, OBJECTIVES["fedgen"], LocalWork(batch_size))


@pytest.mark.parametrize("stacking", ["fused", "lone"])
def test_rows_fetched_in_many_blocks_equal_the_plain_loop(monkeypatch, stacking):
    monkeypatch.setattr(batches, "NUMBERS_AT_ONCE", 250)
    check_against_textbook("mlp", stacking, [90, 9, 33], {}, LocalWork(8, epochs=2))


@pytest.mark.parametrize("stack_size", [1, 2, 3])
@pytest.mark.parametrize("kind", [MLP, CNN, GRU])
def test_a_client_is_independent_of_the_others_in_its_stack(monkeypatch, kind, stack_size):
    torch.manual_seed(0)
    network, parts, time = kind(5, 3), OBJECTIVES["fedgen"], () if kind is MLP else (9,)
    jobs = make_jobs([90, 300, 20, 211, 7], time, torch.float32)
    job = make_state(network, parts), jobs, make_config(parts, LocalWork(32))
    stacking = choose_stacking(network, jobs[0].rows.inputs[:1], 32)
    together = train(network, stacking, *job)
    monkeypatch.setattr(Trainer, "stack_size", lambda *_: stack_size)
    for one, other in zip(together, train(network, stacking, *job), strict=True):
        for name, values in one.state.learned.items():
            np.testing.assert_allclose(values, other.state.learned[name], atol=1e-6)


def test_a_bad_value_stays_with_its_client():
    network, jobs = MLP(5, 3), make_jobs([20, 9], dtype=torch.float32)
    jobs[0].rows.inputs[:] = torch.nan
    config = make_config({}, LocalWork(8))
    bad, good = train(network, "fused", read_state(network), jobs, config)
    assert np.isnan(bad.loss)
    assert all(np.isfinite(values).all() for values in good.state.weights.values())


def test_masks_move_at_a_client_with_80_rows():
    network, parts = MLP(5, 3).double(), OBJECTIVES["fedgen"]
    config, jobs = make_config(parts, LocalWork(32, epochs=1)), make_jobs([56])  # 70% of 80
    [result] = train(network, "fused", make_state(network, parts), jobs, config)
    assert (result.state.masks != 1).all()


def test_training_leaves_the_global_generator_alone():
    network, jobs = Normalised(5, 3).double(), make_jobs([9])
    before = torch.get_rng_state()
    train(network, "lone", read_state(network), jobs, make_config({}, LocalWork(8)))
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


@pytest.mark.parametrize(
    ("network", "row_shape", "batch_size", "chosen"),
    [
        (MLP(5, 3), [5], 32, "fused"),
        (MLP(5, 3, ()), [5], 32, "fused"),
        (nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 3)), [5], 32, "batched"),
        (nn.Sequential(nn.Linear(5, 3), nn.ReLU()), [5], 32, "batched"),
        (nn.Sequential(nn.Linear(5, 3, bias=False)), [5], 32, "batched"),
        (nn.Sequential(nn.Linear(600, 500), nn.Tanh()), [600], 32, "lone"),
        (CNN(9, 6), [128, 9], 32, "batched"),
        (CNN(9, 6), [128, 9], 128, "lone"),
        (CNN(9, 6), [512, 9], 32, "lone"),
        (ImageCNN(1, 6), [8, 8, 1], 32, "batched"),
        (ImageCNN(3, 6), [32, 32, 3], 32, "lone"),
        (GRU(9, 6), [128, 9], 32, "batched"),
        (Normalised(5, 3), [5], 32, "lone"),
    ],
)
def test_shapes_choose_the_stack(network, row_shape, batch_size, chosen):
    assert choose_stacking(network, torch.zeros(1, *row_shape), batch_size) == chosen
    assert resumed_stacking(chosen, network) == chosen


def test_a_network_that_was_edited_before_a_resume_is_not_taken_for_its_old_self():
    edited = nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 3))
    assert resumed_stacking("fused", edited) == "lone"
