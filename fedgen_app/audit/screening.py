"""Screen the features by their linear statistics, for the suspects that need a closer look."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from fedgen_app.audit.features import SCALAR, UNBOUNDED
from fedgen_app.audit.measure import FeatureStats, Measurements
from fedgen_app.audit.reasons import Reason
from fedgen_app.audit.relatedness import UNRELATED_BELOW, Group

ALPHA = 0.015  # the family-wise error rate, in a run whose features are the same everywhere
# All of it is needed only where the rows can just detect so large a spread. With more rows, it
# shrinks at no cost in power, down to this share.
TARGET_SPREAD, MIN_ALPHA_SHARE = 0.042, 0.02
WEAK_ALPHA_SHARE = 0.2  # real features of middling skill often differ a little
SHORTCUT_SKILL, UNVERIFIED_SKILL, HIGH_SKILL = 0.3, 0.5, 0.65  # limits on the skill score
STRICTLY_UNRELATED_BELOW = 0.015
MIN_ROWS = 100
NEGLIGIBLE_COST = 0.01
MILDLY_RELATED_BELOW, WIDE_SPREAD, WIDE_ALPHA = 0.5, 0.04, 1e-4


@dataclass(frozen=True)
class Screening:
    reasons: list[Reason]
    strengths: list[float]  # each feature's skill score at a typical site
    markers: list[Group]
    disputed: list[Group]  # unrelated to the others, with accuracies that differ significantly
    related: list[Group]  # mildly related to the others, with accuracies that differ widely
    unverified: list[Group]


def screen(found: Measurements, sizes: Sequence[float], is_quantity: bool) -> Screening:
    """Screen the features. `sizes` give how many measurements each counts as."""
    features = found.features
    reasons = [_default_reason(each, size) for each, size in zip(features, sizes, strict=True)]
    if 0 < found.balanced_rows < MIN_ROWS:  # then a strong feature may well look weak
        weak = (Reason.WEAK, Reason.NO_SIGNAL)
        reasons = [Reason.TOO_FEW_ROWS if each in weak else each for each in reasons]
    skills = [_skill(each, found.classes) for each in features]
    markers: list[Group] = [
        (index,) for index, each in enumerate(reasons) if each == Reason.SITE_MARKER
    ]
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
    others = sorted(set(range(len(features))).difference(*markers, *groups))
    related: list[Group] = [
        (at,) for at in others if sizes[at] == SCALAR and _differs_widely(features[at], skills[at])
    ]
    # Hit rates in a quantity's quartiles swing with a site's level, which is no reversal.
    strengths = skills if is_quantity else list(map(_typical_skill, features, skills))
    if found.classes > 2:  # a flag's skill score is its correlation with two classes
        strengths = [
            max(e, math.sqrt(f.explained)) for e, f in zip(strengths, features, strict=True)
        ]
    disputed = sorted(significant, key=groups.index)
    return Screening(reasons, strengths, markers, disputed, related, unverified)


def _differs_widely(stats: FeatureStats, skill: float) -> bool:
    relatedness, found = stats.relatedness, stats.disagreement
    if not (relatedness and found and relatedness.within_class_r2 < MILDLY_RELATED_BELOW):
        return False
    is_wide = found.site_spread >= WIDE_SPREAD and found.site_p_value < WIDE_ALPHA
    return is_wide and _typical_skill(stats, skill) >= HIGH_SKILL


def _typical_skill(stats: FeatureStats, skill: float) -> float:
    """Allow for a feature that is reversed at some sites: weak on average, and strong at each."""
    found = stats.disagreement
    return math.hypot(skill, 2 * max(found.site_spread, found.time_spread)) if found else skill


def _is_suspect(stats: FeatureStats, skill: float) -> bool:
    """Flag a good predictor that is unrelated to the others, by a stricter limit if weaker."""
    relatedness, found = stats.relatedness, stats.disagreement
    if not (relatedness and found):
        return False
    limit = UNRELATED_BELOW if skill >= HIGH_SKILL else STRICTLY_UNRELATED_BELOW
    typical = _typical_skill(stats, skill)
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
