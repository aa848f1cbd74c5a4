"""Real nodes show the server only sums, and never two that differ by one site."""

import os
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from flwr.app import Error

import fedgen_app
from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.node.dispatch import QUERIES
from fedgen_app.node.keyring import ACCEPTED, Keyring
from fedgen_app.node.store import DiskStore
from fedgen_app.privacy.identity import Identity
from fedgen_app.privacy.sealing import new_secret, public_key
from fedgen_app.queries import personal
from fedgen_app.queries.base import Release, decode
from fedgen_app.queries.secure import UNMASK, Masked, Unmasking, UnmaskRequest
from fedgen_app.server.federation import RunFederation
from fedgen_app.server.protection import deal_cohorts
from fedgen_app.server.request import RunRequest
from fedgen_app.strategies.personal.loop import PersonalLoop
from fedgen_app.transport import secure_exchange
from fedgen_app.transport.client_grid import ClientGrid
from tests.fleet import DEFAULT_MODEL, PLAIN_SUMS, SECURE, SHOWING
from tests.support import EXAMPLES, assert_same_model, execute
from tests.tables import patients


class Unmasked(list):
    """As a tap, this lists the sites of every sum that a node helped to unmask."""

    def __call__(self, job, client, outcome):
        if job.message_type == UNMASK.name and not isinstance(outcome, Error):
            request = decode(UnmaskRequest, job.content)
            self += [frozenset(request.survivors)] * bool(decode(Unmasking, outcome).shares)


@pytest.mark.parametrize(
    "overrides",
    [
        {"fedgen.guard": False},
        {"strategy": "fedadam"},
        {"strategy": "fediir"},
        {"strategy": "fedsr"},
        {"strategy": "fedavg", "model": f"{EXAMPLES}:Normalised", "model.hidden": None},
        {"model": {"name": "linear", "hidden": None}, "threshold": "f1"},
        {"data.label": "dose", "data.ignore": "outcome", "data.weight": "patient_id"},
        DEFAULT_MODEL | {"model.penalty": 8, "rounds": 2},
    ],
    ids=lambda each: str(next(iter(each.values())))[:12],
)
def test_the_result_is_the_plain_runs_to_within_rounding(clinics, overrides):
    secure, plain = clinics(overrides | SECURE), clinics(overrides)
    assert secure.summary["privacy"]["cohorts"] == [[*"abc"]]
    assert secure.model.schema.encodes_like(plain.model.schema)
    assert secure.summary["threshold"] == plain.summary["threshold"]
    # A column with no effect of its own leaves a direction in which the weights are free.
    rows = patients(seed=9)
    one, other = (fedgen_app.load(e.folder.path).predict(rows) for e in (secure, plain))
    pd.testing.assert_frame_equal(one, other, atol=1e-3)


def test_every_sum_leaves_masked_and_a_round_takes_one_more_exchange(clinics):
    kinds = set()

    def tap(job, client, outcome):
        if QUERIES[job.message_type].release in (Release.SUM, Release.UPDATE):
            kinds.add(job.message_type)
            assert not outcome.array_records
            assert not outcome.metric_records
            assert decode(Masked, outcome).payloads

    def exchanges(rounds):
        fleet, pushes = clinics.fleet(tap), []
        push = fleet.push_messages
        fleet.push_messages = lambda messages: pushes.append(1) or push(messages)
        execute(clinics.deployed(DEFAULT_MODEL | {"rounds": rounds}), fleet)
        return len(pushes)

    assert exchanges(4) - exchanges(2) == 2 * 2
    assert kinds == {"query.scaling", "train.sums", "train", "evaluate", "evaluate.counts"}


def test_folds_hold_out_whole_cohorts_so_no_two_sums_overlap(clinics):
    clinics.add("defg")
    summed = Unmasked()
    summary = execute(
        clinics.deployed(DEFAULT_MODEL | {"rounds": 1}), clinics.fleet(summed)
    ).summary
    assert {*summed} == {*map(frozenset, summary["privacy"]["cohorts"])}
    assert sorted(map(len, {*summed})) == [3, 4]
    assert (
        summary["expected_at_new_site"]["folds"],
        len(summary["expected_at_new_site"]["scores"]),
    ) == (2, 7)


