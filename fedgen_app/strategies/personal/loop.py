"""The exchanges of personalisation. The server relays sealed parcels, and can open none.

Clients enrol, then each round adapt and review, and at last settle on a model and have it tested.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

from pydantic import BaseModel

from fedgen_app.common.errors import WriteError
from fedgen_app.queries import personal as queries
from fedgen_app.queries.base import Query, Reply
from fedgen_app.queries.personal import (
    MODEL,
    Enrollment,
    Exclusion,
    PersonalizationConfig,
    PersonalRecord,
    PersonalRequest,
    Review,
)
from fedgen_app.strategies.lifecycle import Federation
from fedgen_app.strategies.personal.election import Reviewers, assign_testers
from fedgen_app.strategies.personal.progress import PersonalizationState
from fedgen_app.transport.exchange import Replies, ask
from fedgen_app.transport.jobs import CANNOT_WRITE

Payloads = dict[str, bytes]
ChooseReviewers = Callable[[Mapping[str, int], Mapping[str, Enrollment], Reviewers], Reviewers]


class PersonalResults(BaseModel):
    records: dict[
        str, PersonalRecord | None
    ]  # of each client that has a model; None if it keeps that back
    tested: dict[str, queries.PeerScores]  # by the client whose rows they were
    unfinished: list[str]  # training clients that have no model
    refused: list[Exclusion]  # reviews that their authors found unsound, which only they could tell


class PersonalLoop:
    def __init__(
        self,
        federation: Federation,
        method: PersonalizationConfig,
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
        offers, replies = self._invite(list(self._grid.nodes_by_name))
        training = set(self._grid.training)
        if not offers.keys() & training:
            raise replies.quorum_error(0, 1, "could begin to personalise")
        # While rounds remain, a newcomer joins them. Afterwards it needs all to begin again.
        earlier = training if self.is_done else self.progress.panels
        returning = {name: offer for name, offer in offers.items() if name in earlier}
        if not self.progress.holds_for(training, returning):
            self.progress = PersonalizationState(run=self.progress.run)
        self._admit(offers, replies)
        self._require_quorum(replies, "could begin to personalise")

    def _enrol_latecomers(self) -> None:
        asked = self._invited | self.progress.offers.keys()
        nodes = self._grid.nodes_by_name
        here = [name for name, node in nodes.items() if not self._grid.absence(node)]
        if names := [name for name in here if name not in asked]:
            self._admit(*self._invite(names))

    def _invite(self, names: list[str]) -> tuple[dict[str, Enrollment], Replies[Any]]:
        request = self._request(payloads={MODEL: self._federation.model_file()})
        replies = self._ask(queries.ENROL, dict.fromkeys(names, request))
        self._invited |= {*names} - replies.missing
        return replies.by_client, replies

    def _admit(self, offers: dict[str, Enrollment], replies: Replies[Any]) -> None:
        """Give reviewers to those who have none yet. Earlier panels stay as they are."""
        progress, known, unseen = self.progress, self.progress.offers | offers, self._grid.unseen
        progress.offers = {name: known[name] for name in self._grid.nodes_by_name if name in known}
        progress.note("enrolment", replies.left_out)
        training = {name: each for name, each in progress.offers.items() if name not in unseen}
        # A client with no rows to judge by would show its weights for nothing.
        able = {name: each for name, each in training.items() if each.can_validate}
        chosen = self._choose_reviewers(self._grid.nodes_by_name, able, progress.panels)
        for name in [name for name in training if name not in progress.panels]:
            progress.panels[name] = chosen.get(name, [])
            if progress.panels[name] or not self._method.rule.reviewed:
                progress.adapting.append(name)

    @property
    def _quorum(self) -> int:
        return self._grid.federation.needed(len(self._grid.training))

    def _enrolled_but(self, names: Collection[str]) -> int:
        """Count the enrolled clients outside `names`, for the quorum."""
        return len(self.progress.panels.keys() - names)

    def _require_quorum(self, replies: Replies[Any], did: str) -> None:
        """If none is set, only the loss of every node stops a run that has its global model."""
        count = self._enrolled_but(replies.left_out)
        if count < self._quorum and (self._grid.federation.quorum or replies.missing):
            raise replies.quorum_error(count, self._quorum, did)

    @property
    def is_done(self) -> bool:
        return not self.progress.adapting or len(self.progress.seconds) >= self._method.rounds

    def run_round(self) -> tuple[int, int]:
        """The next round. Returns how many clients adapted, and how many reviews were given."""
        self._enrol_latecomers()
        progress, started = self.progress, time.perf_counter()
        number = len(progress.seconds) + 1
        requests = self._to_authors(
            number, {name: progress.panels[name] for name in progress.adapting}
        )
        replies = self._ask(queries.ADAPT, requests, recurs=True)
        adapted = replies.by_client
        if not adapted and number == 1:
            raise replies.quorum_error(0, 1, "could adapt the model")
        self._require_quorum(replies, f"finished personal round {number}")
        progress.note(f"round {number}", replies.left_out)
        for name, answer in adapted.items():
            progress.undelivered.pop(name, None)
            if answer.stopped:
                progress.adapting.remove(name)
        reviews = self._gather_reviews(number, _models(adapted))
        for review in reviews:
            progress.undelivered.setdefault(review.author, []).append(review)
            if review.fault:
                progress.left_out.append(review.left_out(review.fault))
        progress.seconds.append(time.perf_counter() - started)
        busy = sum(not answer.stopped for answer in adapted.values())
        return busy, sum(not review.fault for review in reviews)

    def select(self) -> PersonalResults:
        """Clients choose. Only then do test rows come in, and only for the report."""
        self._enrol_latecomers()
        progress, number = self.progress, len(self.progress.seconds) + 1
        testers = assign_testers(
            progress.panels, progress.offers, self._grid.unseen, progress.simulated
        )
        replies = self._ask(queries.SELECT, self._to_authors(number, testers))
        if not (selected := replies.by_client):
            raise replies.quorum_error(0, 1, "could choose its model")
        self._require_quorum(replies, "could choose a model")
        progress.note("choice", replies.left_out)
        requests = {
            tester: self._request(payloads=payloads, round=number)
            for tester, payloads in _by_reader(_models(selected), testers).items()
        }
        scored = self._ask(queries.TEST_PERSONAL, requests)
        tested = scored.by_client
        progress.note("test", scored.left_out)
        progress.left_out += [
            Exclusion(stage="test", client=author, reviewer=tester, reason=reason)
            for tester, answer in tested.items()
            for author, reason in answer.faults.items()
        ]
        records = {name: each.record for name, each in selected.items()}
        unfinished = sorted(self._grid.training.keys() - records.keys())
        known = set(progress.left_out)
        noted = [fault for each in records.values() if each for fault in each.left_out]
        refused = [fault for fault in noted if fault not in known]
        return PersonalResults(
            records=records, tested=tested, unfinished=unfinished, refused=refused
        )

    def _gather_reviews(self, number: int, models: Payloads) -> list[Review]:
        """Return a review for each that was asked for, if only to say why it is missing."""
        workloads, offers = _by_reader(models, self.progress.panels), self.progress.offers
        requests = {
            name: self._request(payloads=own, round=number, authors={a: offers[a].key for a in own})
            for name, own in workloads.items()
        }
        replies = self._ask(queries.REVIEW, requests, recurs=True)
        self._require_quorum(replies, f"gave reviews in personal round {number}")
        reviews, left_out = [], replies.left_out
        for reviewer, authors in workloads.items():
            given = replies.by_client.get(reviewer, queries.Reviews(faults={}))
            for author in authors:
                sealed = given.payloads.get(author, b"").hex()
                why = given.faults.get(author) or left_out.get(
                    reviewer, "its reply lacks this review"
                )
                review = Review(author=author, reviewer=reviewer, round=number, sealed=sealed)
                reviews.append(review if sealed else review.model_copy(update={"fault": why}))
        return reviews

    def _to_authors(self, number: int, readers: Reviewers) -> dict[str, PersonalRequest]:
        offers = self.progress.offers
        return {
            author: self._request(
                round=number,
                reviews=self.progress.undelivered.get(author, []),
                readers=sorted({offers[name].key for name in names}),
            )
            for author, names in readers.items()
        }

    def _request(self, **details: Any) -> PersonalRequest:
        folder = str(self._federation.path) if self.progress.simulated else None
        return PersonalRequest(run=self.progress.run, folder=folder, method=self._method, **details)

    def _ask(
        self,
        query: Query[PersonalRequest, Reply],
        requests: Mapping[str, PersonalRequest],
        recurs: bool = False,
    ) -> Replies[Reply]:
        """Wait only for a quorum in an exchange that `recurs`, and for everyone in any other."""
        needed = self._quorum - self._enrolled_but(requests) if recurs else None
        replies = ask(self._grid, query, requests, needed)
        full = [each.reason for each in replies.errors.values() if each.code == CANNOT_WRITE]
        if full and self.progress.simulated and not self._grid.registry.has_own_data:
            # It is this run's own disk. Going on would give other models than a resume does.
            raise WriteError(full[0])
        return replies


def _models(replies: Mapping[str, queries.Adapted | queries.Selected]) -> Payloads:
    return {name: each.payloads[MODEL] for name, each in replies.items() if MODEL in each.payloads}


def _by_reader(models: Payloads, readers: Reviewers) -> dict[str, Payloads]:
    by_reader: dict[str, Payloads] = defaultdict(dict)
    for author, model in models.items():
        for reader in readers[author]:
            by_reader[reader][author] = model
    return by_reader
