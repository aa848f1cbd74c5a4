"""Training sites, unseen sites and new rows get the same comparison, on every transport."""

import re
import shlex
from functools import partial

import numpy as np
import pandas as pd
import pytest

import fedgen_app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import parse_assignments
from fedgen_app.datasets.differences.synonyms import resembles
from tests.support import execute
from tests.tables import Read, answered, patients, questions_about, three_sites, write_sites


def visits(rows=240, seed=0):
    rng = np.random.default_rng(seed + 100)
    return patients(rows, seed).assign(
        fever=rng.normal(37.5, 0.8, rows).round(1),
        sex=rng.choice(["female", "male"], rows),
        stage=rng.integers(0, 3, rows),
    )


def clinics_with(folder, change, rows=240):
    frames = {name: visits(seed=seed) for seed, name in enumerate("abc")}
    return write_sites(folder, **frames, d=change(visits(rows, 3)))


# Each has a suggestion that restores the rows.
DIFFERENCES = {
    "grams": ("dose", lambda rows: rows.eval("dose = dose / 1000")),
    "pounds": ("dose", lambda rows: rows.eval("dose = dose * 2.20462")),
    "cents": ("cost", lambda rows: rows.eval("cost = cost * 100")),
    "fahrenheit": ("fever", lambda rows: rows.eval("fever = fever * 1.8 + 32")),
    "kelvins": ("fever", lambda rows: rows.eval("fever = fever + 273.15")),
    "initials": ("sex", lambda rows: rows.assign(sex=rows.sex.str[0].str.upper())),
    "one other word": ("sex", lambda rows: rows.replace({"sex": {"female": "lady"}})),
    "counted from 1": ("stage", lambda rows: rows.eval("stage = stage + 1")),
}
ROLES = {"trains": {}, "unseen": {"test-clients": ["d"]}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    data = clinics_with(folder / "sites", lambda rows: rows)
    return fedgen_app.run({"data": data, "rounds": 1, "strategy": "fedavg"}, out=folder / "out")


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("case", DIFFERENCES)
def test_a_site_is_asked_about_and_the_answer_restores_its_rows(tmp_path, case, role):
    column, change = DIFFERENCES[case]
    data = clinics_with(tmp_path / "odd", change) | ROLES[role]
    questions = questions_about(data)
    assert f"raises 1 question. Add the answers to the config.\n\n1. d: '{column}'" in questions
    clean = Read(clinics_with(tmp_path / "clean", lambda rows: rows) | ROLES[role])
    restored = Read(answered(data, questions))
    np.testing.assert_allclose(restored.encoded(), clean.encoded(), atol=1e-3)
    assert column in Read(data | {"allow-shift": column}).types


def test_pounds_are_not_taken_for_fahrenheit(tmp_path):
    def weighed(seed, mean, spread):
        return visits(seed=seed).assign(mass=np.random.default_rng(seed).normal(mean, spread, 240))

    sites = {name: weighed(seed, 77, 15) for seed, name in enumerate("abc")}
    questions = questions_about(write_sites(tmp_path, **sites, d=weighed(3, 168, 30)))
    assert "d.factors.mass: 0.45359\n" in questions
    assert "If it is a temperature, its factor is 0.555556" in questions


@pytest.mark.parametrize("rows", [9, 9000])
@pytest.mark.parametrize("case", DIFFERENCES)
def test_new_rows_are_asked_about_however_few(model, case, rows):
    (column, change), clean = DIFFERENCES[case], visits(rows, 7)
    with pytest.raises(FedGenError, match=f"1. '{column}'") as caught:
        model.predict(change(clean))
    flags = [shlex.split(each)[0] for each in re.findall("--set (.*)", str(caught.value))[:-1]]
    fixed = model.encode(change(clean), overrides=parse_assignments(flags))
    np.testing.assert_allclose(fixed, model.encode(clean), atol=1e-3)


@pytest.mark.parametrize("rows", [9, 9000])
@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"dose": 0}, "'dose' is 0 in every row"),
        ({"fever": 85}, "'fever' is 85 in every row"),
        ({"sex": None}, "'sex' is empty"),
        ({"smoker": "n/a"}, "'smoker' is empty"),
        ({"fever": -999}, "'fever' is"),
    ],
)
def test_a_stuck_or_empty_column_is_a_question(model, change, problem, rows):
    with pytest.raises(FedGenError, match=problem):
        model.predict(visits(rows, 7).assign(**change))


@pytest.mark.parametrize("rows", [1, 2, 3, 4])
def test_even_fewer_rows_in_a_far_unit_are_a_question(model, rows):
    with pytest.raises(FedGenError, match="'dose' is"):
        model.predict(visits(rows, 7).eval("dose = dose * 1000"))


def test_a_sensor_that_fails_midway_is_a_question(model):
    rows = visits(200, 7)
    with pytest.raises(FedGenError, match="'dose' mostly lies from 0 to"):
        model.predict(rows.assign(dose=rows.dose.where(rows.index < 90, 0)))


