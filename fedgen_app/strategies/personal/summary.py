"""The personal models in a few figures: `personal` in `summary.json`."""

from collections.abc import Collection, Iterable, Mapping
from statistics import fmean
from typing import Any

from fedgen_app.queries.personal import Accuracy, PersonalizationConfig, PersonalRecord
from fedgen_app.strategies.personal.loop import PersonalResults
from fedgen_app.strategies.personal.progress import PersonalizationState

ALL_CLIENTS, CONSENTING = "all-clients", "consenting-reviewers"
PLACES = ("own", "others", "unseen")


def summarise_personal(
    progress: PersonalizationState,
    method: PersonalizationConfig,
    outcome: PersonalResults,
    unseen: Collection[str],
) -> dict[str, Any]:
    """Every client counts alike, in each mean, however many rows it has."""
    records = {name: record for name, record in outcome.records.items() if record}
    clients = {name: _figures(name, record, outcome, unseen) for name, record in records.items()}
    overall = _means(clients.values()) | {"global": _means(e["global"] for e in clients.values())}
    if method.from_scratch:  # its start is an untrained network
        for figures in (overall, *clients.values()):
            figures["global"] = None
    faults = dict.fromkeys([*progress.left_out, *outcome.refused])  # a resumed run may repeat one
    return overall | {
        "scope": ALL_CLIENTS if progress.simulated else CONSENTING,
        "clients": clients,
        "withheld": [name for name in outcome.records if name not in records],
        "unfinished": outcome.unfinished,
        "reviewers": dict(sorted(progress.panels.items())) if method.rule.reviewed else {},
        "declined": declined(progress) if method.rule.reviewed else {},
        "left_out": [each.model_dump() for each in faults],
        "node_folder": None if progress.simulated else progress.run,
    }


def list_candidates(outcome: PersonalResults) -> list[dict[str, Any]]:
    """The lines of `candidates.jsonl`, which would swamp the summary."""
    return [
        {"client": name, "candidates": [each.model_dump() for each in record.candidates]}
        for name, record in outcome.records.items()
        if record
    ]


def declined(progress: PersonalizationState) -> dict[str, str]:
    offers = progress.offers.items()
    return {
        name: each.declines for name, each in offers if each.declines and name in progress.panels
    }


def _figures(
    name: str, record: PersonalRecord, outcome: PersonalResults, unseen: Collection[str]
) -> dict[str, Any]:
    found: dict[str, list[Accuracy]] = {place: [] for place in PLACES}
    found["own"] += [record.own_test] if record.own_test else []
    for tester, tested in outcome.tested.items():
        if name in tested.scores:
            found["unseen" if tester in unseen else "others"].append(tested.scores[name])
    return {
        **{place: _mean(each.personal for each in found[place]) for place in PLACES},
        "global": {place: _mean(each.start for each in found[place]) for place in PLACES},
        **vars(record.choice),
        "rounds_adapted": record.rounds_adapted,
    }


def _means(clients: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    clients = list(clients)
    return {place: _mean(each[place] for each in clients) for place in PLACES}


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
