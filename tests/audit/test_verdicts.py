"""Whole audits of synthetic files reach the right verdicts."""

import numpy as np
import pandas as pd
import pytest

from tests.audit.synthetic import Study, audit, masked, named, with_verdict
from tests.tables import ANY_SIZE

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MASK = {"fedgen.unverified": "mask"}
EVEN = ((0.5, 0.5),) * 4
SKEWED = ((0.9, 0.1), (0.15, 0.85), (0.4, 0.6), (0.7, 0.3))
FIVE_SKEWED = np.random.default_rng(0).dirichlet([1.5] * 5, 6)
every_federation = pytest.mark.parametrize(
    "shares", [EVEN, SKEWED, FIVE_SKEWED], ids=["even", "skewed", "five-classes"]
)


def near_copies(study):
    codes = study.codes(study.by_site(0.8, 0.9))
    copy, number = study.codes(0.95, of=codes), codes + study.noise() / 5
    return {"x": named(codes), "copy": named(copy), "number": number}


SHORTCUTS = {
    "one": lambda study: {"x": study.category(study.by_site(0.8, 0.9))},
    "two": lambda study: {
        "x": study.category(study.by_site(0.8, 0.9)),
        "z": study.category(study.by_site(0.8, 0.8, 0.9, 0.9)),
    },
    "near-copies": near_copies,
    "noisier": lambda study: {"x": study.label + study.noise() * study.by_site(0.35, 0.6)},
    "steeper": lambda study: {"x": study.label * study.by_site(1, 2) + study.noise() * 0.7},
    "one-hot": lambda study: dict(
        pd.get_dummies(study.codes(study.by_site(0.75, 0.95)), prefix="is")
    ),
    "reversed": lambda study: {"x": study.category(study.by_site(0.9, 0.9, 0.6, 0.1))},
}


@every_federation
@pytest.mark.parametrize("case", SHORTCUTS)
def test_shortcuts_whose_accuracy_differs_are_named_exactly(tmp_path, shares, case):
    study = Study(shares=shares)
    columns = SHORTCUTS[case](study)
    features = study.audit(tmp_path, **columns)
    assert with_verdict(features, "shortcut") == masked(features) == set(columns)
    assert with_verdict(features, "ordinary") == set("abcd")


@every_federation
def test_a_strong_feature_that_is_the_same_everywhere_is_unverified(tmp_path, shares):
    study = Study(shares=shares)
    column = study.category(0.85)
    features = study.audit(tmp_path, x=column)
    assert (with_verdict(features, "unverified"), masked(features)) == ({"x"}, set())
    assert features["x"]["strength"] == pytest.approx(0.85, abs=0.02)
    assert masked(study.audit(tmp_path, settings=MASK, x=column)) == {"x"}


def test_false_alarms_are_rare(tmp_path):
    """At most one false alarm is expected in seventy runs."""
    studies = (Study(1500, FIVE_SKEWED, seed) for seed in range(40))
    assert sum(bool(masked(each.audit(tmp_path, x=each.category(0.85)))) for each in studies) <= 2


def test_with_plenty_of_rows_a_marginal_difference_is_no_proof(tmp_path):
    study = Study(shares=FIVE_SKEWED)  # in this draw the sites differ by chance
    entry = study.audit(tmp_path, x=study.category(0.85))["x"]
    assert 0.001 < entry["site_p"] < 0.015
    assert entry["verdict"] == "unverified"
    assert "too little to be sure" in " ".join(entry["evidence"])


def test_the_evidence_recovers_each_sites_rate_despite_label_skew(tmp_path):
    study = Study(20_000, SKEWED)
    entry = study.audit(tmp_path, x=study.category(study.by_site(0.8, 0.9)))["x"]
    assert list(entry["by_site"].values()) == pytest.approx([0.8, 0.9, 0.8, 0.9], abs=0.03)
    assert entry["site_spread"] == pytest.approx(0.055, abs=0.015)
    assert 0.03 < entry["cost"] < 0.15


