"""Give the times that forecasts are for."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.datasets.cells.dates import has_offset
from fedgen_app.datasets.rows.examples import Examples
from fedgen_app.datasets.rows.timeline import Timeline
from fedgen_app.datasets.table import DAY

MONTH, MONTH_TOLERANCE = 365.25 * DAY / 12, 0.05
WORKING_DAYS = 5


def forecast_times(timeline: Timeline, examples: Examples) -> dict[str, Array]:
    """Return a column for each horizon, or none if the readings have no regular step."""
    window, step = timeline.data.window, timeline.regular_step
    if not (window.horizon and step):
        return {}
    latest, columns = timeline.times[examples.last_rows], {}
    for at, horizon in enumerate(window.horizons):
        name = f"forecast_time_{horizon}" if at else "forecast_time"
        if timeline.has_dates:
            columns[name] = _dates_ahead(timeline, latest, step, horizon)
        else:
            numbers = [f"{each:.15g}" for each in latest + horizon * step]
            columns[name] = np.array(numbers, dtype=object)
    return columns


def _dates_ahead(timeline: Timeline, latest: Array, step: float, horizon: int) -> Array:
    """Write the times in ISO 8601. Steps of a day or more follow the calendar."""
    zone = _zone(timeline)
    if step < DAY:
        later = (datetime.fromtimestamp(each + horizon * step, zone or UTC) for each in latest)
        texts = [(each if zone else each.replace(tzinfo=None)).isoformat(" ") for each in later]
        return np.array(texts, dtype=object)
    local = (datetime.fromtimestamp(each, zone or UTC).replace(tzinfo=None) for each in latest)
    moments = np.array(list(local), dtype="datetime64[s]")
    days, months = moments.astype("datetime64[D]"), round(step / MONTH)
    if abs(step / MONTH - months) < MONTH_TOLERANCE * months and step % (7 * DAY):
        moments = moments + (_add_months(days, horizon * months) - days)
    elif step == DAY and _skips_weekends(timeline):
        moments = moments + (np.busday_offset(days, horizon, roll="backward") - days)
    else:
        moments = moments + np.timedelta64(round(horizon * step), "s")
    texts = [each.isoformat(" ").removesuffix(" 00:00:00") for each in moments.tolist()]
    return np.array(texts, dtype=object)


def _add_months(days: Array, count: int) -> Array:
    """Keep the day of the month, or the month's end."""
    months = days.astype("datetime64[M]")
    ends = (months + count + 1).astype("datetime64[D]") - 1
    same_day = (months + count).astype("datetime64[D]") + (days - months)
    is_end = (days + 1).astype("datetime64[M]") > months
    return np.where(is_end.all(), ends, np.minimum(same_day, ends))


def _skips_weekends(timeline: Timeline) -> bool:
    days = np.unique(timeline.times // DAY).astype(np.int64).astype("datetime64[D]")
    return len(days) > WORKING_DAYS and bool(np.is_busday(days).all())


def _zone(timeline: Timeline) -> ZoneInfo | None:
    """Return the site's zone, or UTC for times with offsets, or None for plain local ones."""
    file = timeline.records.files[0]
    column = file.column(timeline.data.time[0])
    if zone := file.reading.time_zone:
        return ZoneInfo(zone)
    is_absolute = getattr(column.cells.type, "tz", None) or (
        not (column.is_numeric or column.is_timestamp)
        and any(map(has_offset, filter(None, column.distinct[0][:2].to_pylist())))
    )
    return ZoneInfo("UTC") if is_absolute else None
