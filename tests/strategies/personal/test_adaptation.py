"""Check what a client's own training does to the global model."""

import numpy as np
import pytest
import torch
from torch import nn

from fedgen_app.models.state import ModelState, read_state, weights_of
from fedgen_app.training.adaptation import blend, diff_state, freeze_body
from fedgen_app.training.batches import LocalWork, Rows
from fedgen_app.training.objectives import Proximal
from fedgen_app.training.scoring import stratified_means
from fedgen_app.training.trainer import ClientJob, TrainConfig
from tests.examples import Normalised
from tests.strategies.personal.federation import ROUNDS_ONLY
from tests.support import EXAMPLES
from tests.training.cases import TASK, train


def test_a_blend_mixes_real_numbers_and_leaves_masks_and_unchanged_arrays_alone():
    buffers = {"count": np.array(4), "floor": np.array([-np.inf]), "mean": np.array([0.0])}
    start = ModelState({"w": np.float32([0, 8])}, buffers, masks=np.array([-1000.0]))
    moved = buffers | {"count": np.array(9), "mean": np.array([2.0])}
    changes = diff_state(start, ModelState({"w": np.float32([4, 0])}, moved))
    assert changes.keys() == {"w", "count", "mean"}
    mixed = blend(start, changes, 0.25)
    np.testing.assert_array_equal(mixed.weights["w"], np.float32([1, 6]), strict=True)
    found = {name: each.item() for name, each in mixed.buffers.items()}
    assert found == {"count": 9, "floor": -np.inf, "mean": 0.5}
    assert mixed.masks is start.masks


@pytest.mark.parametrize("stacking", ["batched", "lone"])
def test_ditto_steps_from_a_clients_own_weights_and_pulls_towards_the_global_ones(stacking):
    layer = nn.Linear(1, 2, bias=False)
    network = nn.Sequential(layer) if stacking == "batched" else layer
    [name] = weights_of(network)
    start, *own = (ModelState({name: np.float32([[w], [w]])}, {}) for w in (1, 3, 5))
    rows = Rows(torch.ones(1, 1), torch.tensor([0]))
    config = TrainConfig(TASK, LocalWork(1), "sgd", 0.1, [Proximal(2.0)])
    jobs = [ClientJob(rows, 0, each) for each in own]
    results = train(network, stacking, start, jobs, config, torch.tensor([0]))
    # v - 0.1 * (-+0.5 + 2 * (v - 1))
    found = [result.state.weights[name].ravel().tolist() for result in results]
    assert found == [pytest.approx([2.65, 2.55]), pytest.approx([4.25, 4.15])]


class HeadFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.body, self.spare = nn.Linear(3, 2), nn.Linear(4, 3), nn.Linear(1, 1)

    def forward(self, inputs):
        return self.head(self.body(inputs))


@pytest.mark.parametrize("network", [HeadFirst(), Normalised(4, 2)], ids=["first", "scaled"])
def test_the_head_is_the_last_layer_to_run(network):
    everything = read_state(network).shapes
    trainable = weights_of(freeze_body(network, torch.zeros(2, 4)))
    assert trainable.keys() == {"head.weight", "head.bias"}
    assert read_state(network).shapes == everything


@pytest.mark.parametrize(("balanced", "expected"), [(False, 0.75), (True, 0.5)])
def test_a_score_is_plain_or_balanced_accuracy(balanced, expected):
    labels = np.array([0, 0, 0, 1])
    right = np.column_stack([0 * labels, labels]) == labels[:, None]
    assert stratified_means(right, labels * balanced) == [expected, 1]


def moved(finished):
    start = finished.model.state
    return {name: diff_state(start, each.state) for name, each in finished.personal.items()}


@pytest.mark.parametrize("strategy", ["finetune", "lgfl"])
def test_only_the_head_moves_if_so_asked(study, strategy):
    changes = moved(study({"strategy": strategy, "finetune.layers": "head"}))
    assert {name for each in changes.values() for name in each} == {"2.weight", "2.bias"}


@pytest.mark.parametrize("model", ["cnn", "gru"])
def test_the_body_of_a_network_over_raw_windows_stays_frozen(run, model):
    quick = {"model": model, "rounds": 1, "training.steps": 2, "personal.rounds": 1}
    changes = moved(run(quick | {"strategy": "finetune", "finetune.layers": "head"}))
    assert [each.keys() for each in changes.values()] == [{"head.weight", "head.bias"}] * 3


@pytest.mark.parametrize("strategy", [{"strategy": "ditto"}, {"lgfl.method": "ditto"}])
def test_a_stronger_pull_keeps_dittos_models_nearer(study, strategy):
    def distance(pull):
        finished = study(strategy | {"ditto.lambda": pull, "lgfl.blends": []})
        start = finished.model.state.weights
        changes = [pair for each in moved(finished).values() for pair in each.items()]
        return sum(np.square(values - start[name]).sum() for name, values in changes)

    assert 0 < distance(5) < distance(0) / 10


def test_a_network_with_buffers_of_every_kind_is_blended(study):
    finished = study({"model": {"name": f"{EXAMPLES}:Normalised", "hidden": None}})
    assert finished.summary["personal"]["left_out"] == []
    for model in finished.personal.values():
        assert model.state.shapes == finished.model.state.shapes
        assert model.state.buffers["floor"] == -np.inf
    assert any("norm.running_mean" in each for each in moved(finished).values())


def test_personal_models_do_not_relearn_masked_shortcuts(run):
    hard = {"personal": {"rounds": 4, "learning-rate": 0.01, "epochs": 5}, "lgfl.min-rows": 1}
    hard |= {"fedgen.drop": ["injected-watch-model", "injected-strap"], "lgfl.blends": []}
    hard |= ROUNDS_ONLY
    masked = run(hard | {"strategy": "lgfl", "lgfl.base": "fedgen"})
    unmasked = run(hard | {"strategy": "lgfl", "lgfl.base": "fedavg"})
    for model in masked.personal.values():
        np.testing.assert_array_equal(model.state.masks, masked.model.state.masks)
        assert not model.state.weights["0.weight"][:, -14:].any()
    assert masked.summary["personal"]["unseen"] > unmasked.summary["personal"]["unseen"] + 0.03


def test_masks_that_the_papers_rule_learnt_stay_fixed_too(run):
    finished = run({"strategy": "finetune", "fedgen.guard": False, "personal.rounds": 1})
    assert len({*finished.model.state.masks}) > 2
    for model in finished.personal.values():
        np.testing.assert_array_equal(model.state.masks, finished.model.state.masks)
