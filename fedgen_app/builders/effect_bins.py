"""Bin each feature coarsely, so that sums of contributions show the shape of its effect."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from fedgen_app.audit.binning import Binning
from fedgen_app.audit.sample import spans_of
from fedgen_app.builders.audit_inputs import binning_of
from fedgen_app.common.arrays import Array
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.schema import Schema

NORMAL_OCTILES = [NormalDist().inv_cdf(each / 8) for each in range(1, 8)]
TAILS, JUST_ABOVE = (-2, 2), 1e-4  # in standard deviations
MAX_CLASSES = 8  # that each get a curve


@dataclass(frozen=True)
class _Octiles(Binning):
    octiles: tuple[float, ...] = ()

    @cached_property
    def edges(self) -> Array:
        standardised = (np.array(self.octiles) - self.centre) / self.scale
        inner = standardised + JUST_ABOVE if self.octiles else NORMAL_OCTILES
        return np.unique([*inner, *TAILS])


@dataclass(frozen=True)
class FeatureBins:
    feature: int
    binning: Binning
    inputs: slice
    cells: slice  # among those of all the features


class EffectBins:
    """Sums have a column for each of `classes`, or a single one for the explained output."""

    def __init__(self, schema: Schema) -> None:
        task, self.features, first = schema.task, list[FeatureBins](), 0
        self.classes = task.classes if 2 < len(task.classes) <= MAX_CLASSES else []
        spans = spans_of(np.array([each.width for each in schema.features]))
        for index, feature in enumerate(
            schema.features if len(task.classes) <= MAX_CLASSES else []
        ):
            if (fine := binning_of(feature, bool(schema.steps))) and not fine.is_text:
                number = feature.number if isinstance(feature, Mixed) else feature
                binning = _Octiles(**vars(fine), octiles=(*getattr(number, "quantiles", ()),))
                cells = slice(first, first := first + binning.count)
                self.features.append(FeatureBins(index, binning, spans[index], cells))
        self.shapes = {
            "moments": (3, len(schema.features), len(self.classes) or 1),  # of order 0, 1 and 2
            "rows": (first,),
            "values": (first,),
            "contributions": (first, len(self.classes) or 1),
        }
