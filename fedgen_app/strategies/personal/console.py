"""Format what a run prints about its personal models."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedgen_app.common import formatting
from fedgen_app.common.formatting import join_limited, list_reasons, pluralize, print_lines
from fedgen_app.queries.personal import Exclusion, PersonalizationConfig
from fedgen_app.strategies.personal.progress import PersonalizationState
from fedgen_app.strategies.personal.summary import ALL_CLIENTS

NAMES_SHOWN = 3

Scores = Mapping[str, Any]


def opening_lines(progress: PersonalizationState, method: PersonalizationConfig) -> Iterator[str]:
    reviewers, rounds = progress.reviewers, pluralize(method.rounds, "round")
    clients = pluralize(len(reviewers), "client")
    if method.from_scratch:
        yield f"{clients} will each train alone, for up to {rounds}."
        return
    yield from ("", f"{clients} will adapt the global model for up to {rounds}.")
    if not method.rule.reviewed:
        return
    sizes = sorted(set(map(len, reviewers.values())))
    fewest = f"{sizes[0]} to " if len(sizes) > 1 else ""
    yield f"Each has {fewest}{pluralize(sizes[-1], 'reviewer')}."
    if progress.declined:
        yield f"Not reviewing: {list_reasons(progress.declined)}"
    if unreviewed := sorted(name for name in reviewers if not reviewers[name]):
        names = join_limited(unreviewed, NAMES_SHOWN)
        yield f"Without a reviewer, and so keeping the global model: {names}"


def round_line(
    progress: PersonalizationState, method: PersonalizationConfig, adapted: int, reviews: int
) -> str:
    number, total = len(progress.seconds), method.rounds
    parts = [f"Personal round {number:>{len(str(total))}}/{total}", f"{adapted} trained"]
    if refit := method.rule.refit_in(number):  # which a client may skip
        parts[1] = f"refit: {refit}"
    if method.rule.reviewed:
        parts.append(pluralize(reviews, "review"))
    if stopped := len(progress.reviewers) - len(progress.adapting):
        parts.append(f"{stopped} stopped")
    return "  ".join(parts)


def show_exclusions(exclusions: Sequence[Exclusion]) -> None:
    reasons = {
        f"the scores from {each.reviewer}" if each.reviewer else each.client: each.reason
        for each in exclusions
    }
    if reasons:
        print_lines(f"  Left out {list_reasons(reasons)}")


def personal_lines(personal: Mapping[str, Any], score_name: str, site_metric: str) -> Iterator[str]:
    """Yield the lines that describe `personal` of `summary.json`."""
    clients = personal["clients"]
    others = "other clients" if personal["scope"] == ALL_CLIENTS else "consenting reviewers"
    headings = {"own": "own rows", "others": others, "unseen": "unseen sites"}
    if site_metric != score_name:
        by_client = [each["site_metric"] for each in clients.values()]
        yield from _score_table(site_metric, personal["site_metric"], by_client, headings)
    yield from _score_table(score_name, personal, [*clients.values()], headings)
    if clients and personal["global"]:
        kinds = {0: "the global model", 1: "adapted weights"}
        kept = Counter(kinds.get(each["share"], "a blend") for each in clients.values())
        yield "Kept: " + ", ".join(f"{kind} by {count}" for kind, count in kept.most_common())
    if notes := {name: each["note"] for name, each in clients.items() if each["note"]}:
        yield f"Could not compare models at {list_reasons(notes)}"
    if unfinished := join_limited(personal["unfinished"], NAMES_SHOWN):
        yield f"No personal model yet at {unfinished}. Resume to try again."
    if personal["withheld"]:
        yield (
            f"Scores stay private at {join_limited(personal['withheld'], NAMES_SHOWN)}. "
            "A node opts in with share-scores=true in its node config."
        )
    if personal["node_folder"]:
        yield f"Each node keeps its models under its personal-dir, in {personal['node_folder']}"


def _score_table(
    metric: str, means: Scores, clients: Sequence[Scores], headings: Mapping[str, str]
) -> Iterator[str]:
    if not (keys := [key for key in headings if means[key] is not None]):
        return
    rows = [
        [name, *(formatting.format_score(metric, scores[key]) for key in keys)]
        for name, scores in {"personal models": means, "global model": means["global"]}.items()
        if scores
    ]
    counts = [sum(each[key] is not None for each in clients) for key in keys]
    if min(counts) < len(clients):
        rows.append(["clients with a score", *map(str, counts)])
    title = formatting.metric_name(metric)
    yield f"Test {title}, as the mean of {pluralize(len(clients), 'client')}:"
    yield from formatting.format_table([["", *(headings[key] for key in keys)], *rows])
