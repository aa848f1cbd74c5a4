"""An invalid reply is rejected by name, and counts for no more than a missing one."""

import functools
import json

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord

from fedgen_app.common.errors import FedGenError
from fedgen_app.models.state import MASKS
from fedgen_app.queries.records import GRADIENT, ROUND
from tests.fleet import Clinics
from tests.support import tapped_grid


def corrupting(kind, corrupt):
    def tap(job, client, outcome):
        return corrupt(outcome) if (client, job.message_type) == ("b", kind) else None

    return tapped_grid(tap)


@pytest.fixture(scope="module")
def without_b(tmp_path_factory):
    """Return a function that gives the run in which `b` fails every query of a kind."""
    clinics = Clinics(tmp_path_factory.mktemp("without-b"))
    return functools.cache(lambda kind: clinics({"rounds": 2}, corrupting(kind, lambda _: "down")))


def array(name, change, record="arrays"):
    def corrupt(outcome):
        outcome[record][name] = Array(np.asarray(change(outcome[record][name].numpy())))

    return corrupt


def entry(record, key, value):
    return lambda outcome: outcome[record].update({key: value})


def without(record, key=None):
    def corrupt(outcome):
        (outcome[record] if key else outcome).pop(key or record)

    return corrupt


def garbled(outcome):
    outcome["arrays"]["0.bias"] = Array("float32", (8,), "numpy.ndarray", b"rubbish")


TRAINING = {
    "NaN or infinity in '0.bias'": array("0.bias", lambda values: values * np.nan),
    f"NaN or infinity in '{MASKS}'": array(MASKS, lambda values: values * np.inf),
    "'0.bias' shaped [1], not [8]": array("0.bias", lambda values: values[:1]),
    f"'{MASKS}' shaped [2], not [5]": array(MASKS, lambda values: values[:2]),
    "'0.bias' as complex64": array("0.bias", lambda values: values * 1j),
    "changes a frozen feature mask": array(MASKS, lambda values: -values),
    "unknown array 'extra'": entry("arrays", "extra", Array(np.zeros(1))),
    f"lacks the array '{MASKS}'": without("arrays", MASKS),
    "'0.bias' as float64": array("0.bias", lambda values: values + np.float64(1e300)),
    "lacks the record 'fedgen/buffers'": without("fedgen/buffers"),
    "loss is 1e+308": entry("metrics", "loss", 1e308),
    "adds the record 'more'": lambda outcome: outcome.update(more=ArrayRecord()),
    "is to round 0, not": lambda outcome: outcome.update({ROUND: ConfigRecord({ROUND: 0})}),
    "claims 1000000000000 train rows, and declared 84": entry("metrics", "num-examples", 10**12),
    "claims 0 train rows": entry("metrics", "num-examples", 0),
    "claims -84 train rows": entry("metrics", "num-examples", -84),
    "claims nan train rows": entry("metrics", "num-examples", float("nan")),
    "loss is inf": entry("metrics", "loss", float("inf")),
    "lack 'loss'": without("metrics", "loss"),
    "unreadable": garbled,
    "lacks the record 'metrics'": without("metrics"),
}


@pytest.mark.parametrize("reason", TRAINING)
def test_of_training(clinics, without_b, capsys, reason):
    finished = clinics({"rounds": 2}, corrupting("train", TRAINING[reason]))
    assert [record["trained"] for record in finished.metrics] == [["a", "c"]] * 2
    assert reason in finished.metrics[0]["left_out"]["b"]
    assert "Left out b: " in capsys.readouterr().out
    assert finished.sha256 == without_b("train").sha256


def test_the_order_of_a_replys_arrays_does_not_matter(clinics, monkeypatch):
    def backwards(job, client, outcome):
        for name in ("arrays", GRADIENT) if job.message_type == "train" else ():
            outcome[name] = ArrayRecord(dict(reversed(list(outcome[name].items()))))

    def first_size(gradients, rows):  # the real sum depends on the order only by its rounding
        return next(iter(gradients[0].values())).size

    monkeypatch.setattr("fedgen_app.server.round_loop.dissimilarity", first_size)
    settings = {"strategy": "fedavgm", "track.dissimilarity": True}
    reordered, usual = clinics(settings, tapped_grid(backwards)), clinics(settings)
    assert (reordered.sha256, reordered.metrics) == (usual.sha256, usual.metrics)