@pytest.mark.parametrize("sites", [1, 2])
def test_a_drift_is_caught_with_one_or_two_sites_but_only_with_a_clock(tmp_path, sites):
    study = Study(2500, EVEN[:sites])
    day = study.generator.permutation(2500)
    columns = {"x": study.category(0.95 - 0.25 * day / 2500), "day": day}
    features = study.audit(tmp_path, {"time": "day"}, **columns)
    assert (masked(features), features["x"]["reason"]) == ({"x"}, "drifts")
    series = features["x"]["over_time"]["0"]
    assert series[0] > series[-1] + 0.08
    assert study.audit(tmp_path, {"ignore": "day"}, **columns)["x"]["verdict"] == "unverified"


@pytest.mark.parametrize(("other", "verdict"), [(0.95, "shortcut"), (1, "leak")])
def test_a_change_in_only_one_class_is_caught(tmp_path, other, verdict):
    study = Study()
    column = study.category(np.where(study.label, study.by_site(0.55, 0.9), other))
    assert with_verdict(study.audit(tmp_path, x=column), verdict) == {"x"}


def test_a_relation_that_cancels_out_between_two_sites_is_caught(tmp_path):
    study = Study(2000, EVEN[:2])
    assert masked(study.audit(tmp_path, x=study.category(study.by_site(0.9, 0.1)))) == {"x"}


def test_gaps_shared_with_a_real_column_neither_hide_a_shortcut_nor_take_that_column(tmp_path):
    study = Study()
    gaps = study.noise() > 1.5
    shortcut = np.where(gaps, "", study.category(study.by_site(0.75, 0.95)))
    real = np.where(gaps, np.nan, study.label + study.noise())
    assert masked(study.audit(tmp_path, x=shortcut, real=real)) == {"x"}


@every_federation
def test_a_real_column_is_not_masked_for_going_into_a_sum_with_a_shortcut(tmp_path, shares):
    study = Study(shares=shares)
    codes = study.codes(study.by_site(0.75, 0.95))
    assert "a" not in masked(study.audit(tmp_path, x=codes, sum=codes + study.frame["a"]))


def test_blocks_of_time_are_not_cut_finer_than_the_patients_allow(tmp_path):
    study = Study(4000)
    study.frame["patient"] = patients = np.arange(4000) // 200 * 4 + study.site
    study.frame["y"] = study.label = patients // 4 % 2
    study.frame[list("abcd")] = study.label[:, None] + study.noise(4) + study.noise(1)
    columns = {"x": study.category(study.by_site(0.7, 0.95)), "day": range(4000)}
    assert masked(study.audit(tmp_path, {"group": "patient", "time": "day"}, **columns)) == {"x"}


MARKERS = {
    "category": lambda study: named(study.site),
    "two to a site": lambda study: named(2 * study.site + (study.noise() > 0)),
    "number in no order": lambda study: study.by_site(3.0, 1.0, 4.0, 2.0),
    "noisy": lambda study: study.by_site(3, 1, 4, 2) + study.noise() / 3,
    "missing-value code": lambda study: np.where(study.site == 1, -999, study.noise()),
}
MILD = ((0.6, 0.4), (0.4, 0.6), (0.45, 0.55), (0.55, 0.45))


@pytest.mark.parametrize("case", MARKERS)
def test_a_site_marker_is_masked_under_mild_skew_and_unused_without(tmp_path, case):
    skewed, even = Study(shares=MILD), Study()
    features = skewed.audit(tmp_path, x=MARKERS[case](skewed))
    assert (masked(features), features["x"]["reason"]) == ({"x"}, "site-marker")
    assert even.audit(tmp_path, x=MARKERS[case](even))["x"]["verdict"] == "unused"


