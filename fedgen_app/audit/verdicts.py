"""Turn statistics into verdicts, and verdicts and the user's overrides into masks."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain

from fedgen_app.audit.features import UNBOUNDED
from fedgen_app.audit.measure import FeatureStats, Measurements
from fedgen_app.audit.relatedness import UNRELATED_BELOW, Group

ALPHA = 0.015  # the family-wise error rate, in a run whose features are the same everywhere
# All of it is needed only where the rows can just detect so large a spread. With more rows, it
# shrinks at no cost in power, down to this share.
TARGET_SPREAD, MIN_ALPHA_SHARE = 0.042, 0.02
WEAK_ALPHA_SHARE = 0.2  # real features of middling skill often differ a little
SHORTCUT_SKILL, UNVERIFIED_SKILL, HIGH_SKILL = 0.3, 0.5, 0.65  # limits on the skill score
STRICTLY_UNRELATED_BELOW = 0.015
MIN_ROWS = 100
NEGLIGIBLE_COST, MIN_SKILL_LEFT = 0.01, 0.12


class Reason(StrEnum):
    SITES_DISAGREE = "sites-disagree"
    DRIFTS = "drifts"
    SITE_MARKER = "site-marker"
    NEAR_COPY = "near-copy"
    NO_EVIDENCE = "no-evidence"
    INDISPENSABLE = "indispensable"
    TOO_FEW_ROWS = "too-few-rows"
    SITE_LEVEL = "site-level"
    CORROBORATED = "corroborated"
    COMPOSITE = "composite"
    WEAK = "weak"
    OUTRANKED = "outranked"
    NO_SIGNAL = "no-signal"
    CONSTANT = "constant"

    @property
    def verdict(self) -> str:
        return next(verdict for verdict, reasons in VERDICTS.items() if self in reasons)


SHORTCUT, UNVERIFIED, ORDINARY, UNUSED = "shortcut", "unverified", "ordinary", "unused"
VERDICTS = {
    SHORTCUT: (Reason.SITES_DISAGREE, Reason.DRIFTS, Reason.SITE_MARKER, Reason.NEAR_COPY),
    UNVERIFIED: (Reason.NO_EVIDENCE, Reason.INDISPENSABLE, Reason.TOO_FEW_ROWS, Reason.SITE_LEVEL),
    ORDINARY: (Reason.CORROBORATED, Reason.COMPOSITE, Reason.WEAK, Reason.OUTRANKED),
    UNUSED: (Reason.NO_SIGNAL, Reason.CONSTANT),
}


@dataclass(frozen=True)
class Overrides:
    trusted: Collection[int] = ()
    dropped: Collection[int] = ()
    mask_unverified: bool = False


@dataclass(frozen=True)
class Decision:
    reasons: list[Reason]
    masked: set[int]


def decide_verdicts(
    found: Measurements, sizes: Sequence[float], overrides: Overrides, is_quantity: bool = False
) -> Decision:
    """Choose reasons and masks. `sizes` give how many measurements each feature counts as."""
    masked = set(overrides.dropped)
    if not found.features:
        return Decision([Reason.TOO_FEW_ROWS] * len(sizes), masked)
    reasons, suspects = _reasons(found, sizes)
    if is_quantity:  # whose level often does follow from what a site is like
        reasons = [Reason.SITE_LEVEL if each == Reason.SITE_MARKER else each for each in reasons]
    useful = {index for index, reason in enumerate(reasons) if reason.verdict != UNUSED}
    for group in suspects:
        to_mask = set(group) - set(overrides.trusted) - masked
        if not to_mask or not (reasons[group[0]].verdict == SHORTCUT or overrides.mask_unverified):
            continue
        left = set(range(len(sizes))) - masked - to_mask
        if reasons[group[0]] != Reason.SITE_MARKER:  # which is no use at a new site in any case
            left &= useful
        # Two things that have nothing to do with each other may both be real. Keep the larger.
        is_smaller = sum(sizes[index] for index in left) >= max(sizes[index] for index in to_mask)
        if is_smaller and not (is_quantity and _leaves_little(found, group)):
            masked |= to_mask
        else:
            for index in to_mask:
                reasons[index] = Reason.INDISPENSABLE
    return Decision(reasons, masked)


def _leaves_little(found: Measurements, group: Group) -> bool:
    """Tell whether little skill is left without the group.

    The one main cause of a quantity looks like a shortcut wherever sites differ in their noise.
    """
    skill = found.accuracy - 1 / found.classes
    return (found.features[group[0]].cost or 0) > (1 - MIN_SKILL_LEFT) * skill


def _reasons(found: Measurements, sizes: Sequence[float]) -> tuple[list[Reason], list[Group]]:
    """Return each feature's reason, and the groups that might be masked, in order of priority."""
    features = found.features
    reasons = [_default_reason(each, size) for each, size in zip(features, sizes, strict=True)]
    if 0 < found.balanced_rows < MIN_ROWS:  # then a strong feature may well look weak
        weak = (Reason.WEAK, Reason.NO_SIGNAL)
        reasons = [Reason.TOO_FEW_ROWS if each in weak else each for each in reasons]
    skills = [_skill(each, found.classes) for each in features]
    markers = [(index,) for index, each in enumerate(reasons) if each == Reason.SITE_MARKER]
    groups = [
        group
        for group in dict.fromkeys(each.relatedness.group for each in features if each.relatedness)
        if any(_is_suspect(features[index], skills[index]) for index in group)
        and all(sizes[index] < UNBOUNDED and (index,) not in markers for index in group)
    ]
    groups.sort(key=lambda group: (sum(sizes[at] for at in group), -skills[group[0]]))

    def adjusted_p(group: Group) -> float:
        members = [(features[index], skills[index]) for index in group]
        return len(group) * min(_evidence(f)[0] / _alpha_share(f, skill) for f, skill in members)

    significant = []
    for rank, group in enumerate(sorted(groups, key=adjusted_p)):  # Holm's procedure
        if adjusted_p(group) * (len(groups) - rank) >= ALPHA:
            break
        significant.append(group)
        for index in group:
            p_value, reason = _evidence(features[index])
            reasons[index] = reason if p_value < ALPHA else Reason.NEAR_COPY
    rest = (group for group in groups if group not in significant)
    unverified = [group for group in rest if max(skills[at] for at in group) >= UNVERIFIED_SKILL]
    for index in chain(*unverified):
        reasons[index] = Reason.NO_EVIDENCE
    return reasons, [*markers, *sorted(significant, key=groups.index), *unverified]


