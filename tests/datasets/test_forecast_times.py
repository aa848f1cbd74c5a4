import pandas as pd
import pytest

from fedgen_app.config.sources import load_settings
from fedgen_app.datasets.files.read import read_source
from fedgen_app.datasets.plan import UNPLANNED
from fedgen_app.datasets.rows.forecast_times import forecast_times
from fedgen_app.datasets.rows.records import Records
from fedgen_app.datasets.rows.site_file import SiteFile
from fedgen_app.datasets.rows.timeline import Timeline
from tests.tables import write_sites


def until(end, step, **options):
    return pd.date_range(end=end, periods=12, freq=step, **options)


@pytest.mark.parametrize(
    ("times", "zone", "expected"),
    [
        (until("2024-02-29 23:00", "h"), None, ["2024-03-01 00:00:00", "2024-03-01 02:00:00"]),
        (until("2024-02-27", "D"), None, ["2024-02-28", "2024-03-01"]),
        (until("2024-03-01", "B"), None, ["2024-03-04", "2024-03-06"]),
        (until("2024-01-01", "MS"), None, ["2024-02-01", "2024-04-01"]),
        (until("2024-02-29", "ME"), None, ["2024-03-31", "2024-05-31"]),
        (until("2023-01-01", "YS"), None, ["2024-01-01", "2026-01-01"]),
        (range(0, 60, 5), None, ["60", "70"]),
        (
            until("2024-03-31 00:00", "h"),
            "Europe/Berlin",
            ["2024-03-31 01:00:00+01:00", "2024-03-31 04:00:00+02:00"],
        ),
        (
            until("2024-03-01 08:00", "h", tz="Asia/Shanghai"),
            None,
            ["2024-03-01 01:00:00+00:00", "2024-03-01 03:00:00+00:00"],
        ),
    ],
)
def test_a_forecast_is_for_the_time_that_the_calendar_gives(tmp_path, times, zone, expected):
    given = write_sites(tmp_path, a=pd.DataFrame({"time": times, "outcome": range(12)}))
    window = {"length": 2, "horizon": [1, 3], "max-gap": 1e9}
    given |= {"time": "time", "window": window} | ({"time-zone": zone} if zone else {})
    data = load_settings({"data": given}).data
    file = SiteFile.opened(read_source, str(tmp_path / "a.csv"), data, "a")
    timeline = Timeline(Records.of(file), data)
    found = forecast_times(timeline, timeline.examples(UNPLANNED, labelled=False))
    assert [found["forecast_time"][-1], found["forecast_time_3"][-1]] == expected
