"""Summarise the personal models, for `personal` in `summary.json`."""

from collections.abc import Collection, Iterable, Mapping
from statistics import fmean
from typing import Any

from fedgen_app.queries.personal import PersonalizationConfig, PersonalRecord, ScorePair
from fedgen_app.strategies.personal.loop import PersonalResults
from fedgen_app.strategies.personal.progress import PersonalizationState

ALL_CLIENTS, CONSENTING = "all-clients", "consenting-reviewers"
SCORE_KEYS = ("own", "others", "unseen")


def summarise_personal(
    progress: PersonalizationState,
    method: PersonalizationConfig,
    results: PersonalResults,
    score_name: str,
) -> dict[str, Any]:
    """Return the summary. In each mean every client counts alike, however many rows it has."""
    records = {name: record for name, record in results.records.items() if record}
    clients = {name: _client_scores(name, each, results) for name, each in records.items()}
    overall = _overall(clients.values())
    overall["site_metric"] = _overall([each["site_metric"] for each in clients.values()])
    if method.from_scratch:  # its start is an untrained network
        for scores in (overall, *clients.values()):
            scores["global"] = scores["site_metric"]["global"] = None
    selected_by = method.metric.replace("-", "_") if score_name == "accuracy" else score_name
    exclusions = dict.fromkeys([*progress.left_out, *results.refused])  # a resume may repeat one
    return overall | {
        "selected_by": selected_by,
        "scope": ALL_CLIENTS if progress.simulated else CONSENTING,
        "clients": clients,
        "withheld": [name for name in results.records if name not in records],
        "unfinished": results.unfinished,
        "reviewers": dict(sorted(progress.reviewers.items())) if method.rule.reviewed else {},
        "declined": progress.declined if method.rule.reviewed else {},
        "left_out": [each.model_dump() for each in exclusions],
        "node_folder": None if progress.simulated else progress.run,
    }


def list_candidates(results: PersonalResults) -> list[dict[str, Any]]:
    """Return the lines of `candidates.jsonl`, which would swamp the summary."""
    return [
        {"client": name, "candidates": [each.model_dump() for each in record.candidates]}
        for name, record in results.records.items()
        if record
    ]


def _client_scores(name: str, record: PersonalRecord, results: PersonalResults) -> dict[str, Any]:
    found: dict[str, list[ScorePair]] = {key: [] for key in SCORE_KEYS}
    found["own"] += [record.own_test] if record.own_test else []
    for tester, tested in results.tested.items():
        if name in tested.scores:
            found["unseen" if tester in results.unseen else "others"].append(tested.scores[name])

    def means(field: str) -> dict[str, float | None]:
        return {key: _mean(getattr(each, field) for each in found[key]) for key in SCORE_KEYS}

    return {
        **means("personal"),
        "global": means("start"),
        "site_metric": means("site_personal") | {"global": means("site_start")},
        **vars(record.choice),
        "reason": record.reason,
        "rounds_adapted": record.rounds_adapted,
    }


def _overall(clients: Collection[Mapping[str, Any]]) -> dict[str, Any]:
    return _means(clients) | {"global": _means([each["global"] for each in clients])}


def _means(clients: Collection[Mapping[str, Any]]) -> dict[str, Any]:
    return {key: _mean(each[key] for each in clients) for key in SCORE_KEYS}


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
