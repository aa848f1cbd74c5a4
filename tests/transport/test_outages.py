"""A run copes with nodes that are late, gone or back."""

from types import SimpleNamespace

import pytest

import fedgen_app
from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.queries import personal
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.server.request import RunRequest
from fedgen_app.transport import client_grid, registry, waiting
from tests.fleet import PLAIN_SUMS, SECURE, SHOWING
from tests.support import execute
from tests.tables import patients

EVERYONE = {"federation.quorum": 1, "federation.connect-timeout": 60}


def resume(request, fleet):
    """Resume with every node back online."""
    fleet.offline.clear()
    return execute(RunRequest.resumed(request.folder.path), fleet)


def cohorts(finished):
    return ["".join(record["trained"]) for record in finished.metrics]


def test_a_node_that_returns_takes_part_again(clinics, capsys):
    fleet = clinics.fleet().at("train", 2, down="b").at("train", 3, up="b")
    finished = execute(clinics.deployed({"federation.quorum": 0.5}), fleet)
    assert cohorts(finished) == ["abc", "ac", "ac", "abc"]
    assert finished.metrics[1]["left_out"] == {"b": "its node is offline"}
    assert "Left out b: its node is offline" in capsys.readouterr().out


@pytest.mark.parametrize(
    "moment",
    [
        ("query.columns",),
        ("query.check",),
        ("query.audit_scatter",),
        ("train", 3),
        (personal.ENROL.name,),
        (personal.ADAPT.name, 2),
        (personal.REVIEW.name, 2),
        (personal.SELECT.name,),
        ("evaluate.test",),
    ],
    ids=str,
)
def test_with_a_full_quorum_an_outage_changes_nothing(clinics, calm_run, moment, capsys):
    settings = EVERYONE | {"strategy": "lgfl"}
    usual = calm_run(settings)
    fleet = clinics.fleet().at(*moment, down="b", back_after=4)
    disrupted = execute(clinics.deployed(settings), fleet)
    assert "for b to come back" in capsys.readouterr().out
    assert (disrupted.sha256, disrupted.metrics) == (usual.sha256, usual.metrics)
    for key in ("clients", "left_out"):
        assert disrupted.summary["personal"][key] == usual.summary["personal"][key]


@pytest.mark.parametrize(
    "moment", [("evaluate.counts",), (personal.REVIEW.name, 2), (personal.SELECT.name,)], ids=str
)
def test_with_a_full_quorum_a_long_outage_stops_the_run_and_changes_nothing(
    clinics, calm_run, moment
):
    settings = {"strategy": "lgfl", "federation.quorum": 1, "threshold": "f1"}
    usual = calm_run(settings).summary
    request, fleet = clinics.deployed(settings), clinics.fleet()
    with pytest.raises(ResumableError, match="quorum needs 3"):
        execute(request, fleet.at(*moment, down="b"))
    resumed = resume(request, fleet).summary
    assert resumed["threshold"] == usual["threshold"]
    assert resumed["personal"]["clients"] == usual["personal"]["clients"]


def test_a_newcomer_at_a_resume_joins_the_personal_rounds_that_are_left(clinics):
    request, fleet = clinics.deployed({"strategy": "lgfl"}), clinics.fleet(offline="c")
    with pytest.raises(ResumableError):
        execute(request, fleet.at(personal.ADAPT.name, 3, down="ab"))
    clients = resume(request, fleet).summary["personal"]["clients"]
    rounds = {name: each["rounds_adapted"] for name, each in clients.items()}
    assert rounds == {"a": 5, "b": 5, "c": 3}


def test_a_client_is_expected_however_it_is_spelt(clinics):
    fleet = clinics.fleet(offline="a").at("train", 2, up="a")
    finished = execute(clinics.deployed({"federation.clients": [*"ABCU"]}), fleet)
    assert (finished.metrics[0]["left_out"].keys(), finished.metrics[-1]["left_out"]) == ({"A"}, {})


def test_without_a_quorum_the_run_fails_and_keeps_its_last_good_model(clinics):
    request = clinics.deployed({"federation.quorum": 0.5})
    with pytest.raises(ResumableError, match=r"finished round 3\. a, b: its.*c: too few sites"):
        execute(request, clinics.fleet().at("train", 3, down="ab"))
    rows = patients(seed=7)
    with pytest.warns(UserWarning, match=r"model of round 2\."):
        answers = fedgen_app.load(request.folder.path).predict(rows)
    shorter = clinics({"rounds": 2, "calibrate": False} | SECURE)
    assert answers.equals(fedgen_app.load(shorter.folder.path).predict(rows))
    resumed = resume(request, clinics.fleet())
    assert resumed.sha256 == clinics(SECURE).sha256


@pytest.mark.parametrize(
    "moment", [("train", 1), (personal.ADAPT.name, 2), (personal.REVIEW.name, 2)], ids=str
)
def test_when_every_node_is_gone_the_run_stops_and_can_resume(clinics, calm_run, moment):
    request, fleet = clinics.deployed({"strategy": "lgfl"}), clinics.fleet()
    with pytest.raises(ResumableError, match=r"No client .*its node is offline"):
        execute(request, fleet.at(*moment, down="abcu"))
    resumed = resume(request, fleet).summary
    usual = calm_run({"strategy": "lgfl"}).summary
    assert resumed["personal"]["clients"] == usual["personal"]["clients"]


