"""Under `privacy.epsilon`, a site that writes its values in another way spoils no model."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import fedgen_app
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.differences.categories import compare_hashed
from fedgen_app.datasets.features.categorical import Category
from fedgen_app.datasets.private.comparison import Compared, site_questions
from fedgen_app.datasets.private.estimates import Distribution
from fedgen_app.datasets.private.histograms import Histogram
from fedgen_app.datasets.private.references import category_reference, number_reference
from fedgen_app.node import send_log
from fedgen_app.queries import private
from tests.privacy.studies import QUICK, Hospitals, seed_noise, visits
from tests.support import execute


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    seed_noise(monkeypatch)


def with_site_b(folder, change):
    hospitals = Hospitals(folder)
    change(hospitals.frames["b"]).to_csv(folder / "sites/b.csv", index=False)
    return hospitals


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """One site has decimal commas, one a sentinel, and all have limits and the codes 1 and 2."""
    folder = tmp_path_factory.mktemp("private")
    hospitals = Hospitals(folder)
    hospitals.base["data"]["features"] = ["acidity", "pressure", "ward", "smoker", "stage", "level"]
    for name, rows in hospitals.frames.items():
        rows = with_extras(rows)
        if name == "a":
            rows["pressure"] = rows["pressure"].mask(rows.index % 3 == 0, 999)
        layout = {"sep": ";", "decimal": ","} if name == "b" else {}
        rows.to_csv(folder / f"sites/{name}.csv", index=False, **layout)
    with pytest.MonkeyPatch.context() as monkeypatch:
        seed_noise(monkeypatch)
        return fedgen_app.load(hospitals(QUICK).folder.path)


def with_extras(rows):
    return rows.assign(stage=1 + (rows.index % 5 == 0), level=np.where(rows.index % 2, "<40", "60"))


def new_rows():
    return with_extras(visits(9, 300))


def test_each_site_is_read_as_it_is_written(model):
    means = {each.name: each.mean for each in model._saved.schema.features}
    assert means["acidity"] == pytest.approx([7.4], abs=0.02)
    assert means["pressure"][0] == pytest.approx(120, abs=2)
    assert means["pressure"][1] == pytest.approx(1 / 9, abs=0.03)
    assert means["stage"] == pytest.approx([1.2], abs=0.02)
    assert means["level"] == pytest.approx([40], abs=4)


def test_only_real_drift_is_reported(model):
    rows = new_rows()
    assert model.drift(rows).keys() <= {"pressure"}  # which is never empty here
    changed = model.drift(rows.assign(ward=np.where(rows.index % 10, "north", "south")))
    assert changed["ward"]["change"].startswith(("is 'north' in 90%", "is 'south' in 10%"))


def test_a_new_site_is_asked_about_its_units_and_codes(model):
    rows = new_rows()
    odd = rows.assign(
        pressure=rows["pressure"] / 7.5, ward=rows["ward"].str[0], stage=rows["stage"] - 1
    )
    with pytest.raises(FedGenError) as caught:
        model.predict(odd)
    for fix in ("factors.pressure=7.5", "recode.ward={", "recode.stage={0: 1, 1: 2}"):
        assert fix in str(caught.value)


def test_rows_spell_out_the_categories_for_onnx(model, tmp_path):
    rows, file = visits(9, 300), tmp_path / "m.onnx"
    rows = with_extras(rows).assign(level=np.where(rows.index % 2, 20.0, 60.0))[model.features]
    with pytest.raises(FedGenError, match=r"only hashes of the values of 'ward'\. Give --rows"):
        model.export(file, raw_columns=True)
    rows.loc[:3, "pressure"] = 999
    feeds = {n: c.to_numpy(object if n in ("ward", "smoker") else float) for n, c in rows.items()}
    model.export(file, raw_columns=True, rows=rows)
    found = onnxruntime.InferenceSession(file).run(None, feeds)[0]
    np.testing.assert_allclose(found[:, 1], model.predict(rows)["probability_Well"], atol=1e-5)
    model.export(file, raw_columns=True, rows=rows[rows["ward"] == "north"])
    with pytest.raises(Exception, match="'ward' is a value that --rows lacked"):
        onnxruntime.InferenceSession(file).run(None, feeds)


def test_a_training_site_is_asked_about_its_units_and_codes(tmp_path):
    def change(rows):
        outcome = rows["outcome"].replace("Well", "Bien")
        return rows.assign(
            acidity=rows["acidity"] * 2, ward=rows["ward"].str[0], outcome=outcome, smoker=""
        )

    hospitals = with_site_b(tmp_path, change)
    with pytest.raises(FedGenError, match="4 questions") as caught:
        hospitals(QUICK)
    for part in ("b.factors.acidity", "b.recode.ward", "b.recode.outcome", "b: 'smoker' is empty"):
        assert part in str(caught.value)
    real = {"data.allow-shift": ["acidity", "ward", "outcome", "smoker"]}
    assert hospitals(QUICK | real).summary["rounds_completed"] == 2


def test_a_site_may_keep_its_own_histograms(tmp_path):
    hospitals = with_site_b(tmp_path, lambda rows: rows.assign(acidity=rows["acidity"] * 2))
    fleet = hospitals.fleet(b={"release-checks": False})
    execute(hospitals.deployed(QUICK), fleet)
    assert {site for site, name in fleet.asked if name == private.SITE_HISTOGRAMS.name} == {*"ac"}
    [sent] = [
        e for e in send_log.read(tmp_path / "nodes/a") if e.query == private.SITE_HISTOGRAMS.name
    ]
    assert sent.protection.endswith(send_log.IN_THE_CLEAR)


def test_another_name_for_a_column_costs_no_budget(tmp_path):
    hospitals = with_site_b(tmp_path, lambda rows: rows.rename(columns={"acidity": "ph"}))
    del hospitals.base["data"]["features"]
    fleet = hospitals.fleet()
    with pytest.raises(FedGenError, match=r"data\.sites\.b\.rename\.ph: acidity"):
        execute(hospitals.deployed(QUICK), fleet)
    assert fleet.asked[-1][1] == private.HEADER.name


def test_seasons_and_years_raise_no_question():
    seasons = [[8, 2, 0, 0, 0], [0, 2, 3, 3, 2], [0, 1, 3, 3, 3], [0, 0, 2, 3, 5], [1, 3, 3, 3, 0]]
    years = [[10, 0]] * 3 + [[0, 10]] * 2
    columns = [Compared("x", Histogram(kind="rows"), are_codes) for are_codes in (False, True)]
    counts = {
        str(site): [200.0 * np.array([0, *each]) for each in own]
        for site, own in enumerate(zip(seasons, years, strict=True))
    }
    assert not list(site_questions(columns, counts, 10))


@pytest.mark.parametrize("are_codes", [False, True])
def test_noise_and_real_shifts_raise_no_question(are_codes):
    generator = np.random.default_rng(0)
    columns = [Compared("x", Histogram(kind="rows"), are_codes)] * 20
    shares = np.array([[0, *[1] * 8], [0, *[1] * 8], [0, *np.arange(2, 10) ** 1.0]])
    for rows in np.geomspace(200, 5000, 30):
        counts = {
            str(site): list(generator.normal(rows * own / own.sum(), 30, (20, 9)))
            for site, own in enumerate(shares)
        }
        assert not list(site_questions(columns, counts, 30))


def test_a_spread_that_the_noise_hides_is_neither_shrunk_nor_compared():
    coarse = Distribution(np.array([4.0, 16.0]), np.array([1000.0]), missing=0)
    counts = np.array([0, 0, *[40.0] * 11, 560, 0])
    found = coarse.updated(counts, noise=60)
    assert (found.moments, found.is_final) == (coarse.moments, True)
    assert number_reference(found, 1000).location is None
    assert number_reference(coarse.updated(np.full(15, 72.0), noise=5), 1000).location
    assert not number_reference(
        replace(coarse.updated(np.full(15, 72.0), noise=5), noise=40), 1000
    ).location


@pytest.mark.parametrize(("error", "questions"), [(0.002, 1), (0.1, 0)])
def test_an_unknown_value_raises_a_question_only_if_noise_cannot_have_hidden_it(error, questions):
    feature = Category(name="x", values=["1", "2"], mean=[0.6, 0.4], scale=[1, 1], is_hashed=True)
    counts = {"a": 400, "b": 300, "c": 300}
    found = compare_hashed("x", counts, category_reference(feature, error), ["a", "b"])
    assert len(found.questions) == questions


def test_a_year_raises_no_question_however_noisy_its_counts():
    generator, columns = np.random.default_rng(0), [Compared("x", Histogram(kind="rows"), True)]
    years = 1750.0 * np.array([[0, 1, 0, 0]] * 4 + [[0, 0, 1, 0]] * 2)
    for _ in range(300):
        counts = {str(site): [own] for site, own in enumerate(generator.normal(years, 70))}
        assert not list(site_questions(columns, counts, 70))
