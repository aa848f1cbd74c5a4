"""Run the exchanges of personalisation. The server relays sealed payloads, and can open none.

Clients enrol, then each round adapt and review, and finally select a model and have it tested.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from fedgen_app.common.errors import WriteError
from fedgen_app.privacy.identity import SignedKey
from fedgen_app.queries import personal as queries
from fedgen_app.queries.base import Query, Reply
from fedgen_app.queries.personal import MODEL, Enrollment, Exclusion, PersonalRequest, Review
from fedgen_app.strategies.lifecycle import Federation
from fedgen_app.strategies.personal.election import Enrollments, Reviewers, assign_testers
from fedgen_app.strategies.personal.progress import PersonalizationState
from fedgen_app.transport.exchange import Replies, ask
from fedgen_app.transport.jobs import CANNOT_WRITE

NO_REVIEW = "its reply lacks this review"

Payloads = dict[str, bytes]
Requests = Mapping[str, PersonalRequest]
ChooseReviewers = Callable[[Mapping[str, int], Enrollments, Reviewers], Reviewers]


class PersonalResults(NamedTuple):
    records: dict[str, queries.PersonalRecord | None]  # None if a client keeps its record private
    tested: dict[str, queries.PeerScores]  # by the client whose rows they were
    unseen: set[str]  # those of them that did not train
    unfinished: list[str]  # training clients that have no model
    refused: list[Exclusion]  # invalid reviews, which only their recipients could detect


class PersonalLoop:
    def __init__(
        self,
        federation: Federation,
        method: queries.PersonalizationConfig,
        choose_reviewers: ChooseReviewers,
        progress: PersonalizationState,
    ) -> None:
        self.progress = progress
        self._federation, self._grid = federation, federation.grid
        self._method, self._choose_reviewers = method, choose_reviewers
        self._invited: set[str] = set()

    def enrol(self) -> None:
        """Hand out the model to start from, and learn each client's key and terms.

        A resumed run goes on with its reviewers, unless a client's work is gone: then all begin
        again, and `progress` is a new one.
        """
        replies = self._invite(list(self._grid.nodes_by_name))
        training = set(self._grid.training)
        if not replies.by_client.keys() & training:
            raise replies.quorum_error(0, 1, "could begin to personalise")
        # While rounds remain, a newcomer joins them. Afterwards it needs all to begin again.
        earlier = training if self.is_done else self.progress.reviewers
        returning = {name: each for name, each in replies.by_client.items() if name in earlier}
        if not self.progress.is_valid_for(training, returning):
            self.progress = PersonalizationState(run=self.progress.run)
        self._admit(replies)
        self._require_quorum(replies, "could begin to personalise")

    def _enrol_latecomers(self) -> None:
        asked = self._invited | self.progress.enrollments.keys()
        nodes = self._grid.nodes_by_name
        online = [name for name, node in nodes.items() if not self._grid.absence_reason(node)]
        if names := [name for name in online if name not in asked]:
            self._admit(self._invite(names))

    def _invite(self, names: list[str]) -> Replies[Enrollment]:
        request = self._request(payloads={MODEL: self._federation.model_file()})
        replies = self._ask(queries.ENROL, dict.fromkeys(names, request))
        self._invited |= {*names} - replies.missing
        return replies

    def _admit(self, replies: Replies[Enrollment]) -> None:
        """Give reviewers to those who have none yet. Earlier assignments stay as they are."""
        progress, nodes, unseen = self.progress, self._grid.nodes_by_name, self._grid.unseen
        known = progress.enrollments | replies.by_client
        progress.enrollments = {name: known[name] for name in nodes if name in known}
        progress.exclude("enrolment", replies.left_out)
        training = {name: each for name, each in progress.enrollments.items() if name not in unseen}
        # A client with no rows to judge by would show its weights for nothing.
        eligible = {name: each for name, each in training.items() if each.can_validate}
        chosen = self._choose_reviewers(nodes, eligible, progress.reviewers)
        for name in [name for name in training if name not in progress.reviewers]:
            progress.reviewers[name] = chosen.get(name, [])
            if progress.reviewers[name] or not self._method.rule.reviewed:
                progress.adapting.append(name)

    @property
    def _quorum(self) -> int:
        return self._grid.federation.quorum_size(len(self._grid.training))

    def _count_enrolled_except(self, names: Collection[str]) -> int:
        """Count the enrolled clients outside `names`, for the quorum."""
        return len(self.progress.reviewers.keys() - names)

    def _require_quorum(self, replies: Replies[Any], did: str) -> None:
        """Raise below the quorum. If none is set, only missing nodes can stop the run."""
        count = self._count_enrolled_except(replies.left_out)
        if count < self._quorum and (self._grid.federation.quorum or replies.missing):
            raise replies.quorum_error(count, self._quorum, did)

    @property
    def is_done(self) -> bool:
        return not self.progress.adapting or len(self.progress.seconds) >= self._method.rounds

    def run_round(self) -> tuple[int, int]:
        """Run the next round, and return the numbers of clients that trained and of reviews."""
        self._enrol_latecomers()
        progress, started = self.progress, time.perf_counter()
        number = len(progress.seconds) + 1
        reviewers = {name: progress.reviewers[name] for name in progress.adapting}
        replies = self._ask(queries.ADAPT, self._to_authors(number, reviewers), recurs=True)
        adapted = replies.by_client
        if not adapted and number == 1:
            raise replies.quorum_error(0, 1, "could adapt the model")
        self._require_quorum(replies, f"finished personal round {number}")
        progress.exclude(f"round {number}", replies.left_out)
        for name, reply in adapted.items():
            progress.undelivered.pop(name, None)
            if reply.stopped:
                progress.adapting.remove(name)
        reviews = self._gather_reviews(number, _models(adapted))
        for review in reviews:
            progress.undelivered.setdefault(review.author, []).append(review)
            if review.fault:
                progress.left_out.append(review.left_out(review.fault))
        progress.seconds.append(time.perf_counter() - started)
        trained = sum(not reply.stopped for reply in adapted.values())
        return trained, sum(not review.fault for review in reviews)

    def select(self) -> PersonalResults:
        """Have clients select their models, and only then test those, for the report alone."""
        self._enrol_latecomers()
        progress, number = self.progress, len(self.progress.seconds) + 1
        enrollments, unseen = progress.enrollments, self._grid.unseen
        testers = assign_testers(progress.reviewers, enrollments, unseen, progress.simulated)
        replies = self._ask(queries.SELECT, self._to_authors(number, testers))
        if not (selected := replies.by_client):
            raise replies.quorum_error(0, 1, "could choose its model")
        self._require_quorum(replies, "could choose a model")
        progress.exclude("choice", replies.left_out)
        requests = {
            tester: self._request(payloads=payloads, round=number)
            for tester, payloads in _by_reader(_models(selected), testers).items()
        }
        scored = self._ask(queries.TEST_PERSONAL, requests)
        tested = scored.by_client
        progress.exclude("test", scored.left_out)
        progress.left_out += [
            Exclusion(stage="test", client=author, reviewer=tester, reason=reason)
            for tester, reply in tested.items()
            for author, reason in reply.errors.items()
        ]
        records = {name: each.record for name, each in selected.items()}
        unfinished = sorted(self._grid.training.keys() - records.keys())
        known = set(progress.left_out)
        reported = [each for record in records.values() if record for each in record.left_out]
        refused = [each for each in reported if each not in known]
        return PersonalResults(records, tested, unseen, unfinished, refused)

    def _gather_reviews(self, number: int, models: Payloads) -> list[Review]:
        """Return a review for each that was asked for, if only to say why it is missing."""
        workloads = _by_reader(models, self.progress.reviewers)
        keys = self._keys
        requests = {
            name: self._request(payloads=own, round=number, authors={a: keys[a] for a in own})
            for name, own in workloads.items()
        }
        replies = self._ask(queries.REVIEW, requests, recurs=True)
        self._require_quorum(replies, f"gave reviews in personal round {number}")
        reviews, left_out = [], replies.left_out
        for reviewer, authors in workloads.items():
            given = replies.by_client.get(reviewer, queries.Reviews(errors={}))
            for author in authors:
                sealed = given.payloads.get(author, b"").hex()
                why = given.errors.get(author) or left_out.get(reviewer, NO_REVIEW)
                review = Review(author=author, reviewer=reviewer, round=number, sealed=sealed)
                reviews.append(review if sealed else review.model_copy(update={"fault": why}))
        return reviews

    @property
    def _keys(self) -> dict[str, SignedKey]:
        enrollments = self.progress.enrollments.items()
        return {name: each.signed for name, each in enrollments if each.signed}

    def _to_authors(self, number: int, readers: Reviewers) -> Requests:
        keys = self._keys
        return {
            author: self._request(
                round=number,
                reviews=self.progress.undelivered.get(author, []),
                readers=[*dict.fromkeys(keys[name] for name in names if name in keys)],
            )
            for author, names in readers.items()
        }

    def _request(self, **details: Any) -> PersonalRequest:
        folder = str(self._federation.path) if self.progress.simulated else None
        return PersonalRequest(run=self.progress.run, folder=folder, method=self._method, **details)

    def _ask(
        self, query: Query[PersonalRequest, Reply], requests: Requests, recurs: bool = False
    ) -> Replies[Reply]:
        """Wait only for a quorum in an exchange that `recurs`, and for everyone in any other."""
        needed = self._quorum - self._count_enrolled_except(requests) if recurs else None
        replies = ask(self._grid, query, requests, needed)
        unwritten = [each.reason for each in replies.errors.values() if each.code == CANNOT_WRITE]
        if unwritten and self.progress.simulated and not self._grid.registry.has_own_data:
            # It is this run's own disk. Going on would give other models than a resume does.
            raise WriteError(unwritten[0])
        return replies


def _models(replies: Mapping[str, queries.Adapted | queries.Selected]) -> Payloads:
    return {name: each.payloads[MODEL] for name, each in replies.items() if MODEL in each.payloads}


def _by_reader(models: Payloads, readers: Reviewers) -> dict[str, Payloads]:
    by_reader: dict[str, Payloads] = defaultdict(dict)
    for author, model in models.items():
        for reader in readers[author]:
            by_reader[reader][author] = model
    return by_reader