def _is_suspect(stats: FeatureStats, skill: float) -> bool:
    """Flag a good predictor that is unrelated to the others, by a stricter limit if weaker."""
    relatedness, found = stats.relatedness, stats.disagreement
    if not (relatedness and found):
        return False
    limit = UNRELATED_BELOW if skill >= HIGH_SKILL else STRICTLY_UNRELATED_BELOW
    # One that is reversed at some sites is weak on average, and strong at each.
    typical = math.hypot(skill, 2 * max(found.site_spread, found.time_spread))
    is_strong = typical >= HIGH_SKILL or min(typical, 2 * skill) >= SHORTCUT_SKILL
    return is_strong and relatedness.within_class_r2 < limit


def _default_reason(stats: FeatureStats, size: float) -> Reason:
    if size == UNBOUNDED:
        return Reason.COMPOSITE
    if stats.constant:
        return Reason.CONSTANT
    if stats.marker:
        return Reason.SITE_MARKER
    if not stats.informative and (stats.cost or 0) < NEGLIGIBLE_COST:
        return Reason.NO_SIGNAL
    if stats.relatedness and stats.relatedness.within_class_r2 >= STRICTLY_UNRELATED_BELOW:
        return Reason.CORROBORATED
    return Reason.OUTRANKED if stats.informative and not stats.relatedness else Reason.WEAK


def _skill(stats: FeatureStats, classes: int) -> float:
    """Return the feature's skill score, from 0 at the baseline to 1 if it is always right."""
    found = stats.disagreement
    rate = min(found.accuracy, found.within_site_accuracy) if found else 0
    skill = (rate - 1 / classes) / (1 - 1 / classes)
    if stats.relatedness and stats.relatedness.by_latest:
        return skill
    if classes == 2:  # a skewed number separates them better than one cut through the middle does
        return max(skill, math.erf(found.d_prime / math.sqrt(8)) if found else 0)
    # A number may put many classes in order, and yet seldom predict the exact one.
    return max(skill, stats.explained)


def _alpha_share(stats: FeatureStats, skill: float) -> float:
    """Return the share of `ALPHA` that a feature's test may use."""
    detectable = stats.disagreement.detectable if stats.disagreement else math.inf
    share = max(min(detectable / TARGET_SPREAD, 1) ** 6, MIN_ALPHA_SHARE)
    return share if skill >= HIGH_SKILL else share * WEAK_ALPHA_SHARE


def _evidence(stats: FeatureStats) -> tuple[float, Reason]:
    """Return the smaller p-value of disagreement, and its kind."""
    found = stats.disagreement
    if found and found.time_p_value < found.site_p_value:
        return found.time_p_value, Reason.DRIFTS
    return found.site_p_value if found else 1, Reason.SITES_DISAGREE
