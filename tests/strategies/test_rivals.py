"""Check the baselines' aggregation rules by hand, and what their clients report."""

import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from hypothesis import given
from hypothesis import strategies as st

from fedgen_app.builders.network import initial_network
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.sites import Sites
from fedgen_app.models.state import CLASS_MEANS, load_state
from fedgen_app.queries import records
from fedgen_app.queries.records import from_record, to_record
from fedgen_app.strategies.afl import AFL, project_to_simplex
from fedgen_app.strategies.averaging import dissimilarity
from fedgen_app.strategies.fedgma import FedGMA
from fedgen_app.strategies.fediir import FedIIR
from fedgen_app.strategies.fedsr import FedSR
from fedgen_app.strategies.vrex import VREx
from fedgen_app.training import scoring
from fedgen_app.transport.local_grid import LocalGrid
from tests.support import EXAMPLES, tapped_grid

LAYER = {"body.weight": [[0, 0]], "head.weight": [[0], [0]], "head.bias": [0, 0]}


@pytest.fixture(autouse=True)
def grid():
    return LocalGrid(ClientApp())


def record(arrays):
    return to_record({name: np.float32(values) for name, values in arrays.items()})


def lists(arrays):
    return {name: values.tolist() for name, values in from_record(arrays).items()}


def reply(node, w, rows=1, loss=0.0, beside=None):
    metrics = MetricRecord({"num-examples": rows, "loss": 0.0, "start-loss": loss})
    content = RecordDict({"arrays": record({"w": w}), "metrics": metrics})
    content.update({name: record(arrays) for name, arrays in (beside or {}).items()})
    return Message(content, reply_to=Message(RecordDict(), node, "train"))


def combined(strategy, *replies):
    return lists(strategy.aggregate_train(1, replies)[0])["w"]


def request(strategy, grid, arrays):
    [message] = strategy.configure_train(1, record(arrays), ConfigRecord(), grid)
    return message.content


def test_vrex_weighs_updates_by_how_far_each_loss_is_from_the_mean():
    replies = reply(2, [8, 0], rows=100, loss=0.5), reply(3, [0, 8], loss=1.0)
    assert combined(VREx(0), *replies) == [4, 4]
    assert combined(VREx(1), *replies) == [2, 6]  # 1/2 -+ 2 * 0.25 / 2
    assert combined(VREx(4), *replies) == [-4, 12]
    with pytest.raises(FedGenError, match=r"Lower vrex\.penalty"):
        combined(VREx(4), *replies, reply(4, [0, 0], loss=1e12))


def test_afl_climbs_the_losses_and_stays_on_the_simplex():
    afl = AFL(step=1)
    replies = reply(2, [8, 0], rows=100, loss=0.5), reply(3, [0, 8], loss=1.5)
    assert [combined(afl, *replies) for _ in range(3)] == [[2, 6], [0, 8], [0, 8]]
    # Node 3 is away and keeps its share, and node 4 starts with an even one.
    assert combined(afl, reply(2, [8, 0], loss=0.5), reply(4, [0, 8])) == [2, 6]
    assert afl.mixture == {2: 0.25, 3: 2, 4: 0.75}


def test_afl_uses_a_single_client_that_has_no_share():
    afl = AFL(step=1)
    combined(afl, reply(2, [0]), reply(3, [0], loss=9.0))
    assert combined(afl, reply(2, [5])) == [5]


@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=9), st.floats(0.1, 9))
def test_the_projection_is_on_the_simplex_and_cuts_every_part_alike(values, total):
    point = np.array(values)
    found = project_to_simplex(point, total)
    assert found.min() >= 0
    assert found.sum() == pytest.approx(total)
    assert np.ptp((point - point.max() - found)[found > 0]) < 1e-9


def test_fedgma_goes_further_only_where_enough_clients_agree(grid):
    updates = [[1, -1, 1, 1], [1, -1, 1, 1], [1, -1, 1, 1], [1, -1, 1, 1], [6, -1, 0, -1.5]]
    replies = [reply(node, np.add(each, 10)) for node, each in enumerate(updates, 2)]
    gma = FedGMA(agreement=0.8, server_learning_rate=0.5)
    request(gma, grid, {"w": [10] * 4})
    # The mean updates are 2, -1, 0.8 and 0.5, and the agreements 1, 1, 0.8 and 0.6.
    assert combined(gma, *replies) == pytest.approx([13, 8.5, 11.2, 10.5])


def test_fediirs_target_is_a_running_mean_in_which_rows_do_not_count(grid):
    def gradient(size):
        return {"head.weight": [[size], [-size]], "head.bias": [0, size]}

    def answer(node, rows, size):
        return reply(node, [size], rows, beside={records.HEAD_GRADIENT: gradient(size)})

    iir, targets = FedIIR(gamma=0.1, smoothing=0.75), []
    for _ in range(3):
        targets.append(lists(request(iir, grid, LAYER)[records.HEAD_GRADIENT]))
        assert combined(iir, answer(2, 3, 4), answer(3, 1, 12)) == [6]
    assert targets == [gradient(size) for size in (0, 2, 3.5)]