def test_waiting_says_who_is_there_and_who_is_expected(clinics, capsys, monkeypatch):
    monkeypatch.setattr(waiting, "QUIET_SECONDS", 0)
    fleet = clinics.fleet(offline="ac")
    status = r"There: b, u\. Expected too: a, c\."
    request = clinics.deployed({"federation.quorum": 0.5, "federation.connect-timeout": 2})
    with pytest.raises(ResumableError, match=f"1 of 3 training clients.*needs 2. {status}"):
        execute(request, fleet)
    assert capsys.readouterr().out.count("Expected too: a, c.") == 1


@pytest.mark.parametrize("expected", [True, False])
def test_a_node_that_joins_late_takes_part_and_is_known_on_resuming(clinics, capsys, expected):
    def interrupt():
        raise KeyboardInterrupt

    def fleet():
        return clinics.fleet(offline="a", everywhere=SHOWING).at("train", 2, up="a")

    settings = {"strategy": "lgfl", "lgfl.election": "least-similar", "lgfl.reviewers": 1}
    settings |= {"federation.participation": 0.9} | ({} if expected else {"federation.clients": []})
    whole = execute(clinics.deployed(settings), fleet())
    assert cohorts(whole) == ["bc", "bc", "abc", "abc"]
    assert whole.metrics[0]["left_out"] == ({"a": "its node has not connected"} if expected else {})
    assert "a has joined." in capsys.readouterr().out

    request, grid = clinics.deployed(settings), fleet().at(personal.ENROL.name, then=interrupt)
    with pytest.raises(KeyboardInterrupt):
        execute(request, grid)
    resumed = execute(RunRequest.resumed(request.folder.path), grid)
    assert resumed.sha256 == whole.sha256
    assert resumed.summary["personal"]["reviewers"] == whole.summary["personal"]["reviewers"]


def test_a_node_that_comes_during_personalisation_gets_reviewers_and_a_model(clinics):
    fleet = clinics.fleet(offline="c", a={"max-reviews": 1}).at(personal.ADAPT.name, 1, up="c")
    results = execute(clinics.deployed({"strategy": "lgfl"}), fleet).summary["personal"]
    assert results["reviewers"] == {"a": ["b"], "b": ["a"], "c": ["b"]}
    assert (results["clients"]["c"]["rounds_adapted"], results["unfinished"]) == (4, [])


def test_a_run_resumes_without_a_node_that_is_gone(clinics):
    request = clinics.deployed({"federation.quorum": 1})
    with pytest.raises(ResumableError):
        execute(request, clinics.fleet().at("train", 3, down="b"))
    config = request.folder.config
    config.write_text(config.read_text().replace("quorum: 1.0", "quorum: 0.5"))
    fleet = clinics.fleet(offline="b")
    finished = execute(RunRequest.resumed(config.parent), fleet)
    assert cohorts(finished) == ["abc", "abc", "ac", "ac"]
    assert finished.summary["untested"] == {"b": "its node has not connected"}


def test_an_unseen_site_that_is_away_is_tested_by_a_resume(clinics):
    request = clinics.deployed()
    message = r"saved, but it could not be tested\. u: its node is off"
    with pytest.raises(ResumableError, match=message):
        execute(request, clinics.fleet().at("train", 4, down="u"))
    resumed = resume(request, clinics.fleet())
    assert resumed.summary["test_accuracy"] == clinics(SECURE).summary["test_accuracy"]


def test_sampling_passes_over_a_node_that_is_known_to_be_gone(clinics):
    fleet = clinics.fleet(everywhere=SHOWING).at("query.audit_trial", down="ab")
    settings = {"federation.participation": 0.3, "rounds": 6} | PLAIN_SUMS
    assert cohorts(execute(clinics.deployed(settings), fleet)) == ["c"] * 6


def test_a_node_that_the_request_brings_down_is_not_asked_for_ever(clinics):
    fleet = clinics.fleet()
    deliver = fleet._deliver

    def crashing(message):
        fleet.offline = {"b"} if message.metadata.message_type == "train" else set()
        reply, fleet.offline = deliver(message), set()
        return reply

    fleet._deliver = crashing
    with pytest.raises(
        ResumableError, match=r"finished round 1\. a, c: federation\.quorum needs 3"
    ):
        execute(clinics.deployed(EVERYONE), fleet)


