"""Guess from a file's values which columns give its times, and whether it is a regular series."""

import numpy as np

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.files.sheet import Sheet
from fedgen_app.datasets.rows.forecasts import usual_season
from fedgen_app.datasets.rows.site_file import SiteFile
from fedgen_app.datasets.rows.times import read_times

CALENDAR = ((1900, 2100), (1, 12), (1, 31), (0, 24), (0, 59))  # from the year to the minute
REGULAR_SHARE = 0.75  # of the steps, which leaves room for weekends


def series_time(sheet: Sheet, guesses: dict[str, str]) -> tuple[list[str], int] | None:
    """Return the time's columns and the readings in a season, if rows follow at a regular step."""
    dates = [[name] for name in guesses if guesses[name] == "date"]
    for names in [*dates, *_calendar_columns(sheet, list(guesses))]:
        file = SiteFile(sheet, DataSettings.model_construct(time=names), None)
        try:
            steps = np.abs(np.diff(read_times(file)))
        except FedGenError:
            continue
        step = np.median(steps) if len(steps) else 0
        if step > 0 and np.mean(np.abs(steps / step - 1) < 0.25) >= REGULAR_SHARE:
            return names, usual_season(step)
    return None


def _calendar_columns(sheet: Sheet, names: list[str]) -> list[list[str]]:
    """Return each run of neighbouring columns that could be a year, a month and so on."""
    file, runs = SiteFile(sheet, DataSettings.model_construct(), None), []

    def fits(name: str, low: int, high: int) -> bool:
        if not (column := file.column(name)).is_numeric:
            return False
        values = column.plain_numbers()
        return bool(((low <= values) & (values <= high) & (values % 1 == 0)).all())

    for start in range(len(names)):
        for size, (name, bounds) in enumerate(zip(names[start:], CALENDAR, strict=False), 1):
            if not fits(name, *bounds):
                break
            runs += [names[start : start + size]] if size > 1 else []
    return runs
