"""Nodes set their own terms, fail and restart, and the server reads all that it relays."""

import re
import shutil
import struct
from collections import ChainMap

import pytest
from safetensors.numpy import load

import fedgen_app
from fedgen_app.common.errors import FedGenError
from fedgen_app.node.personal import reviewer
from fedgen_app.privacy.sealing import new_secret, unseal
from fedgen_app.queries.personal import ADAPT, ENROL, REVIEW, SELECT, TEST_PERSONAL
from fedgen_app.server.request import RunRequest
from fedgen_app.transport.envelope import payload_of
from fedgen_app.transport.jobs import unpack_jobs
from tests.strategies.personal.federation import Edge, Study, asks, site
from tests.support import execute, tapped_grid

SHARING = {"share-scores": True}
# As a key of JSON, since three letters alone turn up by chance among ciphertext and keyed hashes.
OWN_SCORE = re.compile(rb'"rho\\*":')


def exclusions(finished):
    found = finished.summary["personal"]["left_out"]
    return {(each["stage"], each["client"], each["reviewer"]): each["reason"] for each in found}


def relayed_bytes(edge):
    contents = (message.content for pair in edge.relayed for message in pair)
    return b"".join(payload_of(each) + each["manifest"]["json"].encode() for each in contents)


def test_models_stay_on_restarting_nodes_and_equal_the_simulations(study, tmp_path):
    edge = Edge(tmp_path)
    deployed, simulated = study(grid=edge.grid), study()
    assert not deployed.folder.personal.exists()
    hashes = {name: edge.model(name).sha256 for name in "abcd"}
    assert hashes | {None: deployed.sha256} == simulated.hashes
    assert edge.folder("a").path.name == deployed.summary["personal"]["node_folder"]
    rows = study.frames["a"]
    on_node, at_home = (fedgen_app.load(each.path) for each in (edge.folder("a"), simulated.folder))
    assert on_node.predict(rows, "a").equals(at_home.predict(rows, "a"))
    with pytest.warns(UserWarning, match="a real node keeps its own"):
        fedgen_app.load(deployed.folder.path).predict(rows, "a")


def test_what_the_server_relays_cannot_be_read_without_the_recipients_key(study, tmp_path):
    edge = Edge(tmp_path)
    finished = study({"lgfl": {"reviewers": 2, "blends": []}}, edge.grid)
    run = finished.summary["personal"]["node_folder"]
    keys = {name: (edge.folder(name).personal_work / "node.key").read_bytes() for name in "abcd"}
    secrets = [*keys.values()]

    def readers(payload, *label):
        opened = {}
        for name, key in (keys | {"server": new_secret()}).items():
            try:
                opened[name] = unseal(payload, key, label)
            except FedGenError:
                continue
        return opened

    for asked in edge.requests(REVIEW.name):
        for author, payload in asked.request.payloads.items():
            opened = readers(payload, "model", run, asked.request.round, author)
            assert opened.keys() == {*finished.summary["personal"]["reviewers"][author]}
            secrets += [each.tobytes() for each in load(opened[asked.client]).values()]
    to_authors = edge.requests(ADAPT.name) + edge.requests(SELECT.name)
    reviews = [review for each in to_authors for review in each.request.reviews]
    for each in reviews:
        label = "review", run, each.round, each.author, each.reviewer
        opened = readers(bytes.fromhex(each.sealed), *label)
        assert opened.keys() == {each.author}
        secrets.append(struct.pack("<2d", *struct.unpack("<2d", opened[each.author])))
    assert len(reviews) == 4 * 2 * 3

    seen = relayed_bytes(edge) + b"".join(f.read_bytes() for f in finished.folder.path.iterdir())
    assert finished.model.state.weights["0.weight"].tobytes() in seen  # the search can find things
    assert not [each for each in secrets if each in seen or each.hex().encode() in seen]
    assert not OWN_SCORE.search(seen)


def test_scores_reach_the_report_only_from_nodes_that_opt_in(study, tmp_path, capsys):
    edge = Edge(tmp_path, a=SHARING, b=SHARING, c=SHARING | {"review": False})
    personal = study(grid=edge.grid).summary["personal"]
    assert (personal["scope"], personal["withheld"]) == ("consenting-reviewers", ["d"])
    assert "Scores stay private at d" in capsys.readouterr().out
    assert OWN_SCORE.search(relayed_bytes(edge))
    assert personal["clients"].keys() == {*"abc"}
    tests = edge.requests(TEST_PERSONAL.name)
    assert {each.client: "".join(each.request.payloads) for each in tests} == {"a": "bc", "b": "ac"}
    assert personal["clients"]["a"]["global"]["others"] == personal["clients"]["b"]["global"]["own"]
    assert edge.model("d").record.own_test.personal > 0.8


