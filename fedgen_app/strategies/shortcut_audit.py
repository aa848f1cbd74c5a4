"""Run the server side of the shortcut audit: query the sites, and choose FedGen's masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgen_app.audit import TOKENS
from fedgen_app.audit.evidence import build_report
from fedgen_app.audit.features import Features
from fedgen_app.audit.measure import LARGEST_SITES
from fedgen_app.audit.sample import spans_of
from fedgen_app.audit.tokens import find_tokens
from fedgen_app.audit.verdicts import Overrides, run_audit
from fedgen_app.common.arrays import Arrays
from fedgen_app.config.strategies import FedGenSettings
from fedgen_app.queries.audit import AUDIT, WORDS, Buckets
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.exchange import ask

TOO_FEW = "too few rows of any one class (data.min-count)"
Tokens = dict[str, list[dict[str, Any]]]  # by feature, as `audit.json` lists them


class _Sites:
    def __init__(self, grid: ClientGrid, features: Features) -> None:
        self._grid, self._features = grid, features
        self.left_out: dict[str, str] = {}

    def query(self, stage: str, request: Arrays, sites: Sequence[str]) -> dict[str, Arrays]:
        grid = self._grid
        replies = ask(grid, AUDIT[stage], dict.fromkeys(sites, request), features=self._features)
        needed = grid.federation.quorum_size(len(sites)) - len(replies.withheld)
        replies.require(needed, "could be audited")
        statistics = replies.by_client.items()
        self.left_out |= {name: TOO_FEW for name, each in statistics if not each} | replies.left_out
        return {name: each for name, each in statistics if each}


def audit_sites(
    grid: ClientGrid,
    features: Features,
    fedgen: FedGenSettings,
    min_count: int,
    tokens: Tokens,
    seeks_leaks: bool = True,
) -> dict[str, Any]:
    """Return the contents of `audit.json`, which names any site that failed to answer."""
    overrides = Overrides(*features.resolve(fedgen.trust, fedgen.drop), fedgen.unverified == "mask")
    sites, names = _Sites(grid, features), list(grid.training)
    decision = run_audit(sites.query, names, features, min_count, overrides, seeks_leaks)
    report = build_report(decision, features, overrides)
    for name, found in tokens.items():
        report["features"][name]["tokens"] = found
    return report | {"left_out": sites.left_out}


def audit_tokens(
    grid: ClientGrid, features: Features, fedgen: FedGenSettings, min_count: int
) -> Tokens:
    """Return the words and activities to mask. Sites name a word if their policy lets them."""
    counts = np.array(features.tokens)
    judged = set(np.flatnonzero(counts)).difference(*features.resolve(fedgen.trust, fedgen.drop))
    if not judged or len(grid.training) < 2:
        return {}
    rows = {name: grid.clients[at].rows.get("train", 0) for name, at in grid.training.items()}
    largest = sorted(rows, key=lambda name: -rows[name])[:LARGEST_SITES]
    if not (replies := _Sites(grid, features).query(TOKENS, {"tokens": counts}, largest)):
        return {}
    sites, spans = list(replies), spans_of(counts)
    sizes, present = (np.array([e[key] for e in replies.values()]) for key in ("rows", "present"))
    tokens: Tokens = {}
    for index in sorted(judged):
        name = features.names[index]
        activities = dict(enumerate(features.activities.get(name, ())))
        for each in find_tokens(sizes, present[..., spans[index]], min_count):
            entry: dict[str, Any] = {"index": each.token, "name": activities.get(each.token)}
            entry |= {"predicts_at": sorted(sites[at] for at in each.predicts_at)}
            entry |= {"fails_at": sorted(sites[at] for at in each.fails_at)}
            tokens.setdefault(name, []).append(entry | {"rates": list(each.rates)})
    _name_words(grid, {name: e for name, e in tokens.items() if name not in features.activities})
    return tokens


def token_indices(tokens: Tokens) -> dict[str, list[int]]:
    return {name: [each["index"] for each in found] for name, found in tokens.items()}


def _name_words(grid: ClientGrid, tokens: Tokens) -> None:
    sites = sorted({site for found in tokens.values() for e in found for site in e["predicts_at"]})
    if not sites:
        return
    replies = ask(grid, WORDS, dict.fromkeys(sites, Buckets(by_feature=token_indices(tokens))))
    for feature, found in tokens.items():
        named = [each.by_feature.get(feature, {}) for each in replies.by_client.values()]
        for entry in found:
            entry["name"] = next(filter(None, (each.get(entry["index"]) for each in named)), None)
