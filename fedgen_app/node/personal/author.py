"""A client as the author of a personal model: adapting it, hearing reviews, and choosing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from flwr.app import Context
from safetensors.numpy import save

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import print_lines
from fedgen_app.models.state import Arrays
from fedgen_app.node.personal.context import PersonalizationContext, Requests
from fedgen_app.node.personal.history import AdaptationHistory
from fedgen_app.node.personal.reviewer import SCORE, model_label, review_label, scores_of
from fedgen_app.node.simulated import SimulatedNode
from fedgen_app.privacy.sealing import seal, unseal
from fedgen_app.queries.personal import (
    MODEL,
    Accuracy,
    Adapted,
    Candidate,
    PersonalRecord,
    PersonalRequest,
    Review,
    Selected,
)
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.training.adaptation import blend, changes_to
from fedgen_app.training.selection import NO_VALIDATION, Scores


def adapt(node: SimulatedNode, context: Context, requests: Requests) -> Iterator[Adapted]:
    """Adapt for one more round at each client that has not met its stopping rule."""
    personal = PersonalizationContext(node, context, requests)
    start, rule = personal.start.state, personal.method.rule
    histories = {client: _history(personal, client, request) for client, request in requests}
    going_on = {
        client: blend(start, history.changes.get(history.last_round, {}))
        for client, history in histories.items()
        if not (rule.is_satisfied(history.notes.scores) or _has_selected(personal, client, history))
    }
    adapted = node.runtime.adapt(start, going_on, personal.method, personal.round)
    for client, request in requests:
        reply = Adapted(stopped=client not in adapted)
        if client in adapted:
            changes = changes_to(start, adapted[client])
            _add_round(personal, client, histories[client], changes)
            reply.payloads = _sealed(personal, client, request, changes)
        histories[client].write()
        yield reply


def select(node: SimulatedNode, context: Context, requests: Requests) -> Iterator[Selected]:
    """Store each client's best candidate as its personal model."""
    personal = PersonalizationContext(node, context, requests)
    for client, request in requests:
        file, history = personal.folder.personal_model(client), _history(personal, client, request)
        if not _has_selected(personal, client, history):
            _chosen_model(personal, client, history).write(file)
        history.file.unlink(missing_ok=True)
        model = SavedModel.read(file)
        payloads = _sealed(personal, client, request, changes_to(personal.start.state, model.state))
        yield Selected(record=model.record, payloads=payloads)


def _has_selected(
    personal: PersonalizationContext, client: str, history: AdaptationHistory
) -> bool:
    """Then a server that resumes from an earlier round must not undo it. Round 1 starts anew."""
    has_model = personal.folder.personal_model(client).exists()
    return has_model and not history.last_round and personal.round > 1


def _history(
    personal: PersonalizationContext, client: str, request: PersonalRequest
) -> AdaptationHistory:
    """With the reviews that have just come."""
    history = AdaptationHistory.read(
        personal.folder.personal_journal(client), before=personal.round
    )
    notes = history.notes
    for review in request.reviews:
        try:
            scores = _opened(personal, review)
        except FedGenError as error:
            if (fault := review.left_out(str(error))) not in notes.left_out:
                notes.left_out.append(fault)
        else:
            if review.round in notes.scores:
                notes.scores[review.round].reviews[review.reviewer] = scores
    return history


def _opened(personal: PersonalizationContext, review: Review) -> list[float]:
    if review.fault:
        raise FedGenError(review.fault)
    told = unseal(bytes.fromhex(review.sealed), personal.secret, review_label(personal, review))
    if len(told) != len(personal.method.rule.shares) * SCORE.itemsize:
        raise FedGenError("it is not one score for each candidate")
    scores: list[float] = np.frombuffer(told, SCORE).tolist()
    if not all(0 <= score <= 1 for score in scores):
        raise FedGenError("a score is not between 0 and 1")
    return scores


def _add_round(
    personal: PersonalizationContext, client: str, history: AdaptationHistory, changes: Arrays
) -> None:
    if not all(np.isfinite(values).all() for values in changes.values()):
        raise FedGenError("its weights are not finite; try a lower learning-rate")
    rule, own = personal.method.rule, list[float]()
    if not rule.reviewed:  # then no later news can make an earlier round the best
        history.keep_weights(rule.choose(history.notes.scores).round, history.last_round)
    if personal.node.row_counts(client)["validation"]:
        blends = [blend(personal.start.state, changes, share) for share in rule.shares]
        [own] = scores_of(personal, blends, [client], "validation")
    history.notes.scores[personal.round] = Scores(own)
    history.changes[personal.round] = changes


def _chosen_model(
    personal: PersonalizationContext, client: str, history: AdaptationHistory
) -> SavedModel:
    start, notes = personal.start.state, history.notes
    choice = personal.method.rule.choose(notes.scores)
    if not (notes.scores or personal.node.row_counts(client)["validation"]):
        choice = replace(choice, note=NO_VALIDATION)
    if personal.method.from_scratch and not choice.round:
        raise FedGenError("it finished no round of training")
    state = blend(start, history.changes.get(choice.round, {}), choice.share)
    record = PersonalRecord(
        client=client, choice=choice, rounds_adapted=len(notes.scores), left_out=notes.left_out
    )
    record.candidates = [
        Candidate(**vars(c)) for c in personal.method.rule.candidates(notes.scores)
    ]
    if personal.node.row_counts(client)["test"]:
        [[own, before]] = scores_of(personal, [state, start], [client], "test")
        record.own_test = Accuracy(personal=own, start=before)
    if not personal.simulated:
        print_lines(f"{client} keeps {choice}, in {personal.folder.path}")
        for fault in notes.left_out:
            print_lines(
                f"  Left out the review from {fault.reviewer} in {fault.stage}: {fault.reason}"
            )
    return replace(personal.start, state=state, record=record)


def _sealed(
    personal: PersonalizationContext, client: str, request: PersonalRequest, changes: Arrays
) -> dict[str, bytes]:
    if not request.readers:
        return {}
    contents = save({name: np.asarray(values, order="C") for name, values in changes.items()})
    return {MODEL: seal(contents, request.readers, model_label(personal, client))}
