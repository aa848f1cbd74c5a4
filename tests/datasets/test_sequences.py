import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.features.summaries import summarise, summarise_sequences
from fedgen_app.datasets.table import SPLITS, Sequences
from tests.tables import Read, write_sites


def clock(hours, **columns):
    """Return a recording whose `level` reads the hour, and whose label says if that is odd."""
    hours = np.asarray(hours)
    when = pd.Timestamp("2024-02-28") + pd.to_timedelta(hours, "h")
    return pd.DataFrame({"when": when, "level": hours + 0.5, "outcome": hours % 2, **columns})


def windows(tmp_path, frame, window, **data):
    """Return the hours in each window of `frame` as an unseen site, with labels and notices."""
    other = pd.concat([frame[:1]] * 200).assign(
        **clock(range(200)).set_index(np.zeros(200, int) + frame.index[0])
    )
    settings = write_sites(tmp_path, train=other, unseen=frame)
    read = Read(settings | {"time": "when", "window": window, "test-clients": "unseen"} | data)
    table = read.table("unseen", "test")
    hours = (table.columns["level"].last(window["length"], 0) - 0.5).astype(int).tolist()
    return hours, table.labels.tolist(), read


def test_length_step_and_horizon(tmp_path):
    hours, labels, read = windows(
        tmp_path, clock(range(10))[::-1], {"length": 3, "step": 3, "horizon": 1}
    )
    assert (hours, labels) == ([[0, 1, 2], [3, 4, 5], [6, 7, 8]], ["1", "0", "1"])
    assert read.schema.names == ["level"]


def test_no_window_or_horizon_crosses_a_gap(tmp_path):
    frame, window = clock([0, 1, 2, 3, 5, 6, 8, 9, 10]), {"length": 2, "step": 1, "horizon": 1}
    hours, _, read = windows(tmp_path, frame, window)
    assert hours == [[0, 1], [1, 2], [8, 9]]
    assert "unseen: has 2 gaps" in read.notices
    assert "unseen: left out 2 rows" in read.notices
    assert len(windows(tmp_path, frame, window | {"max-gap": 7200})[0]) == 7


def test_interleaved_recordings_are_kept_apart_or_refused(tmp_path):
    frame = clock([0, 0, 1, 1, 2, 2], sensor=["a", "b"] * 3)
    frame["level"] += [0, 100] * 3
    window = {"length": 3, "step": 1}
    assert windows(tmp_path, frame, window, recording="sensor")[0] == [[0, 1, 2], [100, 101, 102]]
    with pytest.raises(FedGenError, match=r"unseen\.csv, column 'when', row 3.*data\.recording"):
        windows(tmp_path, frame, window)


@pytest.mark.parametrize(
    "time", [["y", "m", "d", "h"], ["day", "h"], ["day", "clock"], ["clock", "day"]]
)
def test_time_over_several_columns(tmp_path, time):
    frame = clock([*range(100), *range(101, 200)])
    when = frame.pop("when").dt
    parts = {"y": when.year, "m": when.month, "d": when.day, "h": when.hour}
    parts |= {"day": when.strftime("%d/%m/%Y"), "clock": when.strftime("%H:%M")}
    data = write_sites(tmp_path, a=frame.assign(**parts).sample(frac=1, random_state=0))
    read = Read(data | {"time": time, "features": "level", "window": {"length": 5, "step": 1}})
    assert "has 1 gap in time of over 5400" in read.notices
    assert (np.diff(read.table().columns["level"].last(5, 0)) == 1).all()


def test_no_reading_or_label_is_in_two_splits(tmp_path):
    data = write_sites(tmp_path, a=clock(range(200)))
    read = Read(data | {"window": {"length": 5, "step": 1, "horizon": 3}, "features": "level"})
    train, validation, test = (
        read.table("a", split).columns["level"].flat()[1] for split in SPLITS
    )
    edges = train.max(), validation.min(), validation.max(), test.min()
    assert edges == (136.5, 140.5, 156.5, 160.5)


