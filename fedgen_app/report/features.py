"""The evidence on each doubtful feature, and the masks over the rounds."""

from typing import Any

import numpy as np
from markupsafe import Markup

from fedgen_app.audit.verdicts import SHORTCUT, UNVERIFIED, Reason
from fedgen_app.common.formatting import pluralize
from fedgen_app.report.axes import Axis
from fedgen_app.report.markup import (
    Content,
    aside,
    badge,
    cards,
    figure,
    folded,
    named,
    paragraph,
    percent,
    table,
)
from fedgen_app.report.plots import Plot
from fedgen_app.report.rows import Estimate, by_site, scale_for, strips
from fedgen_app.report.stored import Record, StoredRun
from fedgen_app.results.scores import SUPPRESSED_BELOW

CARDS_SHOWN, MOST_CARDS = 4, 60
DRIFTS_SHOWN = 5  # sites
MASKS_SHOWN = 15
ERRORS_IN_A_BAR = 1.96
# From the palest: the least share of a feature that gets through, and what to call that.
SHADES = {0.95: "Open", 0.65: "", 0.35: "Half open", SUPPRESSED_BELOW: "", 0: "Masked"}
STRENGTH = (
    "A feature's strength is how often it alone picks the right class, with every class counted "
    "alike. A true cause is about equally strong at every site, so its bars overlap. A shortcut's "
    "often do not."
)


def evidence_section(run: StoredRun) -> Content:
    if not run.audited:
        return None
    doubtful = [
        (name, each)
        for name, each in run.audited.items()
        if each["verdict"] in (SHORTCUT, UNVERIFIED) and each["by_site"]
    ]
    drawn = [_card(name, each) for name, each in doubtful[:MOST_CARDS]]
    rest = drawn[CARDS_SHOWN:]
    sites = pluralize(len(run.audit["sites"]), "training site")
    guessing = f" Guessing gets {run.audit['guessing']:.0%}." if run.audit["guessing"] else ""
    return [
        paragraph(
            f"The audit compared {pluralize(run.audit['rows'], run.noun)} at {sites}. ",
            STRENGTH,
            guessing,
        ),
        cards(drawn[:CARDS_SHOWN]) if drawn else aside("No doubtful feature was measured by site."),
        rest and folded(f"{len(rest)} more, of {len(doubtful):,} doubtful features", cards(rest)),
        folded(
            f"The verdict on each of {pluralize(len(run.audited), 'feature')}",
            table(
                ["Feature", "Verdict", "Strength", "Why"],
                (
                    [
                        named(name),
                        each["verdict"] + ", masked" * each["masked"],
                        percent(each["strength"]),
                        each["evidence"][0],
                    ]
                    for name, each in run.audited.items()
                ),
            ),
        ),
    ]


def _card(name: str, entry: Record) -> Markup:
    errors = entry["site_errors"]
    estimates = [
        Estimate.around(named(site), rate, ERRORS_IN_A_BAR * errors.get(site, 0))
        for site, rate in entry["by_site"].items()
    ]
    kinds = {"": "A site, with its 95% interval" if errors else "A site; no interval was stored"}
    verdict, rule = entry["verdict"], ("All sites", entry["strength"])
    return figure(
        [named(name), badge(verdict, verdict), badge("masked" if entry["masked"] else "in use")],
        by_site(estimates, scale_for(estimates, "Strength", rule), rule, kinds),
        _drift(entry["over_time"]) if entry["reason"] == Reason.DRIFTS else None,
        aside(" ".join(entry["evidence"])),
    )


def _drift(over_time: dict[str, list[float]]) -> Content:
    widest = sorted(over_time.items(), key=lambda each: -np.ptp(each[1]))[:DRIFTS_SHOWN]
    if not widest:
        return None
    x = Axis.counting(max(len(rates) for _, rates in widest), "Period of time")
    y = Axis.of_shares((r for _, rates in widest for r in rates), "Strength, where it varies most")
    return Plot(x, y).curves([(named(site), list(enumerate(rates, 1))) for site, rates in widest])


def masks_figure(run: StoredRun) -> Content:
    names = list(run.summary["gates"])
    if not (names and run.rounds):
        return None
    # A strategy of the user's own may bring its masks late.
    gates = np.array([r["gates"] if len(r["gates"]) else np.ones(len(names)) for r in run.rounds]).T
    order = np.lexsort([gates.mean(axis=1), gates[:, -1]])
    shown = order
    if len(names) > MASKS_SHOWN:
        shown = order[gates[order].min(axis=1) < max(SHADES)][:MASKS_SHOWN]
    rows: list[tuple[Content, Any]] = [(named(names[at]), gates[at]) for at in shown]
    rest = np.setdiff1d(order, shown)
    closed = gates[rest, -1] < SUPPRESSED_BELOW
    for group, kind in ((rest[closed], "masked"), (rest[~closed], "in use")):
        if len(group):
            rows.append((f"Mean of {len(group):,} {kind}", gates[group].mean(axis=0)))
    keys = {f"shade{at}": text for at, text in enumerate(SHADES.values()) if text}
    fixed = " The audit set them before round 1, and they do not move." * bool(run.audited)
    return figure(
        "Masks over rounds",
        strips([(label, list(map(_shade, each)), f"{each[-1]:.0%}") for label, each in rows], keys),
        aside(f"On the right: how much of the feature gets through in the end.{fixed}"),
    )


def _shade(gate: float) -> str:
    return f"shade{sum(gate < least for least in SHADES)}"
