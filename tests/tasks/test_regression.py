import numpy as np
import pytest
import torch
from sklearn import metrics as reference

from fedgen_app.common.errors import FedGenError
from fedgen_app.tasks.base import RowInfo
from tests.labels import agreed

GENERATOR = np.random.default_rng(0)
NORMAL = GENERATOR.normal(size=(3000, 1))


def calibrated(task, outputs, calibration=None):
    scale, shift = task.initial_calibration() if calibration is None else calibration
    return np.pad(outputs, [(0, 0), (0, 2 * task.outputs)]) * scale + shift


@pytest.mark.parametrize(
    ("labels", "power", "floor"),
    [
        (NORMAL, 0, None),
        (20 + 3 * NORMAL, 0, None),
        (np.vstack([20 + 3 * NORMAL, [[2e4]]]), 0, None),
        (GENERATOR.uniform(0, 100, (3000, 1)), 0, 0),
        (GENERATOR.poisson(np.exp(NORMAL)) * 1.0, 1, 0),
        (np.exp(2 * NORMAL), 1.5, 0),
        (np.exp(NORMAL) - 1, 0, None),
    ],
)
def test_the_link_follows_the_labels_shape_and_no_entry_error(labels, power, floor):
    task = agreed("regression", labels[::2], labels[1::2])
    assert (task.power, task.floor) == (power, floor)


def test_a_constant_label_is_refused():
    with pytest.raises(FedGenError, match="is 7 in all"):
        agreed("regression", np.full((50, 1), 7.0))


@pytest.mark.parametrize("spread", [1, 2])
def test_the_loss_is_half_the_tweedie_deviance(spread):
    labels = np.exp(spread * NORMAL) * (np.arange(3000) % 7 > 0)[:, None]
    task = agreed("regression", labels)
    outputs = GENERATOR.normal(size=labels.shape)
    losses = task.loss(torch.tensor(outputs), torch.tensor(task.encode_targets(labels)))
    expected = reference.mean_tweedie_deviance(
        labels / task.scale, np.exp(outputs), power=task.power
    )
    assert task.power
    assert losses.mean().item() == pytest.approx(expected / 2, rel=1e-5)


@pytest.mark.parametrize("labels", [1e6 + 40 * NORMAL, np.exp(NORMAL)])
def test_the_sites_sums_give_scikit_learns_metrics(labels):
    task = agreed("regression", labels[:1000])
    outputs = calibrated(task, 0.7 * NORMAL + 0.3 * GENERATOR.normal(size=labels.shape))
    targets, parts = task.encode_targets(labels), [slice(0, 700), slice(700, None)]
    found = task.metrics(task.total(task.counts(outputs[s], targets[s], None) for s in parts))
    columns, labels = task.predict(outputs, None), labels[:, 0]
    predicted, mean = columns["prediction"], np.full(3000, labels[:1000].mean())
    assert [found["mae"], found["rmse"], found["r2"]] == pytest.approx(
        [
            reference.mean_absolute_error(labels, predicted),
            reference.root_mean_squared_error(labels, predicted),
            reference.r2_score(labels, predicted),
        ],
        rel=1e-5,
    )
    covered = (columns["lower"] <= labels) & (labels <= columns["upper"])
    assert found["interval_coverage"] == pytest.approx(covered.mean())
    baseline = reference.mean_absolute_error(labels, mean)
    assert found["baselines"]["mean"]["mae"] == pytest.approx(baseline, rel=0.05)


@pytest.mark.parametrize("rows", [12, 60, 1500])
@pytest.mark.parametrize("is_count", [False, True])
def test_intervals_cover_nine_new_labels_in_ten(rows, is_count):
    generator = np.random.default_rng(1)
    means = np.exp(1.5 + NORMAL) if is_count else NORMAL
    labels = (
        generator.poisson(means) * 1.0 if is_count else means + generator.normal(size=(3000, 1))
    )
    task = agreed("regression", labels)
    outputs = np.log(means / task.scale) if is_count else (means - task.centre) / task.scale
    targets, shares = task.encode_targets(labels), []
    for _ in range(60 if rows < 100 else 2):
        used = generator.choice(1500, rows, replace=False)
        counts = task.counts(calibrated(task, outputs[used]), targets[used], None)
        columns = task.predict(calibrated(task, outputs, task.recalibrate(counts, None)), None)
        shares.append(
            ((columns["lower"] <= labels.T) & (columns["upper"] >= labels.T))[0, 1500:].mean()
        )
    assert np.mean(shares) == pytest.approx(0.9, abs=0.025)
    assert not is_count or columns["lower"].min() == 0


def test_the_interval_of_r2_holds_the_truth_with_repeated_people():
    task, generator, inside = agreed("regression", NORMAL), np.random.default_rng(2), []
    people = np.arange(600) // 6
    for _ in range(300):
        signal, noise = generator.normal(size=(2, 100, 1))[:, people]
        outputs = calibrated(task, (signal - task.centre) / task.scale)
        counts = task.counts(outputs, task.encode_targets(signal + noise), None, RowInfo(people))
        low, high = task.metrics(counts)["r2_interval"]
        inside.append(low < 0.5 < high)
    assert np.mean(inside) == pytest.approx(0.95, abs=0.03)


def test_no_label_leaves_but_in_a_cell_of_the_smallest_size():
    task = agreed("regression", np.exp(NORMAL))

    def sent(rows, shift):
        outputs = calibrated(task, np.log((5 + NORMAL[:rows] + shift) / task.scale))
        targets = task.encode_targets(5.1 + NORMAL[:rows] + shift)
        return task.counts(outputs, targets, None, RowInfo(min_cell=5))

    assert sent(23, 0)["cells"][:, 0].tolist() == [6, 6, 6, 5]
    for key, values in sent(4, 0).items():
        np.testing.assert_allclose(values, sent(4, 3)[key], atol=1e-5, err_msg=key)


def test_the_sums_at_two_horizons_do_not_differ_by_single_readings():
    labels = np.hstack([NORMAL[:100], NORMAL[1:101]])
    task = agreed("regression", labels, window={"length": 2, "horizon": [1, 2]})
    counts = task.counts(calibrated(task, 0 * labels), task.encode_targets(labels), None)
    assert counts["mean"].size == counts["squares"].size == 1
    for key in ("absolute", "squared"):
        assert len({*counts[key][-1, :, 1]}) == 1
