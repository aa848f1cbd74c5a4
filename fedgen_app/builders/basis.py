"""Tell `wide-deep` what each of a schema's inputs is."""

from fedgen_app.datasets.features.base import Feature
from fedgen_app.datasets.features.categorical import Category, Events
from fedgen_app.datasets.features.media import Words
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.features.numeric import Number, Numeric, Signal
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.wide_deep import InputSpec

WORD_FACTOR = 3  # which brings a word of a short text to about 1, like a category
TYPICAL_EVENTS = 16
NORMAL_QUARTILES = (-0.67, 0, 0.67)  # for a signal's summaries, whose quantiles no site sends
MAX_BINS = 4096  # over all numbers. A wider table gets fewer bins for each.


def input_specs(schema: Schema) -> list[InputSpec]:
    specs = [spec for feature in schema.features for spec in _specs_of(feature)]
    if schema.task.has_quantities:  # a quantity goes on rising where a risk levels off
        specs = [InputSpec(each.factor or 1, each.quantiles) for each in specs]
    for chosen in (slice(None), slice(1, None, 2)):  # the octiles, or else the quartiles
        fewer = [InputSpec(each.factor, each.quantiles[chosen]) for each in specs]
        if sum(len(each.quantiles) + 1 for each in fewer if each.quantiles) <= MAX_BINS:
            return fewer
    return [InputSpec(each.factor) for each in specs]


def _specs_of(feature: Feature) -> list[InputSpec]:
    """Undo the scaling of indicators, so that the penalty shrinks a rare one's effect most."""
    if isinstance(feature, Mixed):
        return [
            *_specs_of(feature.number),
            *(_specs_of(feature.category) if feature.category else []),
        ]
    if isinstance(feature, Category):
        return list(map(InputSpec, feature.scale))
    if isinstance(feature, Events):  # a trace sets many inputs, which count as one column does
        return [InputSpec(min(len(feature.values), TYPICAL_EVENTS) ** -0.5)] * feature.width
    specs = [InputSpec(WORD_FACTOR if isinstance(feature, Words) else None)] * feature.width
    if isinstance(feature, Signal):
        specs = [InputSpec(None, NORMAL_QUARTILES)] * feature.width
    if isinstance(feature, Number) and (scale := feature.scale[0]):
        specs[0] = InputSpec(None, [(each - feature.mean[0]) / scale for each in feature.quantiles])
    if isinstance(feature, Numeric) and feature.marks_missing:
        specs[-1] = InputSpec(feature.scale[-1])
    return specs
