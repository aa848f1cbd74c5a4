"""Every task must pass these tests. A new name in TASKS needs only its labels in LABELS."""

import json

import numpy as np
import pytest
import torch
from torch import nn

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.features.media import Words
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.state import read_state
from fedgen_app.queries.base import decode, encode
from fedgen_app.tasks.base import Task
from fedgen_app.tasks.registry import TASKS
from fedgen_app.training.batches import LocalWork, Rows
from fedgen_app.training.objectives import InvariancePenalty
from fedgen_app.training.scoring import Scorer
from fedgen_app.training.trainer import ClientJob, TrainConfig, Trainer

INPUTS = torch.randn(300, 2, generator=torch.Generator().manual_seed(0))
SITES = slice(0, 100), slice(100, None)
# Labels as files write them, which follow from the first input.
LABELS = {"classification": np.array(["low", "mid", "high"])[np.digitize(INPUTS[:, 0], [-1, 1])]}


def agreed(name, labels):
    data = DataSettings.model_validate({"train": "rows.csv", "task": name})
    sites = [TASKS[name].describe_labels(labels[rows], data, False) for rows in SITES]
    return TASKS[name].agree(json.loads(json.dumps(sites)), data, False)


@pytest.fixture(params=TASKS)
def task(request):
    return agreed(request.param, LABELS[request.param])


@pytest.fixture
def targets(task):
    return task.encode_targets(LABELS[task.name])


@pytest.fixture
def outputs(task):
    return np.random.default_rng(0).normal(size=(len(INPUTS), task.outputs)).astype(np.float32)


def trained(task, targets, stacking):
    torch.manual_seed(0)
    network, feature_of = nn.Sequential(nn.Linear(2, task.outputs)), torch.arange(2)
    jobs = [ClientJob(Rows(INPUTS[rows], torch.tensor(targets[rows])), 0) for rows in SITES]
    config = TrainConfig(task, LocalWork(32, epochs=20), "sgd", 0.3)
    results = dict(Trainer(network, feature_of, stacking).train(read_state(network), jobs, config))
    return Scorer.of(network, feature_of, results[0].state).logits(INPUTS).numpy()


def test_it_has_every_member_of_the_interface(task):
    members = {*vars(Task), *Task.__annotations__}
    assert [name for name in members if name[0] != "_" and not hasattr(task, name)] == []


def test_it_is_stored_with_the_schema(task):
    schema = Schema(task=task, features=[Words(name="text", buckets=3)], steps=None)
    stored = json.loads(schema.model_dump_json())
    assert stored["task"] == task.name
    assert Schema.model_validate(stored).task == task


def test_it_notices_other_training_labels(task):
    assert agreed(task.name, LABELS[task.name]).matches(task)
    assert not agreed(task.name, LABELS[task.name][:150]).matches(task)


def test_a_rows_loss_and_score_depend_on_that_row_alone(task, targets, outputs):
    losses = task.loss(torch.tensor(outputs), torch.tensor(targets))
    scores = task.row_scores(outputs, targets, None)
    assert losses.shape == scores.shape == task.is_known(targets).shape == (len(INPUTS),)
    assert losses.min() >= 0
    assert 0 <= scores.min() < scores.max() <= 1
    two_losses = task.loss(torch.tensor(outputs[7:9]), torch.tensor(targets[7:9]))
    torch.testing.assert_close(two_losses, losses[7:9])
    np.testing.assert_array_equal(task.row_scores(outputs[7:9], targets[7:9], None), scores[7:9])
    total = task.loss(torch.tensor(outputs), torch.tensor(targets), reduction="sum")
    torch.testing.assert_close(total, losses.sum())


def test_every_stack_learns_the_same_model(task, targets, outputs):
    learnt = trained(task, targets, "lone")
    before, after = (task.row_scores(each, targets, None).mean() for each in (outputs, learnt))
    assert after > before + 0.3
    for stacking in ["batched", *["fused"] * task.has_classes]:
        np.testing.assert_allclose(trained(task, targets, stacking), learnt, atol=1e-4)


