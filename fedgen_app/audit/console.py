"""Format the audit's report as lines to print."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from fedgen_app.audit.advice import ADAPT_COMMAND, describe_tokens, undecided
from fedgen_app.audit.reasons import LEAK, SHORTCUT, UNVERIFIED, VERDICTS, Reason, shown
from fedgen_app.common.formatting import format_table, join_limited, list_reasons, pluralize

ROWS_SHOWN, EXPLANATIONS_SHOWN, NAMES_SHOWN, SITES_SHOWN = 30, 6, 8, 6
LINE_WIDTH = 100
Report = Mapping[str, Any]
LEGEND = (
    "Accuracy: single-feature balanced accuracy. Spread: its standard deviation less sampling "
    "error, in points. Cost: the points that a linear model loses at the training sites without it."
)


def brief_lines(report: Report) -> Iterator[str]:
    """Yield the count of each verdict, and the evidence on the features that need attention."""
    yield _headline(report)
    yield from _explanations(report, everything=False)
    yield ""


def full_lines(report: Report, everything: bool) -> Iterator[str]:
    """Yield the table and the evidence that `fedgen audit` prints."""
    features = list(report["features"].items())
    listed = features if everything else features[:ROWS_SHOWN]
    yield from (_headline(report), "")
    header = "Feature", "Verdict", "Mask", "Accuracy", "By site", "Site spread", "Time spread"
    yield from format_table([(*header, "Cost"), *(_row(*each) for each in listed)])
    if len(listed) < len(features):
        yield f"  and {len(features) - len(listed):,} more, which --all lists."
    yield from ("", *_wrap(LEGEND))
    yield from _explanations(report, everything)
    for advice in advice_lines(report["features"]):
        yield from ("", *_wrap(advice))


def advice_lines(features: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Yield the masked words and activities, and advice on the unverified features."""
    for name, each in features.items():
        if each["tokens"]:
            yield f"Masked within {name}: {describe_tokens(each['tokens'], NAMES_SHOWN)}"
    if not (names := undecided(features, UNVERIFIED)):
        return
    yield (
        f"Unverified, and in use: {join_limited(names, NAMES_SHOWN)}. Name each in fedgen.trust if "
        "it will hold at a new site, or else in fedgen.drop."
    )
    if constant := [name for name in names if features[name]["reason"] == Reason.SITE_CONSTANT]:
        listed = join_limited(constant, NAMES_SHOWN)
        yield f"Constant within each site, so the model can memorise sites: {listed}."
    if any(features[name]["reference"] for name in names):
        yield f"A new site can settle that from its own rows, without labels: {ADAPT_COMMAND}"


def _wrap(text: str, indent: str = "") -> list[str]:
    lines = textwrap.wrap(text, LINE_WIDTH - len(indent), break_on_hyphens=False)
    return [indent + line for line in lines]


def _headline(report: Report) -> str:
    counts = Counter(each["verdict"] for each in report["features"].values())
    verdicts = [pluralize(counts.pop(SHORTCUT, 0), SHORTCUT)]
    verdicts += [pluralize(counts.pop(LEAK), LEAK)] if counts[LEAK] else []
    verdicts += [f"{counts[each]:,} {shown(each)}" for each in VERDICTS if counts[each]]
    rows, sites = pluralize(report["rows"], "row"), pluralize(len(report["sites"]), "site")
    left_out = f"\n  Left out {list_reasons(report['left_out'])}" if report["left_out"] else ""
    return f"Audit of {rows} at {sites}: {', '.join(verdicts)}.{left_out}"


def _row(name: str, entry: Mapping[str, Any]) -> tuple[str, ...]:
    def points(key: str) -> str:
        return "-" if entry[key] is None else f"{round(100 * entry[key], 1) + 0:.1f}"  # never -0.0

    rates = entry["by_site"].values()
    return (
        name,
        shown(entry["verdict"]),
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
        if everything or each["verdict"] in (LEAK, SHORTCUT, UNVERIFIED) or each["named_in"]
    ]
    listed = notable if everything else notable[:EXPLANATIONS_SHOWN]
    for name, each in listed:
        state = "masked" if each["masked"] else "kept"
        override = f" by fedgen.{each['named_in']}" if each["named_in"] else ""
        yield from ("", f"{name}: {shown(each['verdict'])}, {state}{override}")
        by_site = [] if each["leak"] else _by_site(each["by_site"])
        yield from _wrap(" ".join([*each["evidence"], *by_site]), indent="  ")
    if len(listed) < len(notable):
        yield from ("", f"'fedgen audit --all' explains {len(notable) - len(listed):,} more.")