def test_short_recordings_are_not_split(tmp_path):
    frame = clock(range(200), take=np.arange(200) // 5, age=np.arange(200) // 5 * 1.5)
    data = write_sites(tmp_path, a=frame)
    read = Read(data | {"window": {"length": 5}, "recording": "take", "time": "when"})
    assert read.sites.row_counts("a") == {"train": 28, "validation": 4, "test": 8}
    assert read.table().kinds == {"age": "number", "level": "signal"}


@pytest.mark.parametrize(("horizon", "names"), [(0, ["other"]), (1, ["level", "other"])])
def test_the_labels_column_is_a_feature_only_for_a_forecast(tmp_path, horizon, names):
    data = write_sites(
        tmp_path, a=pd.DataFrame({"level": np.sin(range(200)), "other": np.cos(range(200))})
    )
    read = Read(data | {"label": "level > 0", "window": {"length": 4, "horizon": horizon}})
    assert read.schema.names == names


@given(st.lists(st.lists(st.floats(-9, 9) | st.just(np.nan), max_size=9), min_size=1, max_size=9))
def test_ragged_summaries_agree_with_one_at_a_time(lists):
    lengths = np.array([len(each) for each in lists])
    values = np.array([value for each in lists for value in each], dtype=float)
    found = summarise_sequences(Sequences(values, np.cumsum(lengths) - lengths, lengths))
    for summaries, readings in zip(found, lists, strict=True):
        present = [each for each in readings if not np.isnan(each)]
        readings = present * 2 if len(present) == 1 else present
        expected = summarise(np.array([readings]))[0] if present else np.nan
        np.testing.assert_allclose(summaries, expected, atol=1e-12)


def test_raw_lists_are_padded_in_front_and_marked(tmp_path):
    frame = pd.DataFrame({"trace": [[1.0, 3.0], [1.0, 3.0, 1.0, 3.0]] * 30, "outcome": [0, 1] * 30})
    frame.to_parquet(tmp_path / "a.parquet")
    read = Read({"train": str(tmp_path / "a.parquet"), "label": "outcome"}, model="gru")
    table = read.table()
    short = read.schema.prepare(table.columns)[:][table.labels == "0"][0]
    assert short[:, 0].tolist() == [0] * 14 + [-1, 1]
    assert (short[:, 1] > 0).tolist() == [True] * 14 + [False] * 2


def event_log():
    """Case n has n % 3 + 2 events, the last of which gives its outcome away."""
    rows = [
        {
            "case:concept:name": f"c{case}",
            "case:fee": case * 1.5,
            "case:outcome": ["paid", "lost"][case % 2],
            "concept:name": "check" if step <= case % 3 else ["pay", "drop"][case % 2],
            "time:timestamp": f"2020-{case // 28 + 1:02d}-{case % 28 + 1:02d}T0{step}:00:00+01:00",
        }
        for case in range(50)
        for step in range(case % 3 + 2)
    ]
    return pd.DataFrame(rows)


def as_xes(log):
    def attributes(row, of_case):
        names = [name for name in row if name.startswith("case:") == of_case]
        return "".join(
            f'<string key="{name.removeprefix("case:")}" value="{row[name]}"/>' for name in names
        )

    traces = []
    for _, case in log.groupby("case:concept:name", sort=False):
        rows = case.to_dict("records")
        events = "".join(f"<event>{attributes(row, False)}</event>" for row in rows)
        traces.append(f"<trace>{events}{attributes(rows[0], True)}</trace>")
    declared = '<global scope="event"><string key="concept:name" value="none"/></global>'
    return f'<log xmlns="http://www.xes-standard.org/">{declared}{"".join(traces)}<trace/></log>'


def test_an_xes_log_reads_as_its_table_of_events(tmp_path):
    (tmp_path / "a.xes.gz").write_bytes(gzip.compress(as_xes(event_log()).encode()))
    read = Read({"train": str(tmp_path / "a.xes.gz"), "label": "case:outcome"})
    assert "skipped 1 trace without events" in read.notices
    assert read.table().kinds == {
        "case:fee": "number",
        "concept:name": "events",
        "time:timestamp": "signal",
    }
    assert read.table(split="test").columns["case:fee"].min() == 40 * 1.5

    sparse = event_log()
    sparse.loc[sparse.duplicated("case:concept:name"), ["case:fee", "case:outcome"]] = None
    named = {"label": "case:outcome", "case": "case:concept:name", "time": "time:timestamp"}
    from_sparse = Read(write_sites(tmp_path, a=sparse) | named)
    np.testing.assert_array_equal(from_sparse.encoded(), read.encoded())


def test_events_by_hand_and_a_prefix_hides_the_rest(tmp_path):
    named = {"label": "case:outcome", "case": "case:concept:name", "time": "time:timestamp"}
    data = write_sites(tmp_path, a=event_log()) | named | {"features": "concept:name"}
    read = Read(data)
    assert read.schema.features[0].values == ["check", "drop", "pay"]
    assert read.encoded()[2, :6].tolist() == [2, 0, 1, 0, 0, 1]  # check, check, check, pay
    assert Read(data | {"prefix": 1}).schema.features[0].values == ["check"]


def test_one_rows_value_stays_at_its_site_however_many_windows_hold_it(tmp_path):
    frame = clock(range(300), note=["a", "b"] * 150, weight=np.nan, dose=np.nan)
    frame.loc[50, ["note", "weight"]] = "quill", 77.125
    frame.loc[[50, 51], "dose"] = 77.125, 77.126
    read = Read(write_sites(tmp_path, a=frame) | {"window": {"length": 10, "step": 1}})
    sent = read.statistics["a"].model_dump_json()
    assert '"b"' in sent
    assert "quill" not in sent
    assert "77.12" not in sent


def test_pooled_files_do_not_run_into_each_other(tmp_path):
    named = {"label": "case:outcome", "case": "case:concept:name", "partition": {"clients": 1}}
    read = Read(write_sites(tmp_path / "logs", a=event_log(), b=event_log()) | named)
    assert sum(read.sites.row_counts("client-1").values()) == 100
    data = write_sites(
        tmp_path / "series", a=clock(range(99), site="x"), b=clock(range(500, 599), site="x")
    )
    read = Read(data | {"client": "site", "window": {"length": 4, "step": 1}, "features": "level"})
    assert (np.diff(read.table().columns["level"].last(4, 0)) == 1).all()


def test_an_hour_that_no_clock_shows_is_refused(tmp_path):
    data = write_sites(tmp_path, a=clock(range(99), day="2024-01-01", hhmm=range(0, 9900, 100)))
    with pytest.raises(FedGenError, match="column 'hhmm', row 3"):
        Read(data | {"time": ["day", "hhmm"]})


def test_xes_logs_are_never_taken_for_plain_rows(tmp_path):
    (tmp_path / "a.xes").write_text(as_xes(event_log()))
    with pytest.raises(FedGenError, match="holds XES logs"):
        Read({"train": str(tmp_path), "label": "case:outcome"})
