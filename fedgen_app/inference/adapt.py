"""Adapt a model to a new site: settle its doubtful features, and fit it to any labels."""

import shlex
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.rows.labels import LabelRule
from fedgen_app.inference import fallback
from fedgen_app.inference.doubts import reading_model, settle_doubts, with_findings
from fedgen_app.inference.fitting import Fitted, fit_to_site, why_unfit
from fedgen_app.inference.new_rows import NewRows
from fedgen_app.results.saved_model import SavedModel

Read = Callable[[SavedModel, bool], NewRows]  # for a model, and with or without labels


def adapt_model(shipped: SavedModel, read: Read) -> tuple[SavedModel, list[str]]:
    """Return the adapted model, and the notices on the rows."""
    new = read(reading_model(shipped), False)
    notices = new.check()
    settled = settle_doubts(shipped, new.table)
    problem = "These rows have no labels"
    if new.has_labels:
        notices += (labelled := read(new.model, True)).check()
        if not (why := why_unfit(labelled, np.arange(len(labelled.table)))):
            return _fit_better(shipped, settled, read), notices
        problem = f"The labels were not used, as {why}"
        notices.append(f"{problem}.")
    if shipped.doubts is None:
        raise FedGenError(
            f"{problem}, and this model has no record of its doubtful features. Give labelled "
            "rows, or train with strategy: fedgen, the audit and evaluation.reduced-models."
        )
    return settled, notices


def _fit_better(shipped: SavedModel, settled: SavedModel, read: Read) -> SavedModel:
    """Fit both models, since labels can show what the unlabelled rows had to play safe on."""
    assert settled.adaptation
    fits = [_fit(read(settled, True))]
    if settled.sha256 != shipped.sha256:
        start = replace(shipped, adaptation=replace(settled.adaptation, tables={}, scale=1))
        new = read(with_findings(start, settled.adaptation.findings), True)
        # A leak would win on these rows, and may still be unknown in the next.
        if not (new.absent or shipped.without_leaks):
            fits.append(_fit(new))
    if all(each.was_reversed for each in fits) and not read(settled, True).may_shift_label:
        label = shlex.quote(f"data.allow-shift={LabelRule.parse(shipped.reading.label).column}")
        raise FedGenError(
            "The model ranks these rows clearly worse than chance, as it would if their labels "
            "were coded the other way round. If they are, set them right, as with data.recode. If "
            f"they are right, add --set {label}"
        )
    best = min(fits, key=lambda each: each.loss)
    assert best.model.adaptation
    return replace(best.model, adaptation=replace(best.model.adaptation, fit=best.facts))


def _fit(new: NewRows) -> Fitted:
    """Fit the model to the rows that it would predict, and any without leaks to all of them."""
    model = new.model
    if not (leaks := model.without_leaks):
        return fit_to_site(model, new, np.arange(len(new.table)))
    is_unfilled = fallback.unfilled_leaks(new)
    without = replace(new, model=model.reduced(leaks))
    reduced = fit_to_site(without.model, without, np.arange(len(without.table)))
    leaks = replace(leaks, state=reduced.model.state, threshold=reduced.model.threshold)
    model = replace(model, without_leaks=leaks)
    for each, rows in () if is_unfilled else fallback.models_by_row(new):
        if each is new.model and not why_unfit(new, rows):
            return fit_to_site(model, new, rows)
    return replace(reduced, model=model)