def test_rejected_replies_count_against_the_quorum(clinics):
    with pytest.raises(FedGenError, match=r"Only 2 clients finished round 1.* b: it claims 0"):
        clinics({"federation.quorum": 0.7}, corrupting("train", TRAINING["claims 0 train rows"]))


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (entry("metrics", "accuracy", 7.0), "its accuracy is 7.0"),
        (entry("metrics", "num-examples", 13), "it claims 13 validation rows, and declared 12"),
    ],
)
def test_of_validation(clinics, corrupt, reason):
    finished = clinics({"rounds": 2}, corrupting("evaluate", corrupt))
    assert finished.metrics[1]["left_out"] == {"b": reason}
    assert 0 < finished.summary["validation_accuracy"] <= 1


def inflated(outcome):
    for name in ("actual", "pair_sizes", "sizes"):
        array(name, lambda values: values * 1000)(outcome)


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (array("pair_sizes", lambda values: values + 99), "its counts do not add up"),
        (array("pairs", lambda values: values + 10**9), "its counts do not add up"),
        (array("actual", lambda values: values[:1]), "its counts do not add up"),
        (array("cells", lambda values: values + 10**9), "its counts do not add up"),
        (array("sizes", lambda values: values * np.nan), "its counts do not add up"),
        (inflated, "it claims 24000 test rows, and declared 24"),
        (without("arrays"), "its reply is unreadable"),
    ],
)
def test_of_the_test(clinics, corrupt, reason):
    grid = corrupting("evaluate.test", corrupt)
    summary = clinics({"rounds": 1, "data.test-clients": []}, grid).summary
    assert (summary["untested"], summary["test_rows"]) == ({"b": reason}, 72)


AUDIT = [
    ("profile", array("class_means", lambda values: values * np.nan), "not finite"),
    ("profile", array("mean", lambda values: values[1:]), "'mean' shaped"),
    ("profile", array("class_rows", lambda values: values * 10**6), "and it declared 96"),
    ("profile", array("sampled_rows", lambda values: values * 0), "claim 0 rows"),
    ("profile", array("variance", lambda values: -values), "negative 'variance'"),
    ("profile", array("widths", lambda values: np.roll(values, 1)), "of other features"),
    ("profile", without("arrays", "roles"), "lack 'roles'"),
    ("scatter", array("triangles", lambda values: values[:, 1:]), "'triangles' shaped"),
    ("scatter", array("dof", lambda values: values + 10**9), "and it declared 96"),
    ("trial", array("hits", lambda values: values + np.inf), "not finite"),
    ("trial", array("hits", lambda values: values + 1e6), "more hits than rows"),
    ("trial", array("rows", lambda values: values * 1.0), "'rows' as float64"),
    ("trial", array("slopes", lambda values: values[1:]), "'slopes' shaped"),
]


@pytest.mark.parametrize(("stage", "corrupt", "reason"), AUDIT)
def test_of_the_audit(clinics, without_b, stage, corrupt, reason):
    kind = f"query.audit_{stage}"
    corrupted = clinics({"rounds": 1}, corrupting(kind, corrupt)).folder.read_audit()
    missing = without_b(kind).folder.read_audit()
    assert reason in corrupted["left_out"]["b"]
    assert corrupted["features"] == missing["features"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda s: s.update(rows=10**9), "it claims 1000000000 train rows"),
        (lambda s: s["classes"].update(ill=10**9), "its classes do not add up"),
        (lambda s: s["features"].pop("dose"), "its statistics are of other columns"),
        (lambda s: s["features"]["dose"].update(mean=[np.nan]), ".* 'dose' are impossible"),
        (lambda s: s["features"]["dose"].update(variance=[-1]), ".* 'dose' are impossible"),
        (lambda s: s["features"]["dose"].update(count=10**9), ".* 'dose' are impossible"),
        (lambda s: s.clear(), "its reply is unreadable"),
        (lambda s: s["kinds"].update(dose="words"), "a number at a, c; a words at b"),
        (lambda s: s["features"]["seen"].update(mean=[1, 2], variance=[1, 2]), "2 numbers at b"),
        (lambda s: s["features"]["dose"].update(quantiles=[1, 2]), ".* are impossible"),
    ],
)
def test_of_column_statistics(clinics, change, reason):
    def corrupt(outcome):
        change(statistics := json.loads(outcome["config"]["json"]))
        outcome["config"]["json"] = json.dumps(statistics)

    with pytest.raises(FedGenError, match=f"(its data. b: |differ in form: .*){reason}"):
        clinics(grid=corrupting("query.describe", corrupt))
