"""A site's own policy holds whatever a run asks, and a simulation has the same defaults."""

import pytest
from flwr.app import Error

import fedgen_app
from fedgen_app.common.errors import FedGenError
from fedgen_app.node import send_log
from fedgen_app.queries import personal
from fedgen_app.queries.base import decode
from fedgen_app.server import protection
from fedgen_app.transport.local_grid import IN_PROCESS, LocalGrid
from tests.fleet import DEFAULT_MODEL, PLAIN_SUMS, SECURE, SHOWING
from tests.report.reading import Report
from tests.support import EXAMPLES, execute, tapped_app
from tests.tables import patients

LOOSE = {"data.min-count": 1, "privacy.policy": {"min-rows": 1, "min-cell": 1}}


def test_a_tiny_site_sits_out_and_is_told_why_whatever_the_server_sets(clinics, capsys):
    without = clinics(SECURE | {"data.skip-clients": "b"})
    patients(rows=8).to_csv(clinics.files["b"], index=False)
    fleet = clinics.fleet()
    finished = execute(
        clinics.deployed({"privacy.policy.min-rows": 1, "federation.quorum": 1}), fleet
    )
    assert finished.sha256 == without.sha256
    assert "b" not in dict(fleet.asked)
    assert "b sits this run out: it has fewer than 10 rows to train on" in capsys.readouterr().err
    assert list(finished.summary["privacy"]["sitting_out"]) == ["b"]


def test_a_simulation_leaves_it_out_too_unless_its_own_policy_is_lowered(clinics, tmp_path):
    patients(rows=1).to_csv(clinics.files["b"], index=False)
    summary = fedgen_app.run(clinics.base, out=tmp_path / "out").summary
    assert (list(summary["clients"]), "Left out b: it has fewer" in summary["notices"][0]) == (
        [*"acu"],
        True,
    )
    assert "Too small to take part" in Report(tmp_path / "out").text
    assert clinics(LOOSE).metrics[0]["trained"] == [*"abc"]
    with pytest.raises(FedGenError, match="Every training site sits out"):
        clinics({"privacy.policy.min-rows": 500})


def test_a_rare_value_stays_whatever_the_server_sets(clinics, capsys):
    rows = patients()
    rows.loc[:2, "ward"] = "isolation"
    rows.to_csv(clinics.files["a"], index=False)

    def named(finished):
        return "isolation" in finished.model.schema.model_dump_json()

    assert not named(execute(clinics.deployed(LOOSE), clinics.fleet()))
    assert not named(clinics({"data.min-count": 1}))
    assert "data.min-count is raised to 5" in capsys.readouterr().err
    assert named(execute(clinics.deployed(LOOSE), clinics.fleet(a={"min-cell": 1})))
    assert not named(execute(clinics.deployed(), clinics.fleet(a={"min-cell": 1})))


@pytest.mark.parametrize(
    "overrides",
    [
        {"strategy": "fedmedian"},
        {"strategy": "vrex"},
        {"strategy": "flwr.serverapp.strategy:FedAvg"},
        {"aggregation.method": "median"},
        {"aggregation.clip-norm": 1},
        {"track.dissimilarity": True},
        {"strategy": "lgfl", "lgfl.election": "least-similar"},
    ],
    ids=str,
)
def test_what_reads_single_updates_needs_every_training_sites_consent(clinics, overrides):
    fleet = clinics.fleet(a=SHOWING, c=SHOWING)
    with pytest.raises(FedGenError, match=r"^b: .* each site's own update\. .*release-updates"):
        execute(clinics.deployed(overrides), fleet)
    assert fleet.asked == []
    allowed = execute(clinics.deployed(overrides), clinics.fleet(**dict.fromkeys("abc", SHOWING)))
    assert allowed.sha256 == clinics(overrides).sha256
    with pytest.raises(FedGenError, match="shows the server only sums"):
        clinics(overrides | SECURE)


def test_the_server_cannot_turn_secure_aggregation_off(clinics, monkeypatch):
    with pytest.raises(FedGenError, match=r"^a, b, c: updates leave only under secure aggregation"):
        execute(clinics.deployed(PLAIN_SUMS), clinics.fleet())
    monkeypatch.setattr(protection, "_is_secure", lambda *_: False)
    with pytest.raises(FedGenError, match="a, b, c: its node sends this only under secure"):
        execute(clinics.deployed(), clinics.fleet())


