"""Sites that differ in whom they see, or in their labels, do not make a real cause a shortcut."""

import numpy as np
import pytest

from tests.audit.synthetic import Study, masked

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EFFECTS = {
    "step": lambda age: 4.0 * (age > 0.3) - 2,
    "bend": lambda age: 4 * age.clip(min=0) - 2,
    "valley": lambda age: 2.5 * np.abs(age) - 2.5,
}


def with_label(study, log_odds):
    study.frame["y"] = study.label = (
        log_odds + study.generator.logistic(size=len(log_odds)) > 0
    ) * 1


@pytest.mark.parametrize("effect", EFFECTS)
@pytest.mark.parametrize("others", ["causes", "symptoms"])
def test_a_curved_cause_is_kept_though_each_site_sees_another_part_of_it(tmp_path, effect, others):
    for seed in range(3):
        study = Study(8000, seed=seed)
        age, causes = study.noise() + study.by_site(-1.2, -0.4, 0.5, 1.3), study.noise(4)
        rates = study.by_site(0.5, -0.5, 0, 0.3)
        with_label(study, EFFECTS[effect](age) + rates + (others == "causes") * causes.sum(1) / 2)
        symptoms = study.label[:, None] * 0.7 + causes + study.noise(1)
        study.frame[list("abcd")] = causes if others == "causes" else symptoms
        assert not masked(study.audit(tmp_path, age=age))


def test_a_cause_whose_effect_really_differs_is_kept(tmp_path):
    study = Study(8000)
    dose, others = study.noise(), study.noise(4)
    with_label(study, dose * study.by_site(2.5, 6) + others.sum(axis=1) / 3)
    study.frame[list("abcd")] = others
    entry = study.audit(tmp_path, dose=dose)["dose"]
    assert (entry["reason"], entry["masked"], entry["reference"]) == ("unconfirmed", False, None)
    assert "as a cause can be" in " ".join(entry["evidence"])


def test_noisier_labels_at_some_sites_make_no_feature_a_shortcut(tmp_path):
    study = Study(12_000)
    sign = 2.5 * study.label + study.noise()
    study.frame["y"] = study.codes(study.by_site(1, 0.85))
    features = study.audit(tmp_path, sign=sign)
    assert (features["sign"]["reason"], masked(features)) == ("unconfirmed", set())


def test_a_symptom_of_middling_skill_is_kept_while_held_out_sites_gain_by_it(tmp_path):
    study = Study(20_000)
    entry = study.audit(tmp_path, x=study.category(study.by_site(0.64, 0.76)))["x"]
    assert (entry["reason"], entry["masked"]) == ("unconfirmed", False)
    assert "At held-out training sites, masking lowers" in " ".join(entry["evidence"])


def test_a_sensor_that_shows_only_some_of_a_few_long_faults_is_kept(tmp_path):
    for seed in range(4):
        study = Study(8000, seed=seed)
        episode = np.arange(8000) // 400 * 4 + study.site
        study.frame["y"] = study.label = episode // 4 % 2
        study.frame[list("abcd")] = study.label[:, None] + study.noise(4) + study.noise(1)
        shows = (study.generator.random(80) < 0.7)[episode]
        sensor = 4 * study.label * shows + study.noise()
        assert not masked(study.audit(tmp_path, {"time": "t"}, sensor=sensor, t=range(8000)))


def test_a_property_of_sites_that_predicts_held_out_ones_is_kept_and_named(tmp_path):
    altitudes = np.linspace(0, 1, 8)
    study = Study(8000, [(0.8 - 0.6 * each, 0.2 + 0.6 * each) for each in altitudes])
    entry = study.audit(tmp_path, altitude=altitudes[study.site])["altitude"]
    assert (entry["verdict"], entry["reason"]) == ("unverified", "site-constant")
    assert not entry["masked"]


@pytest.mark.parametrize("shared", [0, 0.7], ids=["independent", "correlated"])
def test_a_shortcut_with_a_real_feature_mixed_in_is_masked_without_it(tmp_path, shared):
    study = Study(6000, ((0.5, 0.5),) * 3)
    study.frame[list("abcd")] = 2 * study.label[:, None] + study.noise(4) + shared * study.noise(1)
    codes = 2 * study.codes(study.by_site(0.99, 0.9, 0.8))
    features = study.audit(tmp_path, x=codes + 0.4 * (study.frame["a"] - 2 * study.label))
    assert masked(features) == {"x"}


def test_a_related_measurement_that_is_broken_at_one_site_is_kept(tmp_path):
    study = Study(8000)
    works = study.by_site(1, 1, 1, 0)
    assert not masked(
        study.audit(tmp_path, x=3 * study.label * works + study.noise() + study.frame["a"] / 2)
    )


def test_a_feature_with_only_a_curved_relation_is_not_said_to_have_no_signal(tmp_path):
    study = Study()
    column = study.noise() * np.where(study.label, 2, 0.7)
    assert study.audit(tmp_path, x=column)["x"]["reason"] == "curved"


def test_a_shortcut_that_is_fixed_for_each_repeat_patient_is_masked(tmp_path):
    study = Study(500)
    study.frame = study.frame.assign(x=study.category(study.by_site(0.7, 0.95)), patient=range(500))
    study.frame = study.frame.loc[study.frame.index.repeat(10)]
    study.frame[list("abcd")] += study.generator.normal(0, 0.3, (5000, 4))
    assert masked(study.audit(tmp_path, {"group": "patient"})) == {"x"}


def test_time_is_kept_though_a_quantity_rises_at_some_sites_and_falls_at_others(tmp_path):
    study = Study(4000, [(0.5, 0.5)] * 8)
    days = np.arange(4000) / 4000
    level, trend = study.by_site(-1, -1, 0, 0, 0.5, 0.5, 1, 1), study.by_site(2, -1.5)
    study.frame["y"] = level + trend * (days - 0.5) + study.frame["a"] / 10 + study.noise() / 10
    data = {"time": "days", "features": [*"abcd", "days"]}
    assert not masked(study.audit(tmp_path, data, days=days))
