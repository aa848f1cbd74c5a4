"""Results by subgroup match scikit-learn's, and no combination of them shows a few people."""

from itertools import combinations

import numpy as np
import pytest
from sklearn import metrics

import fedgen_app
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.rows.subgroups import shareable_subgroups
from fedgen_app.node import send_log
from fedgen_app.queries import subgroups as queries
from fedgen_app.server import subgroups
from tests.fleet import SECURE
from tests.labels import lifetimes
from tests.studies import cohort, study
from tests.support import execute
from tests.tables import patients, questions_about, write_sites

LINEAR = {"model": "linear", "strategy": "fedavg"}
BY_SEX_AND_SIZE = {"subgroups": ["sex", "x0 >= 0.5"], "ignore": ["sex"]}


def scored(folder, frame, overrides=None, **data):
    """Return each subgroup's stored scores, with its unseen rows and their predictions."""
    frame = frame.assign(sex=np.where(frame.x2 > 0, "F", "M"))
    finished = study(folder, frame, **BY_SEX_AND_SIZE, **data)(LINEAR | (overrides or {}))
    unseen = [name for name, each in finished.summary["clients"].items() if each["unseen"]]
    rows = frame[frame.site.isin(unseen)].reset_index(drop=True)
    predicted = fedgen_app.load(finished.folder.path).predict(rows)
    rows, found = rows.drop(columns=["risk", "site"]).join(predicted), finished.summary["subgroups"]
    return [
        (found["overall"], rows),
        (found["groups"]["sex"]["f"], rows[rows.sex == "F"]),
        (found["groups"]["x0 >= 0.5"]["no"], rows[rows.x0 < 0.5]),
    ]


@pytest.mark.parametrize("protection", [{}, SECURE], ids=["plain", "secure"])
def test_classes_at_two_sites(tmp_path, protection):
    overrides = protection | {"data.test-clients": ["u", "v"], "threshold": 0.4}
    for scores, rows in scored(tmp_path, cohort(2500, "abuvv"), overrides):
        true, flagged, risk = rows.outcome == "yes", rows.prediction == "yes", rows.probability_yes
        sites = [rows.site == name for name in "uv"]
        areas = [metrics.roc_auc_score(true[at], risk[at]) for at in sites]
        pairs = [true[at].sum() * (~true[at]).sum() for at in sites]
        low, high = scores.pop("auc_interval")
        assert low < scores["auc"] < high < low + 0.08
        assert scores.pop("auc") == pytest.approx(np.average(areas, weights=pairs), abs=3e-4)
        assert scores == pytest.approx(
            {
                "rows": len(rows),
                "sites": 2,
                "accuracy": metrics.accuracy_score(true, flagged),
                "brier": metrics.brier_score_loss(true, risk),
                "mean_predicted": risk.mean(),
                "mean_observed": true.mean(),
                "sensitivity": metrics.recall_score(true, flagged),
                "specificity": metrics.recall_score(~true, ~flagged),
            },
            abs=1e-5,
        )


def test_a_quantity(tmp_path):
    frame = cohort(1200)
    frame["outcome"] = 50 + 9 * frame.x0 + np.random.default_rng(1).normal(size=1200) * frame.x2
    for scores, rows in scored(tmp_path, frame):
        errors = (rows.prediction - rows.outcome).abs()
        low, high = scores.pop("mae_interval")
        assert high - low == pytest.approx(2 * 1.96 * errors.sem(), rel=0.02)
        assert scores == pytest.approx(
            {
                "rows": len(rows),
                "sites": 1,
                "mae": metrics.mean_absolute_error(rows.outcome, rows.prediction),
                "rmse": metrics.root_mean_squared_error(rows.outcome, rows.prediction),
                "interval_coverage": rows.outcome.between(rows.lower, rows.upper).mean(),
                "mean_predicted": rows.prediction.mean(),
                "mean_observed": rows.outcome.mean(),
            },
            rel=1e-4,
        )


def test_survival(tmp_path):
    frame = cohort(2400)
    frame[["days", "outcome"]] = lifetimes(frame.x0.to_numpy(), seed=1)
    for scores, rows in scored(tmp_path, frame, duration="days"):
        days, risk = rows.days.to_numpy(), rows.risk.to_numpy()
        comparable = (days[:, None] < days) & (rows.outcome.to_numpy() > 0)[:, None]
        concordant = (risk[:, None] > risk)[comparable].mean()
        assert scores["c_index"] == pytest.approx(concordant, abs=1e-3)
        assert scores["mean_observed"] == pytest.approx(rows.outcome.mean())
        assert scores["mean_predicted"] == pytest.approx(rows.outcome.mean(), rel=0.15)


def sizes(people=None, min_cell=5, **values):
    columns = {name: np.array(list(each), dtype=object) for name, each in values.items()}
    people = np.arange(len(next(iter(columns.values())))) if people is None else np.array(people)
    found = shareable_subgroups(columns, people, min_cell)
    return {
        entry: {value: len(rows) for value, rows in own.items()} for entry, own in found.items()
    }


