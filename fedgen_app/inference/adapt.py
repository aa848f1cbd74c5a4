"""Settle a model's doubtful features from a new site's unlabelled rows. Nothing leaves the site."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri, softmax
from scipy.stats import rankdata

from fedgen_app.audit.binning import EMPTY
from fedgen_app.common.arrays import Array
from fedgen_app.datasets.table import Table, is_empty, select_rows
from fedgen_app.inference.class_relations import estimate_for_classes
from fedgen_app.inference.relations import (
    Estimate,
    Relation,
    bin_scores,
    depends_on_others,
    estimate_by_correlation,
    linear_update,
)
from fedgen_app.results.adaptation import Adaptation, Doubt, binning_for
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.tasks.regression import Regression
from fedgen_app.tasks.residuals import NORMAL_MARGIN

MIN_ROWS, MAX_ROWS, MAX_VALUES = 200, 20_000, 2**25


def reading_model(shipped: SavedModel) -> SavedModel:
    """Return the model by which to read the rows: every doubtful column, and none required."""
    tables: dict[str, Any] = {each.name: [] for each in shipped.doubts}
    return replace(_base_of(shipped), adaptation=Adaptation(0, {}, tables))


def adapt_model(shipped: SavedModel, table: Table, untestable: Sequence[str] = ()) -> SavedModel:
    """Return the model for the site. The `untestable` features stay as they were shipped."""
    site, reduced = (
        _Site(_base_of(shipped), table),
        shipped.without_unverified or shipped.without_leaks,
    )
    in_use = [each.name for each in shipped.doubts if each.name not in shipped.suppressed]
    # Without a useful model of the other features, nothing can stand in for the labels.
    has_base = bool(reduced and reduced.beats_baseline and {*in_use} <= {*reduced.features})
    doubts = shipped.doubts if has_base or not in_use else []
    estimates = {each.name: site.estimate(each) for each in doubts}
    useful = _representatives(doubts, estimates)
    adds_nothing = {*useful} <= {*in_use} or not site.can_reweight
    if adds_nothing and all(estimates[name].is_as_trained for name in in_use if doubts):
        model, adaptation = shipped, Adaptation(len(table), {})
    else:
        tables, scale = site.combine({name: estimates[name] for name in useful})
        model, adaptation = site.base, Adaptation(len(table), {}, tables, scale)
    model = replace(model, adaptation=adaptation, doubts=[], without_unverified=None)
    left_out = [name for name in model.suppressed if name not in shipped.suppressed]
    others = dict.fromkeys([*untestable, *(each.name for each in shipped.doubts), *left_out])
    for name, each in (dict.fromkeys(others, Estimate(Relation.UNTESTABLE)) | estimates).items():
        use = "reweighted" if name in adaptation.tables else "kept"
        use = "left-out" if name in model.suppressed else use
        adaptation.findings[name] = {
            "relation": each.relation.value,
            "strength": each.strength,
            "use": use,
        }
    return replace(model, personalised=False)


def _base_of(shipped: SavedModel) -> SavedModel:
    reduced = shipped.without_unverified or shipped.without_leaks
    return shipped.reduced(reduced) if reduced else shipped


def _representatives(doubts: list[Doubt], estimates: dict[str, Estimate]) -> list[str]:
    """Return the features that say something, without near-copies, which would count twice."""
    related = (Relation.HOLDS, Relation.REVERSED)
    chosen: list[str] = []
    for doubt in sorted(
        doubts, key=lambda e: -abs((estimates[e.name].strength or 0) * e.correlation)
    ):
        if estimates[doubt.name].relation in related and not {*doubt.near_copies} & {*chosen}:
            chosen.append(doubt.name)
    return chosen


class _Site:
    """A site holds a sample of the new rows, with the outputs of the model without any doubts."""

    def __init__(self, base: SavedModel, table: Table) -> None:
        self.base, schema = base, base.schema
        count = min(len(table), MAX_ROWS, MAX_VALUES // int(np.prod(schema.row_shape)))
        rows = np.arange(count) * len(table) // count
        columns, task = select_rows(table.columns, rows), schema.task
        self._outputs = base.logits(columns).astype(np.float64)
        self._inputs = schema.prepare(columns)[:].reshape(count, -1, schema.row_shape[-1])[:, -1]
        self._feature_of = np.array(schema.names)[schema.feature_of]
        self._empty = {e.name for e in base.doubts if is_empty(columns[e.name]).all()}
        self._values: dict[str, Array] = {}  # by feature, the number that each bin stands for
        if task.has_classes:
            self._predicted = softmax(self._outputs, axis=1)
        else:
            latest = None
            if isinstance(task, Regression) and task.reads_latest:
                latest = task.starting_values(table.latest, len(table))[rows]
            predicted = task.predict(self._outputs, None, latest=latest)
            ranks = rankdata(predicted.get("risk", predicted["prediction"]))
            self._predicted = ndtri(ranks / (count + 1))[:, None]  # as risks are often skewed

    @property
    def can_reweight(self) -> bool:
        task = self.base.schema.task
        is_plain = isinstance(task, Regression) and not (task.power or task.changes)
        return task.has_classes or (is_plain and task.outputs == 1)

    def estimate(self, doubt: Doubt) -> Estimate:
        binning, trained = binning_for(self.base.schema, doubt.name), np.array(doubt.likelihoods)
        codes = self._codes(doubt.name)
        if doubt.name in self._empty or (codes == EMPTY).all():
            return Estimate(Relation.ABSENT)
        if len(codes) < MIN_ROWS:
            return Estimate(Relation.TOO_FEW_ROWS)
        votes = (trained + 1e-6) / (trained + 1e-6).sum(axis=1, keepdims=True)
        scores = votes @ np.arange(trained.shape[1])
        if self.base.schema.task.has_classes:
            found = estimate_for_classes(self._outputs, codes, binning, trained)
        else:
            found = estimate_by_correlation(self._predicted[:, 0], scores[codes], doubt.correlation)
            self._values[doubt.name] = bin_scores(binning, scores, codes)
        is_open = ~np.isin(self._feature_of, self.base.suppressed)
        is_related = found.relation in (Relation.HOLDS, Relation.REVERSED)
        if is_related and depends_on_others(
            votes[codes], self._predicted, self._inputs[:, is_open]
        ):
            return Estimate(Relation.DEPENDENT)
        return found

    def combine(self, estimates: dict[str, Estimate]) -> tuple[dict[str, Any], float]:
        """Return each feature's table, of which the first has the shift, and the scale."""
        if not (estimates and self.can_reweight):
            return {}, 1
        first = next(iter(estimates))
        if self.base.schema.task.has_classes:
            tables = {name: np.array(each.table) for name, each in estimates.items()}
            scale, shift = estimates[first].scale, estimates[first].shift
        else:
            means, lower, upper = self._outputs.T
            variance = (np.mean(upper - lower) / 2 / NORMAL_MARGIN) ** 2
            values = np.column_stack([self._values[name][self._codes(name)] for name in estimates])
            scale, weights, shift = linear_update(means, variance, values)
            pairs = zip(estimates, weights, strict=True)
            tables = {name: weight * self._values[name][:, None] for name, weight in pairs}
        tables[first] = tables[first] + shift
        return {name: each.tolist() for name, each in tables.items()}, float(scale)

    def _codes(self, name: str) -> Array:
        return binning_for(self.base.schema, name).codes(self._inputs[:, self._feature_of == name])
