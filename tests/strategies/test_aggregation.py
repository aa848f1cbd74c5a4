"""Check aggregation on cases small enough to work by hand."""

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.settings import TrainingSettings
from fedgen_app.datasets.features.media import Words
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.networks import MLP
from fedgen_app.models.state import CLOSED, MASKS
from fedgen_app.node.train_config import read_train_config
from fedgen_app.queries.records import from_record, to_record
from fedgen_app.strategies.averaging import combine_buffers
from fedgen_app.strategies.fedavg import FedAvg
from fedgen_app.strategies.fedgen import FedGen
from fedgen_app.strategies.fedprox import FedProx
from fedgen_app.training.masks import MaskRule
from fedgen_app.training.objectives import L1, InvariancePenalty, Proximal
from fedgen_app.transport.local_grid import LocalGrid
from tests.training.cases import TASK


@pytest.fixture(autouse=True)
def grid():
    return LocalGrid(ClientApp())


def reply(rows, loss=0.0, **arrays):
    named = {MASKS if key == "masks" else key: np.float32(each) for key, each in arrays.items()}
    metrics = MetricRecord({"num-examples": rows, "loss": loss})
    content = RecordDict({"arrays": to_record(named), "metrics": metrics})
    return Message(content, reply_to=Message(RecordDict(), 2, "train"))


def aggregate(strategy, *replies):
    arrays, metrics = strategy.aggregate_train(1, replies)
    assert all(array.dtype == "float32" for array in arrays.values())
    return {name: values.tolist() for name, values in from_record(arrays).items()}, dict(metrics)


@pytest.mark.parametrize("strategy", [FedAvg(), FedProx(0.1)])
def test_weights_are_averaged_by_row_count(strategy):
    failure = Message(Error(0, "lost"), reply_to=Message(RecordDict(), 2, "train"))
    result = aggregate(strategy, reply(1, 4.0, w=[0, 8]), failure, reply(3, 0.0, w=[4, 0]))
    assert result == ({"w": [3, 2]}, {"loss": 1})
    assert strategy.aggregate_train(1, [failure]) == (None, None)


def test_fedgen_averages_weights_and_masks():
    arrays, _ = aggregate(FedGen(), reply(1, w=[0], masks=[-5, 2]), reply(3, w=[4], masks=[1, -2]))
    assert arrays == {"w": [3], MASKS: [-0.5, -1]}


@pytest.mark.parametrize(("close_below", "third"), [(-3.0, CLOSED), (None, -4)])
def test_an_average_below_the_threshold_closes(close_below, third):
    strategy = FedGen(close_below=close_below)
    arrays, _ = aggregate(strategy, reply(3, masks=[CLOSED, 0, 3]), reply(7, masks=[CLOSED, 0, -7]))
    assert arrays[MASKS] == [CLOSED, 0, third]


def test_buffers_keep_their_shape_and_type():
    def buffers(mean, count, flags):
        return {"mean": np.float32(mean), "count": np.array(count), "flags": np.array(flags)}

    clients = [buffers([0, -np.inf], 9, [True, False]), buffers([4, -np.inf], 5, [False, False])]
    combined = combine_buffers(clients, [1, 3])
    for name, expected in buffers([3, -np.inf], 9, [True, False]).items():
        np.testing.assert_array_equal(combined[name], expected, strict=True)


SCHEMA = Schema(task=TASK, features=[Words(name="text", buckets=3)], steps=None)


def first_request(strategy, grid):
    config = ConfigRecord({"num-features": 2})
    [message] = strategy.configure_train(1, ArrayRecord(), config, grid)
    arrays, config = from_record(message.content["arrays"]), message.content["config"]
    return arrays, read_train_config(TrainingSettings(), config, MLP(3, 2), SCHEMA)


def test_every_fedgen_setting_reaches_the_client(grid):
    settings = {"alpha": 2, "beta": 0.3, "delta": 0.4, "warm-up": 0.5, "mask-rate": 6}
    settings |= {"normalise": False, "initial-mask": 7, "penalty": 8, "l1": 9}
    strategy = FedGen(**settings, l1_scope="first-layer")
    arrays, train_config = first_request(strategy, grid)
    assert arrays[MASKS].tolist() == [7, 7]
    assert train_config.terms == [L1(9, "0.weight"), InvariancePenalty(8)]
    assert train_config.mask_rule == MaskRule(2, 0.3, 0.4, 0.5, 6, normalise=False)


@pytest.mark.parametrize(("strategy", "terms"), [(FedAvg(), []), (FedProx(0.2), [Proximal(0.2)])])
def test_the_baselines_ask_for_no_masks(grid, strategy, terms):
    arrays, train_config = first_request(strategy, grid)
    assert (arrays, train_config.terms, train_config.mask_rule) == ({}, terms, None)


def test_fedgen_names_a_misspelt_argument():
    with pytest.raises(FedGenError, match=r"Did you mean 'fedgen\.alpha'"):
        FedGen(alfa=1)


def test_a_strategy_may_override_local_training():
    def train_config(**config):
        return read_train_config(TrainingSettings(steps=20), config, MLP(3, 2), SCHEMA)

    assert train_config().work.step_count(rows=64) == 20
    assert train_config(epochs=5).work.step_count(rows=64) == 10
    assert train_config(lr=0.5).learning_rate == 0.5
    with pytest.raises(FedGenError, match="Did you mean 'adam'"):
        train_config(optimizer="adamw")