def test_a_small_subgroup_shows_neither_alone_nor_by_subtraction():
    assert sizes(sex="f" * 5 + "m" * 40) == {"sex": {"f": 5, "m": 40}}
    assert sizes(sex="f" * 4 + "m" * 40) == {"sex": {"m": 35}}
    assert sizes(sex="f" * 30 + "m" * 40 + "x") == {"sex": {"f": 30, "m": 35}}
    assert [*sizes(over65="n" * 40 + "y" * 40, over66="n" * 41 + "y" * 39)] == ["over65"]
    of_two_people = [*[0, 1] * 10, *range(2, 42)]
    assert sizes(of_two_people, sex="f" * 20 + "m" * 40) == {"sex": {"m": 35}}
    assert sizes(min_cell=1, sex="fmm") == {"sex": {"f": 1, "m": 2}}


def test_no_combination_of_what_leaves_covers_fewer_rows_than_a_cell():
    generator, shown = np.random.default_rng(0), 0
    for _ in range(30):
        values = {n: generator.choice(3, 16, p=[0.5, 0.4, 0.1]).astype(str) for n in "abc"}
        found = shareable_subgroups(values, np.arange(16), 3)
        members = [np.arange(16), *(rows for own in found.values() for rows in own.values())]
        design = np.column_stack([np.isin(np.arange(16), rows) for rows in members]) * 1.0
        # A combination that is zero outside two rows would be lost with them.
        without = np.array([np.delete(design, pair, 0) for pair in combinations(range(16), 2)])
        assert (np.linalg.matrix_rank(without) == np.linalg.matrix_rank(design)).all()
        shown += len(found)
    assert shown > 45


def test_real_nodes_send_only_what_their_owners_allow(clinics):
    overrides = {"data.subgroups": "smoker", "data.test-clients": [], "rounds": 1}
    with pytest.raises(FedGenError, match=r"has not approved this run's data\.subgroups"):
        execute(clinics.deployed(overrides), clinics.fleet())
    request = clinics.deployed(overrides)
    policies = {"b": {"release-scores": False}, "c": {"min-cell": 20}}
    fleet = clinics.fleet(everywhere=clinics.approving(request), **policies)
    summary = execute(request, fleet).summary
    found = summary["subgroups"]
    assert found["left_out"] == {"b": "its policy has release-scores = false"}
    assert summary["privacy"]["kept_back"] == {"b": ["release-scores"]}
    assert [each["sites"] for each in found["groups"]["smoker"].values()] == [2, 2]
    assert sum(each["rows"] for each in found["groups"]["smoker"].values()) == 2 * 24
    [sent] = (e for e in send_log.read(fleet.folder / "a") if e.query == "evaluate.subgroups")
    assert sent.protection == "masked: the server reads only its sum with c, u"


def test_a_training_site_refuses_to_show_its_own_sums(clinics, monkeypatch):
    monkeypatch.setattr(subgroups.queries, "SUBGROUP_SUMS", queries.UNSEEN_SUBGROUP_SUMS)
    overrides = {"data.subgroups": "smoker", "data.test-clients": [], "rounds": 1}
    found = clinics(overrides).summary["subgroups"]
    assert found["overall"] is None
    assert found["left_out"]["a"].startswith("it trains, so")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("smokr", "there is no column 'smokr' at a, b. Did you mean 'smoker'?"),
        ("doze > 50", "Did you mean 'dose'?"),
        ("dose", "has over 20 values. Compare it instead, as in 'dose >= 65'"),
        ("dose > high", "data.subgroups: 'high' is not a number"),
        ("dose > 1 and cost < 5", "joins comparisons"),
    ],
)
def test_a_bad_entry_stops_the_run_before_training(tmp_path, entry, message):
    data = write_sites(tmp_path, a=patients(), b=patients(seed=1))
    assert message in questions_about(data | {"subgroups": entry})


def test_a_column_that_only_some_sites_have_gives_their_results(clinics):
    patients(seed=2).assign(arm=[*"xy"] * 60).to_csv(clinics.files["c"], index=False)
    overrides = {"data.subgroups": "arm", "data.ignore": "arm", "rounds": 1}
    with pytest.raises(FedGenError, match=r"no column 'arm' at u\. Remove it"):
        clinics(overrides)
    summary = clinics(overrides | {"data.test-clients": []}).summary
    assert sum(each["rows"] for each in summary["subgroups"]["groups"]["arm"].values()) == 24
    assert any("no column 'arm' at a, b, u." in each for each in summary["notices"])


def test_differential_privacy_refuses_them(clinics):
    with pytest.raises(FedGenError, match=r"privacy\.epsilon has no budget for data\.subgroups"):
        clinics.request({"data.subgroups": "smoker", "privacy.epsilon": 3, "model.name": "auto"})
