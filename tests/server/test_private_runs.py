"""`privacy.epsilon` alone gives a useful model, within a budget that never rolls back."""

import json

import numpy as np
import pytest

import fedgen_app
from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.config.sources import load_settings
from fedgen_app.node import dispatch, release, send_log
from fedgen_app.node.budget import Budget
from fedgen_app.node.store import DiskStore
from fedgen_app.queries import private, schema
from fedgen_app.queries.base import Empty, encode
from fedgen_app.server import noisy_sums
from fedgen_app.server.request import RunRequest
from fedgen_app.tasks.private_scores import noisy_platt_scaling
from fedgen_app.transport.jobs import Job, RunSpec, pack_jobs, unpack_outcomes
from tests.fleet import PLAIN_SUMS
from tests.privacy.studies import Hospitals, visits
from tests.privacy.test_accounting import reference_epsilon
from tests.report.reading import Report
from tests.support import execute

CLASSES = ["Très malade", "Well"]


@pytest.fixture(autouse=True)
def deviations(monkeypatch):
    """Seed the noise, and list each standard deviation."""
    generator, drawn = np.random.default_rng(0), []

    def with_noise(sums, deviation):
        drawn.append(deviation)
        return generator.normal(sums, deviation)

    monkeypatch.setattr(release, "with_noise", with_noise)
    return drawn


def spent_at(hospitals, site):
    return Budget(DiskStore(hospitals.parent / "nodes" / site), "", None, 1e-5).spent


@pytest.mark.parametrize(
    ("task", "metric", "overrides"),
    [
        ("classes", "auc", {}),
        ("classes", "auc", {"model": "linear", "strategy": "fedavg", "data.group": "person"}),
        ("grades", "auc", {}),
        ("quantity", "r2", {}),
        ("survival", "c_index", {}),
    ],
)
def test_each_task_comes_close_to_the_run_without_noise(tmp_path, task, metric, overrides):
    hospitals = Hospitals(tmp_path, task)
    finished = hospitals(overrides)
    plain = hospitals(
        overrides | {"privacy.epsilon": None, "model": "linear", "evaluation.folds": 0}
    )
    exact = fedgen_app.load(finished.folder.path).evaluate(hospitals.frames["u"])
    assert exact[metric] > plain.summary[f"test_{metric}"] - 0.02
    assert finished.summary[f"test_{metric}"] == pytest.approx(exact[metric], abs=0.05)
    privacy = finished.summary["privacy"]
    assert (privacy["unit"], privacy["delta"]) == (
        "person" if "data.group" in overrides else "row",
        1e-5,
    )
    assert 2.9 < privacy["epsilon"] <= 3
    if task == "quantity":
        assert exact["interval_coverage"] == pytest.approx(0.9, abs=0.04)
    if task == "classes":
        assert finished.summary["classes"] == CLASSES
        assert exact["calibration_slope"] == pytest.approx(1, abs=0.2)


def test_the_noise_that_was_really_drawn_gives_the_epsilon_of_the_summary(tmp_path, deviations):
    def note(job, client, outcome):
        asked.extend([job.message_type] * (len(deviations) - len(asked)))

    hospitals, asked = Hospitals(tmp_path), []
    summary = execute(hospitals.deployed({"data.test-clients": []}), hospitals.fleet(note)).summary
    by_sum = np.reshape(deviations, (-1, 4))
    assert (by_sum == by_sum[:, :1]).all()
    # Three of the four sites' shares must be enough, except in the reply that each sends alone.
    sharers = np.where(np.array(asked[::4]) == private.SITE_HISTOGRAMS.name, 1, 3)
    assert (sharers == 1).sum() == 1
    found = reference_epsilon(by_sum[:, 0] * sharers**0.5, 1e-5)
    assert summary["privacy"]["epsilon"] == pytest.approx(found, abs=0.01)
    assert (summary["clients"], summary["test_sites"]) == ({}, 4)


def test_without_secure_aggregation_each_site_adds_all_the_noise(tmp_path, deviations):
    summary = Hospitals(tmp_path)(PLAIN_SUMS | {"data.test-clients": []}).summary
    assert summary["privacy"]["epsilon"] == pytest.approx(
        reference_epsilon(deviations[::4], 1e-5), abs=0.01
    )


def test_the_report_says_what_was_left_out_and_no_value_is_named(tmp_path):
    finished = Hospitals(tmp_path)({"fedgen.drop": "cost", "threshold": {"sensitivity": 0.9}})
    text = Report(finished.folder.path).text
    assert "for each row" in text
    assert "The shortcut audit" in text
    assert finished.summary["suppressed"] == ["cost"]
    assert finished.summary["test_by_class"]["Très malade"]["recall"] == pytest.approx(
        0.9, abs=0.05
    )
    assert not [each for each in finished.folder.path.iterdir() if b"north" in each.read_bytes()]