def test_some_rows_in_another_unit_are_a_question(model):
    rows = visits(200, 7)
    rows.loc[::5, "fever"] = rows.fever * 1.8 + 32
    with pytest.raises(FedGenError, match="'fever' has 20% of its values far from the rest"):
        model.predict(rows)


@pytest.mark.parametrize("rows", [1, 2, 5, 9, 40])
def test_a_few_ordinary_rows_raise_no_question(model, rows):
    many = visits(40 * rows, 8)
    answers = [model.predict(many[start::40]) for start in range(40)]
    assert sum(map(len, answers)) == len(many)


@pytest.mark.parametrize("role", ROLES)
def test_another_population_raises_no_question(tmp_path, role):
    def older(rows):
        return rows.assign(dose=rows.dose * 1.2 + 8, smoker=[1] * 6 + [0] * 234, sex="female")

    assert "d:" not in Read(clinics_with(tmp_path, older) | ROLES[role]).notices


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(
    ("usual", "own"), [((0, 1), (1, 2)), ((0, 1), (-1, 1)), (("ill", "well"), ("sick", "well"))]
)
def test_other_codes_for_the_label(tmp_path, usual, own, role):
    def sites(folder, codes):
        frames = {
            name: patients(seed=seed).assign(outcome=np.resize(each, 120))
            for seed, (name, each) in enumerate(zip("abcd", [usual] * 3 + [codes], strict=True))
        }
        return write_sites(tmp_path / folder, **frames) | ROLES[role]

    data = sites("odd", own)
    found = Read(answered(data, questions_about(data)))
    np.testing.assert_array_equal(found.encoded(), Read(sites("clean", usual)).encoded())


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("f", "female", True),
        ("non-smoker", "nonsmoker", True),
        ("grade mod", "grade moderate", True),
        ("clinic va", "clinic cleveland", False),
        ("type 1", "type 2", False),
        ("e119", "e11.9", True),
        ("15", "1.5", False),
        ("stage iii", "3", True),
        ("ii", "iii", False),
        ("+", "positive", True),
        ("+", "negative", False),
    ],
)
def test_which_values_seem_to_be_one(one, other, expected):
    assert resembles(one, other) == expected


def test_a_label_that_every_site_spells_in_its_own_way(tmp_path):
    spellings = {"a": ("NOK", "OK"), "b": ("fail", "pass"), "c": ("bad", "good")}
    frames = {
        name: patients(seed=seed).replace({"outcome": {"ill": ill, "well": well}})
        for seed, (name, (ill, well)) in enumerate(spellings.items())
    }
    data = write_sites(tmp_path / "odd", **frames)
    found = Read(answered(data, questions_about(data)))
    np.testing.assert_array_equal(found.encoded(), Read(three_sites(tmp_path / "clean")).encoded())


def test_words_that_cannot_be_paired_are_left_to_fill_in(tmp_path):
    german = {"sex": {"female": "weiblich", "male": "herr"}}
    data = clinics_with(tmp_path, lambda rows: rows.replace(german))
    with pytest.raises(FedGenError, match="replace FILL-IN by the value"):
        answered(data, questions_about(data))


def test_lists_of_another_length_are_a_question(tmp_path):
    def waves(seed, length):
        phases = np.random.default_rng(seed).uniform(0, 6, (60, 1))
        lists = np.sin(phases + np.linspace(0, 12, length)).round(3).tolist()
        return pd.DataFrame({"x": map(str, lists), "outcome": ["a", "b"] * 30})

    data = write_sites(tmp_path, a=waves(0, 30), b=waves(1, 30), c=waves(2, 60))
    assert "c: 'x' has 60 readings in each row" in questions_about(data | {"test-clients": "c"})


def test_a_stray_class_at_an_unseen_site_is_counted_and_not_named(tmp_path):
    data = three_sites(tmp_path) | {"test-clients": "b"}
    outcomes = ["quill", "ill"] + ["ill", "well"] * 59
    write_sites(tmp_path, b=patients(seed=1).assign(outcome=outcomes))
    notices = Read(data).notices
    assert "b: 1 row of a class that the model will not know" in notices
    assert "quill" not in notices


def test_a_suggestion_builds_on_a_wrong_factor(tmp_path):
    data = clinics_with(tmp_path, DIFFERENCES["grams"][1])
    questions = questions_about(data | {"sites": {"d": {"factors": {"dose": 0.001}}}})
    assert "data.sites.d.factors.dose: 1000.0\n" in questions