def test_the_sites_counts_give_the_pooled_metrics(task, targets, outputs):
    sent = [encode(task.counts(outputs[rows], targets[rows], None)) for rows in SITES]
    received = [decode(dict, each) for each in sent]
    assert [task.count_rows(each) for each in received] == [100, 200]
    metrics = task.metrics(task.total(received))
    pooled = json.loads(json.dumps(task.metrics(task.counts(outputs, targets, None))))
    interval = f"{task.headline_name}_interval"  # which each site helps to estimate
    assert metrics.pop(interval) == pytest.approx(pooled.pop(interval), abs=0.003)
    assert {key: pooled[key] for key in pooled if pooled[key] != metrics[key]} == pytest.approx(
        {key: metrics[key] for key in pooled if pooled[key] != metrics[key]}
    )
    metrics = task.metrics(task.total(received))
    assert task.headline(task.total(received)) == metrics[task.headline_name]
    assert metrics.keys() >= {"rows", *task.metric_names}
    assert metrics[task.score_name] == pytest.approx(task.row_scores(outputs, targets, None).mean())
    assert all(task.format_metrics(metrics))


def test_its_derivatives_are_those_of_its_loss(task, targets, outputs):
    rows, wanted = torch.tensor(outputs[:4]).double(), torch.tensor(targets[:4])

    def total(values):
        return task.loss(values, wanted).sum()

    losses, slopes = task.loss_and_slope(rows[:, None], wanted)
    torch.testing.assert_close(losses[:, 0], task.loss(rows, wanted))
    torch.testing.assert_close(slopes[:, 0], torch.func.grad(total)(rows))
    hessians = torch.autograd.functional.hessian(total, rows).diagonal(dim1=0, dim2=2).movedim(2, 0)
    torch.testing.assert_close(task.hessian(rows), hessians)
    means = hessians.diagonal(dim1=1, dim2=2).sum(dim=1) / torch.linalg.matrix_rank(
        hessians, atol=1e-9
    )
    torch.testing.assert_close(task.curvature(rows), means)


def test_no_other_constant_has_a_lower_loss(task, targets):
    constant = torch.tensor(task.constant_outputs(None)).expand(len(targets), 1, -1)
    _, slopes = task.loss_and_slope(constant, torch.tensor(targets))
    np.testing.assert_allclose(slopes.mean(dim=0), 0, atol=1e-9)


def test_impossible_counts_are_refused(task, targets, outputs):
    counts = task.counts(outputs, targets, None)
    for name, values in counts.items():
        assert task.count_rows(counts | {name: values * np.nan}) is None


def test_predictions_have_a_row_each_and_agree_with_the_export(task, outputs):
    columns = task.predict(outputs, None)
    assert next(iter(columns)) == "prediction"
    assert {len(each) for each in columns.values()} == {len(outputs)}
    numbers = [each for each in columns.values() if each.dtype.kind == "f"]
    for exported in task.activation(torch.tensor(outputs)).T:
        assert any(np.allclose(exported, each, atol=1e-6) for each in numbers)


def test_the_audit_gets_classes(task, targets):
    assert set(task.stratify(targets)) == set(range(task.strata))


class LeastSquares:
    """It has only what the trainer needs, and targets of several float columns."""

    outputs, has_classes = 2, False

    def loss(self, outputs, targets):
        return (outputs - targets).square().sum(dim=1) / 2


@pytest.mark.parametrize("stacking", ["batched", "lone"])
def test_the_trainer_assumes_no_classes(stacking):
    targets = (INPUTS @ torch.tensor([[2.0, 0], [-1, 3]]) + 1).numpy()
    np.testing.assert_allclose(trained(LeastSquares(), targets, stacking), targets, atol=1e-3)


def test_a_loss_term_for_classes_is_refused_without_them():
    with pytest.raises(FedGenError, match="for classification"):
        TrainConfig(LeastSquares(), LocalWork(32), "sgd", 0.1, [InvariancePenalty(1)])
