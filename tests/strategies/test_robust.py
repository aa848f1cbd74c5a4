import numpy as np
import pytest
from flwr.app import Array, Message, RecordDict

from fedgen_app.client_app import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.settings import AggregationSettings
from fedgen_app.models.state import MASKS
from fedgen_app.queries.records import BUFFERS, from_record, to_record
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.strategies.robust import clip_reply, robust_mean
from fedgen_app.transport.local_grid import LocalGrid
from tests.support import EXAMPLES, assert_same_model, execute, tapped_grid


@pytest.mark.parametrize(
    ("values", "method", "trim", "expected"),
    [
        ([1, 2, 90], "median", 0.2, 2),
        ([1, 2, 4, 90], "median", 0.2, 3),
        ([1, 2, 90], "trimmed-mean", 0.01, 2),
        ([-50, 1, 2, 6, 90], "trimmed-mean", 0.2, 3),
        ([-50, 1, 2, 6, 90], "trimmed-mean", 0.21, 2),
        ([1, 2], "trimmed-mean", 0.49, 1.5),
        ([7], "median", 0.2, 7),
    ],
)
def test_the_robust_average_by_hand(values, method, trim, expected):
    clients = [{"w": np.float32([each, -each]), "steps": np.array(each)} for each in values[::-1]]
    average = robust_mean(clients, AggregationSettings(method=method, trim=trim))
    np.testing.assert_array_equal(average["w"], np.float32([expected, -expected]), strict=True)
    lower_median = np.array(values[(len(values) - 1) // 2])
    np.testing.assert_array_equal(average["steps"], lower_median, strict=True)


def message(weights, masks, buffer):
    LocalGrid(app)  # Flower makes messages only within a run
    learned = {"a": np.float32(weights[:1]), "b": np.float32(weights[1:]), MASKS: np.float32(masks)}
    buffers = {"mean": np.float32([buffer, -np.inf]), "steps": np.array(int(buffer))}
    content = RecordDict({"arrays": to_record(learned), BUFFERS: to_record(buffers)})
    return Message(content, 2, "train")


def test_clipping_by_hand():
    sent, reply = message([1, 1], [1, 1000], 0), message([7, 9], [-19, 1000], 40)
    assert clip_reply(reply, sent, 5.0)
    for record, expected in message([4, 5], [-4, 1000], 5).content.items():
        returned, expected = from_record(reply.content[record]), from_record(expected)
        assert returned.pop("steps", 40) == 40
        for name in returned:
            np.testing.assert_array_equal(returned[name], expected[name], strict=True)
    assert not clip_reply(message([4, 5], [-4, 1000], 5), sent, 5.0)


def wild(job, client, outcome):
    if (client, job.message_type) == ("b", "train"):
        for record in outcome.array_records.values():
            for name, values in from_record(record).items():
                if values.dtype.kind == "f" and "floor" not in name:
                    record[name] = Array(np.full_like(values, -500))


@pytest.mark.parametrize("strategy", ["fedgen", "fedadam"])
@pytest.mark.parametrize(
    "aggregation", [{"method": "median"}, {"method": "trimmed-mean"}, {"clip-norm": 0.5}], ids=str
)
def test_one_wild_client_cannot_wreck_weights_masks_or_buffers(clinics, strategy, aggregation):
    settings = {"strategy": strategy, "fedgen.guard": False, "rounds": 1}
    settings |= {"model": f"{EXAMPLES}:Normalised", "model.hidden": None}
    request = clinics.request(settings)
    with pytest.raises(FedGenError, match="its scores are not finite"):
        execute(request, tapped_grid(wild))
    guarded = clinics(settings | {"aggregation": aggregation}, tapped_grid(wild))
    state = guarded.model.state
    assert state.buffers["norm.running_var"].min() > 0
    assert max(abs(values).max() for values in state.weights.values()) < 2
    if strategy == "fedgen":
        assert len(SavedModel.read(request.folder.model).suppressed) == 5
        assert guarded.summary["suppressed"] == []
    assert ("b" in guarded.metrics[0]["clipped"]) == ("clip-norm" in aggregation)


def test_our_median_equals_flowers(clinics):
    ours = clinics({"strategy": "fedavg", "aggregation.method": "median"})
    assert_same_model(ours, clinics({"strategy": "fedmedian"}))


def test_a_limit_that_nobody_reaches_changes_nothing(clinics):
    assert clinics({"aggregation.clip-norm": 100}).sha256 == clinics().sha256


def test_under_a_median_the_audit_still_masks_and_lgfl_sees_each_update(run):
    settings = {"strategy": "lgfl", "lgfl.election": "least-similar", "personal.rounds": 1}
    finished = run(settings | {"aggregation.method": "median"})
    assert finished.summary["suppressed"] == finished.summary["injected"]
    stored = Checkpoint.read(finished.folder.checkpoint).strategy
    assert np.nanmin(stored.arrays[stored.attributes["similarity"][1]]) < 0.9
