"""A reviewer scores others' models: on validation rows to review, and on test rows to report."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from flwr.app import Context
from safetensors import SafetensorError
from safetensors.numpy import load

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.errors import FedGenError, describe_error
from fedgen_app.datasets.table import Split
from fedgen_app.models.state import ModelState
from fedgen_app.node.base import Node
from fedgen_app.node.personal.context import SCORE, PersonalizationContext, Requests
from fedgen_app.privacy.sealing import seal, unseal
from fedgen_app.queries.personal import PeerScores, Reviews, ScorePair
from fedgen_app.training.adaptation import blend


@dataclass
class _Result:
    """One reviewer has either scores or an error for each author."""

    scores: dict[str, list[Any]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


def review(node: Node, context: Context, requests: Requests) -> Iterator[Reviews]:
    """Score each author's candidates on validation rows, and seal the scores for that author."""
    run = PersonalizationContext(node, context, requests)
    results = _score_all(run, requests, "validation", run.method.rule.shares[1:])
    for client, request in requests:
        reply = Reviews(errors=results[client].errors)
        for author, scores in results[client].scores.items():
            key, label = request.authors[author], run.review_label(run.round, author, client)
            if run.keyring.trusts(key):
                reply.payloads[author] = seal(np.array(scores, SCORE).tobytes(), [key.key], label)
            else:
                reply.errors[author] = "its owner has not accepted this site (./site.sh peers)"
        yield reply


def score_peers(node: Node, context: Context, requests: Requests) -> Iterator[PeerScores]:
    """Score other clients' finished models on test rows, for the report."""
    run = PersonalizationContext(node, context, requests)
    for result in _score_all(run, requests, "test", [1.0]).values():
        pairs = result.scores.items()
        scores = {author: ScorePair.of(own, start) for author, (start, own) in pairs}
        yield PeerScores(scores=scores, errors=result.errors)


def _score_all(
    run: PersonalizationContext, requests: Requests, split: Split, shares: list[float]
) -> dict[str, _Result]:
    """Score the global model, then each share, by reviewer. Each model is loaded only once."""
    results = {client: _Result() for client, _ in requests}
    reviewers: dict[tuple[str, bytes], list[str]] = defaultdict(list)
    accepted = 0
    for client, request in requests:
        refusal = run.refusal(client, split)  # whatever the client's enrolment said
        for author, payload in request.payloads.items():
            if refusal or accepted == run.consent.max_reviews:
                results[client].errors[author] = refusal or "its node is at max-reviews"
            else:
                reviewers[author, payload].append(client)
                accepted += 1

    start, active = run.start.state, sorted(set().union(*reviewers.values()))
    global_scores = dict(zip(active, _score(run, [start], active, split), strict=True))
    for (author, payload), names in reviewers.items():
        try:
            changes = _unseal_changes(run, author, payload)
            scores = _score(run, [blend(start, changes, each) for each in shares], names, split)
        except FedGenError as error:
            for name in names:
                results[name].errors[author] = f"the model is of no use: {describe_error(error)}"
            continue
        for name, own in zip(names, scores, strict=True):
            results[name].scores[author] = global_scores[name] + own
    return results


def _score(
    run: PersonalizationContext, states: list[ModelState], names: list[str], split: Split
) -> list[list[Any]]:
    if split == "validation":
        return run.review(states, names)
    return [[each] for each in run.test(states[0], names)]


def _unseal_changes(run: PersonalizationContext, author: str, payload: bytes) -> Arrays:
    try:
        changes = load(unseal(payload, run.secret, run.model_label(author)))
    except SafetensorError:
        raise FedGenError("it is not a safetensors file") from None
    shapes = run.start.state.shapes
    if any(values.shape != shapes.get(name) for name, values in changes.items()):
        raise FedGenError("it has another shape")
    return changes