def test_a_slow_nodes_late_replies_are_dropped_and_it_gets_no_backlog(clinics, monkeypatch):
    monkeypatch.setattr(client_grid, "TIMEOUTS_UNTIL_LOST", 1000)  # however slow this machine is
    fleet, held = clinics.fleet(), {}
    push = fleet.push_messages

    def stalling(messages):
        ids = push(messages)
        for message, key in zip(messages, ids, strict=True):
            slow = message.metadata.dst_node_id == fleet.nodes["b"] and len(held) < 2
            if slow and message.metadata.message_type == "train":
                held[key] = fleet._replies.pop(key)
        return ids

    fleet.push_messages = stalling
    fleet.at("train", 3, then=lambda: fleet._replies.update(held))
    finished = execute(clinics.deployed({"federation.round-timeout": 0.5}), fleet)
    assert [record["left_out"].get("b") for record in finished.metrics] == [
        "no reply within 0.5 s",
        "no reply within 0.5 s",
        "its node is still busy with earlier requests",
        None,
    ]
    assert fleet._replies == {}
    without = clinics.fleet().at("train", 1, down="b").at("train", 3, up="b")
    assert finished.sha256 == execute(clinics.deployed(), without).sha256


def twin(clinics, of, state="twin"):
    config = {
        "client": "b",
        "data": str(clinics.files[of]),
        "state-dir": f"{clinics.parent}/{state}",
    }
    fleet = clinics.fleet(offline=["twin"], twin=config, b={"state-dir": f"{clinics.parent}/b"})
    return fleet.at("train", 1, up=["twin"])


def test_a_second_node_of_one_name_is_refused(clinics, capsys):
    fleet = twin(clinics, of="c")
    assert execute(clinics.deployed(), fleet).sha256 == clinics(SECURE).sha256
    assert capsys.readouterr().out.count("Refused a node: Two nodes host b") == 1
    assert "twin" not in dict(fleet.asked)


@pytest.mark.parametrize(
    ("data", "state", "expected"), [("b", "b", "abc"), ("c", "b", "ac"), ("b", "new", "ac")]
)
def test_a_new_node_replaces_one_that_is_gone_only_with_the_same_data_and_identity(
    clinics, monkeypatch, data, state, expected
):
    monkeypatch.setattr(registry, "RETRY_SECONDS", 0)
    fleet = twin(clinics, data, state).at("train", 2, down="b")
    assert cohorts(execute(clinics.deployed(), fleet)) == ["abc", "ac", expected, expected]


def test_a_key_serves_only_the_client_that_it_was_registered_for(clinics):
    fleet = clinics.fleet(a={"client": "b"}, b={"client": "a"})
    fleet.get_nodes = lambda: [
        SimpleNamespace(node_id=node, name=registry.KEY_NAME_PREFIX + name)
        for name, node in fleet.nodes.items()
    ]
    with pytest.raises(FedGenError, match="calls itself b, but has the key of a"):
        execute(clinics.deployed(), fleet)


def test_a_client_that_declares_absurdly_many_rows_is_refused(clinics):
    with pytest.raises(FedGenError, match=r"^a claims these rows.*federation\.max-rows from 100"):
        execute(clinics.deployed({"federation.max-rows": 100}), clinics.fleet())


def test_a_clients_exception_reaches_the_operator_with_its_name(clinics, tmp_path, capsys):
    allowed = {name: {"allow": "tests.examples"} for name in clinics.files}
    request = clinics.deployed({"model": "tests.examples:FailsInTraining", "model.hidden": None})
    with pytest.raises(FedGenError, match=r"round 1\. a, b, c: RuntimeError: the model gave up"):
        execute(request, clinics.fleet(**allowed))
    assert "Traceback" in capsys.readouterr().err  # the node's own log


def test_the_checkpoint_names_the_clients_in_the_order_of_their_ids(clinics):
    fleet = clinics.fleet(offline="a").at("train", 1, up="a")
    folder = execute(clinics.deployed({"federation.clients": []}), fleet).folder
    assert [each.name for each in Checkpoint.read(folder.checkpoint).members] == [*"bcua"]


@pytest.mark.parametrize("kind", ["train", "query.unmask"])
def test_a_message_that_is_lost_on_the_way_is_noticed_and_sent_again(
    clinics, calm_run, monkeypatch, kind
):
    monkeypatch.setattr(client_grid, "FIRST_PROBE_SECONDS", 0.05)
    fleet, request, waits = clinics.fleet(), clinics.deployed(EVERYONE), []
    pull, lost = fleet.pull_messages, []

    def lose_one(message_ids):
        replies = list(pull(message_ids))
        if (("c", kind) in fleet.asked) and not lost:
            lost.append(replies.pop())
        waits.append(request.folder.waiting.exists() and request.folder.waiting.read_text())
        return replies

    monkeypatch.setattr(fleet, "pull_messages", lose_one)
    finished = execute(request, fleet)
    assert any(f"c to answer {kind}" in str(each) for each in waits)
    assert (finished.sha256, finished.metrics) == (
        calm_run(EVERYONE).sha256,
        calm_run(EVERYONE).metrics,
    )
    assert not request.folder.waiting.exists()


def test_a_message_lasts_as_long_as_the_run_waits_for_it(clinics, monkeypatch):
    fleet, lives, days = clinics.fleet(), [], 3 * 86_400
    push = fleet.push_messages

    def noting(messages):
        lives.extend(each.metadata.ttl for each in messages)
        return push(messages)

    monkeypatch.setattr(fleet, "push_messages", noting)
    execute(clinics.deployed({"federation.round-timeout": days, "rounds": 1}), fleet)
    assert min(lives) > days
