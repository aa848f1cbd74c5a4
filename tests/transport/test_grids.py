import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from hypothesis import given
from hypothesis.extra import numpy as drawn

from fedgen_app.client_app import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import load_settings
from fedgen_app.queries.arrays import to_array, view_of
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.server.protection import Protection
from fedgen_app.server.schema_agreement import connect
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.envelope import pack, unpack
from fedgen_app.transport.jobs import RunSpec, pack_outcomes, unpack_jobs
from fedgen_app.transport.local_grid import LocalGrid
from fedgen_app.transport.registry import ClientRegistry
from tests.support import tapped_grid

DTYPES = drawn.boolean_dtypes() | drawn.integer_dtypes() | drawn.floating_dtypes()


def test_an_envelope_returns_every_kind_of_value():
    arrays = [np.array(3), np.eye(2, 3, dtype="f").T, np.zeros((0, 4)), np.array([True, False])]
    config = {"text": "é\n", "flag": True, "raw": b"\0\xff", "raws": [b"a", b""], "none": []}
    metrics = {"count": 2**60, "whole": 1.0, "list": [0.1, float("inf")]}
    records = {"a": ArrayRecord(arrays), "c": ConfigRecord(config), "m": MetricRecord(metrics)}
    header, [opened, empty] = unpack(pack({"any": [1]}, [RecordDict(records), RecordDict()]))
    assert (header, len(empty)) == ({"any": [1]}, 0)
    assert repr(dict(opened["c"])) == repr(config)
    assert repr(dict(opened["m"])) == repr(metrics)
    for returned, sent in zip(opened["a"].to_numpy_ndarrays(), arrays, strict=True):
        np.testing.assert_array_equal(returned, sent, strict=True)


@given(drawn.arrays(DTYPES, drawn.array_shapes(min_dims=0, min_side=0)))
def test_arrays_are_encoded_just_as_flower_encodes_them(values):
    for each in (values, values.T):
        assert to_array(each) == Array(each)
        np.testing.assert_array_equal(view_of(Array(each)), each, strict=True)


def test_an_array_is_what_its_bytes_say_whatever_it_claims():
    data = Array(np.arange(6.0)).data
    assert view_of(Array("float32", (2,), "numpy.ndarray", data)).tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(TypeError, match="too small"):
        view_of(Array("float64", (6,), "numpy.ndarray", data[:-1]))


def test_a_simulations_replies_need_no_packing(run):
    packed, unpacked = run(grid=tapped_grid(lambda *_: None)), run()
    assert (packed.sha256, packed.metrics) == (unpacked.sha256, unpacked.metrics)


@pytest.mark.parametrize("size", [1000, 10**6])
def test_shared_arrays_travel_once(size):
    record = ArrayRecord([np.arange(size, dtype=float)])
    envelope = pack(None, [RecordDict({"a": ArrayRecord(dict(record))}) for _ in range(5)])
    assert len(envelope) == 1 + (size > 1000)  # Flower cuts only an array into pieces
    sent = envelope["manifest"].get("bytes") or envelope["payload"]["bytes"].data
    assert sent == record["0"].data == unpack(envelope)[1][4]["a"]["0"].data


def adding_grid(nodes, seen):
    """Client "n" adds n to the arrays that it is sent, and has n rows."""
    adder = ClientApp()

    def reply(request, n):
        arrays = ArrayRecord([request["arrays"]["0"].numpy() + n])
        return RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": n})})

    @adder.train()
    def train(message, context):
        _, jobs = unpack_jobs(message.content)
        seen.append([job.clients for job in jobs])
        if context.node_config["partition-id"] == 2:
            raise RuntimeError("out of battery")
        replies = [reply(job.content, int(name)) for job in jobs for name in job.clients]
        return Message(pack_outcomes(replies), reply_to=message)

    inner = LocalGrid(adder, nodes=3)
    registry = ClientRegistry(inner, RunSpec("{}"), load_settings().federation)
    registry.online = set(inner.get_node_ids())
    for number, index in enumerate(nodes, 1):
        registry.clients[str(number)] = ClientInfo(name=str(number), held_out=False, rows={})
        registry.node_of[str(number)] = inner.get_node_ids()[index]
    return ClientGrid(registry)