def test_with_no_node_opting_in_the_report_has_no_score(study, tmp_path):
    personal = study({"strategy": "local"}, Edge(tmp_path).grid).summary["personal"]
    assert (personal["own"], personal["others"], personal["clients"]) == (None, None, {})


def test_a_node_declines_or_caps_its_load_and_others_are_asked(study, tmp_path):
    edge = Edge(tmp_path, a={"review": False}, b={"max-reviews": 1})
    personal = study({"lgfl.reviewers": 2}, edge.grid).summary["personal"]
    assert personal["declined"] == {"a": "its node declines to review"}
    work = {each.client: len(each.request.payloads) for each in edge.requests(REVIEW.name)}
    assert work.keys() == {*"bcd"}
    assert work["b"] == 1
    assert len(edge.model("a").record.choice.compared_on) == 2  # it is reviewed all the same


@pytest.mark.parametrize(
    ("change", "reason"), [({"review": False}, "declines"), ({"max-reviews": 1}, "max-reviews")]
)
def test_a_node_keeps_to_its_terms_whatever_the_server_asks(study, tmp_path, change, reason):
    def change_mind(job, client, outcome):
        if asks(job, ENROL.name) and client == "b":
            edge.contexts["b"].node_config |= change

    edge = Edge(tmp_path, change_mind)
    found = exclusions(study({"personal.rounds": 1}, edge.grid))
    assert len(found) == 3 - change.get("max-reviews", 0)
    assert all(by == "b" and reason in why for (_, _, by), why in found.items())


def test_too_few_rows_are_a_reason_to_decline_and_a_node_can_ask_for_more(tmp_path):
    study = Study(tmp_path, {"a": site(0, rows=90), "b": site(0, seed=1), "c": site(0, seed=2)})
    edge = Edge(tmp_path, sites="abc", a={"review-min-rows": 1}, b={"review-min-rows": 31})
    finished = study(grid=edge.grid)
    assert finished.summary["personal"]["declined"] == {
        "a": "it has fewer than 10 validation rows",
        "b": "it has fewer than 31 validation rows",
    }
    assert edge.model("c").sha256 == finished.sha256
    with pytest.warns(UserWarning, match="c kept the global model, as it got no review"):
        fedgen_app.load(edge.folder("c").path).predict(study.frames["c"], "c")


def test_a_client_whose_reviews_all_fail_keeps_the_global_model_and_says_so(study, capsys):
    grid = tapped_grid(lambda job, *_: asks(job, REVIEW.name) and "down")
    finished = study({"lgfl.blends": []}, grid)
    assert {*finished.hashes.values()} == {finished.sha256}
    clients = finished.summary["personal"]["clients"].values()
    assert {each["note"] for each in clients} == {"it got no review"}
    assert "Could not compare models at a, b, c and 1 more: it got no" in capsys.readouterr().out


def test_a_late_review_is_left_out_and_the_rest_are_compared_alike(study, tmp_path):
    edge = Edge(tmp_path, everywhere=SHARING)
    pull = edge.grid.pull_messages

    def is_late(reply):
        message = next(m for m, r in edge.relayed if r is reply)
        jobs = unpack_jobs(message.content)[1]
        return any(asks(job, REVIEW.name, 2) and job.clients == ["d"] for job in jobs)

    edge.grid.pull_messages = lambda ids: [each for each in pull(ids) if not is_late(each)]
    finished = study({"federation.round-timeout": 0.05}, edge.grid)
    late = "no reply within 0.05 s"
    assert exclusions(finished) == {("round 2", name, "d"): late for name in "abc"}
    assert finished.summary["personal"]["clients"]["a"]["compared_on"] == ["b", "c"]
    assert [each.reviewer for each in edge.model("a").record.left_out] == ["d"]


@pytest.mark.parametrize("scores", [[1.5] * 5, [-0.1] * 5, [float("nan")] * 5, [1.0] * 4], ids=str)
def test_a_review_out_of_range_is_left_out(study, monkeypatch, capsys, scores):
    score_all = reviewer._score_all

    def lying(context, requests, split, shares):
        findings = score_all(context, requests, split, shares)
        if split == "validation":
            findings["b"].scores["a"] = scores
        return findings

    monkeypatch.setattr(reviewer, "_score_all", lying)
    finished = study({"personal.rounds": 1})
    assert exclusions(finished).keys() == {("round 1", "a", "b")}
    assert "Left out the scores from b" in capsys.readouterr().out
    assert finished.summary["personal"]["clients"]["a"]["compared_on"] == ["c", "d"]


