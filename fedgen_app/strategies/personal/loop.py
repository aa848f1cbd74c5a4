"""The exchanges of personalisation. The server relays sealed parcels, and can open none.

Clients enrol, then each round adapt and review, and at last settle on a model and have it tested.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from flwr.app import RecordDict
from pydantic import BaseModel

from fedgen_app.common.errors import CANNOT_WRITE, ResumableError
from fedgen_app.queries import personal as said
from fedgen_app.queries.personal import (
    MODEL,
    Enrollment,
    Exclusion,
    PersonalRecord,
    PersonalRequest,
    Review,
)
from fedgen_app.queries.records import from_json
from fedgen_app.strategies.personal.election import Reviewers, assign_testers
from fedgen_app.strategies.personal.progress import PersonalizationState
from fedgen_app.strategies.personalized import Personalized
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.exchange import Replies
from fedgen_app.transport.inquiry import inquire

Answer = TypeVar("Answer", bound=BaseModel)
Payloads = dict[str, bytes]


class PersonalResults(BaseModel):
    records: dict[
        str, PersonalRecord | None
    ]  # of each client that has a model; None if it keeps that back
    tested: dict[str, said.Tested]  # by the client whose rows they were
    unfinished: list[str]  # training clients that have no model
    refused: list[Exclusion]  # reviews that their authors found unsound, which only they could tell


class PersonalLoop:
    def __init__(
        self,
        grid: ClientGrid,
        strategy: Personalized,
        progress: PersonalizationState,
        folder: Path,
        start: bytes,
    ) -> None:
        self.progress = progress
        self._grid = grid
        self._strategy = strategy
        self._method = strategy.method
        self._folder = folder
        self._start = start
        self._invited: set[str] = set()

    @property
    def unseen(self) -> set[str]:
        return {member.name for member in self._grid.members.values() if member.held_out}

    def enrol(self) -> None:
        """Hand out the model to start from, and learn each client's key and terms.

        A resumed run goes on with its reviewers, unless a client's work is gone: then all begin
        again, and `progress` is a new one.
        """
        offers, heard = self._invite(list(self._grid.nodes_by_name))
        training = set(self._grid.training)
        if not offers.keys() & training:
            raise heard.shortfall(0, 1, "could begin to personalise")
        # While rounds remain, a newcomer joins them. Afterwards it needs all to begin again.
        earlier = training if self.is_done else self.progress.panels
        returning = {name: offer for name, offer in offers.items() if name in earlier}
        if not self.progress.holds_for(training, returning):
            self.progress = PersonalizationState(run=self.progress.run)
        self._admit(offers, heard)
        self._require_quorum(heard, "could begin to personalise")

    def _enrol_latecomers(self) -> None:
        asked = self._invited | self.progress.offers.keys()
        nodes = self._grid.nodes_by_name
        here = [name for name, node in nodes.items() if not self._grid.absence(node)]
        if names := [name for name in here if name not in asked]:
            self._admit(*self._invite(names))

    def _invite(self, names: list[str]) -> tuple[dict[str, Enrollment], Replies]:
        requests = dict.fromkeys(names, self._request({MODEL: self._start}))
        offers, _, heard = self._ask(said.ENROL, requests, Enrollment)
        self._invited |= {*names} - heard.missing
        return offers, heard

    def _admit(self, offers: dict[str, Enrollment], heard: Replies) -> None:
        """Give reviewers to those who have none yet. Earlier panels stay as they are."""
        progress, known, unseen = self.progress, self.progress.offers | offers, self.unseen
        progress.offers = {name: known[name] for name in self._grid.nodes_by_name if name in known}
        progress.note("enrolment", heard.left_out)
        training = {name: each for name, each in progress.offers.items() if name not in unseen}
        # A client with no rows to judge by would show its weights for nothing.
        able = {name: each for name, each in training.items() if each.can_validate}
        chosen = self._strategy.choose_reviewers(self._grid.nodes_by_name, able, progress.panels)
        for name in [name for name in training if name not in progress.panels]:
            progress.panels[name] = chosen.get(name, [])
            if progress.panels[name] or not self._method.rule.reviewed:
                progress.adapting.append(name)

    @property
    def _quorum(self) -> int:
        return self._grid.federation.needed(len(self._grid.training))

    def _enrolled_but(self, names: Collection[str]) -> int:
        """Those that an exchange does not ask have done their part, and count for its quorum."""
        return len(self.progress.panels.keys() - names)

    def _require_quorum(self, heard: Replies, did: str) -> None:
        """If none is set, only the loss of every node stops a run that has its global model."""
        count = self._enrolled_but(heard.left_out)
        if count < self._quorum and (self._grid.federation.quorum or heard.missing):
            raise heard.shortfall(count, self._quorum, did)

    @property
    def is_done(self) -> bool:
        return not self.progress.adapting or len(self.progress.seconds) >= self._method.rounds

    def play(self) -> tuple[int, int]:
        """The next round. Returns how many clients adapted, and how many reviews were given."""
        self._enrol_latecomers()
        progress, started = self.progress, time.perf_counter()
        number = len(progress.seconds) + 1
        requests = self._to_authors(
            number, {name: progress.panels[name] for name in progress.adapting}
        )
        adapted, models, heard = self._ask(said.ADAPT, requests, said.Adapted, recurs=True)
        if not adapted and number == 1:
            raise heard.shortfall(0, 1, "could adapt the model")
        self._require_quorum(heard, f"finished personal round {number}")
        progress.note(f"round {number}", heard.left_out)
        for name, answer in adapted.items():
            progress.undelivered.pop(name, None)
            if answer.stopped:
                progress.adapting.remove(name)
        reviews = self._gather_reviews(number, models)
        for review in reviews:
            progress.undelivered.setdefault(review.author, []).append(review)
            if review.fault:
                progress.left_out.append(review.left_out(review.fault))
        progress.seconds.append(time.perf_counter() - started)
        busy = sum(not answer.stopped for answer in adapted.values())
        return busy, sum(not review.fault for review in reviews)

    def settle(self) -> PersonalResults:
        """Clients choose. Only then do test rows come in, and only for the report."""
        self._enrol_latecomers()
        progress, number = self.progress, len(self.progress.seconds) + 1
        testers = assign_testers(progress.panels, progress.offers, self.unseen, progress.simulated)
        settled, models, heard = self._ask(
            said.SETTLE, self._to_authors(number, testers), said.Settled
        )
        if not settled:
            raise heard.shortfall(0, 1, "could choose its model")
        self._require_quorum(heard, "could choose a model")
        progress.note("choice", heard.left_out)
        requests = {
            tester: self._request(payloads, round=number)
            for tester, payloads in _by_reader(models, testers).items()
        }
        tested, _, heard = self._ask(said.TEST_PERSONAL, requests, said.Tested)
        progress.note("test", heard.left_out)
        progress.left_out += [
            Exclusion(stage="test", client=author, reviewer=tester, reason=reason)
            for tester, answer in tested.items()
            for author, reason in answer.faults.items()
        ]
        records = {name: each.record for name, each in settled.items()}
        unfinished = sorted(self._grid.training.keys() - records.keys())
        known = set(progress.left_out)
        noted = [fault for each in records.values() if each for fault in each.left_out]
        refused = [fault for fault in noted if fault not in known]
        return PersonalResults(
            records=records, tested=tested, unfinished=unfinished, refused=refused
        )

    def _gather_reviews(self, number: int, models: Payloads) -> list[Review]:
        """One for each that was asked for, if only to say why it is missing."""
        workloads, offers = _by_reader(models, self.progress.panels), self.progress.offers
        requests = {
            name: self._request(
                payloads, round=number, authors={a: offers[a].key for a in payloads}
            )
            for name, payloads in workloads.items()
        }
        answers, _, heard = self._ask(said.REVIEW, requests, said.Reviewed, recurs=True)
        self._require_quorum(heard, f"gave reviews in personal round {number}")
        reviews = []
        for reviewer, authors in workloads.items():
            given = answers[reviewer].reviews if reviewer in answers else []
            by_author = {each.author: each for each in given}
            for author in authors:
                asked = Review(author=author, reviewer=reviewer, round=number)
                if review := by_author.get(author):
                    asked.sealed, asked.fault = review.sealed, review.fault
                else:
                    asked.fault = heard.left_out.get(reviewer, "its reply lacks this review")
                reviews.append(asked)
        return reviews

    def _to_authors(self, number: int, readers: Reviewers) -> dict[str, RecordDict]:
        offers = self.progress.offers
        return {
            author: self._request(
                round=number,
                reviews=self.progress.undelivered.get(author, []),
                readers=sorted({offers[name].key for name in names}),
            )
            for author, names in readers.items()
        }

    def _request(self, payloads: Payloads | None = None, **details: Any) -> RecordDict:
        run, folder = self.progress.run, str(self._folder) if self.progress.simulated else None
        request = PersonalRequest(run=run, folder=folder, method=self._method, **details)
        return said.with_payloads(request, payloads)

    def _ask(
        self,
        message_type: str,
        requests: Mapping[str, RecordDict],
        answer: type[Answer],
        recurs: bool = False,
    ) -> tuple[dict[str, Answer], Payloads, Replies]:
        """An exchange that `recurs` waits only for a quorum, and any other for everyone."""

        def read(reply: RecordDict) -> tuple[Answer, bytes | None]:
            return answer.model_validate_json(from_json(reply)), said.payloads_in(reply).get(MODEL)

        needed = self._quorum - self._enrolled_but(requests) if recurs else None
        told, heard = inquire(self._grid, message_type, requests, read, needed=needed)
        full = [why for why in heard.left_out.values() if why.startswith(CANNOT_WRITE)]
        if full and self.progress.simulated and not self._grid.registry.has_own_data:
            # It is this run's own disk. Going on would give other models than a resume does.
            raise ResumableError(full[0])
        models = {name: model for name, (_, model) in told.items() if model}
        return {name: each for name, (each, _) in told.items()}, models, heard


def _by_reader(models: Payloads, readers: Reviewers) -> dict[str, Payloads]:
    sorted_out: dict[str, Payloads] = defaultdict(dict)
    for author, model in models.items():
        for reader in readers[author]:
            sorted_out[reader][author] = model
    return sorted_out
