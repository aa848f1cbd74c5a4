"""What a run prints about its personal models."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedgen_app.common.formatting import (
    format_table,
    join_limited,
    list_reasons,
    pluralize,
    print_lines,
)
from fedgen_app.queries.personal import Exclusion, PersonalizationConfig
from fedgen_app.strategies.personal.progress import PersonalizationState
from fedgen_app.strategies.personal.summary import ALL_CLIENTS, declined

NAMES_SHOWN = 3


def announce(progress: PersonalizationState, method: PersonalizationConfig) -> None:
    clients = pluralize(len(progress.panels), "client")
    if method.from_scratch:
        print_lines(
            f"{clients} will each train alone, for up to {pluralize(method.rounds, 'round')}."
        )
        return
    print_lines(
        "", f"{clients} will adapt the global model for up to {pluralize(method.rounds, 'round')}."
    )
    if not method.rule.reviewed:
        return
    sizes = sorted({len(panel) for panel in progress.panels.values()})
    fewest = f"{sizes[0]} to " if len(sizes) > 1 else ""
    print_lines(f"Each has {fewest}{pluralize(sizes[-1], 'reviewer')}.")
    if refusals := declined(progress):
        print_lines(f"Not reviewing: {list_reasons(refusals)}")
    if alone := sorted(name for name, panel in progress.panels.items() if not panel):
        print_lines(
            f"Without a reviewer, and so keeping the global model: {join_limited(alone, NAMES_SHOWN)}"
        )


def show_round(
    progress: PersonalizationState,
    method: PersonalizationConfig,
    adapted: int,
    reviews: int,
    faults: Sequence[Exclusion],
) -> None:
    number, total = len(progress.seconds), method.rounds
    parts = [f"Personal round {number:>{len(str(total))}}/{total}", f"{adapted} trained"]
    if method.rule.reviewed:
        parts.append(pluralize(reviews, "review"))
    if stopped := len(progress.panels) - len(progress.adapting):
        parts.append(f"{stopped} stopped")
    print_lines("  ".join(parts))
    show_faults(faults)


def show_faults(faults: Sequence[Exclusion]) -> None:
    reasons = {
        f"the scores from {each.reviewer}" if each.reviewer else each.client: each.reason
        for each in faults
    }
    if reasons:
        print_lines(f"  Left out {list_reasons(reasons)}")


def in_words(personal: Mapping[str, Any]) -> Iterator[str]:
    clients = personal["clients"]
    others = "other clients" if personal["scope"] == ALL_CLIENTS else "consenting reviewers"
    headings = {"own": "own rows", "others": others, "unseen": "unseen sites"}
    if places := [place for place in headings if personal[place] is not None]:
        models = {"personal models": personal, "global model": personal["global"]}
        rows = [
            [name, *(f"{figures[place]:.1%}" for place in places)]
            for name, figures in models.items()
            if figures
        ]
        counts = [sum(each[place] is not None for each in clients.values()) for place in places]
        if min(counts) < len(clients):
            rows.append(["clients with a figure", *map(str, counts)])
        yield f"Test accuracy, as the mean of {pluralize(len(clients), 'client')}:"
        yield from format_table([["", *(headings[place] for place in places)], *rows])
    if clients and personal["global"]:
        kinds = {0: "the global model", 1: "adapted weights"}
        kept = Counter(kinds.get(each["share"], "a blend") for each in clients.values())
        yield "Kept: " + ", ".join(f"{kind} by {count}" for kind, count in kept.most_common())
    if notes := {name: each["note"] for name, each in clients.items() if each["note"]}:
        yield f"Could not compare models at {list_reasons(notes)}"
    if unfinished := personal["unfinished"]:
        yield f"No personal model yet at {join_limited(unfinished, NAMES_SHOWN)}. Resume to try again."
    if personal["withheld"]:
        yield (
            f"Scores stay private at {join_limited(personal['withheld'], NAMES_SHOWN)}. "
            "A node opts in with share-scores=true in its node config."
        )
    if personal["node_folder"]:
        yield f"Each node keeps its models under its personal-dir, in {personal['node_folder']}"
