"""A client as the judge of others' models: on validation rows to review, on test rows to report."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from flwr.app import RecordDict
from safetensors import SafetensorError
from safetensors.numpy import load

from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.table import Split
from fedgen_app.models.state import Arrays, ModelState
from fedgen_app.node.personal.context import ClientRequest, PersonalizationContext
from fedgen_app.privacy.sealing import Label, seal, unseal
from fedgen_app.queries.personal import Accuracy, PeerScores, Review, Reviews, with_payloads
from fedgen_app.training.adaptation import blend

# Of fixed width, so that a sealed review's length tells nothing.
SCORE = np.dtype("<f8")


def model_label(desk: PersonalizationContext, author: str) -> Label:
    return "model", desk.run, desk.round, author


def review_label(desk: PersonalizationContext, review: Review) -> Label:
    return "review", desk.run, review.round, review.author, review.reviewer


def scores_of(
    desk: PersonalizationContext, states: Sequence[ModelState], clients: Sequence[str], split: Split
) -> list[list[float]]:
    """By client, then by state. The report is always of plain accuracy."""
    balanced = split == "validation" and desk.method.metric == "balanced-accuracy"
    return desk.host.runtime.accuracies(states, clients, split, desk.start.threshold, balanced)


@dataclass
class _Findings:
    """One judge's, by author."""

    scores: dict[str, list[float]] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)


def review(desk: PersonalizationContext, errands: list[ClientRequest]) -> list[RecordDict]:
    findings, replies = _judge(desk, errands, "validation", desk.method.rule.shares[1:]), []
    for errand in errands:
        found, reviews = findings[errand.client], []
        for author, key in errand.request.authors.items():
            fault = found.faults.get(author)
            one = Review(author=author, reviewer=errand.client, round=desk.round, fault=fault)
            if not fault:
                scores = np.array(found.scores[author], SCORE).tobytes()
                one.sealed = seal(scores, [key], review_label(desk, one)).hex()
            reviews.append(one)
        replies.append(with_payloads(Reviews(reviews=reviews)))
    return replies


def test_personal(desk: PersonalizationContext, errands: list[ClientRequest]) -> list[RecordDict]:
    replies = []
    for found in _judge(desk, errands, "test", [1.0]).values():
        accuracies = {
            author: Accuracy(start=start, personal=personal)
            for author, (start, personal) in found.scores.items()
        }
        replies.append(with_payloads(PeerScores(accuracies=accuracies, faults=found.faults)))
    return replies


def _judge(
    desk: PersonalizationContext, errands: list[ClientRequest], split: Split, shares: list[float]
) -> dict[str, _Findings]:
    """By judge. Scores are the global model's, then one per share. A model is loaded only once."""
    findings = {errand.client: _Findings() for errand in errands}
    judges: dict[tuple[str, bytes], list[str]] = defaultdict(list)
    taken, capacity = 0, desk.consent.max_reviews
    for errand in errands:
        refusal = desk.refusal(errand.client, split)  # whatever the server was told earlier
        for author, payload in errand.payloads.items():
            if refusal or taken == capacity:
                findings[errand.client].faults[author] = refusal or "its node is at max-reviews"
            else:
                judges[author, payload].append(errand.client)
                taken += 1

    start = desk.start.state
    busy = sorted({name for names in judges.values() for name in names})
    before = dict(zip(busy, scores_of(desk, [start], busy, split), strict=True))
    for (author, payload), names in judges.items():
        try:
            changes = _changes_in(desk, author, payload)
            scores = scores_of(desk, [blend(start, changes, each) for each in shares], names, split)
        except FedGenError as error:
            for name in names:
                findings[name].faults[author] = f"the model is of no use: {error}"
            continue
        for name, own in zip(names, scores, strict=True):
            findings[name].scores[author] = before[name] + own
    return findings


def _changes_in(desk: PersonalizationContext, author: str, payload: bytes) -> Arrays:
    try:
        changes = load(unseal(payload, desk.secret, model_label(desk, author)))
    except SafetensorError:
        raise FedGenError("it is not a safetensors file") from None
    shapes = desk.start.state.shapes
    if any(values.shape != shapes.get(name) for name, values in changes.items()):
        raise FedGenError("it has another shape")
    return changes
