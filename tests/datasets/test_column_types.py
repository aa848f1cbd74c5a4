"""A column's type is decided once, from all sites, and reads every cell that it came from."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tables import Read, answered, patients, questions_about, write_sites

ROWS = 240
DIAGNOSES = ["0389", "4019", "25000", "V57", "5849", "0088", "4280", "E8497", "51881", "99592"]
POSTCODES = [10115, 20095, 80331, 50667, 60311, 70173, 4109, 28195, 90402, 1067]


def drawn(values, seed=0):
    return np.random.default_rng(seed).choice(np.array(list(values), dtype=object), ROWS)


def sites_with(folder, name, make):
    frames = {
        site: patients(ROWS, seed)[["dose", "outcome"]].assign(**{name: make(seed)})
        for seed, site in enumerate("abc")
    }
    return write_sites(folder, **frames)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("x", [1, 2, 3], "number"),
        ("x", range(18, 90), "number"),
        ("x", range(0, 500, 25), "number"),
        ("x", ["1", "2", "3+"], "category"),
        ("x", ["Yes", "no", "?"], "boolean"),
        ("x", ["F", "N"], "category"),
        ("x", ["F", "M"], "category"),
        ("x", ["3 May 2020", "4 May 2020"], "date"),
        ("x", [f"it broke {n} times" for n in range(900)], "text"),
        ("x", ["[1, 2]", "[3]"], "list"),
        ("x", ["['a', 'b']", "[]"], "tokens"),
        ("x", DIAGNOSES, "category"),
        ("x", [f"{code:05}" for code in POSTCODES], "category"),
        ("zip", POSTCODES, "category"),
        ("x", POSTCODES, "mixed"),
        ("x", [*np.arange(300) / 8, *["haemolysed"] * 30], "mixed"),
        ("x", [f"{each / 4} kg" for each in range(200, 400)], "number"),
        ("score", [*range(3, 16), *[3, 15, 15] * 4], "number"),
        ("department", range(1, 21), "mixed"),
        ("x", [250.1, 401.9, 428.0, 38.9, 584.9, 518.8, 599.0, 272.4, 995.9, 530.8], "mixed"),
        ("x", [20_240_000 + 100 * month + 9 for month in range(1, 13)], "date"),
        ("created_at", range(1_700_000_000_000, 1_700_090_000_000, 7_654_321), "date"),
        ("x", [f"{day:02}DEC24" for day in range(1, 32)], "date"),
        ("x", [f"{high}/{high - 47}" for high in range(95, 180)], "vector"),
        ("x", [f"{one}|{other}" for one in "abcdef" for other in "ghij"], "tokens"),
        ("machine", ["M1", "M2", "M3", "M4"], "category"),
        ("care unit", [f"{floor}{side}" for floor in range(3, 8) for side in "EW"], "category"),
        ("body mass index", np.arange(180, 400) / 10, "number"),
        ("pollen_index", [*range(12), *[2, 3, 4] * 20], "number"),
        ("NO", range(5, 120), "number"),
        ("number of children", [*range(9), *[0, 1, 2] * 20], "number"),
        ("acid", [n * n for n in range(900)], "number"),
        ("key", ["C major", "D minor", "E flat"], "category"),
        ("patient", ["inpatient", "outpatient"], "category"),
    ],
)
def test_types_are_inferred(tmp_path, name, values, expected):
    found = Read(sites_with(tmp_path, name, lambda seed: drawn(values, seed)))
    assert found.types[name] == expected


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("x", lambda site: np.arange(ROWS) + 1, "identifier"),
        ("x", lambda site: [f"P{site}-{n}" for n in range(ROWS)], "identifier"),
        ("recordId", lambda site: np.arange(ROWS) ** 2 + site, "identifier"),
        ("patientId", lambda site: 7 * (np.arange(ROWS) // 2), "people"),
        ("x", lambda site: drawn([f"quill{site}{n}@example.org" for n in range(20)]), "people"),
        ("x", lambda site: drawn([f"Quill {'ABC'[site]}{n}" for n in "defghijklmnop"]), "people"),
        ("x", lambda site: drawn([f"{n} Quill Road, Leeds" for n in range(20)]), "people"),
        ("x", lambda site: drawn([f"Quill {'ABC'[site]}{n}" for n in "def"]), "people"),
        ("post code", lambda site: drawn([f"QUILL{site} {n}JA" for n in range(20)]), "people"),
        ("stay_id", lambda site: drawn(range(1, 41), site), "people"),
        ("x", lambda site: 10**8 * (site + 1) + np.arange(ROWS) * 197, "identifier"),
        ("x", lambda site: 3 * 10**9 + (np.arange(ROWS) * 37 % ROWS) ** 4 + site, "identifier"),
        (
            "x",
            lambda site: drawn(
                [f"Quill{a}{b}" for a in "abcdefghijk" for b in "lmnopqrstuvw"], site
            ),
            "people",
        ),
        ("surname", lambda site: drawn([f"Quill{n}" for n in "abcdefghijkl"], site), "people"),
        ("x", lambda site: [""] * ROWS, "empty"),
    ],
)
def test_an_identifier_is_left_out_and_its_values_stay(tmp_path, name, make, reason):
    found = Read(sites_with(tmp_path, name, make))
    assert found.schema.plan.left_out[name] == reason
    sent = [found.sites.profile_columns("a"), found.statistics["a"], found.schema]
    assert "quill" not in "".join(each.model_dump_json() for each in sent).lower()


def test_many_values_are_a_category_if_the_sites_share_them(tmp_path):
    towns = [f"Saint {first}{second}" for first in "ABC" for second in "defghij"]
    found = Read(sites_with(tmp_path, "x", lambda site: drawn(towns, site)))
    assert len(found.schema.features[1].values) == len(towns)


def test_a_sites_own_few_values_are_a_category_in_a_pooled_file_too(tmp_path):
    rows = patients(480).assign(site=np.arange(480) % 4, x=[f"room {n % 12}" for n in range(480)])
    assert Read(write_sites(tmp_path, all=rows) | {"client": "site"}).types["x"] == "category"


def test_one_sites_few_letters_among_codes_decide_for_all(tmp_path):
    numeric = [each for each in DIAGNOSES if each.isdigit() and each[0] != "0"]
    more = [*numeric, "2724", "53081", "5990", "2859"]
    found = Read(sites_with(tmp_path, "x", lambda site: drawn([*more, *["V57"] * (site == 2)])))
    assert found.schema.features[1].values == sorted([*more, "v57"])


@given(
    st.lists(
        st.sampled_from(["U", "V57", "<5", ">900", "n.d.", "007", "12 kg", "yes", "2020-01-31"]),
        max_size=4,
    ),
    st.sampled_from([["Y", "N"], np.arange(300) / 4, POSTCODES, ["2021-03-14", "2021-04-15"]]),
)
def test_an_inferred_type_never_refuses_the_cells_it_came_from(tmp_path_factory, strays, values):
    def make(site):
        cells = drawn(values, site)
        cells[: len(strays) * (site == 1)] = strays * (site == 1)
        return cells

    found = Read(sites_with(tmp_path_factory.getbasetemp() / "strays", "x", make))
    assert (found.types["x"] == "date") == ("2021-03-14" in list(values))
    assert np.isfinite(found.encoded()).all()


def unseen_values(folder, usual, own, **data):
    data = sites_with(folder, "x", lambda site: drawn(usual, site)) | data
    write_sites(folder, c=patients(len(own))[["dose", "outcome"]].assign(x=own))
    return Read(data | {"test-clients": "c"}).table("c", "test").columns["x"]


def test_a_limit_of_detection_is_a_small_number(tmp_path):
    usual = [*np.arange(10, 300) / 10, *["<1.0"] * 50, *["> 30"] * 9]
    values = unseen_values(tmp_path, usual, ["<1.0", "> 30", "≤2", "7.5"])
    assert values.tolist() == [0.5, 30, 1, 7.5]


@pytest.mark.parametrize(
    ("usual", "own", "values"),
    [
        ("{} kg", ["61500 g", "150 lb", "70.5 kg"], [61.5, 68.0388555, 70.5]),
        ("{}", ["81.5 H", "52 L", "70", "80*", "79 (H)"], [81.5, 52, 70, 80, 79]),
        ("{}", ['="61.5"', "EUR 70"], [61.5, 70]),
        ("PT{}S", ["PT1M3S", "PT59.5S"], [63, 59.5]),
        ("{}:00:00", ["61:30:15", "2 days 12:00:00"], [221_415, 216_000]),
    ],
)
def test_numbers_with_text_around_them(tmp_path, usual, own, values):
    cells = [usual.format(each) for each in range(40, 95)]
    np.testing.assert_allclose(unseen_values(tmp_path, cells, own), values)


def test_values_that_are_too_rare_to_learn_from_get_a_notice(tmp_path):
    ages = [f"{weeks}+{days}" for weeks in range(28, 43) for days in range(7)] + ["40+0"] * 20
    found = Read(sites_with(tmp_path, "x", lambda _: drawn(ages)))
    assert "too rare to learn from" in found.notices


def test_a_value_that_only_begins_each_block_is_a_question(tmp_path):
    def lines(site):
        draw = np.random.default_rng(site)
        blocks = np.repeat(range(40), draw.integers(5, 12, 40))[:ROWS]
        return pd.Series(draw.choice(list("pqrs"), 40)[blocks]), np.diff(blocks, prepend=-1) > 0

    data = sites_with(tmp_path / "ditto", "x", lambda site: lines(site)[0].where(lines(site)[1]))
    clean = Read(sites_with(tmp_path / "clean", "x", lambda site: lines(site)[0]))
    found = Read(answered(data, questions_about(data)))
    np.testing.assert_array_equal(found.encoded(), clean.encoded())


def test_a_column_that_is_seldom_filled_is_no_question(tmp_path):
    def make(site):
        return ["p", *drawn(["p", "q", *[""] * 10], site)[1:]]

    assert Read(sites_with(tmp_path, "x", make)).types["x"] == "category"


@pytest.mark.parametrize("usual", ["{}%", "{}", "0.{}"])
def test_a_percentage_is_the_same_with_or_without_its_sign(tmp_path, usual):
    cells = [usual.format(each) for each in range(10, 100)]
    values = [
        unseen_values(tmp_path, cells, [form.format(each) for each in (20, 45, 80)])
        for form in (usual, "{}%")
    ]
    np.testing.assert_allclose(*values)
    assert values[0][2] / values[0][0] == pytest.approx(4)


@pytest.mark.parametrize(
    ("years", "own", "expected"),
    [(range(30, 100), "55", 1955), (range(15, 26), "27", 2027), ([*range(70, 100), 1], "02", 2002)],
)
def test_a_two_digit_year_lies_among_the_others(tmp_path, years, own, expected):
    usual = [f"25/03/{year:02}" for year in years]
    [seconds] = unseen_values(tmp_path, usual, [f"25/03/{own}"])
    assert pd.Timestamp(seconds, unit="s").year == expected
    [seconds] = unseen_values(tmp_path, usual, [f"25/03/{own}"], **{"pivot-year": 1999})
    assert pd.Timestamp(seconds, unit="s").year == 1900 + int(own)


def test_leading_zeros_tell_classes_apart_only_where_a_site_uses_both(tmp_path):
    data = sites_with(tmp_path, "outcome", lambda site: drawn(["07", "007", "70"], site))
    assert sorted(Read(data).schema.task.classes) == ["007", "07", "70"]
    data = sites_with(tmp_path, "outcome", lambda site: drawn([["07", "08"], [7, 8]][site % 2]))
    assert len(Read(data).schema.task.classes) == 2


@pytest.mark.parametrize(("smooth", "expected"), [(False, "vector"), (True, "list")])
def test_lists_of_one_length_are_a_vector_unless_they_are_series(tmp_path, smooth, expected):
    def make(site):
        values = np.random.default_rng(site).normal(size=(ROWS, 12))
        return [str(row.round(3).tolist()) for row in (values.cumsum(1) if smooth else values)]

    found = Read(sites_with(tmp_path, "x", make))
    assert found.types["x"] == expected
    assert found.schema.features[1].width == (15 if smooth else 12)


def test_an_identifier_among_the_listed_features_is_a_question(tmp_path):
    data = sites_with(tmp_path, "x", lambda site: np.arange(ROWS)) | {"features": ["x", "dose"]}
    assert "data.types.x: number" in questions_about(data)
