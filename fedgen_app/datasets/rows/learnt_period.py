"""Test a forecast only at times that it did not learn from.

Sites share their weather, holidays and markets. A model that trained on a day at one site has seen
much of that day's future at the next, which no real forecast has.
"""

import math

import numpy as np

from fedgen_app.common.formatting import pluralize
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.rows.examples import Examples
from fedgen_app.datasets.rows.timeline import Timeline
from fedgen_app.datasets.table import rows_by_code

GRID_STEPS = 200  # at least, over the period. Its ends are rounded, so as to be no row's own time.
MIN_SHARE = 0.05  # of a site's windows, for those outside the period to stand for the site


def learnt_period(timeline: Timeline) -> tuple[float, float]:
    """Return the times between which a training site's readings train or validate."""
    data, times, recordings = timeline.data, timeline.times, timeline.sequence_ids
    share = 1 if data.group else 1 - data.test_share
    by_recording = filter(len, rows_by_code(recordings, recordings.max() + 1))
    first, last = times.min(), max(np.quantile(times[rows], share) for rows in by_recording)
    step = 2.0 ** math.floor(math.log2((last - first) / GRID_STEPS or 1))
    return math.floor(first / step) * step, math.ceil(last / step) * step


def at_other_times(
    timeline: Timeline, examples: Examples, plan: Plan
) -> tuple[Examples, list[str]]:
    """Return the windows whose labels all lie outside the plan's period, with a notice."""
    if not (plan.learnt_period and timeline.has_dates):
        return examples, []
    (first, last), ends = plan.learnt_period, examples.starts + examples.lengths - 1
    times, horizons = timeline.times[examples.order], timeline.data.window.horizons
    kept = (times[ends + min(horizons)] > last) | (times[ends + max(horizons)] < first)
    if kept.all():
        return examples, []
    if kept.sum() < max(MIN_SHARE * len(kept), timeline.data.min_count):
        return examples, [
            "its readings are from the times that the model learnt from, which flatters a "
            "forecast. Add later ones."
        ]
    return examples[kept], [
        f"left out {pluralize(int((~kept).sum()), 'window')} from the times that the model learnt "
        "from, as they would flatter a forecast."
    ]
