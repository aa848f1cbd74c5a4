"""The task is inferred from the label, and each task's labels are read or derived."""

import numpy as np
import pandas as pd
import pytest

from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.table import SPLITS
from tests.labels import example_data
from tests.tables import Read, answered, patients, questions_about, write_sites

ROWS = 600


def with_label(folder, make, **columns):
    frames = {
        name: patients(ROWS, seed).assign(outcome=make(np.random.default_rng(seed)), **columns)
        for seed, name in enumerate("ab")
    }
    return write_sites(folder, **frames)


@pytest.mark.parametrize(
    ("make", "task"),
    [
        (lambda g: g.normal(size=ROWS), "regression"),
        (lambda g: g.geometric(0.1, ROWS) - 1, "regression"),
        (lambda g: g.integers(9000, size=ROWS) * (g.random(ROWS) < 0.1), "regression"),
        (lambda g: g.normal(60, 9, ROWS).round(), "regression"),
        (lambda g: g.lognormal(11, 0.3, ROWS).round(-3), "regression"),
        (lambda g: [f"{each:.1f} kg" for each in g.normal(80, 9, ROWS)], "regression"),
        (lambda g: [f"${each:,.2f}" for each in g.lognormal(7, 1, ROWS)], "regression"),
        (lambda g: g.integers(1, 6, ROWS), "classification"),
        (lambda g: g.integers(10, size=ROWS), "classification"),
        (lambda g: g.choice([0.5, 1.5, 2.5], ROWS), "classification"),
        (lambda g: [f"{each:03d}" for each in g.integers(30, size=ROWS)], "classification"),
    ],
)
def test_the_task_is_inferred_where_the_label_leaves_no_doubt(tmp_path, make, task):
    assert Read(with_label(tmp_path, make)).schema.task.name == task


@pytest.mark.parametrize(
    "make",
    [
        lambda g: g.poisson(3, ROWS),
        lambda g: g.integers(30, size=ROWS),
        lambda g: g.choice(np.random.default_rng(0).integers(1000, 9000, 40), ROWS),
    ],
)
def test_whole_numbers_that_may_be_either_raise_a_question(tmp_path, make):
    data = with_label(tmp_path, make)
    assert Read(answered(data, questions_about(data))).schema.task.name == "regression"
    assert Read(data | {"task": "classification"}).schema.task.classes


def test_quantities_are_read_as_each_site_writes_them(tmp_path):
    a = patients(ROWS).assign(outcome=np.random.default_rng(0).normal(2000, 300, ROWS).round(1))
    data = write_sites(tmp_path, a=a, c=a.assign(outcome=a.outcome / 1000)) | {"split": "random"}
    a.to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",")
    found = Read(answered(data, questions_about(data)))
    for name in "bc":
        np.testing.assert_allclose(found.table(name).labels, found.table("a").labels)


def test_a_dash_among_quantities_is_missing_and_counted(tmp_path):
    found = Read(with_label(tmp_path, lambda g: ["-", "NA", *g.normal(size=ROWS - 2)]))
    assert "left out 1 row without a number" in found.notices
    assert sum(found.sites.row_counts("a", found.schema.plan).values()) == ROWS - 2


DAYS, EVENTS = np.arange(ROWS) % 97 + 1.0, np.arange(ROWS) % 2


@pytest.mark.parametrize(
    ("labels", "days", "data", "message"),
    [
        (["pending", *DAYS[1:] / 7], DAYS, {}, r"'outcome', row 2: 'pending' is not a number"),
        ([-9999] * 9 + [*DAYS[9:] / 7], DAYS, {}, r"has -9999, far from"),
        (["a", "b"] * 300, DAYS, {"task": "regression"}, "is not a number"),
        (DAYS, DAYS, {"task": "regression", "label": "days > 3"}, "no quantity"),
        (EVENTS, [5, -3, *DAYS[2:]], {"duration": "days"}, r"'days', row 3: '-3.0' is a negative"),
        (EVENTS, ["soon", *DAYS[1:]], {"duration": "days"}, r"'soon' is not a number"),
        (EVENTS, 0 * DAYS, {"duration": "days"}, "'days' is 0 in every"),
        (0 * EVENTS, DAYS, {"duration": "days"}, "No training row has an event"),
        (1 + EVENTS, DAYS, {"duration": "days"}, "label: outcome == VALUE"),
        (EVENTS, DAYS, {"duration": "dais"}, "Did you mean 'days'"),
        (EVENTS, DAYS, {"task": "survival"}, "survival needs duration"),
        (EVENTS, DAYS, {"duration": "days", "features": ["days"]}, "'days', the duration"),
        (DAYS / 7, DAYS, {"window": {"length": 9, "horizon": 700}}, "709 rows.*has 600.*horizon"),
        (EVENTS, DAYS, {"window": {"length": 9, "horizon": [1, 2]}}, "classes take one horizon"),
        (EVENTS, DAYS, {"window": {"length": 9, "horizon": []}}, r"as in \[1, 6, 24\]"),
        (EVENTS, DAYS, {"derive": "next"}, "derive needs case"),
        (EVENTS, DAYS, {"filter": "dose"}, "compares nothing"),
        (EVENTS, DAYS, {"filter": "ward != a and dose > 1"}, "joins comparisons"),
        (EVENTS, DAYS, {"filter": "doze > 1"}, r"data\.filter.*Did you mean 'dose'"),
        (EVENTS, DAYS, {"filter": "dose > 1000"}, "No row of .* meets data.filter"),
        (EVENTS, DAYS, {"filter": "dose > __import__('os').getpid()"}, "is not a number"),
        (EVENTS, DAYS - 50, {"weight": "days"}, "is negative, and data.weight"),
        (EVENTS, DAYS, {"weight": "cost"}, "is empty, and data.weight"),
        (EVENTS, 0 * DAYS, {"weight": "days"}, "'days' is 0 in every"),
    ],
)
def test_a_bad_label_is_refused_with_its_fix(tmp_path, labels, days, data, message):
    with pytest.raises(FedGenError, match=message):
        Read(with_label(tmp_path, lambda _: labels, days=days) | data)


