"""Compute a site's reply to each of the audit's queries."""

from dataclasses import fields, replace
from typing import TypeVar

from fedgen_app.audit import CHECK, HISTOGRAMS, MOMENTS, PROFILE, SCATTER, TOKENS
from fedgen_app.audit.checks import Check, CheckInputs
from fedgen_app.audit.curves import site_histograms
from fedgen_app.audit.moments import Design, Moments
from fedgen_app.audit.profiles import Profile
from fedgen_app.audit.quantities import without_label_within_bins
from fedgen_app.audit.sample import Sample
from fedgen_app.audit.sketch import Scatter, Sketch
from fedgen_app.audit.tokens import TokenCounts
from fedgen_app.audit.trials import Probes, Trial
from fedgen_app.common.arrays import Arrays

Request = TypeVar("Request", Sketch, Probes, Design, CheckInputs)


def site_statistics(stage: str, sample: Sample, request: Arrays) -> Arrays:
    """Return a site's reply, which is empty if it has too few rows to share anything."""
    if not len(sample.labels):
        return {}

    def read(kind: type[Request]) -> Request:
        return kind(**{each.name: request[each.name] for each in fields(kind)})

    if stage == TOKENS:
        return vars(TokenCounts.of(sample, request["tokens"]))
    if stage == HISTOGRAMS:
        return site_histograms(sample, request["binned"])
    if stage == MOMENTS:
        return vars(Moments.of(sample, read(Sketch), read(Design)))
    if stage == CHECK:
        return vars(Check.of(sample, read(Sketch), read(Design), read(CheckInputs)))
    if sample.quantities is not None:
        inputs = without_label_within_bins(sample.inputs.copy(), sample.quantities, sample.labels)
        sample = replace(sample, inputs=inputs)
    if stage == PROFILE:
        return vars(Profile.of(sample))
    if stage == SCATTER:
        return vars(Scatter.of(sample, read(Sketch), request["halve_above"].item()))
    trial = Trial.of(sample, read(Sketch), read(Probes))
    return vars(trial) if trial else {}
