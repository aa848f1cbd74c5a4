"""Turn the evidence into verdicts, and verdicts and the user's overrides into masks.

Masking an honest feature does harm at every site. So weak evidence masks one only if held-out
training sites clearly gain by it. Strong evidence is not put to them, as they reward a shortcut
that they all share.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from fedgen_app.audit.features import Features
from fedgen_app.audit.follow_up import FollowUp, Support, follow_up
from fedgen_app.audit.markers import ONLY_SITE
from fedgen_app.audit.measure import Ask, Measurements, measure
from fedgen_app.audit.reasons import LEAK, SHORTCUT, UNUSED, UNVERIFIED, Reason
from fedgen_app.audit.relatedness import Group
from fedgen_app.audit.screening import UNVERIFIED_SKILL, Screening, screen

MIN_SKILL_LEFT = 0.12
CAUSE_Z, RELATED_Z, LITTLE_LEFT = 4, 3, 0.25
MIN_LEFT = 0.5  # of R², without a shortcut that is related to the other features
NEGLIGIBLE_LOSS, MIN_GAIN = 0.005, 0.01  # of R²
HELD_OUT_T = 2  # standard errors, over the folds of sites
MAX_UNIQUE = 0.25  # of a near-copy


@dataclass(frozen=True)
class Overrides:
    trusted: Collection[int] = ()
    dropped: Collection[int] = ()
    mask_unverified: bool = False


@dataclass(frozen=True)
class Decision:
    found: Measurements
    reasons: list[Reason]
    masked: set[int]
    further: FollowUp = field(default_factory=FollowUp)


def run_audit(
    ask: Ask,
    sites: Sequence[str],
    features: Features,
    min_count: int,
    overrides: Overrides,
    seeks_leaks: bool = True,
) -> Decision:
    """Query the sites, and choose the reasons and the masks."""
    found = measure(ask, sites, min_count, features.sizes)
    if not found.features:
        return Decision(found, [Reason.TOO_FEW_ROWS] * len(features.sizes), {*overrides.dropped})
    first = screen(found, features.sizes, features.are_bins)
    further = follow_up(ask, found, features, first, seeks_leaks)
    reasons, maskable = _weigh(found, first, further, features.are_bins)
    masked = _choose_masks(found, features, reasons, maskable, overrides)
    return Decision(found, reasons, masked, further)


def is_like_a_cause(support: Support, rows: int) -> bool:
    """Tell whether a feature is independent of the others overall, as a shortcut cannot be.

    Whatever follows from the label is correlated with all else that predicts it.
    """
    shortfall = support.expected - support.correlation
    return support.correlation < support.expected / 2 and shortfall * math.sqrt(rows) > CAUSE_Z


def _weigh(
    found: Measurements, first: Screening, further: FollowUp, is_quantity: bool
) -> tuple[list[Reason], list[Group]]:
    """Return the final reasons, and the groups that might be masked, in order of priority."""
    reasons = list(first.reasons)
    for [index] in first.markers:
        if is_quantity or _may_be_real(found, further, index):
            is_constant = found.features[index].site_share > ONLY_SITE
            reasons[index] = Reason.SITE_CONSTANT if is_constant else Reason.SITE_LEVEL
    disputed = [_without_sources(group, first, further) for group in first.disputed]
    for index in {*sum(first.disputed, ())}.difference(*disputed):
        reasons[index] = Reason.CORROBORATED
    for group, kept in zip(first.disputed, disputed, strict=True):
        if not (_is_confirmed(group, first, further) or _masking_helps(further.support.get(group))):
            for index in kept:
                reasons[index] = Reason.UNCONFIRMED
    related = [group for group in first.related if _is_related_shortcut(group, further)]
    for [index] in related:
        reasons[index] = Reason.SITES_DISAGREE
    for index, curve in further.curves.items():
        if (
            reasons[index] == Reason.NO_SIGNAL
            and curve.predicts
            and not found.features[index].is_local
        ):
            reasons[index] = Reason.CURVED
    for index in further.leaks:
        # What all but fixes a quantity looks like a shortcut wherever sites differ in their noise.
        if is_quantity or reasons[index].verdict != SHORTCUT:
            reasons[index] = Reason.GIVES_AWAY
    return reasons, [*first.markers, *disputed, *related, *first.unverified]


def _without_sources(group: Group, first: Screening, further: FollowUp) -> Group:
    """Leave out a real feature that is only mixed into a shortcut. A copy would add nothing."""
    unique = support.unique if (support := further.support.get(group)) else {}
    copies = (at for at in group if first.reasons[at] == Reason.NEAR_COPY)
    real = [at for at in copies if unique.get(at, 0) > MAX_UNIQUE]
    return tuple(at for at in group if at not in real) or group


def _may_be_real(found: Measurements, further: FollowUp, index: int) -> bool:
    """Tell whether a site marker predicts held-out sites, or behaves as a measurement does."""
    stats, support = found.features[index], further.support.get((index,))
    if stats.marker and stats.marker.generalises:
        return True
    is_related = bool(stats.relatedness and not stats.relatedness.is_unrelated)
    helps = bool(support and support.gains.sum() < -NEGLIGIBLE_LOSS)
    may_matter = bool(stats.marker and stats.marker.may_matter)
    return stats.site_share <= ONLY_SITE and (is_related or helps or may_matter)


def _is_confirmed(group: Group, first: Screening, further: FollowUp) -> bool:
    support = further.support.get(group)
    if max(first.strengths[index] for index in group) < UNVERIFIED_SKILL:
        return False
    if support and (is_like_a_cause(support, further.rows) or _stands_alone(support, further.rows)):
        return False
    tested = [each for index in group if (each := further.invariance.get(index))]
    return not tested or any(each.by_site or each.over_time for each in tested)


def _stands_alone(support: Support, rows: int) -> bool:
    """Tell whether the others are too weak to show that a feature follows from the label."""
    return support.left < LITTLE_LEFT and support.correlation * math.sqrt(rows) < RELATED_Z


def _masking_helps(support: Support | None) -> bool:
    if not (support and len(gains := support.gains)):
        return False
    return bool(gains.sum() > max(MIN_GAIN, HELD_OUT_T * gains.std(ddof=1) * math.sqrt(len(gains))))


def _is_related_shortcut(group: Group, further: FollowUp) -> bool:
    """Ask for much, since real measurements are related too."""
    support, slopes = further.support.get(group), further.invariance.get(group[0])
    if not (support and slopes and slopes.differs_widely) or group[0] in further.leaks:
        return False
    gains = support.gains  # some held-out site must lose far less by masking than the others do
    is_spare = support.left >= MIN_LEFT and len(gains) and gains.max() > min(gains.mean() / 2, 0)
    return bool(is_spare and not is_like_a_cause(support, further.rows))


def _choose_masks(
    found: Measurements,
    features: Features,
    reasons: list[Reason],
    groups: list[Group],
    overrides: Overrides,
) -> set[int]:
    """Return the masked features. Those that cannot be spared get their reason changed."""
    masked, sizes = set(overrides.dropped), features.sizes
    useful = {index for index, reason in enumerate(reasons) if reason.verdict != UNUSED}
    to_close = (SHORTCUT, UNVERIFIED, LEAK) if overrides.mask_unverified else (SHORTCUT,)
    for group in groups:
        to_mask = set(group) - set(overrides.trusted) - masked
        if not to_mask or reasons[group[0]].verdict not in to_close:
            continue
        left = set(range(len(sizes))) - masked - to_mask
        if reasons[group[0]] != Reason.SITE_MARKER:  # which is no use at a new site in any case
            left &= useful
        # Two things that have nothing to do with each other may both be real. Keep the larger.
        is_smaller = sum(sizes[index] for index in left) >= max(sizes[index] for index in to_mask)
        if is_smaller and not (features.are_bins and _leaves_little(found, group)):
            masked |= to_mask
        else:
            for index in to_mask:
                if reasons[index].verdict != LEAK:
                    reasons[index] = Reason.INDISPENSABLE
    return masked


def _leaves_little(found: Measurements, group: Group) -> bool:
    """Tell whether little skill is left without the group.

    The one main cause of a quantity looks like a shortcut wherever sites differ in their noise.
    """
    skill = found.accuracy - 1 / found.classes
    return (found.features[group[0]].cost or 0) > (1 - MIN_SKILL_LEFT) * skill
