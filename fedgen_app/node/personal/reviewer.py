"""A client as the judge of others' models: on validation rows to review, on test rows to report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from flwr.app import Context
from safetensors import SafetensorError
from safetensors.numpy import load

from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.table import Split
from fedgen_app.models.state import Arrays, ModelState
from fedgen_app.node.personal.context import PersonalizationContext, Requests
from fedgen_app.node.simulated import SimulatedNode
from fedgen_app.privacy.sealing import Label, seal, unseal
from fedgen_app.queries.personal import Accuracy, PeerScores, Review, Reviews
from fedgen_app.training.adaptation import blend

# Of fixed width, so that a sealed review's length tells nothing.
SCORE = np.dtype("<f8")


def model_label(personal: PersonalizationContext, author: str) -> Label:
    return "model", personal.run, personal.round, author


def review_label(personal: PersonalizationContext, review: Review) -> Label:
    return "review", personal.run, review.round, review.author, review.reviewer


def scores_of(
    personal: PersonalizationContext,
    states: Sequence[ModelState],
    clients: Sequence[str],
    split: Split,
) -> list[list[float]]:
    """By client, then by state. The report is always of plain accuracy."""
    balanced = split == "validation" and personal.method.metric == "balanced-accuracy"
    return personal.node.runtime.mean_scores(
        states, clients, split, personal.start.threshold, balanced
    )


@dataclass
class _Findings:
    """One judge's, by author."""

    scores: dict[str, list[float]] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)


def review(node: SimulatedNode, context: Context, requests: Requests) -> Iterator[Reviews]:
    """Score each author's candidates on validation rows, and seal the scores for that author."""
    personal = PersonalizationContext(node, context, requests)
    findings = _score_all(personal, requests, "validation", personal.method.rule.shares[1:])
    for client, request in requests:
        reply = Reviews(faults=findings[client].faults)
        for author, scores in findings[client].scores.items():
            label = review_label(
                personal, Review(author=author, reviewer=client, round=personal.round)
            )
            contents = np.array(scores, SCORE).tobytes()
            reply.payloads[author] = seal(contents, [request.authors[author]], label)
        yield reply


def score_peers(node: SimulatedNode, context: Context, requests: Requests) -> Iterator[PeerScores]:
    """Score other clients' finished models on test rows, for the report."""
    personal = PersonalizationContext(node, context, requests)
    for found in _score_all(personal, requests, "test", [1.0]).values():
        scores = {
            author: Accuracy(start=start, personal=own)
            for author, (start, own) in found.scores.items()
        }
        yield PeerScores(scores=scores, faults=found.faults)


def _score_all(
    personal: PersonalizationContext, requests: Requests, split: Split, shares: list[float]
) -> dict[str, _Findings]:
    """By judge. Scores are the global model's, then one per share. A model is loaded only once."""
    findings = {client: _Findings() for client, request in requests}
    reviewers: dict[tuple[str, bytes], list[str]] = defaultdict(list)
    taken, capacity = 0, personal.consent.max_reviews
    for client, request in requests:
        refusal = personal.refusal(client, split)  # whatever the server was told earlier
        for author, payload in request.payloads.items():
            if refusal or taken == capacity:
                findings[client].faults[author] = refusal or "its node is at max-reviews"
            else:
                reviewers[author, payload].append(client)
                taken += 1

    start = personal.start.state
    busy = sorted({name for names in reviewers.values() for name in names})
    before = dict(zip(busy, scores_of(personal, [start], busy, split), strict=True))
    for (author, payload), names in reviewers.items():
        try:
            changes = _changes_in(personal, author, payload)
            scores = scores_of(
                personal, [blend(start, changes, each) for each in shares], names, split
            )
        except FedGenError as error:
            for name in names:
                findings[name].faults[author] = f"the model is of no use: {error}"
            continue
        for name, own in zip(names, scores, strict=True):
            findings[name].scores[author] = before[name] + own
    return findings


def _changes_in(personal: PersonalizationContext, author: str, payload: bytes) -> Arrays:
    try:
        changes = load(unseal(payload, personal.secret, model_label(personal, author)))
    except SafetensorError:
        raise FedGenError("it is not a safetensors file") from None
    shapes = personal.start.state.shapes
    if any(values.shape != shapes.get(name) for name, values in changes.items()):
        raise FedGenError("it has another shape")
    return changes
