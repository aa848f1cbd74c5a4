"""From figures to verdicts, and from verdicts and the user's wishes to masks."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain

from fedgen_app.audit.features import UNBOUNDED
from fedgen_app.audit.isolation import Group
from fedgen_app.audit.measure import Figures, Measurements

FALSE_ALARMS = 0.015  # the most chance of any, in a run whose features are the same everywhere
# That chance is needed only where the rows can just show so large a spread. With more rows, nearly
# all of it can be saved at no cost, down to this share.
TELLING_SPREAD, LEAST_ALLOWANCE = 0.042, 0.02
ALLOWANCE_OF_THE_WEAKER = 0.2  # real features of middling strength often differ a little
# How far a feature alone gets from guessing to always being right, for it to be called
STRONG_FOR_A_SHORTCUT = 0.3
STRONG_FOR_A_DOUBT = 0.5
DOMINANT = 0.65
WHOLLY_APART_BELOW = 0.015
FEWEST_ROWS = 100
NEGLIGIBLE_COST = 0.01


class Reason(StrEnum):
    SITES_DISAGREE = "sites-disagree"
    DRIFTS = "drifts"
    SITE_MARKER = "site-marker"
    NEAR_COPY = "near-copy"
    NO_EVIDENCE = "no-evidence"
    INDISPENSABLE = "indispensable"
    TOO_FEW_ROWS = "too-few-rows"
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
    UNVERIFIED: (Reason.NO_EVIDENCE, Reason.INDISPENSABLE, Reason.TOO_FEW_ROWS),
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


def decide_verdicts(found: Measurements, sizes: Sequence[float], wishes: Overrides) -> Decision:
    """`sizes` tell how many measurements each feature counts as."""
    masked = set(wishes.dropped)
    if not found.features:
        return Decision([Reason.TOO_FEW_ROWS] * len(sizes), masked)
    reasons, suspects = _reasons(found, sizes)
    useful = {index for index, reason in enumerate(reasons) if reason.verdict != UNUSED}
    for group in suspects:
        closing = set(group) - set(wishes.trusted) - masked
        if not closing or not (reasons[group[0]].verdict == SHORTCUT or wishes.mask_unverified):
            continue
        left = set(range(len(sizes))) - masked - closing
        if reasons[group[0]] != Reason.SITE_MARKER:  # which is no use at a new site in any case
            left &= useful
        # Two things that have nothing to do with each other may both be real. Keep the larger.
        if sum(sizes[index] for index in left) >= max(sizes[index] for index in closing):
            masked |= closing
        else:
            for index in closing:
                reasons[index] = Reason.INDISPENSABLE
    return Decision(reasons, masked)


def _reasons(found: Measurements, sizes: Sequence[float]) -> tuple[list[Reason], list[Group]]:
    """Also the groups that might be masked, the most deserving first."""
    features = found.features
    reasons = [_plain_reason(each, size) for each, size in zip(features, sizes, strict=True)]
    if 0 < found.balanced_rows < FEWEST_ROWS:  # then a strong feature may well look weak
        faint = (Reason.WEAK, Reason.NO_SIGNAL)
        reasons = [Reason.TOO_FEW_ROWS if each in faint else each for each in reasons]
    strengths = [_strength(each, found.classes) for each in features]
    markers = [(index,) for index, each in enumerate(reasons) if each == Reason.SITE_MARKER]
    groups = [
        group
        for group in dict.fromkeys(each.standing.group for each in features if each.standing)
        if any(_is_suspect(features[index], strengths[index]) for index in group)
        and all(sizes[index] < UNBOUNDED and (index,) not in markers for index in group)
    ]
    groups.sort(key=lambda group: (sum(sizes[at] for at in group), -strengths[group[0]]))

    def chance(group: Group) -> float:
        return len(group) * min(
            _proof(features[index])[0] / _allowance(features[index], strengths[index])
            for index in group
        )

    proven = []
    for place, group in enumerate(sorted(groups, key=chance)):  # Holm's procedure
        if chance(group) * (len(groups) - place) >= FALSE_ALARMS:
            break
        proven.append(group)
        for index in group:
            own, proof = _proof(features[index])
            reasons[index] = proof if own < FALSE_ALARMS else Reason.NEAR_COPY
    doubted = [
        group
        for group in groups
        if group not in proven and max(strengths[index] for index in group) >= STRONG_FOR_A_DOUBT
    ]
    for index in chain(*doubted):
        reasons[index] = Reason.NO_EVIDENCE
    return reasons, [*markers, *sorted(proven, key=groups.index), *doubted]


def _is_suspect(figures: Figures, strength: float) -> bool:
    """The weaker a feature, the more wholly it must stand apart."""
    standing, found = figures.standing, figures.disagreement
    if not (standing and found):
        return False
    apart = standing.apart if strength >= DOMINANT else standing.foretold < WHOLLY_APART_BELOW
    # One that is reversed at some sites is weak on average, and strong at each.
    typical = math.hypot(strength, 2 * max(found.site_spread, found.time_spread))
    return apart and (typical >= DOMINANT or min(typical, 2 * strength) >= STRONG_FOR_A_SHORTCUT)


def _plain_reason(figures: Figures, size: float) -> Reason:
    if size == UNBOUNDED:
        return Reason.COMPOSITE
    if figures.constant:
        return Reason.CONSTANT
    if figures.marker:
        return Reason.SITE_MARKER
    if not figures.informative and (figures.cost or 0) < NEGLIGIBLE_COST:
        return Reason.NO_SIGNAL
    if figures.standing and figures.standing.foretold >= WHOLLY_APART_BELOW:
        return Reason.CORROBORATED
    return Reason.OUTRANKED if figures.informative and not figures.standing else Reason.WEAK


def _strength(figures: Figures, classes: int) -> float:
    found = figures.disagreement
    rate = min(found.strength, found.inner_strength) if found else 0
    above_guessing = (rate - 1 / classes) / (1 - 1 / classes)
    if figures.standing and figures.standing.by_latest:
        return above_guessing
    if classes == 2:  # a skewed number parts them better than one cut through the middle does
        return max(above_guessing, math.erf(found.clarity / math.sqrt(8)) if found else 0)
    # A number may put many classes in order, and yet seldom pick the very one.
    return max(above_guessing, figures.explained)


def _allowance(figures: Figures, strength: float) -> float:
    """The share of `FALSE_ALARMS` that a feature's test may use."""
    detectable = figures.disagreement.detectable if figures.disagreement else math.inf
    allowance = max(min(detectable / TELLING_SPREAD, 1) ** 6, LEAST_ALLOWANCE)
    return allowance if strength >= DOMINANT else allowance * ALLOWANCE_OF_THE_WEAKER


def _proof(figures: Figures) -> tuple[float, Reason]:
    """The better evidence of disagreement: its chance, and its kind."""
    found = figures.disagreement
    if found and found.time_chance < found.site_chance:
        return found.time_chance, Reason.DRIFTS
    return found.site_chance if found else 1, Reason.SITES_DISAGREE
