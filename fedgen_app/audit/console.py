"""The audit's report, as lines to print."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from fedgen_app.audit.verdicts import SHORTCUT, UNVERIFIED, VERDICTS
from fedgen_app.common.formatting import format_table, join_limited, list_reasons, pluralize

ROWS_SHOWN, EXPLAINED, NAMES_SHOWN, SITES_SHOWN = 30, 6, 8, 6
LINE_WIDTH = 100
Report = Mapping[str, Any]
LEGEND = (
    "Alone: how often the feature by itself picks the right class, with classes weighted alike. "
    "Spread: how far that differs beyond chance, in points. Cost: the points that a linear model "
    "loses at the training sites without it."
)


def brief_lines(report: Report) -> Iterator[str]:
    """For a run: the count of each verdict, and the evidence on whatever needs a look."""
    yield _headline(report)
    yield from _explanations(report, everything=False)
    yield ""


def full_lines(report: Report, everything: bool) -> Iterator[str]:
    features = list(report["features"].items())
    shown = features if everything else features[:ROWS_SHOWN]
    yield from (_headline(report), "")
    heads = ("Feature", "Verdict", "Mask", "Alone", "By site", "Site spread", "Time spread", "Cost")
    yield from format_table([heads, *(_row(*each) for each in shown)])
    if len(shown) < len(features):
        yield f"  and {len(features) - len(shown):,} more, which --all lists."
    yield from ("", *textwrap.wrap(LEGEND, LINE_WIDTH))
    yield from _explanations(report, everything)
    if advice := unverified_advice(report["features"]):
        yield from ("", *textwrap.wrap(advice, LINE_WIDTH, break_on_hyphens=False))


def unverified_advice(features: Mapping[str, Mapping[str, Any]]) -> str:
    """Advice on the unverified features that the model uses, and the user has not ruled on."""
    names = [
        name
        for name, each in features.items()
        if each["verdict"] == UNVERIFIED and not (each["masked"] or each["named_in"])
    ]
    if not names:
        return ""
    return (
        f"Unverified, and in use: {join_limited(names, NAMES_SHOWN)}. Name each in fedgen.trust if it will "
        "hold at a new site, or else in fedgen.drop."
    )


def _headline(report: Report) -> str:
    counts = Counter(each["verdict"] for each in report["features"].values())
    verdicts = [
        pluralize(counts[verdict], verdict)
        if verdict == SHORTCUT
        else f"{counts[verdict]:,} {verdict}"
        for verdict in VERDICTS
        if counts[verdict] or verdict == SHORTCUT
    ]
    left_out = f"\n  Left out {list_reasons(report['left_out'])}" if report["left_out"] else ""
    return (
        f"Audit of {pluralize(report['rows'], 'row')} at {pluralize(len(report['sites']), 'site')}: "
        f"{', '.join(verdicts)}.{left_out}"
    )


def _row(name: str, entry: Mapping[str, Any]) -> tuple[str, ...]:
    def points(key: str) -> str:
        return "-" if entry[key] is None else f"{round(100 * entry[key], 1) + 0:.1f}"

    rates = entry["by_site"].values()
    return (
        name,
        entry["verdict"],
        "closed" if entry["masked"] else "open",
        f"{entry['strength']:.0%}" if rates else "-",
        f"{100 * min(rates):.0f}-{max(rates):.0%}" if len(rates) > 1 else "-",
        points("site_spread") if len(rates) > 1 else "-",
        points("time_spread") if entry["over_time"] else "-",
        points("cost"),
    )


def _by_site(scores: Mapping[str, float]) -> list[str]:
    ranked = [f"{site} {scores[site]:.0%}" for site in sorted(scores, key=scores.__getitem__)]
    if len(ranked) > SITES_SHOWN:
        ranked[SITES_SHOWN // 2 : -SITES_SHOWN // 2] = ["..."]
    return [f"By site: {', '.join(ranked)}."] if len(ranked) > 1 else []


def _explanations(report: Report, everything: bool) -> Iterator[str]:
    notable = [
        (name, each)
        for name, each in report["features"].items()
        if everything or each["verdict"] in (SHORTCUT, UNVERIFIED) or each["named_in"]
    ]
    shown = notable if everything else notable[:EXPLAINED]
    for name, each in shown:
        fate = "masked" if each["masked"] else "kept"
        wish = f" by fedgen.{each['named_in']}" if each["named_in"] else ""
        yield from ("", f"{name}: {each['verdict']}, {fate}{wish}")
        yield from textwrap.wrap(
            " ".join([*each["evidence"], *_by_site(each["by_site"])]),
            LINE_WIDTH,
            initial_indent="  ",
            subsequent_indent="  ",
            break_on_hyphens=False,
        )
    if len(shown) < len(notable):
        yield from ("", f"'fedgen audit --all' explains {len(notable) - len(shown):,} more.")
