"""Cut the GECCO 2018 water readings into examples, split by time and with balanced classes.

Events are 1.2% of the minutes and come in runs, so a split at random would leak, and a model that
never raised the alarm would score 98.8%.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.lib.stride_tricks import sliding_window_view
from pyarrow import csv

from fedgen_app.common.errors import wrap_errors

READINGS = "1_gecco2018_water_quality.csv.gz"
SENSORS = ("Tp", "Cl", "pH", "Redox", "Leit", "Trueb", "Cl_2", "Fm", "Fm_2")
MINUTES = 60  # that an example looks back on
PERIODS = {"early": (0, 0.5), "middle": (0.5, 0.75), "late": (0.75, 1)}  # as shares of the time


def cut_examples(readings: Path, folder: Path) -> None:
    with wrap_errors(f"{readings} is not the GECCO 2018 file. Restore it"):
        table = csv.read_csv(readings)
        events = table["EVENT"].to_numpy().astype(bool)
        sensors = {name: table[name].to_numpy().astype(float) for name in SENSORS}
    generator = np.random.default_rng(0)
    for period, (begin, end) in PERIODS.items():
        # The first example's readings all lie in its own period.
        minutes = np.arange(int(begin * len(events)) + MINUTES - 1, int(end * len(events)))
        alarms, normal = minutes[events[minutes]], minutes[~events[minutes]]
        kept = np.sort([*alarms, *generator.choice(normal, len(alarms), replace=False)])
        columns = {"EVENT": events[kept]}
        for name, values in sensors.items():
            windows = sliding_window_view(values, MINUTES)[kept - MINUTES + 1]
            columns[name] = pa.array(windows.tolist(), from_pandas=True)
        pq.write_table(pa.table(columns), folder / f"{period}.parquet")
