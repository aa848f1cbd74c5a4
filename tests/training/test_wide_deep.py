from dataclasses import replace

import numpy as np
import pytest
import torch

from fedgen_app.models.state import ModelState, read_state
from fedgen_app.models.wide_deep import Basis, InputSpec, WideDeep, additive_only, squash
from fedgen_app.training.batches import LocalWork
from fedgen_app.training.momentum import ServerState
from fedgen_app.training.optimizers import RMSprop
from fedgen_app.training.scoring import Scorer
from tests.training import cases

SPECS = [
    InputSpec(None, [-1, 0.2, 1]),
    InputSpec(0.5),
    InputSpec(),
    InputSpec(0.3),
    InputSpec(None, [0, 0, 1]),
]


def network_and_state(seed=0, masks=None):
    torch.manual_seed(seed)
    network, generator = WideDeep(SPECS, 3, (7, 6)).double(), np.random.default_rng(seed)
    torch.nn.init.normal_(network.layers[-1].weight)
    state = replace(read_state(network), masks=masks)
    return network, network.with_additive(state, generator.normal(size=(10, 3)), np.ones(9))


def test_the_basis_has_each_input_and_a_ramp_for_each_bin():
    values = torch.tensor([[0.0, 0, 0, 0, 0], [1, 2, 4, -1, 1e6], [-1e6, 0, 0, 0, 0]])
    zero, middle, far = Basis(SPECS)(values).tolist()
    at_zero = squash(1) / (squash(1) + squash(0.2))  # of the bin from -1 to 0.2
    assert zero == [0] * 9  # so a closed mask leaves nothing
    assert middle == pytest.approx([3 / 10**0.5, 1, 2.4, -0.3, 3, 0, 1 - at_zero, 1, 0], abs=1e-6)
    assert far == pytest.approx([-3, 0, 0, 0, 0, -1, -at_zero, 0, 0], abs=1e-6)


def test_untrained_or_without_its_network_it_predicts_as_the_additive_model():
    (network, state), inputs = network_and_state(), torch.randn(9, 5).double()
    additive = state.buffers["additive"]
    expected = network.basis(inputs).numpy() @ additive[:-1] + additive[-1]
    fresh = replace(state, weights=read_state(WideDeep(SPECS, 3, (7, 6))).weights)
    for each in (additive_only(state), fresh):
        np.testing.assert_allclose(
            Scorer.of(network, cases.FEATURE_OF, each).logits(inputs), expected
        )


def test_dropout_keeps_the_mean_and_differs_between_rows_and_layers():
    network, offsets = WideDeep(SPECS, 3, (64, 64)), torch.arange(0, 30_000, 7)
    first, second, third = (network.dropout(depth, offsets) for depth in range(3))
    assert [(each == 0).float().mean() for each in (first, second)] == pytest.approx(
        [0.2, 0.15], abs=0.01
    )
    assert [first.mean(), second.mean()] == pytest.approx([1, 1], abs=0.01)
    assert len(second.unique(dim=0)) > 0.99 * len(offsets)
    assert not second.equal(third)


@pytest.mark.parametrize("objective", ["fedavg", "fedprox", "fedgen", "weighted-classes"])
def test_the_hand_written_gradients_equal_autograds(objective):
    parts = cases.OBJECTIVES[objective]
    network, start = network_and_state(masks=np.ones(3) if "rule" in parts else None)
    jobs = cases.make_jobs([21, 9, 3])
    config = replace(cases.make_config(parts, LocalWork(8, epochs=2), "rmsprop"), weight_decay=0.3)
    lone, *others = (
        cases.train(network, each, start, jobs, config) for each in ("lone", "fused", "batched")
    )
    for results in others:
        for ours, plain in zip(results, lone, strict=True):
            assert ours.loss == pytest.approx(plain.loss)
            assert np.array_equal(ours.state.buffers["additive"], start.buffers["additive"])
            for name, values in plain.state.learned.items():
                np.testing.assert_allclose(
                    ours.state.learned[name], values, atol=1e-6, err_msg=name
                )


@pytest.mark.parametrize("stacking", ["fused", "batched"])
def test_clients_of_different_global_models_share_a_stack_unchanged(stacking):
    network, one = network_and_state(0, np.array([1000.0, -1000, 1000]))
    _, other = network_and_state(1, np.array([-1000.0, 1000, 1000]))
    squares = {name: np.full_like(values, 0.01) for name, values in one.weights.items()}
    starts = zip(
        cases.make_jobs([20, 30, 25]), [one, other, other], [squares, squares, None], strict=True
    )
    jobs = [replace(job, start=start, squares=shared) for job, start, shared in starts]
    config = cases.make_config(cases.OBJECTIVES["fedprox"], LocalWork(8), "rmsprop")
    for job, together in zip(jobs, cases.train(network, stacking, one, jobs, config), strict=True):
        [alone] = cases.train(network, stacking, job.start, [replace(job, start=None)], config)
        np.testing.assert_equal(together.state.learned, alone.state.learned)
        np.testing.assert_equal(together.squares, alone.squares)


def test_weight_decay_shrinks_a_weight_that_has_no_gradient():
    network, start = network_and_state(masks=np.array([-1000.0, 1000, 1000]))
    config = replace(cases.make_config({}, LocalWork(8, steps=3), "rmsprop"), weight_decay=10)
    [result] = cases.train(network, "fused", start, cases.make_jobs([9]), config)
    before, after = (each.weights["layers.0.weight"][:, 0] for each in (start, result.state))
    np.testing.assert_allclose(after, before * 0.9**3)


def test_rmsprop_counts_the_shared_mean_square_as_fifty_steps():
    weights, gradient = torch.zeros(2, 1), torch.tensor([[3.0], [-0.3]])
    RMSprop(weights, 0.1).step(gradient)
    assert weights.flatten().tolist() == pytest.approx([-0.1, 0.1])
    optimizer = RMSprop(weights.zero_(), 0.1)
    optimizer.start_from(torch.full((2, 1), 9.0))
    optimizer.step(gradient)
    assert weights.flatten().tolist() == pytest.approx([-0.1, 0.03 / (450.09 / 51) ** 0.5])
    assert optimizer.mean_squares([1, 1]).flatten().tolist() == pytest.approx([9, 450.09 / 51])


def test_the_servers_momentum_and_moving_average():
    server, state = ServerState(), ModelState({"w": np.zeros(1)}, {})
    seen = []
    for _ in range(2):
        state = server.advance(state, ModelState({"w": state.weights["w"] + 1}, {}), 0.5, 0.75)
        seen += [state.weights["w"].item(), server.smoothed(state).weights["w"].item()]
    assert seen == [1, 0.25, 2.5, 0.8125]
