"""Say which columns of new rows have drifted since training, and how far the model uses them."""

from typing import Any

from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.datasets.differences.drift import find_drift
from fedgen_app.inference.explanation import reliance
from fedgen_app.inference.new_rows import NewRows

Drift = dict[str, dict[str, Any]]  # by column, with the most relied on first
COLUMNS_IN_NOTICE = 4


def measure_drift(new: NewRows) -> Drift:
    changes = find_drift(new.model.schema, new.statistics_as_trained, new.independent_rows)
    shares = reliance(new) if changes else {}
    return {
        name: {"change": change.text, "effect_size": change.effect_size, "reliance": shares[name]}
        for name, change in sorted(changes.items(), key=lambda each: -shares[each[0]])
    }


def drift_heading(drift: Drift) -> str:
    total, are_several = sum(each["reliance"] for each in drift.values()), len(drift) > 1
    return (
        f"{pluralize(len(drift), 'column')} {'have' if are_several else 'has'} drifted since "
        f"training, and {'make' if are_several else 'makes'} {total:.0%} of the contributions to "
        "these predictions"
    )


def drift_lines(drift: Drift) -> list[str]:
    return [f"{name!r} ({each['reliance']:.0%}) {each['change']}" for name, each in drift.items()]


def drift_notice(drift: Drift) -> str:
    return f"{drift_heading(drift)}: {join_limited(drift_lines(drift), COLUMNS_IN_NOTICE, '; ')}."
