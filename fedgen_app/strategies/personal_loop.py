"""The exchanges of personalisation. The server relays sealed parcels, and can open none.

Clients enrol, then each round adapt and review, and at last settle on a model and have it tested.
"""

import secrets
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from flwr.app import Message, RecordDict
from pydantic import BaseModel, Field, ValidationError

from fedgen_app.errors import FedGenError
from fedgen_app.strategies.election import Panels
from fedgen_app.strategies.exchange import exchange, list_reasons
from fedgen_app.strategies.personalised import Personalised
from fedgen_app.transport import personal as said
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.contents import from_json
from fedgen_app.transport.personal import MODEL, Fault, Offer, Record, Request, Review

Answer = TypeVar("Answer", bound=BaseModel)
Parcels = dict[str, bytes]


def _new_run_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"


class Progress(BaseModel):
    """All that the server knows of personalisation. The checkpoint holds it."""

    run: str = Field(default_factory=_new_run_name)
    offers: dict[str, Offer] = {}
    panels: Panels = {}
    adapting: list[str] = []
    undelivered: dict[str, list[Review]] = {}  # by author
    left_out: list[Fault] = []
    seconds: list[float] = []  # one for each completed round

    @property
    def simulated(self) -> bool:
        return all(offer.simulated for offer in self.offers.values())


class Outcome(BaseModel):
    records: dict[str, Record | None]  # of each client that has a model; None if it keeps that back
    tested: dict[str, said.Tested]  # by the client whose rows they were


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
        self._members = {member.name: member for member in grid.members.values()}

    def enrol(self, start: bytes) -> None:
        """Hand out the model to start from, and learn each client's key and terms."""
        progress, content = self.progress, self._request({MODEL: start})
        offers, _, faults = self._ask(said.ENROL, dict.fromkeys(self._nodes, content), Offer)
        self._note("enrolment", faults)
        progress.offers |= offers
        if progress.panels:  # a resumed run keeps its reviewers
            return
        training = {name: each for name, each in offers.items() if not self._is_unseen(name)}
        if not training:
            raise FedGenError(f"No client could begin to personalise. {list_reasons(faults)}")
        progress.panels = self._strategy.choose_reviewers(self._nodes, training)
        reviewed = self._method.rule.reviewed
        progress.adapting = sorted(
            name for name in training if progress.panels[name] or not reviewed
        )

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
        self._note(f"round {number}", faults)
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
        number = len(self.progress.seconds) + 1
        testers = {author: self._testers(author) for author in sorted(self.progress.panels)}
        settled, models, faults = self._ask(
            said.SETTLE, self._to_authors(number, testers), said.Settled
        )
        if not settled:
            raise FedGenError(f"No client could choose its model. {list_reasons(faults)}")
        self._note("choice", faults)
        requests = {
            tester: self._request(parcels, round=number)
            for tester, parcels in _by_reader(models, testers).items()
        }
        tested, _, faults = self._ask(said.TEST_PERSONAL, requests, said.Tested)
        self._note("test", faults)
        self.progress.left_out += [
            Fault(stage="test", client=author, reviewer=tester, reason=reason)
            for tester, answer in tested.items()
            for author, reason in answer.faults.items()
        ]
        return Outcome(records={name: each.record for name, each in settled.items()}, tested=tested)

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

    def _testers(self, author: str) -> list[str]:
        offers, panel = self.progress.offers, self.progress.panels[author]
        return [
            name
            for name, offer in offers.items()
            if name != author
            and offer.shares_scores
            and self._members[name].rows["test"]
            and (self.progress.simulated or name in panel or self._is_unseen(name))
        ]

    def _is_unseen(self, name: str) -> bool:
        return self._members[name].held_out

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
        run, folder = self.progress.run, str(self._folder)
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

    def _note(self, stage: str, faults: Mapping[str, str]) -> None:
        self.progress.left_out += [
            Fault(stage=stage, client=name, reason=reason) for name, reason in faults.items()
        ]


def _by_reader(models: Parcels, readers: Panels) -> dict[str, Parcels]:
    sorted_out: dict[str, Parcels] = defaultdict(dict)
    for author, model in models.items():
        for reader in readers[author]:
            sorted_out[reader][author] = model
    return sorted_out