@pytest.mark.parametrize(
    ("conditions", "query"),
    [
        (["dose >= 45", "ward != A"], "dose >= 45 and ward != 'a'"),
        (["cost != 0"], "cost == cost"),
        (['ward in [a, "Ç"]', "smoker == true"], "ward != 'b' and smoker == 'yes'"),
        (["ward not in [a, b]"], "ward == 'ç'"),
        (["seen < 2023-06-01"], "seen < '2023-06-01'"),
    ],
)
def test_a_filter_gives_the_result_of_the_file_without_those_rows(tmp_path, conditions, query):
    whole = patients(ROWS)
    filtered = Read(write_sites(tmp_path / "whole", a=whole) | {"filter": conditions})
    plain = Read(write_sites(tmp_path / "cut", a=whole.query(query)))
    np.testing.assert_array_equal(filtered.encoded(), plain.encoded())
    assert f"left out {ROWS - len(whole.query(query))} of {ROWS} rows" in filtered.notices


def series(folder, labels, **window):
    frame = pd.DataFrame({"outcome": labels, "other": np.sin(np.arange(len(labels)))})
    frame["time"] = pd.date_range("2025-01-01", periods=len(frame), freq="6h")
    later = frame.assign(time=frame.time + pd.Timedelta(weeks=10))
    data = write_sites(folder, a=frame, u=later) | {"time": "time", "test-clients": "u"}
    return Read(data | {"window": {"length": 3, "step": 1} | window, "min-count": 1})


def test_a_forecasts_labels_and_baselines_are_the_right_readings(tmp_path):
    readings = np.arange(200) + 0.5
    readings[12] = np.nan
    found = series(tmp_path, readings, horizon=[5, 1])
    table = found.table("u", "test")
    assert found.schema.plan.season == 4
    assert table.labels[1].tolist() == [4.5, 8.5]
    assert table.naive[1].tolist() == [[3.5, 3.5], [0.5, 0.5]]
    assert np.isnan(table.naive[0, 1]).all()
    [after_gap] = np.flatnonzero(table.labels[:, 0] == 13.5)
    assert table.latest[after_gap] == 11.5


def test_nothing_after_a_window_is_an_input(tmp_path):
    readings = np.random.default_rng(0).normal(size=200)
    one = series(tmp_path / "one", readings, horizon=2)
    other = series(tmp_path / "other", readings + 3 * (np.arange(200) >= 190), horizon=2)
    tables = [each.table("u", "test") for each in (one, other)]
    inputs = [one.schema.prepare(each.columns)[:] for each in tables]
    last_rows = np.arange(len(tables[0])) + 2
    assert one.schema.names == ["other", "outcome", "time"]
    np.testing.assert_array_equal((inputs[0] != inputs[1]).any(axis=1), last_rows >= 190)
    np.testing.assert_array_equal(tables[0].latest != tables[1].latest, last_rows >= 190)


def test_a_class_has_naive_forecasts_too(tmp_path):
    table = series(tmp_path, np.resize(list("abcab"), 200), horizon=1, season=5).table("u", "test")
    assert table.naive[4:, 1, 0].tolist() == table.labels[4:].tolist()
    assert table.latest[:3].tolist() == list("cab")


