"""Describe all the training rows as one site, so that new rows can be compared with them."""

import numpy as np

from fedgen_app.datasets.differences.reference import Location, Reference
from fedgen_app.datasets.features.categorical import Category, bucket_of
from fedgen_app.datasets.private.estimates import CERTAIN, MIN_SHOWN, TAIL, Distribution


def category_reference(feature: Category, error: float) -> Reference:
    """Allow for values that the noise hid, whose standard deviation in a share is `error`."""
    empty = dict(zip(feature.values, feature.mean, strict=True)).get(str(bucket_of("")), 0)
    unnamed = max(1 - sum(feature.mean), 0) + CERTAIN * error
    return Reference(most_missing=max(empty, TAIL), unnamed=min(unnamed, 1))


def number_reference(found: Distribution, rows: float) -> Reference:
    """Allow for as many empty cells and outliers as the noise may have hidden."""
    shown = found.counts.sum()
    # Beside one tall bin, the noise hides the tails that make the spread.
    is_spike = not found.are_digits and 2 * found.counts.max() > shown
    if is_spike or shown < max(MIN_SHOWN * (rows - found.missing), found.noise / TAIL):
        return Reference(most_missing=max(1 - shown / rows, found.missing / rows, TAIL))
    octiles = found.quantiles().round() if found.are_digits else found.quantiles()
    return Reference(
        most_missing=max(found.missing / rows, TAIL),
        location=Location(*found.moments, octiles[0], octiles[-1]),
        sites=1,
        outliers=(0, TAIL),
        quantiles=octiles.tolist(),
        codes=int((2 << np.flatnonzero(found.counts)).sum()) if found.are_digits else 0,
    )