def test_a_nodes_budget_covers_all_runs(tmp_path):
    hospitals = Hospitals(tmp_path)
    limited = {"b": {"epsilon": 4}}
    with pytest.raises(
        FedGenError, match=r"b: its node has a privacy budget of 4, and so joins only"
    ):
        execute(hospitals.deployed({"privacy.epsilon": None}), hospitals.fleet(**limited))
    first = execute(hospitals.deployed(), hospitals.fleet(**limited)).summary["privacy"]["epsilon"]
    assert spent_at(hospitals, "b") == pytest.approx(first)
    with pytest.raises(
        FedGenError, match=r"have spent 2\.9\d\. Set privacy.epsilon to 2\.\d+ or"
    ) as caught:
        execute(hospitals.deployed(), hospitals.fleet(**limited))
    assert spent_at(hospitals, "a") == pytest.approx(first)
    left = float(str(caught.value).split()[-3])
    execute(hospitals.deployed({"privacy.epsilon": left}), hospitals.fleet(**limited))
    assert 3.9 < spent_at(hospitals, "b") <= 4
    entries = list(send_log.read(tmp_path / "nodes/b"))
    assert any("with noise" in each.protection and "masked" in each.protection for each in entries)


def test_a_server_that_forgets_its_accounts_is_refused_by_the_nodes(tmp_path, monkeypatch):
    hospitals = Hospitals(tmp_path)
    monkeypatch.setattr(noisy_sums.NoisySums, "left", property(lambda sums: 3 * sums.total))
    with pytest.raises(FedGenError, match=r"has spent its privacy\.epsilon"):
        execute(hospitals.deployed(), hospitals.fleet())
    assert spent_at(hospitals, "a") <= 3


@pytest.mark.parametrize(
    "query", [private.LETTERS, private.GRADIENT, private.UNSEEN_SCORES], ids=lambda q: q.name
)
def test_a_resume_goes_on_with_what_is_left(tmp_path, query):
    def interrupt(job, client, outcome):
        if job.message_type == query.name and client in "cu":
            raise KeyboardInterrupt

    hospitals = Hospitals(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        execute(request := hospitals.deployed(), hospitals.fleet(interrupt))
    before = json.loads(request.folder.protection.read_text())
    resumed = execute(RunRequest.resumed(request.folder.path), hospitals.fleet())
    assert json.loads(request.folder.protection.read_text())["run"] == before["run"]
    assert [each["round"] for each in resumed.metrics] == [*range(1, 13)]
    assert resumed.summary["test_auc"] > 0.75
    spent = {site: spent_at(hospitals, site) for site in "abcu"}
    assert 2.9 < max(spent.values()) <= 3
    again = execute(RunRequest.resumed(request.folder.path), hospitals.fleet())
    assert (again.summary, {site: spent_at(hospitals, site) for site in spent}) == (
        resumed.summary,
        spent,
    )


def test_one_dropout_leaves_enough_noise_and_two_leave_the_sum_masked(tmp_path):
    hospitals, settings = Hospitals(tmp_path), {"data.test-clients": []}
    finished = execute(
        hospitals.deployed(settings), hospitals.fleet().at(private.GRADIENT.name, down="u")
    )
    assert finished.metrics[0]["trained"] == [*"abc"]
    fleet = hospitals.fleet().at(private.GRADIENT.name, down="cu")
    with pytest.raises(FedGenError, match="No client gave its noisy sums"):
        execute(hospitals.deployed(settings), fleet)
    assert fleet.asked[-1][1] == private.GRADIENT.name


def test_an_error_that_a_row_causes_stays_at_the_site(tmp_path, capsys):
    hospitals = Hospitals(tmp_path, "survival")
    hospitals.frames["b"].assign(days=-1).to_csv(tmp_path / "sites/b.csv", index=False)
    with pytest.raises(FedGenError, match="b: its node met an error") as caught:
        execute(hospitals.deployed({"federation.quorum": 1.0}), hospitals.fleet())
    assert "negative" not in str(caught.value)
    assert "is a negative duration" in capsys.readouterr().err


def test_a_site_that_protects_people_refuses_a_run_that_protects_rows(tmp_path):
    hospitals = Hospitals(tmp_path, rows=50)
    with pytest.raises(FedGenError, match=r"Set data\.group to 'person'"):
        execute(hospitals.deployed(), hospitals.fleet(a={"group": "person"}))


def test_too_few_rows_are_named(tmp_path):
    with pytest.raises(FedGenError, match=r"noise would hide all the data.*raise privacy\.epsilon"):
        Hospitals(tmp_path, rows=40)({"privacy.epsilon": 0.5})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"strategy": "lgfl"}, "fedgen and fedavg, not lgfl"),
        ({"model": "mlp"}, "and not mlp"),
        ({"data.window.length": 5}, "each row is one example"),
        ({"data.weight": "w"}, "data.weight"),
        ({"aggregation.clip-norm": 1}, "only noisy sums"),
        ({"privacy.epsilon": 0}, "privacy.epsilon cannot be 0"),
        ({"privacy.epsilon": None, "privacy.delta": 1e-6}, "Give privacy.epsilon too"),
    ],
)
def test_what_cannot_be_private_is_refused_at_once(overrides, message):
    with pytest.raises(FedGenError, match=message):
        load_settings({"data.train": "any.csv", "privacy.epsilon": 3} | overrides)