def test_sites_of_one_class_each_do_not_make_a_strong_feature_a_marker(tmp_path):
    study = Study(shares=((1, 0), (0, 1)) * 2)
    assert not masked(study.audit(tmp_path, x=3 * study.label + study.noise()))


def with_gaps(study, *shares):
    missing = study.generator.random(len(study.site)) < study.by_site(*shares)
    return np.where(missing, np.nan, 3 * study.label + study.noise())


BENIGN = {
    "offset": lambda study: 2 * study.label + study.noise() + study.by_site(-0.6, 0, 0.7),
    "unit": lambda study: (2 * study.label + study.noise()) * study.by_site(0.7, 1, 1.4),
    "a few more gaps at some sites": lambda study: with_gaps(study, 0, 0.05, 0.1, 0.25),
    "seldom recorded at some sites": lambda study: with_gaps(study, 0, 0, 0.1, 0.7),
}


@pytest.mark.parametrize("case", BENIGN)
def test_a_benign_difference_between_sites_is_no_proof(tmp_path, case):
    study = Study(20_000, SKEWED)
    assert study.audit(tmp_path, x=BENIGN[case](study))["x"]["verdict"] == "unverified"


@pytest.mark.parametrize("encode", [lambda cause: cause, named])
def test_a_cause_with_a_wider_range_at_some_sites_is_no_shortcut(tmp_path, encode):
    study = Study(20_000)
    cause = np.round(study.noise() * study.by_site(0.7, 1, 1.4)).clip(-2, 2) + 0
    study.frame["y"] = outcome = (2.2 * cause + study.generator.logistic(size=20_000) > 0) * 1
    study.frame[["a", "b"]] = outcome[:, None] + study.noise(2) + study.noise(1)
    entry = study.audit(tmp_path, {"ignore": ["c", "d"]}, x=encode(cause))["x"]
    assert entry["site_spread"] > 0.03
    assert entry["verdict"] == "unverified"
    assert "a wider range" in " ".join(entry["evidence"])


def test_repeat_patients_are_not_taken_for_independent_evidence(tmp_path):
    def alarms(data):
        count = 0
        for seed in range(6):
            study = Study(300, seed=seed)
            study.frame = study.frame.assign(x=study.category(0.85), patient=range(300))
            study.frame = study.frame.sample(frac=20, replace=True, random_state=seed)
            study.frame[list("abcd")] += study.generator.normal(0, 0.3, (6000, 4))
            count += "x" in masked(study.audit(tmp_path, data))
        return count

    assert alarms({"ignore": "patient", "split": "random"}) > 0
    assert alarms({"ignore": "patient"}) == alarms({"group": "patient"}) == 0


