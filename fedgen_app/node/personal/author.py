"""A client as the author of a personal model: adapting it, hearing reviews, and choosing."""

from dataclasses import replace

import numpy as np
from flwr.app import RecordDict
from safetensors.numpy import save

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import print_lines
from fedgen_app.models.state import Arrays
from fedgen_app.node.personal.context import ClientRequest, PersonalizationContext
from fedgen_app.node.personal.history import AdaptationHistory
from fedgen_app.node.personal.reviewer import SCORE, model_label, review_label, scores_of
from fedgen_app.privacy.sealing import seal, unseal
from fedgen_app.queries.personal import (
    MODEL,
    Accuracy,
    Adapted,
    Candidate,
    PersonalRecord,
    Review,
    Selected,
    with_payloads,
)
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.training.adaptation import blend, changes_to
from fedgen_app.training.selection import NO_VALIDATION, Scores


def adapt(desk: PersonalizationContext, errands: list[ClientRequest]) -> list[RecordDict]:
    """One more round for each client that its reviews so far do not satisfy."""
    start, rule = desk.start.state, desk.method.rule
    histories = {errand.client: _journal(desk, errand) for errand in errands}
    going_on = {
        client: blend(start, history.changes.get(history.last_round, {}))
        for client, history in histories.items()
        if not (rule.is_satisfied(history.notes.scores) or _has_settled(desk, client, history))
    }
    adapted = desk.host.runtime.adapt(start, going_on, desk.method, desk.round)
    replies = []
    for errand in errands:
        history, payloads = histories[errand.client], {}
        if errand.client in adapted:
            changes = changes_to(start, adapted[errand.client])
            _add_round(desk, errand.client, history, changes)
            payloads = _sealed(desk, errand, changes)
        history.write()
        replies.append(with_payloads(Adapted(stopped=errand.client not in adapted), payloads))
    return replies


def settle(desk: PersonalizationContext, errands: list[ClientRequest]) -> list[RecordDict]:
    replies = []
    for errand in errands:
        file, history = desk.folder.personal_model(errand.client), _journal(desk, errand)
        if not _has_settled(desk, errand.client, history):
            _chosen_model(desk, errand.client, history).write(file)
        history.file.unlink(missing_ok=True)
        if desk.consent.share_scores:
            model = SavedModel.read(file)
            payloads = _sealed(desk, errand, changes_to(desk.start.state, model.state))
            replies.append(with_payloads(Selected(record=model.record), payloads))
        else:
            replies.append(with_payloads(Selected(record=None)))
    return replies


def _has_settled(desk: PersonalizationContext, client: str, history: AdaptationHistory) -> bool:
    """Then a server that resumes from an earlier round must not undo it. Round 1 starts anew."""
    has_model = desk.folder.personal_model(client).exists()
    return has_model and not history.last_round and desk.round > 1


def _journal(desk: PersonalizationContext, errand: ClientRequest) -> AdaptationHistory:
    """With the reviews that have just come."""
    history = AdaptationHistory.read(desk.folder.personal_journal(errand.client), before=desk.round)
    notes = history.notes
    for review in errand.request.reviews:
        try:
            scores = _opened(desk, review)
        except FedGenError as error:
            if (fault := review.left_out(str(error))) not in notes.left_out:
                notes.left_out.append(fault)
        else:
            if review.round in notes.scores:
                notes.scores[review.round].reviews[review.reviewer] = scores
    return history


def _opened(desk: PersonalizationContext, review: Review) -> list[float]:
    if review.fault:
        raise FedGenError(review.fault)
    told = unseal(bytes.fromhex(review.sealed), desk.secret, review_label(desk, review))
    if len(told) != len(desk.method.rule.shares) * SCORE.itemsize:
        raise FedGenError("it is not one score for each candidate")
    scores: list[float] = np.frombuffer(told, SCORE).tolist()
    if not all(0 <= score <= 1 for score in scores):
        raise FedGenError("a score is not between 0 and 1")
    return scores


def _add_round(
    desk: PersonalizationContext, client: str, history: AdaptationHistory, changes: Arrays
) -> None:
    if not all(np.isfinite(values).all() for values in changes.values()):
        raise FedGenError("its weights are not finite; try a lower learning-rate")
    rule, own = desk.method.rule, list[float]()
    if not rule.reviewed:  # then no later news can make an earlier round the best
        history.keep_weights(rule.choose(history.notes.scores).round, history.last_round)
    if desk.host.row_counts(client)["validation"]:
        blends = [blend(desk.start.state, changes, share) for share in rule.shares]
        [own] = scores_of(desk, blends, [client], "validation")
    history.notes.scores[desk.round] = Scores(own)
    history.changes[desk.round] = changes


def _chosen_model(
    desk: PersonalizationContext, client: str, history: AdaptationHistory
) -> SavedModel:
    start, notes = desk.start.state, history.notes
    choice = desk.method.rule.choose(notes.scores)
    if not (notes.scores or desk.host.row_counts(client)["validation"]):
        choice = replace(choice, note=NO_VALIDATION)
    if desk.method.from_scratch and not choice.round:
        raise FedGenError("it finished no round of training")
    state = blend(start, history.changes.get(choice.round, {}), choice.share)
    record = PersonalRecord(
        client=client, choice=choice, rounds_adapted=len(notes.scores), left_out=notes.left_out
    )
    record.candidates = [Candidate(**vars(c)) for c in desk.method.rule.candidates(notes.scores)]
    if desk.host.row_counts(client)["test"]:
        [[personal, before]] = scores_of(desk, [state, start], [client], "test")
        record.own_test = Accuracy(personal=personal, start=before)
    if not desk.simulated:
        print_lines(f"{client} keeps {choice}, in {desk.folder.path}")
        for fault in notes.left_out:
            print_lines(
                f"  Left out the review from {fault.reviewer} in {fault.stage}: {fault.reason}"
            )
    return replace(desk.start, state=state, record=record)


def _sealed(
    desk: PersonalizationContext, errand: ClientRequest, changes: Arrays
) -> dict[str, bytes]:
    if not errand.request.readers:
        return {}
    contents = save({name: np.asarray(values, order="C") for name, values in changes.items()})
    return {MODEL: seal(contents, errand.request.readers, model_label(desk, errand.client))}