@pytest.mark.parametrize("sites", [2, 7, 51, 101, 260])
def test_cohorts_are_neither_small_nor_huge_however_uneven_the_sites(sites):
    sizes = {f"s{at}": 10**6 if at == 0 else 10 for at in range(sites)}
    cohorts = deal_cohorts(sizes, min(3, sites // 3), 3)
    assert sorted(sum(cohorts, [])) == sorted(sizes)  # noqa: RUF017
    assert min(3, sites) <= min(map(len, cohorts)) <= max(map(len, cohorts)) <= 50
    assert all({*one}.isdisjoint(other) for one, other in combinations(cohorts, 2))


def test_a_dropout_before_masking_is_left_out_and_one_after_it_is_not(clinics):
    fleet = clinics.fleet().at("train", 2, down="b").at("train", 3, up="b")
    shown = clinics.fleet(everywhere=SHOWING).at("train", 2, down="b").at("train", 3, up="b")
    assert_same_model(
        execute(clinics.deployed(), fleet), execute(clinics.deployed(PLAIN_SUMS), shown), 1e-5
    )

    fleet = clinics.fleet()
    fleet.at("train", 4, then=lambda: fleet.at(UNMASK.name, down="b"))
    assert execute(clinics.deployed(), fleet).metrics[3]["trained"] == [*"abc"]


def test_no_sum_is_unmasked_over_fewer_sites_than_any_of_them_allows(clinics, monkeypatch):
    """The server pretends that the policy allows two sites, and that `b` has dropped out."""
    summed, take = Unmasked(), secure_exchange._Sum.unmasking

    def without_b(self):
        if self.batch.query.name == "train":
            self.survivors.pop("b", None)
        return take(self)

    monkeypatch.setattr(secure_exchange._Sum, "unmasking", without_b)
    with pytest.raises(FedGenError, match="too few sites are left in the sum"):
        execute(clinics.deployed(), clinics.fleet(summed, a={"min-sites": 3}))
    assert {*summed} == {frozenset("abc")}


def test_shares_for_a_dropout_need_the_survivors_signatures(clinics, monkeypatch):
    summed, unmasking = Unmasked(), secure_exchange._Sum.unmasking

    def forged(self):
        self.signatures = dict.fromkeys(self.signatures, "0" * 128)
        return unmasking(self)

    monkeypatch.setattr(secure_exchange._Sum, "unmasking", forged)
    with pytest.raises(FedGenError, match="No client finished round 2"):
        execute(clinics.deployed(), clinics.fleet(summed).at("train", 2, down="b"))
    assert {*summed} == {frozenset("abc")}


@pytest.fixture
def killed_after_round_2_was_summed(clinics, monkeypatch):
    def kill(fleet):
        request, checkpoint = clinics.deployed(), RunFederation.checkpoint

        def interrupt(run):
            if len(run.progress.seconds) == 2:
                raise KeyboardInterrupt
            checkpoint(run)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr(RunFederation, "checkpoint", interrupt)
            execute(request, fleet)
        return RunRequest.resumed(request.folder.path)

    return kill


def test_a_resume_does_not_repeat_a_sum_without_one_site(clinics, killed_after_round_2_was_summed):
    fleet = clinics.fleet(summed := Unmasked())
    request = killed_after_round_2_was_summed(fleet)
    fleet.offline = {"b"}
    with pytest.raises(ResumableError, match="already summed over a, b, c"):
        execute(request, fleet)
    fleet.offline = set()
    assert execute(request, fleet).sha256 == clinics(SECURE).sha256
    assert {*summed} == {frozenset("abc")}


def test_a_resume_does_not_repeat_a_sum_with_one_more_site(
    clinics, killed_after_round_2_was_summed
):
    fleet = clinics.fleet().at("train", 2, down="b")
    request = killed_after_round_2_was_summed(fleet)
    fleet.offline = set()
    assert ["".join(each["trained"]) for each in execute(request, fleet).metrics] == [
        "abc",
        "ac",
        "abc",
        "abc",
    ]


def test_the_nodes_refuse_that_themselves(clinics, killed_after_round_2_was_summed, monkeypatch):
    def ignoring(self, replies):
        for each in replies.by_client.values():
            each.earlier = None
        choose(self, replies)

    fleet, choose = clinics.fleet(summed := Unmasked()), secure_exchange._Sum.choose_survivors
    request = killed_after_round_2_was_summed(fleet)
    fleet.offline = {"b"}
    monkeypatch.setattr(secure_exchange._Sum, "choose_survivors", ignoring)
    with pytest.raises(FedGenError, match="already summed over a, b, c"):
        execute(request, fleet)
    assert {*summed} == {frozenset("abc")}


def test_a_dropout_ends_the_exact_fit_and_the_rounds_go_on(clinics):
    fleet = clinics.fleet()
    fleet.at(
        "train.sums",
        then=lambda: fleet.at(UNMASK.name, then=lambda: fleet.at("train.sums", down="b")),
    )
    finished = execute(clinics.deployed(DEFAULT_MODEL), fleet)
    assert "would show the difference" in finished.summary["start"]["left_out"]["a"]
    assert (finished.summary["start"]["converged"], finished.metrics[-1]["trained"]) == (
        False,
        [*"ac"],
    )
    assert finished.summary["calibration"]


def forged(site, run):
    return Identity(site, os.urandom(32)).sign_key(public_key(new_secret()), run)


@pytest.mark.parametrize(
    ("swap", "message"),
    [
        (lambda key, run: forged("b", run), "knows b by another identity key"),
        (
            lambda key, run: key.model_copy(update={"key": public_key(new_secret())}),
            "b did not sign",
        ),
    ],
)
def test_the_server_cannot_replace_a_key(clinics, monkeypatch, swap, message):
    def swapping(grid, name):
        key = key_of(grid, name)
        return swap(key, grid.registry.run_spec.run) if name == "b" else key

    key_of = ClientGrid.key_of
    monkeypatch.setattr(ClientGrid, "key_of", swapping)
    with pytest.raises(FedGenError, match=message):
        execute(clinics.deployed(), clinics.fleet())


def test_the_server_cannot_replace_a_reviewers_key(clinics, monkeypatch):
    def swapped(loop):
        return keys.fget(loop) | {"b": forged("b", loop._grid.registry.run_spec.run)}

    def tap(job, client, outcome):
        if job.message_type == personal.ADAPT.name:
            replies[client] = outcome

    keys, replies = PersonalLoop._keys, {}
    monkeypatch.setattr(PersonalLoop, "_keys", property(swapped))
    execute(clinics.deployed({"strategy": "lgfl"}), clinics.fleet(tap))
    assert all("knows b by another identity key" in replies[name].reason for name in "ac")


def test_a_site_that_is_added_later_does_not_count_until_it_is_accepted(clinics):
    """Or the server could make up a site, and have another summed with that alone."""
    homes = {name: {"state-dir": str(clinics.parent / name)} for name in "abcud"}
    execute(clinics.deployed({"rounds": 1}), clinics.fleet(**{n: homes[n] for n in "abcu"}))
    clinics.add("d")
    joined = execute(clinics.deployed({"rounds": 1}), clinics.fleet(**homes))
    assert joined.metrics[0]["trained"] == [*"abcd"]
    pair = {"rounds": 1, "data.skip-clients": ["b", "c"]}
    with pytest.raises(FedGenError, match="has 1 besides d, which its owner may accept"):
        execute(clinics.deployed(pair), clinics.fleet(**homes))
    identity = Keyring(DiskStore(clinics.parent / "d"), "d", "").identity.public
    DiskStore(clinics.parent / "a").put(f"{ACCEPTED}d", identity)
    assert execute(clinics.deployed(pair), clinics.fleet(**homes)).metrics[0]["trained"] == [*"ad"]


def test_the_outline_has_no_exact_mean_and_no_small_count(clinics):
    rows = patients(seed=0).assign(outcome=["yes", *["no"] * 119])
    for name in "abc":
        rows.assign(patient_id=rows.patient_id + 1000 * ord(name)).to_csv(
            clinics.files[name], index=False
        )
    rows.to_csv(clinics.files["u"], index=False)
    outlines = []

    def tap(job, client, outcome):
        outlines.extend(
            [decode(QUERIES["query.outline"].reply, outcome)]
            if job.message_type == "query.outline"
            else []
        )

    with_copies = {"rounds": 1, "data.split": "random"}
    finished = execute(clinics.deployed(with_copies), clinics.fleet(tap))
    assert (outlines[0].classes["yes"], finished.model.schema.task.class_rows[1]) == (5, 3)
    [dose] = [each for each in finished.model.schema.features if each.name == "dose"]
    assert outlines[0].features["dose"].mean == [np.round(dose.mean[0])] != dose.mean[:1]
