"""Every task must pass these tests. A new one needs only its labels in LABELS."""

import json

import numpy as np
import pytest
import torch
from torch import nn

from fedgen_app.common.metrics import metric_of
from fedgen_app.datasets.features.media import Words
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.state import read_state
from fedgen_app.queries.base import decode, encode
from fedgen_app.tasks.base import Task
from fedgen_app.tasks.registry import TASKS
from fedgen_app.training.batches import LocalWork, Rows
from fedgen_app.training.objectives import InvariancePenalty
from fedgen_app.training.scoring import Scorer, calibrate
from fedgen_app.training.trainer import ClientJob, TrainConfig, Trainer
from tests.labels import agreed, lifetimes

INPUTS = torch.randn(300, 2, generator=torch.Generator().manual_seed(0))
SITES = slice(0, 100), slice(100, None)
X = INPUTS[:, :1].double().numpy()
# By case: the task, and labels that follow from the first input.
LABELS = {
    "classes": ("classification", np.array(["low", "mid", "high"])[np.digitize(X[:, 0], [-1, 1])]),
    "symmetric": ("regression", 5 + 3 * X),
    "skewed": ("regression", np.exp(0.8 * X)),
    "heavy-tailed": ("regression", np.exp(2 * X)),
    "forecast": ("regression", np.exp(0.8 * X) * [1, 2]),
    "times": ("survival", lifetimes(2 * X[:, 0])),
}


def agree(case, rows=None):
    name, labels = LABELS[case]
    more = {
        "window": {"length": 2, "horizon": [1, 2]},
        "naive": lambda each: np.ones((len(each), 2, 2)),
    }
    return agreed(
        name, *(labels[:rows][each] for each in SITES), **more if case == "forecast" else {}
    )


@pytest.fixture(params=LABELS)
def case(request):
    return request.param


@pytest.fixture
def task(case):
    return agree(case)


@pytest.fixture
def targets(task, case):
    return task.encode_targets(LABELS[case][1])


def calibrated(task, outputs):
    calibration = task.initial_calibration()
    if calibration is None:
        return outputs
    return calibrate(torch.tensor(outputs), torch.tensor(calibration).float()).numpy()


def test_every_task_has_a_case():
    assert {name for name, _ in LABELS.values()} == TASKS.keys()


@pytest.fixture
def outputs(task):
    return np.random.default_rng(0).normal(size=(len(INPUTS), task.outputs)).astype(np.float32)


def trained(task, targets, stacking, terms=(), weights=None):
    torch.manual_seed(0)
    network, feature_of = nn.Sequential(nn.Linear(2, task.outputs)), torch.arange(2)
    jobs = [
        ClientJob(
            Rows(
                INPUTS[rows],
                torch.tensor(targets[rows]),
                None,
                weights if weights is None else weights[rows],
            ),
            0,
        )
        for rows in SITES
    ]
    config = TrainConfig(task, LocalWork(32, epochs=20), "sgd", 0.1 if terms else 0.15, terms)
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


def test_it_notices_other_training_labels(task, case):
    assert agree(case).matches(task)
    assert not agree(case, 150).matches(task)
    assert not agree("times" if case == "classes" else "classes").matches(task)


def test_a_rows_loss_and_score_depend_on_that_row_alone(task, targets, outputs):
    losses = task.loss(torch.tensor(outputs), torch.tensor(targets))
    scores = task.row_scores(outputs, targets, None)
    assert losses.shape == scores.shape == task.is_known(targets).shape == (len(INPUTS),)
    assert losses.min() >= 0
    assert 0 <= scores.min() < scores.max() <= metric_of(task.score_name).high
    two_losses = task.loss(torch.tensor(outputs[7:9]), torch.tensor(targets[7:9]))
    torch.testing.assert_close(two_losses, losses[7:9])
    two_scores = task.row_scores(outputs[7:9], targets[7:9], None)
    np.testing.assert_allclose(two_scores, scores[7:9], rtol=0 if task.has_classes else 1e-7)
    total = task.loss(torch.tensor(outputs), torch.tensor(targets), reduction="sum")
    torch.testing.assert_close(total, losses.sum())


