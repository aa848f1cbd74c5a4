"""An author adapts its personal model, reads the reviews of it, and selects a candidate."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from flwr.app import Context
from safetensors.numpy import save

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import print_lines
from fedgen_app.node.base import Node
from fedgen_app.node.personal.context import SCORE, PersonalizationContext, Requests
from fedgen_app.node.personal.history import AdaptationHistory
from fedgen_app.node.personal.proposals import Proposer
from fedgen_app.privacy.sealing import seal, unseal
from fedgen_app.queries import personal as queries
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.training.adaptation import blend, diff_state
from fedgen_app.training.selection import NO_VALIDATION, Scores

FORGONE = 0.1  # of what training alone gains at home, the share that a candidate may give up
NEGLIGIBLE = 0.005  # a shortfall that counts for nothing, however certain it is


def adapt(node: Node, context: Context, requests: Requests) -> Iterator[queries.Adapted]:
    """Adapt for one more round at each client that has not met its stopping rule."""
    run = PersonalizationContext(node, context, requests)
    authors = {client: _Author(run, client, request) for client, request in requests}
    active = {
        client: each.history
        for client, each in authors.items()
        if not (run.method.rule.should_stop(each.notes.scores) or each.has_selected())
    }
    adapted = Proposer(run).propose(active)
    for client, author in authors.items():
        reply = queries.Adapted(stopped=client not in active)
        if client in adapted:
            changes = diff_state(run.start.state, adapted[client])
            author.add_round(changes)
            reply.payloads = author.seal_for_readers(changes)
        author.history.write()
        yield reply


def select(node: Node, context: Context, requests: Requests) -> Iterator[queries.Selected]:
    """Store each client's best candidate as its personal model."""
    run = PersonalizationContext(node, context, requests)
    for client, request in requests:
        author = _Author(run, client, request)
        if not author.has_selected():
            author.best_model().write(author.model_file)
        author.history.file.unlink(missing_ok=True)
        model = SavedModel.read(author.model_file)
        payloads = author.seal_for_readers(diff_state(run.start.state, model.state))
        yield queries.Selected(record=model.record, payloads=payloads)


class _Author:
    """This holds one client's history, with the reviews that have just arrived."""

    def __init__(self, run: PersonalizationContext, client: str, request: queries.PersonalRequest):
        self.run, self.client, self.readers = run, client, request.readers
        self.model_file, self.rule = run.folder.personal_model(client), run.method.rule
        self.history = AdaptationHistory.read(run.folder.personal_journal(client), before=run.round)
        self.notes = self.history.notes
        for review in request.reviews:
            try:
                scores = self._unseal_scores(review)
            except FedGenError as error:
                if (exclusion := review.left_out(str(error))) not in self.notes.left_out:
                    self.notes.left_out.append(exclusion)
            else:
                if review.round in self.notes.scores:
                    self.notes.scores[review.round].reviews[review.reviewer] = scores

    def has_selected(self) -> bool:
        """Detect a selection, which a resumed server must not undo unless it is back at round 1."""
        return self.model_file.exists() and not self.history.last_round and self.run.round > 1

    def add_round(self, changes: Arrays) -> None:
        if not all(np.isfinite(values).all() for values in changes.values()):
            raise FedGenError("its weights are not finite; try a lower learning-rate")
        run, history = self.run, self.history
        if not self.rule.reviewed:  # then no later review can make an earlier round the best
            history.keep_weights(self.rule.choose(self.notes.scores).round, history.last_round)
        history.changes[run.round] = changes
        can_validate = run.node.row_counts(self.client)["validation"]
        self.notes.scores[run.round] = self._own_scores(changes) if can_validate else Scores([])

    def _own_scores(self, changes: Arrays) -> Scores:
        run, start, count = self.run, self.run.start.state, len(self.rule.shares)
        states = [blend(start, changes, share) for share in self.rule.shares]
        alone = self.history.changes.get(self.rule.round_of("alone"))
        states += [] if alone is None else [blend(start, alone)]
        [found] = run.validate(states, [self.client])
        means = found.means
        errors = found.standard_errors(0)[:count] if self.rule.standard_errors else []
        if alone is None:
            return Scores(means, errors=errors)
        own, best = np.array(means[:count]), means[count]
        unit = 1 if run.metric.spec else means[0]  # an error in the label's unit has no fixed scale
        slack = max(FORGONE * run.metric.merit(best - means[0]), NEGLIGIBLE * unit)
        noise = self.rule.standard_errors * np.array(found.standard_errors(count)[:count])
        behind = (
            (own - best if run.metric.lower_is_better else best - own) > slack + noise
        ).tolist()
        return Scores(means[:count], errors=errors, behind=behind)

    def best_model(self) -> SavedModel:
        run, client, scores = self.run, self.client, self.notes.scores
        choice, rows = self.rule.choose(scores), run.node.row_counts(client)
        if not (scores or rows["validation"]):
            choice = replace(choice, note=NO_VALIDATION)
        if run.method.from_scratch and not choice.round:
            raise FedGenError("it finished no round of training")
        state = blend(run.start.state, self.history.changes.get(choice.round, {}), choice.share)
        record = queries.PersonalRecord(
            client=client, choice=choice, rounds_adapted=len(scores), left_out=self.notes.left_out
        )
        record.reason = self.rule.reason(scores)
        record.candidates = [queries.Candidate(**vars(c)) for c in self.rule.candidates(scores)]
        if rows["test"] >= run.node.min_cell:
            [personal], [start] = (run.test(each, [client]) for each in (state, run.start.state))
            record.own_test = queries.ScorePair.of(personal, start)
        if not run.simulated:
            print_lines(f"{client} keeps {choice}, in {run.folder.path}")
            for e in record.left_out:
                print_lines(f"  Left out the review from {e.reviewer} in {e.stage}: {e.reason}")
        return replace(run.start, state=state, record=record)

    def seal_for_readers(self, changes: Arrays) -> dict[str, bytes]:
        run = self.run
        if not (self.readers and run.node.policy.release_models):
            return {}
        if not (keys := [each.key for each in self.readers if run.keyring.trusts(each)]):
            return {}
        contents = save({name: np.asarray(values, order="C") for name, values in changes.items()})
        return {queries.MODEL: seal(contents, keys, run.model_label(self.client))}

    def _unseal_scores(self, review: queries.Review) -> list[float]:
        if review.fault:
            raise FedGenError(review.fault)
        label = self.run.review_label(review.round, review.author, review.reviewer)
        contents = unseal(bytes.fromhex(review.sealed), self.run.secret, label)
        if len(contents) != len(self.rule.shares) * SCORE.itemsize:
            raise FedGenError("it is not one score for each candidate")
        scores: list[float] = np.frombuffer(contents, SCORE).tolist()
        if not all(0 <= score <= self.run.metric.high and score < np.inf for score in scores):
            raise FedGenError(f"a score is not between 0 and {self.run.metric.high:g}")
        return scores
