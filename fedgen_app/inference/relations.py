"""Describe how a feature relates to the label at a new site, and test the method's assumption."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy.special import fdtrc

from fedgen_app.audit.binning import Binning
from fedgen_app.common.arrays import Array

ALPHA, Z = 0.001, 3.3
# The share of a feature's variance that the others may explain, given the prediction. A model of
# several classes confuses some of them in ways that its own inputs predict.
MAX_DEPENDENCE, MAX_DEPENDENCE_OF_SEVERAL = 0.1, 0.25
ROWS_PER_COLUMN, MAX_COLUMNS = 20, 100
AS_TRAINED = 0.15
MAX_WEIGHT = 0.95  # of the features against the model without them


class Relation(StrEnum):
    HOLDS = "holds"
    NOISE = "noise"
    REVERSED = "reversed"
    TOO_FEW_ROWS = "too-few-rows"
    DEPENDENT = "dependent"
    CONSTANT = "constant"
    ABSENT = "absent"
    UNTESTABLE = "untestable"
    LEAK = "leak"


@dataclass(frozen=True)
class Estimate:
    relation: Relation
    strength: float | None = None  # as a share of that in training
    is_as_trained: bool = False
    table: Array | None = None  # [bins, outputs]: what to add to the outputs
    scale: float = 1  # of the outputs before that
    shift: Array | float = 0


def bin_scores(binning: Binning, scores: Array, codes: Array) -> Array:
    """Return the number that each bin stands for: a category's `scores`, or a range's middle."""
    if binning.number is None:
        return scores
    edges, first = binning.edges, binning.first_range
    middles = (np.append(edges[0], edges) + np.append(edges, edges[-1])) / 2
    mean = middles[codes[codes >= first] - first].mean() if (codes >= first).any() else 0
    return np.append(np.full(first, mean), middles)


def estimate_by_correlation(predicted: Array, scores: Array, in_training: float) -> Estimate:
    """Judge a feature of a quantity or a survival time by its correlation with the prediction."""
    if not (scores.std() > 1e-9 and predicted.std() > 0):
        return Estimate(Relation.CONSTANT)
    correlation, margin = np.corrcoef(predicted, scores)[0, 1], Z / np.sqrt(len(scores))
    strength = abs(float(correlation / in_training))
    if abs(correlation) < margin:
        is_ruled_out = correlation + margin < in_training
        return Estimate(Relation.NOISE if is_ruled_out else Relation.TOO_FEW_ROWS)
    relation = Relation.HOLDS if correlation > 0 else Relation.REVERSED
    return Estimate(relation, strength, correlation + margin / 2 > (1 - AS_TRAINED) * in_training)


def linear_update(means: Array, variance: float, values: Array) -> tuple[float, Array, float]:
    """Return the scale of `means`, the weights of `values` and the shift that predict a quantity.

    Each column of `values` is taken as a line in the label plus noise. Its slope on the model's
    `means` is then its slope on the label, whose `variance` about those means is known.
    """
    centred = means - means.mean()
    slopes = centred @ values / (centred @ centred)
    residuals = values - values.mean(axis=0) - np.outer(centred, slopes)
    weights = variance * np.linalg.lstsq(residuals.T @ residuals / len(means), slopes)[0]
    weights *= MAX_WEIGHT / max(weights @ slopes, MAX_WEIGHT)
    shift = weights @ (slopes * means.mean() - values.mean(axis=0))
    return float(1 - weights @ slopes), weights, float(shift)


def depends_on_others(values: Array, predictions: Array, others: Array) -> bool:
    """Tell whether the other inputs explain the feature beyond what the predictions do.

    Then it is not independent of them within a class, and may only echo them.
    """
    allowed = MAX_DEPENDENCE_OF_SEVERAL if predictions.shape[1] > 2 else MAX_DEPENDENCE
    if predictions.shape[1] == 1:  # a feature's mean may bend with the prediction
        predictions = np.hstack([predictions, predictions**2, np.tanh(2 * predictions)])
    limit = min(len(values) // ROWS_PER_COLUMN, MAX_COLUMNS)
    others = others[:, others.std(axis=0) > 0]
    if others.shape[1] > limit:  # the columns that correlate most, chosen on rows of their own
        chosen, kept = slice(0, None, 2), slice(1, None, 2)
        own = _residuals(values[chosen], predictions[chosen])[0]
        sizes = np.square(own.T @ others[chosen]).sum(axis=0) / others.var(axis=0)
        others = others[kept][:, np.argsort(-sizes)[: limit // 2]]
        values, predictions = values[kept], predictions[kept]
    before, rank = _residuals(values, predictions)
    after, full_rank = _residuals(values, np.hstack([predictions, others]))
    added, dof = full_rank - rank, len(values) - full_rank
    left, explained = np.square(after).sum(), np.square(before).sum() - np.square(after).sum()
    if min(added, dof) < 1 or explained <= 1e-9:
        return False
    noise = left / dof + 1e-12
    share = (explained - added * noise) / (explained + left)
    return bool(share > allowed and fdtrc(added, dof, explained / added / noise) < ALPHA)


def _residuals(values: Array, inputs: Array) -> tuple[Array, int]:
    design = np.column_stack([np.ones(len(inputs)), inputs])
    weights, _, rank, _ = np.linalg.lstsq(design, values, rcond=1e-6)
    return values - design @ weights, int(rank)
