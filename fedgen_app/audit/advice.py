"""Word the findings that need a decision, alike for the terminal and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.common.metrics import metric_of

Entry = Mapping[str, Any]
ADAPT_COMMAND = "fedgen adapt DIR FILE --out DIR2"
SITES_SHOWN = 3
RELATIONS = {
    "holds": "holds here",
    "noise": "is noise here",
    "reversed": "is reversed here",
    "too-few-rows": "cannot be judged from so few rows",
    "dependent": "follows the other features here, so these rows cannot judge it",
    "constant": "has one value here",
    "absent": "is absent or empty here",
    "untestable": "cannot be judged without labels",
    "leak": "gives the answer away, and no rows can show when it is known",
}
USES = {
    "kept": "The model uses it as it was trained to.",
    "reweighted": "The model uses it as these rows show it.",
    "left-out": "The model does without it.",
}
CANNOT_USE = "The model does without it, as a near-copy counts or the task allows no reweighting."


def undecided(features: Mapping[str, Entry], verdict: str) -> list[str]:
    """Return the features with this verdict that are in use, and in neither trust nor drop."""
    return [
        name
        for name, each in features.items()
        if each["verdict"] == verdict and not (each["masked"] or each["named_in"])
    ]


def describe_finding(finding: Entry) -> str:
    """Say what `fedgen adapt` found, after the feature's name."""
    relation, strength = finding["relation"], finding["strength"]
    is_measured = relation in ("holds", "reversed")
    size = f", with about {strength:.0%} of its strength in training" if is_measured else ""
    if is_measured and finding["use"] == "left-out":
        return f"{RELATIONS[relation]}{size}. {CANNOT_USE}"
    is_decided = is_measured or relation == "noise" or finding["use"] == "kept"
    caution = "" if is_decided else " That is the safe choice."
    return f"{RELATIONS[relation]}{size}. {USES[finding['use']]}{caution}"


def describe_fit(fit: Entry, noun: str) -> str:
    """Say what `fedgen adapt` did with a site's labels."""
    rows, metric = pluralize(fit["rows"], f"labelled {noun}"), metric_of(fit["metric"])
    done = "Recalibrated and fine-tuned" if fit["fine_tuned"] else "Recalibrated"
    why = "" if fit["fine_tuned"] else " Fine-tuning brought no clear gain."
    before, after = metric.format(fit["before"]), metric.format(fit["after"])
    return (
        f"{done} on {rows}.{why} Cross-validated, the {metric.name} goes from {before} to {after}."
    )


def token_name(token: Entry) -> str:
    return (
        f"an unnamed word (hash {token['index']})" if token["name"] is None else repr(token["name"])
    )


def describe_tokens(tokens: Sequence[Entry], limit: int) -> str:
    """Say which words or activities are masked, with the evidence on the clearest."""
    ranked = sorted(tokens, key=lambda each: each["rates"][1] - each["rates"][0])
    first, (high, low) = ranked[0], ranked[0]["rates"]
    at, not_at = (join_limited(first[key], SITES_SHOWN) for key in ("predicts_at", "fails_at"))
    return (
        f"{join_limited(list(map(token_name, ranked)), limit)}. The first is in {high:.0%} of "
        f"one class and {low:.0%} of another at {at}, and does not predict so at {not_at}."
    )
