"""The exchanges of personalisation. The server relays sealed parcels, and can open none.

Clients enrol, then each round adapt and review, and at last settle on a model and have it tested.
"""

import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from flwr.app import Message, RecordDict
from pydantic import BaseModel, ValidationError

from fedgen_app.errors import FedGenError
from fedgen_app.strategies.election import Panels, appoint_testers
from fedgen_app.strategies.exchange import exchange, list_reasons
from fedgen_app.strategies.personal_progress import Progress
from fedgen_app.strategies.personalised import Personalised
from fedgen_app.transport import personal as said
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.contents import from_json
from fedgen_app.transport.personal import MODEL, Fault, Offer, Record, Request, Review

Answer = TypeVar("Answer", bound=BaseModel)
Parcels = dict[str, bytes]


class Outcome(BaseModel):
    records: dict[str, Record | None]  # of each client that has a model; None if it keeps that back
    tested: dict[str, said.Tested]  # by the client whose rows they were
    unfinished: list[str]  # training clients that have no model
    refused: list[Fault]  # reviews that their authors found unsound, which only they could tell


class PersonalLoop:
    def __init__(
        self,
        grid: ClientGrid,
        strategy: Personalised,
        progress: Progress,
        folder: Path,
        timeout: float,
    ) -> None:
        self.progress = progress
        self._grid = grid
        self._strategy = strategy
        self._method = strategy.method
        self._folder = folder
        self._timeout = timeout
        self._nodes = {member.name: node for node, member in grid.members.items()}
        self.unseen = {member.name for member in grid.members.values() if member.held_out}

    def enrol(self, start: bytes) -> None:
        """Hand out the model to start from, and learn each client's key and terms.

        A resumed run goes on with its reviewers, unless a client's work is gone: then all begin
        again, and `progress` is a new one.
        """
        content = self._request({MODEL: start})
        offers, _, faults = self._ask(said.ENROL, dict.fromkeys(self._nodes, content), Offer)
        training = self._nodes.keys() - self.unseen
        if not offers.keys() & training:
            raise FedGenError(f"No client could begin to personalise. {list_reasons(faults)}")
        if not self.progress.holds_for(training, offers):
            self.progress = self._begin({name: offers[name] for name in offers if name in training})
        known = self.progress.offers | offers
        self.progress.offers = {name: known[name] for name in self._nodes if name in known}
        self.progress.note("enrolment", faults)

    def _begin(self, offers: dict[str, Offer]) -> Progress:
        # A client with no rows to judge by would show its weights for nothing.
        able = {name: each for name, each in offers.items() if each.can_validate}
        chosen = self._strategy.choose_reviewers(self._nodes, able)
        panels = {name: chosen.get(name, []) for name in offers}
        adapting = [name for name in offers if panels[name] or not self._method.rule.reviewed]
        return Progress(run=self.progress.run, panels=panels, adapting=adapting)

    @property
    def is_done(self) -> bool:
        return not self.progress.adapting or len(self.progress.seconds) >= self._method.rounds

    def play(self) -> tuple[int, int]:
        """The next round. Returns how many clients adapted, and how many reviews were given."""
        progress, started = self.progress, time.perf_counter()
        number = len(progress.seconds) + 1
        requests = self._to_authors(
            number, {name: progress.panels[name] for name in progress.adapting}
        )
        adapted, models, faults = self._ask(said.ADAPT, requests, said.Adapted)
        if not adapted and number == 1:
            raise FedGenError(f"No client could adapt the model. {list_reasons(faults)}")
        progress.note(f"round {number}", faults)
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

    def settle(self) -> Outcome:
        """Clients choose. Only then do test rows come in, and only for the report."""
        progress, number = self.progress, len(self.progress.seconds) + 1
        testers = appoint_testers(progress.panels, progress.offers, self.unseen, progress.simulated)
        settled, models, faults = self._ask(
            said.SETTLE, self._to_authors(number, testers), said.Settled
        )
        if not settled:
            raise FedGenError(f"No client could choose its model. {list_reasons(faults)}")
        progress.note("choice", faults)
        requests = {
            tester: self._request(parcels, round=number)
            for tester, parcels in _by_reader(models, testers).items()
        }
        tested, _, faults = self._ask(said.TEST_PERSONAL, requests, said.Tested)
        progress.note("test", faults)
        progress.left_out += [
            Fault(stage="test", client=author, reviewer=tester, reason=reason)
            for tester, answer in tested.items()
            for author, reason in answer.faults.items()
        ]
        records = {name: each.record for name, each in settled.items()}
        unfinished = sorted(self._nodes.keys() - records.keys() - self.unseen)
        known = set(progress.left_out)
        noted = [fault for each in records.values() if each for fault in each.left_out]
        refused = [fault for fault in noted if fault not in known]
        return Outcome(records=records, tested=tested, unfinished=unfinished, refused=refused)

    def _gather_reviews(self, number: int, models: Parcels) -> list[Review]:
        """One for each that was asked for, if only to say why it is missing."""
        workloads, offers = _by_reader(models, self.progress.panels), self.progress.offers
        requests = {
            name: self._request(parcels, round=number, authors={a: offers[a].key for a in parcels})
            for name, parcels in workloads.items()
        }
        answers, _, faults = self._ask(said.REVIEW, requests, said.Reviewed)
        reviews = []
        for reviewer, authors in workloads.items():
            given = answers[reviewer].reviews if reviewer in answers else []
            by_author = {each.author: each for each in given}
            for author in authors:
                asked = Review(author=author, reviewer=reviewer, round=number)
                if review := by_author.get(author):
                    asked.sealed, asked.fault = review.sealed, review.fault
                else:
                    asked.fault = faults.get(reviewer, "its reply lacks this review")
                reviews.append(asked)
        return reviews

    def _to_authors(self, number: int, readers: Panels) -> dict[str, RecordDict]:
        offers = self.progress.offers
        return {
            author: self._request(
                round=number,
                reviews=self.progress.undelivered.get(author, []),
                readers=sorted({offers[name].key for name in names}),
            )
            for author, names in readers.items()
        }

    def _request(self, parcels: Parcels | None = None, **details: Any) -> RecordDict:
        run, folder = self.progress.run, str(self._folder) if self.progress.simulated else None
        request = Request(run=run, folder=folder, method=self._method, **details)
        return said.with_parcels(request, parcels)

    def _ask(
        self, message_type: str, requests: Mapping[str, RecordDict], answer: type[Answer]
    ) -> tuple[dict[str, Answer], Parcels, dict[str, str]]:
        """By client: the answers, the models that came with them, and why the rest have none."""
        messages = [
            Message(each, self._nodes[name], message_type) for name, each in requests.items()
        ]
        if not messages:
            return {}, {}, {}
        [heard] = exchange(self._grid, self._timeout, messages)
        answers, models = {}, {}
        for reply in heard.replies:
            name = self._grid.members[reply.metadata.src_node_id].name
            try:
                answers[name] = answer.model_validate_json(from_json(reply.content))
            except (KeyError, ValidationError):
                heard.left_out[name] = "its reply is unreadable"
                continue
            if model := said.parcels_in(reply.content).get(MODEL):
                models[name] = model
        return answers, models, heard.left_out


def _by_reader(models: Parcels, readers: Panels) -> dict[str, Parcels]:
    sorted_out: dict[str, Parcels] = defaultdict(dict)
    for author, model in models.items():
        for reader in readers[author]:
            sorted_out[reader][author] = model
    return sorted_out