def train_message(node, value):
    return Message(RecordDict({"arrays": ArrayRecord([np.array([value])])}), node, "train")


def test_flowers_own_loop_runs_on_it_with_one_message_per_node():
    seen = []
    grid = adding_grid([0, 1, 0], seen)
    result = FedAvg(fraction_evaluate=0.0).start(grid, ArrayRecord([np.zeros(1)]), num_rounds=1)
    assert result.arrays["0"].numpy() == pytest.approx([(1 + 4 + 9) / 6])
    assert sorted([sorted(job) for job in jobs] for jobs in seen) == [[["1", "3"]], [["2"]]]


def test_each_client_answers_its_own_message():
    grid = adding_grid([0, 1, 0], [])
    one, two, three = grid.get_node_ids()
    messages = [train_message(*each) for each in [(three, 10), (two, 20), (one, 30), (three, 40)]]
    replies = grid.send_and_receive(messages)
    assert [reply.content["arrays"]["0"].numpy().item() for reply in replies] == [13, 22, 31, 43]
    assert [reply.metadata.src_node_id for reply in replies] == [three, two, one, three]


def test_a_failed_node_fails_its_own_clients_only():
    grid = adding_grid([2, 0, 2], [])
    replies = grid.send_and_receive([train_message(node, 0) for node in grid.get_node_ids()])
    assert [reply.has_error() for reply in replies] == [True, False, True]
    assert "out of battery" in replies[0].error.reason


def test_the_two_sides_of_a_local_grid_share_nothing():
    mutator = ClientApp()

    @mutator.train()
    def train(message, context):
        message.content["arrays"]["0"] = Array(np.array([-1]))
        return Message(message.content, reply_to=message)

    grid = LocalGrid(mutator)
    message = train_message(grid.get_node_ids()[0], 5)
    [reply] = grid.send_and_receive([message])
    assert reply.content["arrays"]["0"].numpy() == [-1]
    assert message.content["arrays"]["0"].numpy() == [5]


class SlowToConnect(LocalGrid):
    """It shows no node at first, then one more at each poll, up to `limit`."""

    def __init__(self, nodes, limit):
        super().__init__(app, nodes)
        self.polls, self.limit = -1, limit

    def get_node_ids(self):
        self.polls += 1
        return super().get_node_ids()[::-1][: min(self.polls, self.limit)]


def test_the_registry_waits_for_every_node():
    registry = connect(SlowToConnect(nodes=3, limit=3), load_settings(), Protection()).registry
    assert list(registry.clients) == [f"subject-{n:02d}" for n in range(1, 11)]
    assert len({*registry.node_of.values()}) == 3


def test_waiting_for_nodes_has_a_deadline():
    grid = SlowToConnect(nodes=3, limit=2)
    grid.polls = 2
    with pytest.raises(FedGenError, match="2 had answered, of 3 expected"):
        connect(grid, load_settings("watch", {"federation.connect-timeout": 0.01}), Protection())


@pytest.mark.parametrize(
    ("node_config", "message"),
    [
        ({}, "--node-config"),
        ({"partition-id": 0, "num-partitions": 2}, "add trust-server=true"),
        (
            {"partition-id": 0, "num-partitions": 2, "trust-server": True},
            "Two nodes host subject-01",
        ),
    ],
)
def test_misconfigured_nodes_are_told_the_fix(node_config, message):
    misconfigured = ClientApp()

    @misconfigured.query("clients")
    def registry(query, context):
        context.node_config = node_config
        return app(query, context)

    with pytest.raises(FedGenError, match=message):
        connect(LocalGrid(misconfigured, nodes=2), load_settings(), Protection())