def test_under_a_budget_every_data_setting_needs_approval(tmp_path):
    hospitals = Hospitals(tmp_path, rows=50)
    renamed = {"data.sites.a.rename": {"person": "other", "cost": "person"}}
    with pytest.raises(
        FedGenError, match=r"a: its owner has not approved .* data\.sites\.a\.rename"
    ):
        execute(hospitals.deployed(renamed), hospitals.fleet(a={"epsilon": 3}))


def test_a_skipped_node_answers_nothing(tmp_path):
    hospitals = Hospitals(tmp_path, rows=50)
    settings = hospitals.deployed({"privacy.epsilon": None, "data.skip-clients": ["a"]}).settings
    fleet = hospitals.fleet(a={"epsilon": 1})
    jobs = [Job(schema.PROFILE_COLUMNS.name, encode(Empty()), ["a"])]
    message = pack_jobs(RunSpec(settings.model_dump_json(), run="0" * 16), jobs)
    [refusal] = unpack_outcomes(dispatch.serve(message, fleet._contexts[fleet.nodes["a"]]))
    assert refusal.reason == "the run skips it"


def test_no_budget_is_lost_on_an_unseen_site_that_is_away(tmp_path):
    hospitals = Hospitals(tmp_path)
    fleet = hospitals.fleet().at(private.FITTED_SCORES.name, down="u")
    with pytest.raises(ResumableError, match="No node is online of u"):
        execute(request := hospitals.deployed(), fleet)
    assert json.loads(request.folder.protection.read_text())["spent_unseen"] == 0


@pytest.mark.parametrize("overrides", [{}, {"privacy.epsilon": None, "model": "linear"}])
def test_an_unseen_site_that_releases_no_scores_sits_out(tmp_path, overrides):
    hospitals = Hospitals(tmp_path)
    fleet = hospitals.fleet(u={"release-scores": False})
    summary = execute(hospitals.deployed(overrides), fleet).summary
    assert ([*summary["privacy"]["sitting_out"]], summary["test_sites"]) == (["u"], 3)


def test_small_unseen_sites_are_tested_in_one_sum(tmp_path):
    hospitals = Hospitals(tmp_path, rows=70)
    for seed, name in enumerate("defghijklvwx", 4):
        visits(seed, 70).to_csv(tmp_path / f"sites/{name}.csv", index=False)
    summary = hospitals({"data.test-clients": [*"uvwx"], "data.classes": CLASSES}).summary
    assert (summary["clients"], summary["test_sites"]) == ({}, 4)
    assert summary["test_rows"] == pytest.approx(280, abs=40)


def test_a_class_that_the_noise_made_up_is_dropped(tmp_path, monkeypatch):
    def with_outlier(sums, histograms, *others):
        found, noise = ask(sums, histograms, *others)
        if histograms[-1].kind == "classes":
            found[-1][0] = 6 * noise
        return found, noise

    ask = noisy_sums.NoisySums.histograms
    monkeypatch.setattr(noisy_sums.NoisySums, "histograms", with_outlier)
    assert Hospitals(tmp_path)({"rounds": 1}).summary["classes"] == CLASSES


def test_noise_does_not_flatten_the_calibration():
    generator, edges = np.random.default_rng(0), np.linspace(-9, 5, 57)
    scores = generator.normal(-3, 1.3, 400_000)
    events = generator.random(len(scores)) < 1 / (1 + np.exp(-scores))
    exact = np.bincount(events * 58 + edges.searchsorted(scores), minlength=116) / 20
    found = [noisy_platt_scaling(generator.normal(exact, 15), edges, 15) for _ in range(60)]
    slope, intercept = np.mean(found, axis=0)[:, 1]
    assert (slope, intercept - 3 * slope) == pytest.approx((1, -3), abs=0.04)
