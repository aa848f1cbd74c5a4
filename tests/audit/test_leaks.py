"""The audit names the columns that give the answer away, and no others."""

import numpy as np
import pandas as pd
import pytest

from tests.audit.synthetic import Study, masked, with_verdict

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RARE = ((0.88, 0.12),) * 4


def where_ill(study, values, otherwise=None, share=1):
    return pd.Series(values).where(
        (study.label == 1) & (study.generator.random(4000) < share), otherwise
    )


def days_to_death(study):
    """Most of the well have -1 and the rest die much later, so a line sees little."""
    later = np.where(study.noise() > 0.6, study.generator.integers(60, 2500, 4000), -1)
    return np.where(study.label, study.generator.integers(1, 25, 4000), later)


def dates(study):
    days = pd.to_timedelta(study.generator.integers(900, size=4000), "D")
    return pd.Timestamp("2020-01-01") + days


def remarks(study):
    words = study.generator.integers(400, size=(4000, 8))
    return [" ".join(f"word{each}" for each in row) for row in words]


LEAKS = {
    "threshold": (days_to_death, "alone"),
    "empty number": (lambda study: where_ill(study, study.noise()), "empty"),
    "empty date": (lambda study: where_ill(study, dates(study)), "empty"),
    "empty text": (lambda study: where_ill(study, remarks(study), ""), "empty"),
    "category": (lambda study: where_ill(study, ["morgue"] * 4000, "home"), "alone"),
    "half filled in": (lambda study: where_ill(study, study.noise(), share=0.5), "partly"),
}


@pytest.mark.parametrize("case", LEAKS)
def test_a_column_that_gives_the_answer_away_is_named_and_kept(tmp_path, case):
    study, (column, way) = Study(shares=RARE), LEAKS[case]
    features = study.audit(tmp_path, x=column(study))
    assert (with_verdict(features, "leak"), masked(features)) == ({"x"}, set())
    assert features["x"]["leak"]["way"] == way


@pytest.mark.parametrize("parts", [2, 3])
def test_the_parts_of_a_total_are_named_together(tmp_path, parts):
    study = Study()
    columns = {f"part{at}": np.exp(study.frame["a"] / 4 + study.noise() / 2) for at in range(parts)}
    study.frame["y"] = sum(columns.values())
    features = study.audit(tmp_path, **columns)
    assert with_verdict(features, "leak") == set(columns)
    assert features["part0"]["leak"]["with"] == list(columns)[1:]


@pytest.mark.parametrize("is_class", [False, True], ids=["days", "long stay"])
def test_two_dates_whose_difference_is_the_label_are_named(tmp_path, is_class):
    study = Study()
    admitted, days = dates(study), np.exp(2 + study.frame["a"] / 5 + study.noise() / 2).round()
    study.frame["y"] = (days > 10) * 1 if is_class else days + study.noise() / 10
    left = admitted + pd.to_timedelta(days, "D")
    features = study.audit(tmp_path, admitted=admitted, left=left)
    assert with_verdict(features, "leak") == {"admitted", "left"}


def test_a_leak_of_the_event_is_named_in_survival_data(tmp_path):
    study = Study(shares=RARE)
    columns = {"days": np.exp(study.noise()), "cause": where_ill(study, ["cancer"] * 4000, "")}
    assert with_verdict(study.audit(tmp_path, {"duration": "days"}, **columns), "leak") == {"cause"}


def test_an_easy_task_has_no_leak_but_an_exact_copy_of_its_label(tmp_path):
    study = Study()
    sizes = {
        f"size{at}": gap * study.label + study.noise() for at, gap in enumerate([3, 2.8, 2, 2, 1.5])
    }
    assert not with_verdict(study.audit(tmp_path, **sizes), "leak")
    assert with_verdict(study.audit(tmp_path, **sizes, copy=study.category(1)), "leak") == {"copy"}


@pytest.mark.parametrize("rows", [200, 600])
def test_many_columns_and_few_rows_neither_make_a_leak_nor_hide_one(tmp_path, rows):
    study = Study(rows)
    study.frame = study.frame.join(pd.DataFrame(study.noise(100)).add_prefix("w"))
    assert not with_verdict(study.audit(tmp_path), "leak")
    assert with_verdict(study.audit(tmp_path, x=study.category(1)), "leak") == {"x"}


def test_a_number_that_only_identifies_repeat_patients_is_no_leak(tmp_path):
    study = Study(60)
    study.frame = study.frame.assign(height=study.noise(), patient=range(60))
    study.frame = study.frame.loc[study.frame.index.repeat(60)]
    study.frame[list("abcd")] += study.generator.normal(size=(3600, 4))
    for data in ({"group": "patient"}, {"ignore": "patient", "split": "random"}):
        assert not with_verdict(study.audit(tmp_path, data), "leak")


def test_a_value_that_rules_the_outcome_out_or_marks_a_site_of_one_class_is_no_leak(tmp_path):
    study = Study()
    assert not with_verdict(
        study.audit(tmp_path, x=(study.noise() > 0) & (study.label == 0)), "leak"
    )
    study = Study(shares=[(0, 1), *[(0.6, 0.4)] * 3])
    unrecorded = np.where(study.site, study.noise(), np.nan)
    assert not with_verdict(study.audit(tmp_path, x=unrecorded), "leak")


def test_a_column_that_holds_a_forecasts_next_value_is_named(tmp_path):
    study = Study(4000)
    following = study.frame.assign(y=study.noise()).groupby("site")["y"]
    study.frame["y"] = following.transform(lambda own: own.rolling(2, 1).sum())
    ahead = study.frame.groupby("site")["y"].shift(-1) + study.noise() / 20
    data = {"time": "t", "window": {"length": 6, "horizon": 1}}
    assert with_verdict(study.audit(tmp_path, data, ahead=ahead, t=range(4000)), "leak") == {
        "ahead"
    }


def test_a_leak_of_a_quantity_is_not_masked_for_being_noisier_at_some_sites(tmp_path):
    study = Study(6000)
    study.frame["y"] = total = study.frame["a"] + study.noise()
    features = study.audit(tmp_path, part=total + study.noise() * study.by_site(0.2, 0.6))
    assert (with_verdict(features, "leak"), masked(features)) == ({"part"}, set())