TRACES = {"p": "ABXC", "q": "AXC", "r": "ABC", "s": "A"}


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"derive": "ever"}, "A:True AB:True A:True A:False AB:False"),
        ({"derive": "ever", "prefix": 2}, "AB:True AB:False"),
        ({"derive": "ever", "prefix": 2, "keep-decided": True}, "AB:True AX:True AB:False A:False"),
        ({"derive": "next", "label": "activity", "prefix": 2}, "AB:X AX:C AB:C"),
        ({"derive": "remaining-time"}, "A:4.5 AB:4.0 ABX:2.5 A:2.0 AX:1.5 A:2.0 AB:1.5"),
    ],
)
def test_a_label_is_derived_from_the_events_after_the_prefix(tmp_path, data, expected):
    def log(copies):
        start, day = pd.Timestamp("2025-01-01"), pd.Timedelta(days=1)
        events = [
            (f"{name}{copy}", activity, start + (9 * copy + at**2 / 2) * day)
            for copy in range(copies)
            for name, trace in TRACES.items()
            for at, activity in enumerate(trace)
        ]
        return pd.DataFrame(events, columns=["case", "activity", "time"])

    files = write_sites(tmp_path, a=log(30), u=log(1)) | {"case": "case", "time": "time"}
    shifts = {"test-clients": "u", "allow-shift": ["activity", "time"], "label": "activity == X"}
    table = Read(files | shifts | data).table("u", "test")
    rows, events = table.columns["activity"].flat()
    found = (
        f"{''.join(events[rows == at]).upper()}:{each}" for at, each in enumerate(table.labels.flat)
    )
    assert " ".join(found) == expected


@pytest.mark.parametrize("data", [{}, {"time": []}, {"time": [], "split": "random"}])
def test_a_traces_prefixes_stay_in_one_split_and_count_as_one(data):
    found = Read(example_data("log") | data)
    tables = [found.table("north", split) for split in SPLITS]
    traces = [{*each.columns["activity"].starts} for each in tables]
    finished = 120 if "time" in data else 115  # only times show which began too late
    assert sum(map(len, traces)) == len(set.union(*traces)) == finished
    assert len({*tables[0].groups}) == len(traces[0]) < len(tables[0])


@pytest.mark.parametrize("rows", [700, 20_000])
def test_without_a_step_a_forecasts_windows_end_at_every_hour(tmp_path, rows):
    frame = pd.DataFrame({"outcome": np.random.default_rng(0).normal(size=rows)})
    frame["time"] = pd.date_range("2025-01-01", periods=rows, freq="h")
    data = write_sites(tmp_path, a=frame) | {"time": "time"}
    table = Read(data | {"window": {"length": 24, "horizon": 1}}).table()
    assert len({*table.times % 86_400}) == 24
    assert len(table) < 5000
    stepped = Read(data | {"window": {"length": 24, "horizon": 1, "step": 12}})
    assert "end at only 1 in 12 times of a season" in stepped.notices


def test_a_small_site_does_not_make_numbered_classes_a_quantity(tmp_path):
    a = patients(780).assign(outcome=np.arange(780) % 26)
    c = patients(100, 1).assign(outcome=np.random.default_rng(0).integers(26, size=100))
    b = patients(780, 2).assign(outcome=a.outcome)
    assert len(Read(write_sites(tmp_path, a=a, b=b, c=c)).schema.task.classes) == 26


def claims(folder, change):
    data = example_data("log")
    change(pd.read_csv(data["train"])).to_csv(folder / "log.csv", index=False)
    return data | {"train": str(folder / "log.csv")}


def test_an_activity_that_one_trace_repeats_is_no_class(tmp_path):
    def with_secret(log):
        return pd.concat([log[:1], *[log[1:2].assign(activity="Secret")] * 8, log[1:]])

    found = Read(claims(tmp_path, with_secret) | {"derive": "next", "label": "activity"})
    assert len(found.schema.task.classes) == 6


@pytest.mark.parametrize("keeps_running", [True, False])
def test_cases_that_the_logs_end_cuts_short_do_not_bias_the_remaining_time(tmp_path, keeps_running):
    def log(seed):
        lasts = np.random.default_rng(seed).choice([4, 40], 200)
        events = [(day, day + at) for day, last in enumerate(lasts) for at in (0, 1, 2, last)]
        frame = pd.DataFrame(events, columns=["case", "time"]).assign(step=[*"ABCD"] * 200)
        known = frame.time if keeps_running else frame.groupby("case").time.transform("max")
        return frame[known < 200], lasts

    (first, _), (cut, lasts) = log(0), log(1)
    data = write_sites(tmp_path, a=first, u=cut) | {"case": "case", "time": "time", "prefix": 1}
    found = Read(data | {"derive": "remaining-time", "test-clients": "u"})
    assert found.table("u", "test").labels[:, 0].tolist() == lasts[:160].tolist()
    assert "too near the log's end" in found.notices


def test_a_filter_on_a_cases_attribute_keeps_all_its_events(tmp_path):
    def with_state(log):
        return log.assign(state=log.activity.map({"Pay": "paid", "Reject": "refused"}))

    data = claims(tmp_path, with_state) | {"filter": "state == paid"}
    data |= {"derive": "next", "label": "activity"}
    paid = (
        pd.read_csv(data["train"])
        .query("office == 'west'")
        .groupby("claim")
        .filter(lambda case: "paid" in {*case.state})
    )
    assert len(Read(data).table("west", "test")) == len(paid) - paid.claim.nunique()
