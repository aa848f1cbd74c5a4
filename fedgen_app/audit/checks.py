"""In the last exchange the sites check curves and models on their own rows.

A true cause's curve fits every site with the same slope, whoever the site sees and whatever its
label rates are. So each site fits a logistic regression with its own intercepts, and that slope.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from fedgen_app.audit.curves import weighted_auc
from fedgen_app.audit.disclosure import in_large_cells
from fedgen_app.audit.moments import Design
from fedgen_app.audit.sample import Sample, centred, ratio, spans_of, sum_by
from fedgen_app.audit.sketch import Sketch
from fedgen_app.audit.slopes import MIN_ROWS
from fedgen_app.common.arrays import Array

ALONE, GIVEN_OTHERS, OTHERS = KINDS = range(3)
MAX_LOGIT = 6  # so that a linear model's outliers do not decide a fit
NEWTON_STEPS, TOLERANCE = 25, 0.01
PRECISION = 0.25  # of a weak prior, which keeps a fit finite where the classes separate


@dataclass(frozen=True)
class CheckInputs:
    """A model is `[design columns + 1, classes]`."""

    classes: Array
    suspects: Array
    log_odds: Array  # the suspects' curves, end to end
    others: Array  # the model of the features that are no suspects
    models: Array  # whose AUC is wanted


@dataclass(frozen=True)
class Check:
    slopes: Array  # [blocks of time and then the site, suspects, KINDS, as from `fit_slope`]
    areas: Array  # each model's AUC, and then their weight

    @classmethod
    def of(cls, sample: Sample, sketch: Sketch, design: Design, asked: CheckInputs) -> "Check":
        columns = design.apply(sample, sketch)
        labels = np.searchsorted(asked.classes, sample.labels)
        kept = in_large_cells(sample.cells, sample.subjects, sample.min_count)
        units = [*(kept & (sample.blocks == each) for each in np.unique(sample.blocks[kept])), kept]
        slopes = np.zeros((len(units), len(asked.suspects), len(KINDS), 3))
        others = columns @ asked.others[:-1] + asked.others[-1]
        others = (others - others.max(axis=1, keepdims=True)).clip(min=-MAX_LOGIT)
        bins = np.array([sample.binning(at).count for at in asked.suspects], dtype=np.int64)
        for index, span in enumerate(spans_of(bins)):
            own = asked.log_odds[span][sample.codes(asked.suspects[index])]
            for unit, rows in zip(slopes, units, strict=True):
                for kind, terms in enumerate([[own], [own, others], [others]]):
                    scores = np.stack(terms, axis=2)[rows]
                    unit[index, kind] = fit_slope(scores, labels[rows], sample.clusters[rows])
        if sample.has_groups:  # whose errors hold, while an episode may outlast a stretch of time
            slopes[..., 2] = slopes[..., 1]
        elif sample.blocks.any():  # labels that come in long runs show such episodes, too
            slopes[..., 2] = np.maximum(slopes[..., 2], slopes[..., 1] * _label_runs(sample))
        weight = len(labels) - np.bincount(labels).max()
        logits = (columns @ each[:-1] + each[-1] for each in asked.models)
        return cls(slopes, np.array([*(_auc(each, labels) for each in logits), weight], float))


def _label_runs(sample: Sample) -> float:
    """Return the square root of the labels' design effect, which is 1 for independent rows."""
    residuals = centred(np.eye(sample.classes)[sample.labels], np.zeros_like(sample.labels))
    clustered = np.square(sum_by(sample.clusters, residuals)).sum()
    return float(np.sqrt(ratio(clustered, np.square(residuals).sum())))


def fit_slope(scores: Array, labels: Array, clusters: Array) -> tuple[float, float, float]:
    """Return the first term's slope, and its precision with and without allowing for clusters.

    `scores` are logits, by term. With few rows the slope takes only one Newton step from 1, as a
    full fit would be biased.
    """
    present, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(present) < 2:
        return 0, 0, 0
    scores, terms = scores[:, present], scores.shape[2]
    scores = scores - scores.mean(axis=0)
    start = np.concatenate([np.ones(terms), np.log(counts / counts.mean())])
    prior = np.diag([PRECISION] * terms + [PRECISION / 100] * len(present))
    free = slice(int(len(labels) - counts.max() < MIN_ROWS), None)
    fit = start.copy()
    fit[:terms][free] = 0  # from where Newton's method does not overshoot

    def loss(at: Array) -> float:
        logs = log_softmax(scores @ at[:terms] + at[terms:], axis=1)[np.arange(len(labels)), labels]
        return float((at - start) @ prior @ (at - start) / 2 - logs.sum())

    for _ in range(NEWTON_STEPS):
        gradients, hessian = _derivatives(fit, scores, labels)
        gradient, step = gradients.sum(axis=0) - prior @ (fit - start), np.zeros_like(fit)
        step[free] = np.linalg.solve((hessian + prior)[free, free], gradient[free])
        if step @ gradient < TOLERANCE:
            break
        current = loss(fit)
        while loss(fit + step) > current:
            step /= 2
        fit += step
    gradients, hessian = _derivatives(fit, scores, labels)
    nuisance = np.linalg.solve((hessian + prior)[1:, 1:], hessian[1:, 0])
    information = hessian[0, 0] - hessian[0, 1:] @ nuisance
    if information < 1e-6:
        return 0, 0, 0
    efficient = gradients[:, 0] - gradients[:, 1:] @ nuisance
    clustered = np.square(sum_by(clusters, efficient - efficient.mean())).sum()
    return (
        fit[0] + efficient.sum() / information,
        information**2 / max(information, clustered),
        information,
    )


def _derivatives(fit: Array, scores: Array, labels: Array) -> tuple[Array, Array]:
    """Return each row's gradient of the log likelihood, and the Fisher information."""
    terms = scores.shape[2]
    fitted = softmax(scores @ fit[:terms] + fit[terms:], axis=1)
    deviations = scores - np.einsum("rc,rct->rt", fitted, scores)[:, None]
    weighted = deviations * fitted[..., None]
    cross, own = weighted.sum(axis=0), (np.arange(len(labels)), labels)
    hessian = np.block(
        [
            [weighted.reshape(-1, terms).T @ deviations.reshape(-1, terms), cross.T],
            [cross, np.diag(fitted.sum(axis=0)) - fitted.T @ fitted],
        ]
    )
    residuals = -fitted
    residuals[own] += 1
    return np.hstack([deviations[own], residuals]), hessian


def _auc(logits: Array, labels: Array) -> float:
    if len(present := np.unique(labels)) < 2:
        return 0
    scores = np.diff(logits) * [-1, 1] if logits.shape[1] == 2 else log_softmax(logits, axis=1)
    areas = [weighted_auc(scores[:, each], labels == each, labels != each) for each in present]
    return float(np.mean(areas))
