"""Every reply leaves a node through `release`, under its query's rule."""

import importlib
import pkgutil

import pytest
from flwr.app import ConfigRecord, Context, MetricRecord, RecordDict

from fedgen_app import queries
from fedgen_app.common.errors import CellError, FedGenError, WriteError
from fedgen_app.config.sources import load_settings
from fedgen_app.node import dispatch
from fedgen_app.node.release import Asked, release, release_error
from fedgen_app.node.simulated import SimulatedNode
from fedgen_app.privacy.sealing import new_secret, public_key, seal
from fedgen_app.queries import personal, training
from fedgen_app.queries.base import Query, Release, decode
from fedgen_app.queries.clients import LIST_CLIENTS
from fedgen_app.training.selection import Choice
from fedgen_app.transport.jobs import CANNOT_WRITE, FAILED, RunSpec
from tests.fleet import DEFAULT_MODEL, PLAIN_SUMS, SHOWING
from tests.support import execute

SEALED = {personal.MODEL: seal(b"weights", [public_key(new_secret())], ["model"])}


def node(**config):
    return Context(1, 2, config, RecordDict(), {})


def released(query, reply, context):
    simulated = SimulatedNode(1, RunSpec(load_settings().model_dump_json()))
    return release(query, reply, context, Asked(simulated, "a")).outcome


def declared():
    for module in pkgutil.iter_modules(queries.__path__, "fedgen_app.queries."):
        for value in vars(importlib.import_module(module.name)).values():
            values = value.values() if isinstance(value, dict) else [value]
            yield from (each for each in values if isinstance(each, Query))


def test_every_query_has_one_name_and_a_handler():
    everything = set(declared())
    assert everything == {LIST_CLIENTS, *dispatch.HANDLERS}
    assert len({each.name for each in everything}) == len(everything)


def test_the_server_reads_only_these_replies_one_site_at_a_time():
    audit = ["check", "histograms", "moments", "profile", "scatter", "tokens", "trial", "words"]
    schema = ["check", "clients", "columns", "enrol", "outline", "sketch", "subgroups"]
    scores = ["evaluate.held_out", "evaluate.test", "evaluate.unseen_subgroups", "train.local"]
    names = {rule: {q.name for q in declared() if q.release == rule} for rule in Release}
    assert names[Release.PER_SITE] == {
        *(f"query.audit_{each}" for each in audit),
        *(f"query.{each}" for each in schema),
        *scores,
    }
    assert names[Release.PUBLIC] == {"query.header"}
    assert names[Release.OPT_IN] == {"evaluate.test_personal", "train.select"}
    assert names[Release.UPDATE] == {"query.describe"}


def test_a_whole_run_sends_nothing_that_was_not_released(clinics, monkeypatch):
    passed, sent, pack = [], [], dispatch.pack_outcomes

    def recording(query, *others):
        passed.append((query, (result := release(query, *others)).outcome))
        return result

    monkeypatch.setattr(dispatch, "release", recording)
    monkeypatch.setattr(dispatch, "pack_outcomes", lambda each: sent.extend(each) or pack(each))
    linear, private = {"model": {"name": "linear", "hidden": None}}, {"privacy.epsilon": 500}
    by_ward = {"data.subgroups": "ward"}
    for settings in (
        {"strategy": "lgfl", "threshold": "f1", "rounds": 2, "evaluation.importance": True}
        | by_ward,
        linear | PLAIN_SUMS | by_ward | {"data.test-clients": []},
        private,
        private | {"data.test-clients": []},
    ):
        request = clinics.deployed(DEFAULT_MODEL | settings)
        execute(request, clinics.fleet(everywhere=SHOWING | clinics.approving(request)))
    assert list(map(id, sent)) == [id(outcome) for _, outcome in passed]
    unused = {query.name for query in set(declared()) - dict(passed).keys()}
    by_data = {"query.sketch", "query.audit_tokens", "query.audit_words", "query.audit_check"}
    assert unused <= {*by_data, "evaluate.test_together"}


@pytest.mark.parametrize("shares", [True, False])
def test_scores_and_finished_models_leave_only_if_the_node_opts_in(shares):
    context = node(**{"share-scores": shares})
    record = personal.PersonalRecord(client="a", choice=Choice(), rounds_adapted=1, left_out=[])
    selected = personal.Selected(record=record, payloads=SEALED)
    received = decode(personal.Selected, released(personal.SELECT, selected, context))
    assert (received.record, received.payloads) == ((record, SEALED) if shares else (None, {}))
    scores = personal.PeerScores(scores={"b": {"personal": 1, "start": 0}}, errors={"c": "busy"})
    received = decode(personal.PeerScores, released(personal.TEST_PERSONAL, scores, context))
    assert (received.scores, received.errors) == (scores.scores if shares else {}, scores.errors)


@pytest.mark.parametrize(
    ("query", "reply", "reason"),
    [
        (personal.ADAPT, personal.Adapted(payloads={"model": b"weights"}), "is not sealed"),
        (personal.ADAPT, RecordDict({"extra": MetricRecord({"age": 1})}), "declared type"),
        (training.TRAIN, RecordDict({"row": ConfigRecord({"name": "Ada"})}), "more than numbers"),
    ],
)
def test_a_reply_that_breaks_its_rule_stays_on_the_node(query, reply, reason):
    with pytest.raises(FedGenError, match=reason):
        released(query, reply, node())


def test_an_error_leaves_with_a_code_and_without_its_cell(capsys):
    error = release_error(CellError("row 3", "Ada", "is no number"), node(client="a")).outcome
    assert (error.code, error.reason) == (FAILED, "row 3: the value is no number")
    assert "Ada" in capsys.readouterr().err
    assert release_error(WriteError("any words"), node()).outcome.code == CANNOT_WRITE


@pytest.mark.parametrize("step", ["release.encode", "dispatch.decode"])
def test_an_error_outside_a_handler_is_released_too(clinics, monkeypatch, capsys, step):
    monkeypatch.setattr(f"fedgen_app.node.{step}", lambda *_: 1 / 0)
    with pytest.raises(FedGenError, match=r"\b[ac]: ZeroDivisionError"):
        execute(clinics.deployed(), clinics.fleet())
    assert "Traceback" in capsys.readouterr().err  # the node's own log
