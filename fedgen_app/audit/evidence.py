"""Report each feature's verdict, with its evidence as statistics and as sentences."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedgen_app.audit.binning import EMPTY
from fedgen_app.audit.disagreement import MIN_HIT_SPREAD, Disagreement
from fedgen_app.audit.features import Features
from fedgen_app.audit.follow_up import FollowUp, Support
from fedgen_app.audit.leaks import Leak, LeakKind
from fedgen_app.audit.measure import FeatureStats, Measurements
from fedgen_app.audit.reasons import VERDICTS, Reason
from fedgen_app.audit.reference import reference_of
from fedgen_app.audit.screening import ALPHA
from fedgen_app.audit.verdicts import Decision, Overrides, is_like_a_cause
from fedgen_app.common.formatting import join_limited

SITES_NAMED = 6
_SUSPECT = "It predicts well, is unrelated to other features within a class, and"
WHY = {
    Reason.GIVES_AWAY: "It gives the answer away, so it may be known only after the outcome.",
    Reason.SITES_DISAGREE: f"{_SUSPECT} sites disagree about it.",
    Reason.DRIFTS: f"{_SUSPECT} its accuracy changes over time.",
    Reason.SITE_MARKER: "It marks the site: it predicts the label between sites, not within them.",
    Reason.NEAR_COPY: "It is a near-copy of a shortcut.",
    Reason.NO_EVIDENCE: f"{_SUSPECT} these rows cannot tell a shortcut from a cause.",
    Reason.UNCONFIRMED: "Its accuracy differs, but that is weak evidence, and masking would cost.",
    Reason.SITE_CONSTANT: "It is constant within each site, so a model can memorise sites by it.",
    Reason.CURVED: "It predicts the label only along a curve, and was not compared between sites.",
    Reason.INDISPENSABLE: "It may be a shortcut, but too little else predicts the label.",
    Reason.TOO_FEW_ROWS: "Too few rows could take part to judge it, so only fedgen.drop masks it.",
    Reason.SITE_LEVEL: "It predicts the label between sites, not within them, and may be a cause.",
    Reason.CORROBORATED: "It is related to other features, as real measurements are.",
    Reason.COMPOSITE: "It is many measurements under one name, so it is never masked as a whole.",
    Reason.WEAK: "Within a site, and by itself, it is too weak to be suspected.",
    Reason.OUTRANKED: "So many features predict better that it was not examined closely.",
    Reason.NO_SIGNAL: "It shows no relation to the label by itself. A network may still use it.",
    Reason.CONSTANT: "It is the same in all, or nearly all, rows.",
}


RELATED_SHORTCUT = "It predicts well, and sites disagree widely about it, but not about the others."
HOW = {
    LeakKind.ALONE: "Alone it reaches {score}",
    LeakKind.EMPTY: "Whether it is empty all but settles the label: alone it reaches {score}",
    LeakKind.PARTLY: "Some of its values settle the label, in {share:.0%} of one class's rows",
    LeakKind.TOGETHER: "With {partners} it reaches {score}",
}


def build_report(decision: Decision, features: Features, overrides: Overrides) -> dict[str, Any]:
    """Return the contents of `audit.json`, with features by verdict and then by accuracy."""
    found, further, names, entries = decision.found, decision.further, features.names, {}
    for index, (name, reason) in enumerate(zip(names, decision.reasons, strict=True)):
        stats = found.features[index] if found.features else FeatureStats()
        relatedness = stats.relatedness
        group = relatedness.group if relatedness else ()
        copies = [names[other] for other in group if other != index]
        support = further.support.get(group) or further.support.get((index,))
        leak = further.leaks.get(index) if reason == Reason.GIVES_AWAY else None
        why = [WHY[reason], *([_how(leak, index, features)] if leak else [])]
        if reason == Reason.SITES_DISAGREE and relatedness and not relatedness.is_unrelated:
            why = [RELATED_SHORTCUT]
        if not leak:  # of which linear statistics say little
            why += _sentences(stats, found, reason, copies)
            why += _further(support, further.rows) if support else ()
        named_in = "trust" if index in overrides.trusted else None
        entries[name] = {
            "verdict": reason.verdict,
            "reason": reason.value,
            "masked": index in decision.masked,
            "named_in": "drop" if index in overrides.dropped else named_in,
            **_disagreement(stats.disagreement, found.sites),
            "foretold": relatedness and relatedness.within_class_r2,
            "near_copies": copies,
            "cost": stats.cost,
            "leak": leak and _describe_leak(leak, index, further, names),
            "tokens": [],
            "reference": reference_of(decision, index, support, features.classes),
            "evidence": why,
        }

    def rank(name: str) -> tuple[int, float]:
        return list(VERDICTS).index(entries[name]["verdict"]), -(entries[name]["strength"] or 0)

    return {
        "sites": found.sites,
        "rows": found.rows,
        "guessing": 1 / found.classes if found.classes else None,
        "features": {name: entries[name] for name in sorted(entries, key=rank)},
    }


def _describe_leak(
    leak: Leak, index: int, further: FollowUp, names: Sequence[str]
) -> dict[str, Any]:
    counts = further.curves[index].counts if index in further.curves else np.zeros(1)
    empty = float(counts[EMPTY].sum() / max(counts.sum(), 1))
    return {"way": leak.kind.value, "with": _partners(leak, index, names), "empty": empty}


def _partners(leak: Leak, index: int, names: Sequence[str]) -> list[str]:
    return [names[other] for other in leak.group if other != index]


def _how(leak: Leak, index: int, features: Features) -> str:
    metric = "an R²" if features.are_bins else "an AUC"
    partners = ", ".join(_partners(leak, index, features.names))
    score = f"{metric} of {leak.score:.3f}"
    how = HOW[leak.kind].format(score=score, share=leak.score, partners=partners)
    return f"{how}. A simple model of the other features has {metric} of {leak.rest:.3f}."


def _further(support: Support, rows: int) -> Iterator[str]:
    if is_like_a_cause(support, rows):
        yield "Over all rows it is independent of the other features, as a cause can be."
    if len(support.gains):
        change = f"{'raises' if support.gains.sum() > 0 else 'lowers'} a simple model's R²"
        yield f"At held-out training sites, masking {change} by {abs(support.gains.sum()):.3f}."


def _disagreement(found: Disagreement | None, sites: list[str]) -> dict[str, Any]:
    blocks = dict(zip(sites, found.by_block, strict=True)) if found else {}
    return {
        "strength": found and found.accuracy,
        "by_site": dict(zip(sites, found.by_site.tolist(), strict=True)) if found else {},
        "site_errors": dict(zip(sites, found.site_errors.tolist(), strict=True)) if found else {},
        "over_time": {name: each.tolist() for name, each in blocks.items() if len(each) > 1},
        "site_spread": found and found.site_spread,
        "time_spread": found and found.time_spread,
        "site_p": found and found.site_p_value,
        "time_p": found and found.time_p_value,
    }


def _sentences(
    stats: FeatureStats, found: Measurements, reason: Reason, copies: list[str]
) -> Iterator[str]:
    relatedness = stats.relatedness
    if marker := stats.marker:
        yield (
            f"The site explains {marker.site_share:.0%} of it, and a class's share "
            f"differs by {_points(marker.label_shift)} between the sites that it distinguishes."
        )
    elif rates := stats.disagreement:
        basis = " on its latest reading" if relatedness and relatedness.by_latest else ""
        yield (
            f"Its single-feature balanced accuracy{basis} is {rates.accuracy:.0%}, "
            f"against a majority-class baseline of {1 / found.classes:.0%}."
        )
        yield from _by_site(rates, found.sites, reason)
        yield from _over_time(rates, found.sites)
    if copies:
        yield f"It is judged together with its near-copies: {join_limited(copies, SITES_NAMED)}."
    if relatedness and not stats.marker:
        explained = relatedness.within_class_r2
        yield f"Other features explain {explained:.0%} of its within-class variance."
    if stats.cost is not None:
        yield (
            f"Masking {'them' if copies else 'it'} takes a linear model's balanced accuracy at "
            f"the training sites from {found.accuracy:.1%} to {found.accuracy - stats.cost:.1%}."
        )


def _by_site(rates: Disagreement, sites: list[str], reason: Reason) -> Iterator[str]:
    if len(sites) < 2:
        yield "There is no second site to compare with."
    elif rates.site_p_value < ALPHA:
        caveat = ", which is too little to be sure" if reason == Reason.NO_EVIDENCE else ""
        yield f"Sites differ {_by(rates.site_spread)} ({_format_p(rates.site_p_value)}){caveat}."
    elif rates.is_benign:
        yield "Its accuracy differs, but missing values, another unit or a wider range explain it."
    elif reason == Reason.NO_EVIDENCE and np.isfinite(rates.detectable):
        spread = _points(rates.detectable)
        yield f"Sites do not differ significantly, but a spread below {spread} could go undetected."
    else:
        yield "Sites do not differ significantly."


def _over_time(rates: Disagreement, sites: list[str]) -> Iterator[str]:
    if rates.time_p_value < ALPHA:
        widest = int(np.argmax([np.ptp(each) for each in rates.by_block]))
        series = ", ".join(f"{rate:.0%}" for rate in rates.by_block[widest])
        change = f"{_by(rates.time_spread)} ({_format_p(rates.time_p_value)})"
        yield f"Over time it varies {change}, most at {sites[widest]}: {series}."
    elif not rates.is_benign and any(len(each) > 1 for each in rates.by_block):
        yield "It does not change significantly over time."


def _by(spread: float) -> str:
    """Describe a significant difference. Slopes can differ where hit rates do not."""
    if spread < MIN_HIT_SPREAD:
        return "in how steeply the odds of a class rise with it"
    return f"by {_points(spread)}, net of sampling error"


def _points(share: float) -> str:
    return f"{100 * share:.1f} points"


def _format_p(p_value: float) -> str:
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"