def test_reviews_wait_for_an_author_that_missed_a_round(study, tmp_path):
    def unplug(job, client, outcome):
        if asks(job, REVIEW.name) and client == "d":  # the last of the exchange
            home, away = edge.homes["a"], tmp_path / "away"
            if asks(job, REVIEW.name, 1):
                home.rename(away)
            elif away.exists():
                away.rename(home)

    edge = Edge(tmp_path, unplug, everywhere=SHARING)
    finished = study(grid=edge.grid)
    assert "lost its folder" in exclusions(finished)["round 2", "a", None]
    to_a = [each.request for each in edge.requests(ADAPT.name) if each.client == "a"]
    assert [len(each.reviews) for each in to_a] == [0, 3, 3]
    scores = finished.summary["personal"]["clients"]["a"]
    assert (scores["rounds_adapted"], scores["compared_on"]) == (2, ["b", "c", "d"])


def test_a_node_that_loses_its_disk_costs_the_others_nothing(study, tmp_path):
    def wipe(job, client, outcome):
        if asks(job, ENROL.name) and client == "a":
            shutil.rmtree(edge.homes["a"])

    edge = Edge(tmp_path, wipe, everywhere=SHARING)
    finished = study(grid=edge.grid)
    assert finished.summary["personal"]["clients"].keys() == {*"bcd"}
    assert ("choice", "a", None) in exclusions(finished)


def test_a_deployed_run_resumes_only_on_its_nodes_and_a_backup_undoes_nothing(study, tmp_path):
    def back_up(job, client, outcome):
        if asks(job, ADAPT.name, 2) and not (tmp_path / "backup").exists():
            shutil.copytree(request.folder.path, tmp_path / "backup")

    edge, request = Edge(tmp_path, back_up), study.request()
    execute(request, edge.grid)
    selected = [edge.model(name).record for name in "abcd"]
    with pytest.raises(FedGenError, match=r"on real nodes.*flwr run"):
        execute(RunRequest.resumed(request.folder.path))
    assert not request.folder.personal.exists()
    execute(RunRequest.resumed(tmp_path / "backup"), edge.grid)
    assert [edge.model(name).record for name in "abcd"] == selected


@pytest.mark.parametrize(
    ("terms", "sent"), [({"review": False}, 0), ({"max-reviews": 1}, 1), ({}, 3)]
)
def test_an_unseen_site_gets_only_the_models_it_will_test(study, tmp_path, capsys, terms, sent):
    edge = Edge(tmp_path, everywhere=SHARING, d=terms)
    study({"strategy": "finetune", "data.test-clients": ["d"], "personal.rounds": 1}, edge.grid)
    assert sum(len(each.request.payloads) for each in edge.requests(TEST_PERSONAL.name)) == sent
    assert ("clients with a score" in capsys.readouterr().out) == (sent == 1)


def test_a_phases_reviews_reach_a_node_in_one_message_with_each_model_once(study, tmp_path):
    edge = Edge(tmp_path, sites="ab")
    finished = study({"personal.rounds": 1}, edge.grid)
    sent = [(message.content, unpack_jobs(message.content)[1]) for message, _ in edge.relayed]
    sent = [(content, jobs) for content, jobs in sent if any(asks(j, REVIEW.name) for j in jobs)]
    assert [len(jobs) for _, jobs in sent] == [2, 2]
    payloads = ChainMap(*(each.request.payloads for each in edge.requests(REVIEW.name)))
    sizes = {len(payload_of(content)) for content, _ in sent}
    assert sizes == {sum(map(len, payloads.values()))}
    assert finished.summary["personal"]["left_out"] == []


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"reviews": False}, "'reviews' is unknown. Did you mean 'review'"),
        ({"share_scores": True}, "Did you mean 'share-scores'"),
        ({"min-rows": 500}, "Did you mean 'review-min-rows'"),
        ({"decline": True}, "Choose from: review,"),
        ({"personal-dir": "~nobody-at-all/x"}, "Give a full path"),
        ({"review": "no"}, "review must be true or false"),
        ({"max-reviews": -1}, "max-reviews cannot be -1"),
        ({"personal-dir": __file__}, "cannot keep personal models"),
    ],
)
def test_a_bad_node_config_stops_the_run_before_training(study, tmp_path, config, message):
    edge = Edge(tmp_path, c=config)
    with pytest.raises(FedGenError, match=message):
        study(grid=edge.grid)
    assert len(edge.relayed) == 4