def test_every_stack_learns_the_same_model(task, targets, outputs):
    learnt = trained(task, targets, "lone")
    before, after = (task.row_scores(each, targets, None).mean() for each in (outputs, learnt))
    assert after > before + 0.3 if task.has_classes else after < 0.6 * before
    for extras in [(), ([InvariancePenalty(0.01)], INPUTS[:, 1].abs())]:
        learnt = trained(task, targets, "lone", *extras)
        for stacking in ["batched", "fused"]:
            np.testing.assert_allclose(trained(task, targets, stacking, *extras), learnt, atol=1e-4)


def test_the_sites_counts_give_the_pooled_metrics(task, targets, outputs):
    outputs = calibrated(task, outputs)
    sent = [encode(task.counts(outputs[rows], targets[rows], None)) for rows in SITES]
    received = [decode(dict, each) for each in sent]
    assert [task.count_rows(each) for each in received] == [100, 200]
    metrics = json.loads(json.dumps(task.metrics(task.total(received)), allow_nan=False))
    pooled = task.metrics(task.counts(outputs, targets, None))
    for key in ("rows", *task.metric_names):
        is_estimate = key.endswith("interval")  # which each site helps with
        if isinstance(pooled[key], int | float) or is_estimate:
            assert metrics[key] == pytest.approx(
                pooled[key], rel=0.1 if is_estimate else 1e-6, abs=0.05 * is_estimate
            ), key
    if task.has_classes:  # whose counts have no cells, and so add up exactly
        pooled = json.loads(json.dumps(pooled))
        assert metrics["auc_interval"] == pytest.approx(pooled.pop("auc_interval"), abs=0.003)
        unequal = [key for key in pooled if pooled[key] != metrics[key]]
        assert [metrics[key] for key in unequal] == pytest.approx([pooled[key] for key in unequal])
    assert metrics.keys() >= {"rows", *task.metric_names}
    assert task.headline(task.total(received)) == metrics[task.headline_name]
    assert metrics[task.score_name] == pytest.approx(task.row_scores(outputs, targets, None).mean())
    assert all(
        [
            task.format_headline(metrics),
            *task.format_metrics(metrics),
            *task.format_details(metrics),
        ]
    )


def test_its_derivatives_are_those_of_its_loss(task, targets, outputs):
    rows, wanted = torch.tensor(outputs[:4]).double(), torch.tensor(targets[:4])

    def total(values):
        return task.loss(values, wanted).sum()

    losses, slopes = task.loss_and_slope(rows[:, None], wanted)
    torch.testing.assert_close(losses[:, 0], task.loss(rows, wanted))
    torch.testing.assert_close(slopes[:, 0], torch.func.grad(total)(rows))
    hessians = torch.autograd.functional.hessian(total, rows).diagonal(dim1=0, dim2=2).movedim(2, 0)
    torch.testing.assert_close(task.hessian(rows, wanted), hessians)
    sloped = hessians[:, : task.sloped_outputs, : task.sloped_outputs]
    means = sloped.diagonal(dim1=1, dim2=2).sum(dim=1) / (task.sloped_outputs - task.has_classes)
    torch.testing.assert_close(task.curvature(rows, wanted), means)


@pytest.mark.parametrize("case", ["classes", "symmetric", "skewed", "times"])
def test_no_other_constant_has_a_much_lower_loss(task, targets):
    constant = torch.tensor(task.constant_outputs(None)).expand(len(targets), 1, -1)
    _, slopes = task.loss_and_slope(constant, torch.tensor(targets))
    np.testing.assert_allclose(slopes.mean(dim=0), 0, atol=1e-9 if task.has_classes else 0.08)


def test_impossible_counts_are_refused(task, targets, outputs):
    counts = task.counts(calibrated(task, outputs), targets, None)
    for name, values in counts.items():
        assert task.count_rows(counts | {name: values * np.nan}) is None


def test_predictions_have_a_row_each_and_agree_with_the_export(task, outputs):
    outputs, latest = calibrated(task, outputs), np.ones(len(outputs), np.float32)
    columns = task.predict(outputs, None, latest=latest)
    assert next(iter(columns)) == "prediction"
    assert {len(each) for each in columns.values()} == {len(outputs)}
    numbers = [each for each in columns.values() if each.dtype.kind == "f"]
    for exported in task.activation(torch.tensor(outputs), torch.tensor(latest)).T:
        assert any(np.allclose(exported, each, atol=1e-6) for each in numbers)


def test_the_audit_gets_classes(task, targets):
    assert set(task.stratify(targets)) == set(range(task.strata))
