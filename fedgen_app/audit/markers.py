"""Find site markers, which predict the label between sites and not within them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from fedgen_app.audit.profiles import ROUNDING, Pooled
from fedgen_app.audit.sample import mixed_rows, ratio, spans_of, sum_by
from fedgen_app.common.arrays import Array

# Shares of a feature's variance that lie between sites.
MOSTLY_SITE, ONLY_SITE = 0.5, 0.98
# Within sites a marker keeps less than this share of its pooled relation to the label,
LEFT_WITHIN = 0.25
# and the label explains less than this share of its variance.
EXPLAINED_WITHIN, RULED_OUT = 0.01, 0.005
ALPHA = 0.01
MIN_LABEL_SHIFT = 0.002  # chi-square per row: two halves with rates of 48% and 52%
SAME_LEVEL = 0.25  # sites' means that lie closer, in standard deviations, count as one
MIN_SITES, RIDGE, MIN_HELD_OUT_R2 = 3, 0.05, 0.1


@dataclass(frozen=True)
class Marker:
    site_share: float  # how much of the feature the site accounts for
    label_shift: float  # the widest gap in a class's share between the sites that it distinguishes
    generalises: bool  # whether it predicts the label rates of held-out sites
    may_matter: bool  # whether the rows are too few to rule out an effect within sites


def site_shares(pooled: Pooled) -> Array:
    """Return the share of each feature's variance that lies between the sites."""
    between = pooled.by_feature(pooled.between_sites)
    return ratio(between * (between > ROUNDING), between + pooled.within_sites[0])


def find_markers(pooled: Pooled) -> dict[int, Marker]:
    within, excess, error = pooled.within_sites
    site_share = site_shares(pooled)
    # Values that each occur at one site, several to a site, mark it as well as a single one does.
    per_site = (pooled.widths - 1) / max(len(pooled.sampled) - 1, 1)
    adjusted = (site_share * np.where(pooled.is_category, per_site, 1).clip(min=1)).clip(max=1)
    # Sites of one class each could show no relation within them, whatever the feature.
    expected = pooled.by_feature(pooled.between_classes) * _share_within_sites(pooled.sampled)
    no_signal = excess + 2 * error < LEFT_WITHIN * expected
    no_signal &= excess < np.maximum(EXPLAINED_WITHIN * within, 3 * error)
    spans, markers = spans_of(pooled.widths), {}
    is_marker = (site_share > ONLY_SITE) | ((adjusted > MOSTLY_SITE) & no_signal)
    for feature in np.flatnonzero(is_marker):
        means = pooled.site_means[:, spans[feature]]
        levels = np.unique(np.round(means / SAME_LEVEL), axis=0, return_inverse=True)[1]
        if shift := _label_shift(sum_by(levels.ravel(), pooled.class_rows)):
            is_shared = not pooled.is_category[feature] or levels.max() + 1 < len(means)
            generalises = is_shared and _generalises(means, pooled.class_rows)
            may_matter = is_shared and (excess + 2 * error > RULED_OUT * within)[feature]
            markers[int(feature)] = Marker(float(adjusted[feature]), shift, generalises, may_matter)
    return markers


def _generalises(means: Array, counts: Array) -> bool:
    """Tell whether a ridge regression on the sites' means beats the others' mean label rates."""
    if len(means) < MIN_SITES:
        return False
    rows = counts.sum(axis=1)
    rates, weights = counts / rows[:, None], rows / rows.sum()
    errors = []
    for inputs in (means, means[:, :0]):
        design = np.column_stack([np.ones(len(rows)), inputs])
        ridge = RIDGE * np.diag([0, *[1] * inputs.shape[1]])
        solved = np.linalg.solve(design.T * weights @ design + ridge, design.T * weights)
        leverage = np.einsum("sc,cs->s", design, solved)
        held_out = (rates - design @ (solved @ rates)) / (1 - leverage)[:, None]
        errors.append(weights @ np.square(held_out).sum(axis=1))
    return bool(errors[0] < (1 - MIN_HELD_OUT_R2) * errors[1])


def _share_within_sites(counts: Array) -> float:
    """Return the share of the label's variance that lies within sites."""
    return float(mixed_rows(counts).sum() / mixed_rows(counts.sum(axis=0)))


def _label_shift(counts: Array) -> float:
    """Return the widest gap in a class's share in `[levels, classes]`, or 0 if not significant."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = (np.square(counts - expected) / expected).sum()
    dof = (len(counts) - 1) * (counts.shape[1] - 1)
    if statistic - dof < MIN_LABEL_SHIFT * counts.sum():
        return 0
    gap = np.ptp(counts / counts.sum(axis=1, keepdims=True), axis=0).max()
    return float(gap) if chdtrc(dof, statistic) < ALPHA else 0
