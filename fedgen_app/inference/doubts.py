"""Settle a model's doubtful features from a new site's unlabelled rows. Nothing leaves the site."""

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
from fedgen_app.tasks.classification import Classification
from fedgen_app.tasks.residuals import NORMAL_MARGIN

MIN_ROWS, MAX_ROWS, MAX_VALUES = 200, 20_000, 2**25


def reading_model(shipped: SavedModel) -> SavedModel:
    """Return the model by which to read the rows: every doubtful column, and none required."""
    doubts = shipped.doubts or []
    tables: dict[str, Any] = {each.name: [] for each in doubts if each.likelihoods}
    return replace(_base_of(shipped), adaptation=Adaptation(0, {}, tables))


def settle_doubts(shipped: SavedModel, table: Table) -> SavedModel:
    site, doubts = _Site(_base_of(shipped), table), shipped.doubts or []
    reduced = shipped.without_unverified or shipped.without_leaks
    leaks = shipped.without_leaks.features if shipped.without_leaks else []
    judged = [each for each in doubts if each.likelihoods]
    in_use = {each.name for each in judged} - {*shipped.suppressed}
    # Without a useful model of the other features, nothing can stand in for the labels.
    if not (reduced.beats_baseline and in_use <= {*reduced.features} if reduced else not in_use):
        judged, in_use = [], set()
    estimates = {each.name: Estimate(Relation.UNTESTABLE) for each in doubts}
    estimates |= {each.name: site.estimate(each) for each in judged}
    for name in leaks:  # one that holds in these rows may still be unknown in the next
        if estimates[name].relation not in (Relation.NOISE, Relation.REVERSED):
            estimates[name] = Estimate(Relation.LEAK, is_as_trained=True)
    useful = _representatives(judged, estimates)
    adds_nothing = {*useful} <= in_use or not site.can_reweight
    if adds_nothing and all(estimates[name].is_as_trained for name in in_use):
        model, adaptation = shipped, Adaptation(len(table), {})
    else:
        tables, scale = site.combine({name: estimates[name] for name in useful})
        model, adaptation = site.base, Adaptation(len(table), {}, tables, scale)
    model = replace(model, adaptation=adaptation)
    found = estimates.items()
    return with_findings(
        model, {n: {"relation": e.relation.value, "strength": e.strength} for n, e in found}
    )


def with_findings(model: SavedModel, findings: dict[str, dict[str, Any]]) -> SavedModel:
    """Record the findings, each with the use that this model makes of its feature."""
    assert model.adaptation
    uses = dict.fromkeys(model.reweighted, "reweighted") | dict.fromkeys(
        model.suppressed, "left-out"
    )
    findings = {name: each | {"use": uses.get(name, "kept")} for name, each in findings.items()}
    adaptation = replace(model.adaptation, findings=findings)
    return replace(
        model, adaptation=adaptation, doubts=None, without_unverified=None, personalised=False
    )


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
        self._columns = columns
        self._values: dict[str, Array] = {}  # by feature, the number that each bin stands for
        if task.has_classes:
            self._predicted = softmax(self._outputs, axis=1)
        else:
            latest = task.starting_values(table.latest, len(table))
            latest = None if latest is None else latest[rows]
            predicted = task.predict(self._outputs, None, latest=latest)
            ranks = rankdata(predicted.get("risk", predicted["prediction"]))
            self._predicted = ndtri(ranks / (count + 1))[:, None]  # as risks are often skewed

    @property
    def can_reweight(self) -> bool:
        task = self.base.schema.task
        return task.has_classes or task.is_affine

    def estimate(self, doubt: Doubt) -> Estimate:
        binning, trained = binning_for(self.base.schema, doubt.name), np.array(doubt.likelihoods)
        codes = self._codes(doubt.name)
        if is_empty(self._columns[doubt.name]).all() or (codes == EMPTY).all():
            return Estimate(Relation.ABSENT)
        if len(codes) < MIN_ROWS:
            return Estimate(Relation.TOO_FEW_ROWS)
        votes = (trained + 1e-6) / (trained + 1e-6).sum(axis=1, keepdims=True)
        scores = votes @ np.arange(trained.shape[1])
        if isinstance(task := self.base.schema.task, Classification):
            shares = np.divide(task.class_rows, task.training_rows)
            found = estimate_for_classes(self._outputs, shares, codes, binning, trained)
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
            for table in tables.values():
                table[EMPTY] = 0  # a cell may be empty later for another reason than now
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