def test_all_questions_come_at_once_and_their_lines_resolve_them(tmp_path):
    frames = {name: visits(seed=seed) for seed, name in enumerate("abcde")}
    clean = Read(write_sites(tmp_path / "clean", **frames) | {"test-clients": "e"})
    frames["a"] = frames["a"].eval("dose = dose * 1000").eval("fever = fever * 1.8 + 32")
    frames["b"] = frames["b"].replace({"sex": {"female": "F", "male": "M"}})
    frames["c"] = frames["c"].replace({"outcome": {"ill": "sick"}})
    frames["e"] = frames["e"].eval("stage = stage + 1").rename(columns={"cost": "costs"})
    data = write_sites(tmp_path / "odd", **frames) | {"test-clients": "e"}
    questions = questions_about(data)
    assert "raises 6 questions" in questions
    restored = Read(answered(data, questions))
    np.testing.assert_allclose(restored.encoded(), clean.encoded(), atol=1e-3)


def test_every_unreadable_file_and_column_is_listed_at_once(tmp_path):
    data = three_sites(tmp_path) | {"types": {"dose": "number", "cost": "number"}}
    write_sites(tmp_path, b=patients(seed=1).assign(dose="high", cost="low", seen="01/02/2024"))
    (tmp_path / "c.csv").write_text("dose,outcome\n1,ill,3\n")
    questions = questions_about(data)
    listed = re.findall(r"(\w)\.csv(?:, column '(\w+)')?", questions)
    assert listed == [("c", ""), ("b", "cost"), ("b", "dose"), ("b", "seen")]


def test_a_name_in_a_suggestion_stays_text(tmp_path):
    name = "a.b: #c 'd' {e}"
    frames = {site: patients(seed=seed) for seed, site in enumerate(["n", "s", "w.x: y"])}
    frames["w.x: y"]["dose"] *= 1000
    renamed = {site: each.rename(columns={"dose": name}) for site, each in frames.items()}
    data = write_sites(tmp_path, **renamed)
    assert answered(data, questions_about(data))["sites"] == {"w.x: y": {"factors": {name: 0.001}}}


@pytest.mark.parametrize("site", ["b", "u"])
def test_real_nodes_raise_the_questions_that_check_does(clinics, site):
    odd = pd.read_csv(clinics.files[site]).eval("dose = dose / 1000")
    odd.replace({"outcome": {"ill": "sick"}}).to_csv(clinics.files[site], index=False)
    expected, fleet = questions_about(clinics.base["data"]), clinics.fleet()
    with pytest.raises(FedGenError) as caught:
        execute(clinics.deployed(), fleet)
    # The figures are rounded, and the fixes are the same.
    rounded = partial(re.sub, r"[\d.]+ ± [\d.]+", "")
    assert rounded(str(caught.value)) == rounded(expected)
    assert "raises 2 questions" in expected
    assert not [kind for _, kind in fleet.asked if kind == "train"]


def recording(seed, step):
    times = np.arange(0, 60, step)
    fast = times // 10 % 2 == 1
    level = np.sin(2 * np.pi * times * np.where(fast, 2.31, 1.13) + seed)
    return pd.DataFrame({"t": times.round(4), "level": level, "outcome": fast})


@pytest.mark.parametrize("faster", [2, 5])
def test_another_sampling_rate_is_a_question_and_is_resampled(tmp_path, faster):
    def sites(folder, step):
        frames = {"a": recording(0, 0.05), "b": recording(1, 0.05), "c": recording(2, step)}
        windows = {"time": "t", "window": {"length": 20}, "test-clients": "c"}
        return write_sites(tmp_path / folder, **frames) | windows

    data = sites("odd", 0.05 / faster)
    questions = questions_about(data)
    assert "data.window.interval: 0.05" in questions
    restored, clean = Read(answered(data, questions)), Read(sites("clean", 0.05))
    np.testing.assert_allclose(restored.encoded(), clean.encoded(), atol=1e-4)


@pytest.mark.parametrize(
    ("zone", "start"), [("America/Chicago", "2023-11-03"), ("Europe/Lisbon", "2024-10-25")]
)
def test_the_hour_that_clocks_repeat_is_resolved_by_a_time_zone(tmp_path, zone, start):
    times = pd.date_range(start, periods=600, freq="10min", tz=zone)
    rows = recording(0, 0.1).assign(t=times.strftime("%Y-%m-%d %H:%M"))
    data = write_sites(tmp_path, a=rows) | {"time": "t", "window": {"length": 6}}
    found = Read(answered(data, questions_about(data)))
    assert "gap" not in found.notices
    assert set(np.diff(found.table().times)) == {3 * 600}


@pytest.mark.parametrize(
    ("usual", "own"),
    [
        (["no", "yes"], ["no"]),
        (["no", "yes"], ["no", "yes", "maybe"]),
        (["no", "yes", "maybe"], ["no", "yes"]),
    ],
)
def test_a_site_with_fewer_or_more_answers_than_yes_and_no_raises_no_question(tmp_path, usual, own):
    labels = {"a": usual, "b": usual, "c": own, "u": own}
    frames = {
        name: patients(seed=ord(name)).assign(outcome=np.resize(each, 120))
        for name, each in labels.items()
    }
    read = Read(write_sites(tmp_path, **frames) | {"test-clients": "u"})
    assert set(read.schema.task.classes) == {*usual, *own}