def test_fedsrs_own_weights_are_averaged_and_stay_out_of_the_model(grid):
    fedsr = FedSR(l2=0.01, cmi=0.001)
    sent = lists(request(fedsr, grid, LAYER)[records.EXTRA_WEIGHTS])
    replies = [
        reply(node, [0], rows, beside={records.EXTRA_WEIGHTS: sent | {CLASS_MEANS: means}})
        for node, rows, means in [(2, 3, [[4], [0]]), (3, 1, [[0], [4]])]
    ]
    assert list(fedsr.aggregate_train(1, replies)[0]) == ["w"]
    again = lists(request(fedsr, grid, LAYER)[records.EXTRA_WEIGHTS])
    assert again == sent | {CLASS_MEANS: [[3], [1]]}


def test_dissimilarity_is_one_for_equal_gradients_and_grows_as_they_part():
    def of(*gradients, rows=(1, 1)):
        return dissimilarity([{"w": np.float32(each)} for each in gradients], rows)

    assert of([3, 4], [3, 4]) == 1
    assert of([1, 0], [0, 1]) == pytest.approx(2**0.5)
    assert of([1], [-1], rows=(3, 1)) == 2
    assert of([1], [-1]) is None


@pytest.mark.parametrize(
    "chosen", [{"strategy": "vrex"}, {"strategy": "fediir"}, {"fedgen.guard": False}], ids=str
)
def test_clients_report_on_all_their_rows_at_the_global_model(run, chosen, monkeypatch):
    def record_reply(job, client, outcome):
        if job.message_type == "train" and records.config_in(job.content)[records.ROUND] == 3:
            exchanged[client] = records.model_in(job.content)[1], RecordDict(dict(outcome))

    monkeypatch.setattr(scoring, "MAX_CHUNK_ROWS", 25)
    exchanged, settings = {}, chosen | {"track.dissimilarity": True}
    finished = run(settings, tapped_grid(record_reply))
    model, gradients, counts = finished.model, [], []
    sites, schema = Sites(run.request(settings).settings.data, 0), model.schema
    for client, (state, answer) in exchanged.items():
        load_state(network := initial_network(model.settings, schema, 0), state)
        table = sites.table(client, "train", schema.plan)
        inputs = torch.tensor(schema.prepare(table.columns)[:])
        if state.masks is not None:
            inputs = inputs * torch.tensor(state.masks).sigmoid()[schema.feature_of]
        labels = torch.tensor(schema.task.encode_targets(table.labels))
        (loss := torch.nn.functional.cross_entropy(network(inputs), labels)).backward()
        gradients.append(torch.cat([each.grad.flatten() for each in network.parameters()]).numpy())
        counts.append(len(table))
        if chosen.get("strategy") == "vrex":
            assert answer["metrics"]["start-loss"] == pytest.approx(loss.item(), rel=1e-5)
        if chosen.get("strategy") == "fediir":
            reported = from_record(answer[records.HEAD_GRADIENT])
            np.testing.assert_allclose(reported["4.weight"], network[4].weight.grad, atol=1e-6)
    apart = np.average(np.square(gradients).sum(axis=1), weights=counts)
    expected = (apart / np.square(np.average(gradients, axis=0, weights=counts)).sum()) ** 0.5
    assert finished.metrics[2]["train"]["dissimilarity"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("chosen", [{"strategy": "fedadam"}, {"model": f"{EXAMPLES}:Normalised"}])
def test_tracking_changes_nothing_and_ends_at_the_summarys_accuracy(run, chosen):
    settings = chosen | {"aggregation.clip-norm": 1}
    plain, tracked = run(settings), run(settings | {"track": {"dissimilarity": True, "test": True}})
    assert tracked.sha256 == plain.sha256
    assert [each["clipped"] for each in tracked.metrics] == [e["clipped"] for e in plain.metrics]
    expected = [each.summary["test_accuracy"] for each in (run(settings | {"rounds": 2}), plain)]
    assert [each["test"]["accuracy"] for each in tracked.metrics[1:]] == expected


def test_erm_is_gradient_descent_on_all_rows_together(run):
    # With whole batches, one step of FedAvg is one such step. ERM takes one for each client.
    whole = {"training": {"optimizer": "sgd", "learning-rate": 0.1, "batch-size": 999, "steps": 1}}
    pooled = run(whole | {"strategy": "erm", "rounds": 2, "training.steps": 1}).model.state.weights
    apart = run(whole | {"strategy": "fedavg", "rounds": 6, "training.steps": 1}).model.state
    for name, values in pooled.items():
        np.testing.assert_allclose(values, apart.weights[name], atol=1e-6)


@pytest.mark.parametrize("strategy", ["fediir", "fedsr"])
def test_a_model_whose_logits_are_not_its_heads_is_refused(run, strategy):
    with pytest.raises(FedGenError, match="straight from the model's last"):
        run({"strategy": strategy, "model": f"{EXAMPLES}:Normalised"})


@pytest.mark.parametrize("base", ["fediir", "fedsr"])
def test_lgfl_elects_by_the_model_and_not_by_what_comes_beside_it(run, base):
    lgfl = {"base": base, "election": "least-similar", "reviewers": 1, "min-rows": 1}
    assert len(run({"strategy": "lgfl", "lgfl": lgfl, "personal.rounds": 1}).personal) == 3


def test_a_reply_without_the_loss_that_was_asked_for_is_left_out(run):
    def forget(job, client, outcome):
        if job.message_type == "train" and client == "subject-02":
            del outcome["metrics"]["start-loss"]

    record = run({"strategy": "afl"}, tapped_grid(forget)).metrics[0]
    assert record["left_out"] == {"subject-02": "its metrics lack 'start-loss'"}