def recordings(folder, flag, seed=0, rows=6000):
    """Write four long series whose label changes slowly, with `flag(site, label, generator)`."""
    generator = np.random.default_rng(seed)
    for site in range(4):
        label = np.repeat(generator.integers(0, 2, rows // 60), 60)
        shared = np.repeat(generator.normal(size=rows // 10), 10)
        real = {name: 0.5 * label + shared + generator.normal(size=rows) for name in "ab"}
        frame = pd.DataFrame(real).assign(x=flag(site, label, generator), y=label)
        frame.to_parquet(folder / f"site-{site}.parquet")
    return {"data": {"train": str(folder / "*.parquet"), "label": "y"}}


def test_overlapping_windows_are_not_taken_for_independent_evidence(tmp_path):
    def stable(site, label, generator):
        return label + np.repeat(generator.normal(0, 0.5, len(label) // 60), 60)

    for seed in range(4):
        config = recordings(tmp_path, stable, seed)
        features = audit(config, {"data.window": {"length": 20, "step": 2}})
        assert features["x"]["verdict"] == "unverified"


@pytest.mark.parametrize("model", ["mlp", "cnn"])
@pytest.mark.parametrize("encode", [named, lambda codes: codes * 2.5], ids=["words", "numbers"])
def test_a_leak_in_every_reading_of_a_series_is_caught(tmp_path, model, encode):
    def leak(site, label, generator):
        agrees = generator.random(len(label)) < 0.8 + site % 2 / 10
        return encode(np.where(agrees, label, 1 - label))

    settings = {"data.window": {"length": 12, "step": 6}, "model": model}
    assert masked(audit(recordings(tmp_path, leak), settings)) == {"x"}


@every_federation
def test_awkward_columns_cause_no_alarm(tmp_path, shares):
    study = Study(shares=shares)
    frame, uniform = study.frame, study.generator.random(4000)
    awkward = {
        "constant": 1.5,
        "one word": "same",
        "duplicate": frame["a"],
        "doubled": 2 * frame["b"],
        "heavy": study.noise() / study.noise(),
        "heavy and real": np.exp(4 * frame["d"]),
        "huge": study.noise() * 1e30,
        "mostly missing": frame["c"].where(uniform < 0.03),
        "mostly blank": np.where(uniform > 0.95, "note", ""),
        "rare": uniform < 0.004,
    }
    features = study.audit(tmp_path, **awkward)
    assert not with_verdict(features, "shortcut") | with_verdict(features, "unverified")
    assert features["heavy"]["verdict"] == features["huge"]["verdict"] == "unused"
    assert masked(study.audit(tmp_path, **awkward, **SHORTCUTS["one"](study))) == {"x"}


@pytest.mark.parametrize("rows", [12, 40, 100, 300])
def test_with_thin_evidence_a_shortcut_is_never_called_safe(tmp_path, rows):
    study = Study(rows)
    data = {"types": {"x": "category"}, "min-count": 5 if rows > 40 else 2}
    features = study.audit(tmp_path, data, ANY_SIZE, x=study.category(study.by_site(0.85, 0.95)))
    assert features["x"]["verdict"] in ("shortcut", "unverified")


def test_the_last_feature_that_predicts_is_never_masked(tmp_path):
    study = Study()
    columns = SHORTCUTS["one"](study) | {"noise": study.noise()}
    features = study.audit(tmp_path, {"features": list(columns)}, MASK, **columns)
    assert (features["x"]["reason"], masked(features)) == ("indispensable", set())


def test_real_columns_are_not_masked_together_for_a_stable_one(tmp_path):
    study = Study(12_000)
    study.frame[list("abcd")] += study.label[:, None] * study.by_site(0, 2)[:, None]
    assert not masked(study.audit(tmp_path, x=study.category(0.85)))


def test_a_text_is_kept_though_sites_disagree_and_a_shortcut_beside_it_is_masked(tmp_path):
    study = Study(2000)
    tones = study.codes(study.by_site(0.7, 0.95))
    words = study.generator.integers(0, 300, (2000, 6))
    tails = (" ".join(f"w{each}" for each in row) for row in words)
    texts = [f"{['dull', 'fine'][tone]} {tail}" for tone, tail in zip(tones, tails, strict=True)]
    columns = {"text": texts, "x": study.category(study.by_site(0.9, 0.75))}
    features = study.audit(tmp_path, {"features": list(columns)}, MASK, **columns)
    assert (masked(features), features["text"]["reason"]) == ({"x"}, "composite")


@pytest.mark.parametrize("signal", [0, 3], ids=["noise", "stronger"])
def test_a_shortcut_is_found_among_hundreds_of_columns(tmp_path, signal):
    study = Study(3000)
    values = signal * study.label[:, None] + study.noise(60) + study.noise(1) * (signal > 0)
    wide = pd.DataFrame(np.hstack([values, study.noise(240)])).add_prefix("w")
    study.frame = study.frame.join(wide)
    features = study.audit(tmp_path, **SHORTCUTS["one"](study))
    assert with_verdict(features, "shortcut") | with_verdict(features, "unverified") == {"x"}