def test_one_site_is_no_sum(clinics):
    alone = {"data.skip-clients": ["b", "c"]}
    with pytest.raises(FedGenError, match=r"needs 2 training sites \(min-sites\)"):
        execute(clinics.deployed(alone), clinics.fleet())
    assert not execute(clinics.deployed(alone), clinics.fleet(a=SHOWING)).summary["privacy"][
        "cohorts"
    ]


def test_a_run_goes_on_with_nothing_but_sums(clinics):
    answered = set()

    def tap(job, client, outcome):
        answered.update([] if isinstance(outcome, Error) else [job.message_type])
        if job.message_type == "query.outline":
            assert '"mean":[0.0]' in outcome["config"]["json"]
        assert job.message_type != "query.check" or "sketches" not in outcome["config"]["json"]

    closed = {f"release-{kind}": False for kind in ("checks", "audit", "scores")}
    settings = DEFAULT_MODEL | {"data.test-clients": [], "federation.quorum": 1}
    summary = execute(clinics.deployed(settings), clinics.fleet(tap, everywhere=closed)).summary
    assert not answered & {"query.audit_profile", "evaluate.test", "train.local"}
    assert (summary["clients"], summary["worst_client"], summary["untested"]) == ({}, None, {})
    usual = clinics(settings | SECURE).summary
    for key in ("weights_sha256", "test_rows", "test_sites", "test_accuracy", "test_auc"):
        assert summary[key] == usual[key]


@pytest.mark.parametrize(
    "overrides", [{}, SECURE, {"data.label": "dose", "data.ignore": "outcome"}]
)
def test_a_site_with_few_test_rows_counts_only_in_the_total(clinics, overrides):
    for seed, name in enumerate("ab"):
        patients(rows=20, seed=seed).to_csv(clinics.files[name], index=False)
    summary = clinics({"data.test-clients": []} | overrides).summary
    assert (list(summary["clients"]), summary["test_rows"]) == (["c", "u"], 4 + 4 + 24 + 24)


def test_a_personal_model_stays_if_the_policy_says_so(clinics):
    senders = set()

    def tap(job, client, outcome):
        if job.message_type == personal.ADAPT.name and decode(personal.Adapted, outcome).payloads:
            senders.add(client)

    execute(clinics.deployed({"strategy": "lgfl"}), clinics.fleet(tap, b={"release-models": False}))
    assert senders == {"a", "c"}


def test_a_real_node_with_a_partition_id_reads_no_path_of_the_servers(clinics):
    grid = LocalGrid(tapped_app(lambda *_: None))
    [context] = grid._contexts.values()
    del context.node_config[IN_PROCESS]
    with pytest.raises(FedGenError, match="reads no path that a server names"):
        clinics({"model": f"{EXAMPLES}:Normalised", "model.hidden": None}, grid)
    context.node_config["trust-server"] = True
    assert clinics(grid=grid).sha256 == clinics().sha256


@pytest.mark.parametrize("key", ["release-update", "min-row", "min-count", "eps", "epsilom"])
def test_a_misspelt_limit_is_no_consent(clinics, key):
    with pytest.raises(FedGenError, match=f"'{key}' is unknown"):
        execute(clinics.deployed(), clinics.fleet(a={key: 1}))


def test_every_reply_is_in_the_send_log_and_none_leaves_if_it_cannot_be(clinics):
    fleet = clinics.fleet()
    execute(clinics.deployed({"strategy": "lgfl"}), fleet)
    entries = list(send_log.read(fleet.folder / "b"))
    asked = [kind for name, kind in fleet.asked if name == "b"]
    assert [each.query for each in entries] == ["query.clients", *asked]
    updates = [each for each in entries if each.query == "train"]
    assert [each.round for each in updates] == [1, 2, 3, 4]
    assert {each.protection for each in updates} == {
        "masked: the server reads only its sum with a, c"
    }
    assert min(each.bytes for each in updates) > 8 * 100

    def block():
        (file := fleet.folder / "b" / send_log.FILE).unlink()
        file.mkdir()

    fleet = clinics.fleet().at("train", 4, then=block)
    assert "Cannot write" in execute(clinics.deployed(), fleet).metrics[3]["left_out"]["b"]
