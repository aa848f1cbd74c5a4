"""Convert between units of mass, length, volume and time that are written after a number."""

# Each size is in the first unit of its row.
_SIZES = (
    {"g": 1, "kg": 1e3, "mg": 1e-3, "µg": 1e-6, "mcg": 1e-6, "lb": 453.59237, "lbs": 453.59237},
    {"m": 1, "km": 1e3, "cm": 0.01, "mm": 1e-3, "in": 0.0254, "ft": 0.3048, "mi": 1609.344},
    {"l": 1, "dl": 0.1, "cl": 0.01, "ml": 1e-3},
    {"s": 1, "sec": 1, "ms": 1e-3, "min": 60, "h": 3600, "hr": 3600, "hrs": 3600, "days": 86_400},
)


def factor_between(unit: str, wanted: str) -> float | None:
    """Return how many of `wanted` make one `unit`, or None if that is not known."""
    unit, wanted = unit.lower(), wanted.lower()
    if unit == wanted:
        return 1
    return next((each[unit] / each[wanted] for each in _SIZES if {unit, wanted} <= {*each}), None)
