"""Each feature's verdict, with its evidence in figures and in plain words."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedgen_app.audit.disagreement import LEAST_HIT_SPREAD, Disagreement
from fedgen_app.audit.measure import Figures, Measurements
from fedgen_app.audit.verdicts import FALSE_ALARMS, VERDICTS, Decision, Overrides, Reason
from fedgen_app.common.formatting import join_limited

SITES_NAMED = 6
WHY = {
    Reason.SITES_DISAGREE: "It is strong, stands apart, and sites disagree about it.",
    Reason.DRIFTS: "It is strong, stands apart, and its strength changes over time.",
    Reason.SITE_MARKER: "It marks the site: it predicts the label between sites, not within them.",
    Reason.NEAR_COPY: "It is a near-copy of a shortcut.",
    Reason.NO_EVIDENCE: (
        "It is strong and stands apart, and these rows cannot tell a shortcut from a cause."
    ),
    Reason.INDISPENSABLE: (
        "It may be a shortcut, but too little else predicts the label to do without it."
    ),
    Reason.TOO_FEW_ROWS: "Too few rows could take part to judge it, so only fedgen.drop masks it.",
    Reason.CORROBORATED: "It is related to other features, as real measurements are.",
    Reason.COMPOSITE: "It is many measurements under one name, and the audit does not look inside.",
    Reason.WEAK: "Within a site, and by itself, it is too weak to be suspected.",
    Reason.OUTRANKED: "So many features are stronger that it was not examined closely.",
    Reason.NO_SIGNAL: "It shows no relation to the label by itself. A network may still use it.",
    Reason.CONSTANT: "It is the same in all, or nearly all, rows.",
}


def build_report(
    found: Measurements, ruling: Decision, names: Sequence[str], wishes: Overrides
) -> dict[str, Any]:
    """The contents of `audit.json`. Features come by verdict, and then the strongest first."""
    entries = {}
    for index, (name, reason) in enumerate(zip(names, ruling.reasons, strict=True)):
        figures = found.features[index] if found.features else Figures(False, False, None)
        standing = figures.standing
        copies = [names[other] for other in standing.group if other != index] if standing else []
        wish = "drop" if index in wishes.dropped else "trust" if index in wishes.trusted else None
        entries[name] = {
            "verdict": reason.verdict,
            "reason": reason.value,
            "masked": index in ruling.masked,
            "named_in": wish,
            **_numbers(figures.disagreement, found.sites),
            "foretold": standing and standing.foretold,
            "near_copies": copies,
            "cost": figures.cost,
            "evidence": [WHY[reason], *_sentences(figures, found, reason, copies)],
        }

    def rank(name: str) -> tuple[int, float]:
        return list(VERDICTS).index(entries[name]["verdict"]), -(entries[name]["strength"] or 0)

    return {
        "sites": found.sites,
        "rows": found.rows,
        "guessing": 1 / found.classes if found.classes else None,
        "features": {name: entries[name] for name in sorted(entries, key=rank)},
    }


def _numbers(found: Disagreement | None, sites: list[str]) -> dict[str, Any]:
    blocks = dict(zip(sites, found.by_block, strict=True)) if found else {}
    return {
        "strength": found and found.strength,
        "by_site": dict(zip(sites, found.by_site.tolist(), strict=True)) if found else {},
        "site_errors": dict(zip(sites, found.site_errors.tolist(), strict=True)) if found else {},
        "over_time": {name: each.tolist() for name, each in blocks.items() if len(each) > 1},
        "site_spread": found and found.site_spread,
        "time_spread": found and found.time_spread,
        "site_p": found and found.site_chance,
        "time_p": found and found.time_chance,
    }


def _sentences(
    figures: Figures, found: Measurements, reason: Reason, copies: list[str]
) -> Iterator[str]:
    if marker := figures.marker:
        yield (
            f"It goes {marker.site_share:.0%} with the site, and a class's share "
            f"differs by {_points(marker.label_shift)} between the sites that it tells apart."
        )
    elif rates := figures.disagreement:
        by_latest = figures.standing and figures.standing.by_latest
        subject = "Its latest reading alone" if by_latest else "Alone it"
        yield (
            f"{subject} picks the right class in {rates.strength:.0%} of rows, "
            f"where guessing gets {1 / found.classes:.0%}."
        )
        yield from _by_site(rates, found.sites, reason)
        yield from _over_time(rates, found.sites)
    if copies:
        yield f"It is judged together with its near-copies: {join_limited(copies, SITES_NAMED)}."
    if (standing := figures.standing) and not figures.marker:
        yield f"Other features foretell {standing.foretold:.0%} of its variation within a class."
    if figures.cost is not None:
        yield (
            f"Masking {'them' if copies else 'it'} takes a linear model's balanced accuracy at "
            f"the training sites from {found.accuracy:.1%} to {found.accuracy - figures.cost:.1%}."
        )


def _by_site(rates: Disagreement, sites: list[str], reason: Reason) -> Iterator[str]:
    if len(sites) < 2:
        yield "There is no second site to compare with."
        return
    if rates.site_chance < FALSE_ALARMS:
        unsure = ", which is too little to be sure" * (reason == Reason.NO_EVIDENCE)
        yield f"Sites differ {_by(rates.site_spread)} ({_p(rates.site_chance)}){unsure}."
    elif rates.excused:
        yield (
            "Its strength differs, but as that of a real feature does with missing values, another "
            "unit or a wider range."
        )
    elif reason == Reason.NO_EVIDENCE and np.isfinite(rates.detectable):
        yield (
            "Sites do not clearly differ. With these rows, a spread below "
            f"{_points(rates.detectable)} could go unseen."
        )
    else:
        yield "Sites do not clearly differ."


def _over_time(rates: Disagreement, sites: list[str]) -> Iterator[str]:
    if rates.time_chance < FALSE_ALARMS:
        widest = int(np.argmax([np.ptp(each) for each in rates.by_block]))
        course = ", ".join(f"{rate:.0%}" for rate in rates.by_block[widest])
        yield (
            f"Over time it varies {_by(rates.time_spread)} "
            f"({_p(rates.time_chance)}), most at {sites[widest]}: {course}."
        )
    elif not rates.excused and any(len(each) > 1 for each in rates.by_block):
        yield "It does not clearly change over time."


def _by(spread: float) -> str:
    """Slopes can differ where hit rates do not."""
    if spread < LEAST_HIT_SPREAD:
        return "in how steeply the odds of a class rise with it"
    return f"by {_points(spread)} beyond chance"


def _points(share: float) -> str:
    return f"{100 * share:.1f} points"


def _p(chance: float) -> str:
    return "p < 0.0001" if chance < 1e-4 else f"p = {chance:.2g}"
