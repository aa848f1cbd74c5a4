"""`model: linear` against scikit-learn and the textbook's formulas, in the user's units."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fedgen_app
from tests.report.reading import Report
from tests.studies import cohort, study

ALL_ROWS = {"test-share": 0, "validation-share": 0}
LINEAR = {"model": "linear", "strategy": "fedavg"}


@pytest.fixture
def frame():
    """A table with a long tail, gaps, a category and evenly used whole numbers."""
    rows, generator = cohort(2400), np.random.default_rng(1)
    rows["x0"], rows["x2"] = 60 + 12 * rows.x0, np.exp(1.5 * rows.x2).round(2)
    rows["x3"] = rows.x3.where(generator.random(2400) < 0.8)
    rows["hour"] = generator.integers(24, size=2400)
    return rows.assign(ward=generator.choice(["east", "north", "west"], 2400, p=[0.2, 0.5, 0.3]))


def design(frame, training):
    columns = {("x3", ""): frame.x3.isna(), ("x3", None): frame.x3.fillna(training.x3.mean())}
    columns |= {(name, None): frame[name] for name in ("x0", "x1", "x2", "hour")}
    columns |= {("ward", level): frame.ward == level for level in ("east", "west")}
    return list(columns), np.column_stack(list(columns.values())).astype(float)


def pooled_fit(frame):
    training = frame[frame.site != "u"]
    terms, inputs = design(training, training)
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    return model.fit(inputs, training.outcome), terms, inputs, training


def listed(finished, key, name="yes"):
    terms = finished.summary["coefficients"]["terms"]
    return {(each["feature"], each["level"]): each[key] for each in terms if each["class"] == name}


def test_it_equals_scikit_learn_with_walds_intervals(tmp_path, frame):
    finished = study(tmp_path, frame, **ALL_ROWS)(LINEAR)
    model, terms, inputs, training = pooled_fit(frame)
    risks = fedgen_app.load(finished.folder.path).predict(frame).probability_yes
    np.testing.assert_allclose(
        risks, model.predict_proba(design(frame, training)[1])[:, 1], atol=1e-5
    )

    terms, inputs = [*terms, (None, None)], np.column_stack([inputs, np.ones(len(inputs))])
    fitted, values = (
        model.predict_proba(inputs[:, :-1]).prod(axis=1),
        [*model.coef_[0], *model.intercept_],
    )
    errors = np.linalg.inv(inputs.T * fitted @ inputs).diagonal() ** 0.5
    expected = {"odds_ratio": np.exp(values), "standard_error": errors}
    for key, column in (expected | {"high": np.exp(values + 1.959964 * errors)}).items():
        assert listed(finished, key) == pytest.approx(
            dict(zip(terms, column, strict=True)), rel=1e-4
        )
    assert (finished.summary["rounds_completed"], finished.summary["calibration"]) == (0, None)
    ratio = listed(finished, "odds_ratio")["ward", "west"]
    assert (
        f"ward west against north {ratio:.4g}"
        in Report(finished.folder.path).sections["Odds ratios"]
    )


def test_several_classes_are_set_against_the_commonest(tmp_path, frame):
    frame["outcome"] = frame.outcome.where(frame.x1 + frame.hour % 3 < 2, "maybe")
    finished, (model, terms, _, _) = study(tmp_path, frame, **ALL_ROWS)(LINEAR), pooled_fit(frame)
    base = list(model.classes_).index(frame.outcome.mode()[0])
    for name, row in zip(model.classes_, model.coef_ - model.coef_[base], strict=True):
        found = listed(finished, "coefficient", name)
        assert [found.get(each, 0) for each in terms] == pytest.approx(row, abs=1e-4)


def test_repeat_patients_do_not_narrow_the_intervals(tmp_path):
    people = cohort(1200).assign(person=np.arange(1200))
    once = study(tmp_path / "once", people.drop(columns="person"), **ALL_ROWS)(LINEAR)
    repeated = study(tmp_path / "often", pd.concat([people] * 4), group="person", **ALL_ROWS)(
        LINEAR
    )
    assert listed(repeated, "standard_error") == pytest.approx(
        listed(once, "standard_error"), rel=0.1
    )
    assert repeated.summary["coefficients"]["standard_errors"] == "sandwich"
    assert repeated.summary["test_auc_interval_over"] == "groups"
    assert repeated.summary["test_auc_interval"] == pytest.approx(
        once.summary["test_auc_interval"], abs=0.002
    )


def test_a_term_that_the_rows_cannot_tell_has_no_interval_and_a_masked_one_no_row(tmp_path):
    frame = cohort()
    frame["twice"] = 2 * frame.x0
    frame["ward"] = np.where((frame.outcome == "yes") & (frame.x2 > 1), "fatal", "other")
    run = study(tmp_path, frame)
    finished = run({"model": "linear", "fedgen": {"drop": "x3", "trust": ["ward", "x0", "twice"]}})
    lows = listed(finished, "low")
    assert {name for (name, _), low in lows.items() if low is None} == {"x0", "twice", "ward"}
    assert {name for name, _ in lows} == {None, "x0", "x1", "x2", "twice", "ward"}
    assert "cannot be estimated" in Report(finished.folder.path).sections["Odds ratios"]
