import numpy as np
import pytest
import torch
from torch import nn

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.names import MODEL_NAMES
from fedgen_app.models.build import build_network
from fedgen_app.models.inputs import input_weight_name
from fedgen_app.models.networks import NETWORKS
from fedgen_app.models.state import CLOSED, ModelState, read_state
from fedgen_app.training.scoring import Scorer
from tests.examples import Awkward, Normalised
from tests.support import EXAMPLES


def test_the_mlp_is_the_papers():
    shapes = [tuple(each.shape) for each in build_network("mlp", {}, (9,), 2).parameters()]
    assert shapes == [(50, 9), (50,), (50, 50), (50,), (2, 50), (2,)]
    assert {*NETWORKS, "auto", "wide-deep", "mlp-or-cnn"} == set(MODEL_NAMES)


@pytest.mark.parametrize(("name", "row"), [("mlp", (4,)), ("cnn", (11, 4)), ("gru", (11, 4))])
def test_a_closed_feature_has_no_effect_at_any_time_step(name, row):
    network = build_network(name, {}, row, 3)
    state = ModelState(read_state(network).weights, {}, np.array([1, CLOSED, 1], dtype="f"))
    scorer = Scorer.of(network, torch.tensor([0, 1, 1, 2]), state)
    inputs = torch.randn(5, *row)
    closed_changed, open_changed = inputs.clone(), inputs.clone()
    closed_changed[..., 1:3] = 1e6
    open_changed[..., 3] += 1
    assert torch.equal(scorer.logits(closed_changed), scorer.logits(inputs))
    assert not torch.equal(scorer.logits(open_changed), scorer.logits(inputs))


def test_frozen_parameters_count_as_buffers():
    state = read_state(Normalised(5, 3))
    assert {"frozen.weight", "norm.num_batches_tracked", "used"} <= state.buffers.keys()
    assert "frozen.weight" not in state.weights


def test_a_layer_is_tracked_in_preference_to_a_bare_parameter():
    assert input_weight_name(Awkward(5, 3), 5) == "first.weight"


def test_a_model_may_name_its_input_weight():
    network = nn.ModuleDict({"late": nn.Linear(4, 2), "early": nn.Linear(4, 4)})
    assert input_weight_name(network, 4) == "late.weight"
    network.input_weight = "early.weight"
    assert input_weight_name(network, 4) == "early.weight"
    network.input_weight = "erly.weight"
    with pytest.raises(FedGenError, match=r"Did you mean 'early\.weight'"):
        input_weight_name(network, 4)
    with pytest.raises(FedGenError, match=r"no trainable weight shaped \[units, 5"):
        input_weight_name(network, 5)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("one_output", {}, r"must return logits shaped \[rows, 3\].*\[2, 1\]"),
        ("wrong_width", {}, r"fails on inputs shaped \[rows, 4\]"),
        ("nothing_to_train", {}, "no trainable parameters"),
        ("not_a_network", {}, "gave a int, not an nn.Module"),
        ("Normalised", {"layer-widht": 3}, "Did you mean 'layer-width'"),
        ("Normalised", {"layer-width": "wide"}, r"Cannot build.*TypeError.*examples\.py, line"),
        ("Normalized", {}, "Did you mean 'Normalised'"),
    ],
)
def test_an_unfit_model_is_refused(name, options, message):
    with pytest.raises(FedGenError, match=message):
        build_network(f"{EXAMPLES}:{name}", options, (4,), 3)
