"""Run the server's side of secure aggregation: one sum for each batch and cohort of sites.

A sum takes two exchanges, one for the masked numbers and one for the shares that unmask their sum.
If a site has dropped out, the survivors first take a third to sign their list.
"""

import math
import secrets
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict

from fedgen_app.common.errors import FedGenError
from fedgen_app.privacy.secure_sum import Masking, Session, unmask
from fedgen_app.queries.base import encode
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.queries.records import METRICS, ROW_COUNT, arrays_in, metrics_in
from fedgen_app.queries.secure import MASKING, NUMBERS, UNMASK, Masked, UnmaskRequest, summed_before
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.delivery import Batch, Replies, deliver
from fedgen_app.transport.flower_internals import assign_message_id
from fedgen_app.transport.jobs import ABSENT, FAILED, TIMED_OUT

TOO_FEW = "too few sites of its cohort are there for a sum (min-sites)"


def sum_securely(
    grid: ClientGrid, batches: Sequence[Batch], needed: int | None, attempts: int
) -> list[Replies[Any]]:
    """Return the replies as `deliver` does, with each site's replaced by that of its cohort."""
    sums = [_sums_of(grid, batch) for batch in batches]
    quorum = grid.federation.quorum_size(len(batches[-1].messages)) if needed is None else needed
    for attempts_left in reversed(range(attempts)):
        _wait(grid, sums[-1], needed)
        if not (opened := [each for each in chain(*sums) if each.may_retry and each.open()]):
            break
        for each, replies in zip(opened, _send(grid, [e.masking() for e in opened]), strict=True):
            each.choose_survivors(replies)
        # Until a sum is unmasked, it may be begun again with a site that has come back.
        if is_retried := attempts_left and _wait(grid, sums[-1], needed, after_masking=True):
            opened = [each for each in opened if each.survivors and not each.lost]
        # A sum short of the quorum is of no use, and could then never be taken over more sites.
        if sum(len(each.survivors) for each in sums[-1]) < quorum and not is_retried:
            for each in opened:
                each.give_up(f"federation.quorum needs {quorum} sites, so no sum was unmasked")
        unmasking = [each for each in opened if each.survivors]
        for _ in range(2):
            if unmasking:
                answers = _send(grid, [each.unmasking() for each in unmasking])
                unmasking = [e for e, own in zip(unmasking, answers, strict=True) if e.take(own)]
    return [_collect(each) for each in sums]


@dataclass(eq=False)
class _Sum:
    """This is the sum of one batch over one cohort."""

    grid: ClientGrid
    batch: Batch
    messages: dict[str, Message]
    request: Any
    errors: dict[str, Error] = field(default_factory=dict)
    earlier: list[str] | None = None  # the only sites over which it may still be taken
    may_retry: bool = True
    survivors: dict[str, Masked] = field(default_factory=dict)
    total: Any = None
    reason: str = TOO_FEW  # why it has no total, for the sites that are not at fault

    def present(self) -> list[str]:
        """Return the sites that could take part just now, each under its own `min-sites`."""
        names = [name for name in self.candidates if not self._absence(name)]
        while (
            kept := [n for n in names if self.grid.policy_of(n).min_sites <= len(names)]
        ) != names:
            names = kept
        return names if self.earlier in (None, names) else []

    @property
    def candidates(self) -> list[str]:
        failed = {name for name, each in self.errors.items() if each.code != ABSENT}
        return [
            n for n in self.messages if (n in self.earlier if self.earlier else n not in failed)
        ]

    @property
    def away(self) -> list[int]:
        return [self.messages[n].metadata.dst_node_id for n in self.candidates if self._absence(n)]

    @property
    def lost(self) -> list[int]:
        """Return the nodes of the sites that have gone, and would be asked again if they came."""
        gone = (n for n in self.candidates if n in self.errors and self.errors[n].code == ABSENT)
        return [self.messages[name].metadata.dst_node_id for name in gone]

    def open(self) -> bool:
        """Begin an attempt among the sites that are there, unless they are too few."""
        self.members, self.survivors, self.signatures = self.present(), {}, dict[str, str]()
        for name in self.candidates:
            self.errors.pop(name, None)
            if why := self._absence(name):
                self.errors[name] = Error(ABSENT, why)
        self.may_retry = bool(self.members)
        return self.may_retry

    def masking(self) -> Batch:
        keys = {name: self.grid.key_of(name) for name in self.members}
        rows = sum(sum(self._client(name).rows.values()) for name in self.members)
        self._masking = Masking(nonce=secrets.token_hex(16), members=keys, rows=max(rows, 1))
        record = ConfigRecord({MASKING: self._masking.model_dump_json()})
        first = self.messages[self.members[0]]
        content = RecordDict({**first.content, MASKING: record})
        nodes = [self.messages[name].metadata.dst_node_id for name in self.members]
        messages = [Message(content, node, first.metadata.message_type) for node in nodes]
        query = replace(self.batch.query, reply=Masked, validate=self._validate)
        return Batch(query, messages, [None] * len(nodes))

    def choose_survivors(self, replies: Replies[Masked]) -> None:
        self.errors |= replies.errors
        forms = {name: _form(each) for name, each in replies.by_client.items()}
        usual = Counter(forms.values()).most_common(1)[0][0] if forms else None
        for name in [name for name in forms if forms[name] != usual]:
            self.errors[name] = Error(FAILED, "its reply is of another form than the others'")
        alive = {name: replies.by_client[name] for name in forms if forms[name] == usual}
        earlier = next((each.earlier for each in alive.values() if each.earlier), None)
        self.may_retry = bool(earlier and earlier != self.earlier) or bool(replies.errors)
        self.earlier = earlier or self.earlier
        while unmet := [name for name, e in alive.items() if not e.terms.are_met_by(alive)]:
            alive = {name: alive[name] for name in alive if name not in unmet}
        self.survivors = alive if self.earlier in (None, sorted(alive)) else {}

    def give_up(self, reason: str) -> None:
        self.reason, self.survivors = reason if self.survivors else self.reason, {}

    def unmasking(self) -> Batch:
        first = next(iter(self.survivors.values()))
        self._session = Session(masking=self._masking, request=first.request, subject=first.subject)
        terms = {name: each.terms for name, each in self.survivors.items()}
        requests = {
            name: UnmaskRequest(
                session=self._session,
                survivors=terms,
                signatures=self.signatures,
                payloads={
                    n: e.payloads[name] for n, e in self.survivors.items() if name in e.payloads
                },
            )
            for name in self.survivors
        }
        return Batch.of(self.grid, UNMASK, requests)

    def take(self, replies: Replies[Any]) -> bool:
        """Unmask the sum if the replies allow, and tell whether to ask again with signatures."""
        if len(self.survivors) < len(self.members) and not self.signatures and replies.by_client:
            self.signatures = {name: each.signature for name, each in replies.by_client.items()}
            return True
        try:
            self.total = self._unmask(replies)
        except FedGenError as error:
            self.errors |= dict.fromkeys(self.survivors, Error(FAILED, str(error)))
        self.may_retry = self.total is None and bool(replies.errors)
        if self.total is None:
            self.errors |= replies.errors
            # Those who answered have committed to these survivors.
            self.earlier = sorted(self.survivors) if replies.by_client else self.earlier
            self.survivors = {}
        return False

    def _unmask(self, replies: Replies[Any]) -> Any:
        query, summation, survivors = self.batch.query, self.batch.query.summation, self.survivors
        assert summation
        revealed = {
            name: {dealer: bytes.fromhex(shares) for dealer, shares in each.shares.items()}
            for name, each in replies.by_client.items()
        }
        masked = {name: each.payloads[NUMBERS] for name, each in survivors.items()}
        terms = {name: each.terms for name, each in survivors.items()}
        if (values := unmask(self._session, summation.ring, masked, terms, revealed)) is None:
            return None
        shapes, expected = next(iter(survivors.values())).shapes, self.batch.expected
        parts = np.split(values, np.cumsum([*map(math.prod, shapes.values())])[:-1])
        sums = {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
        rows = Counter[str]()
        for name in survivors:
            rows.update(self._client(name).rows)
        together = ClientInfo(name="", held_out=False, rows=dict(rows))
        try:
            total = summation.total(self.request, sums, self._masking.rows, expected.get("task"))
            problem = query.validate(self.request, total, together, **expected)
        except Exception:  # whatever the nodes send, it must not end the run
            problem = "it is unreadable"
        if problem:
            raise FedGenError(f"its cohort's sum is invalid, and cannot tell by whom: {problem}")
        return total

    def _validate(self, request: None, reply: Masked, client: ClientInfo) -> str | None:
        assert self.batch.query.summation
        size = 4 * self.batch.query.summation.ring.digits
        length = size * (1 + sum(map(math.prod, reply.shapes.values())))
        is_whole = len(reply.payloads[NUMBERS]) == length and client.name in reply.terms.holders
        return None if is_whole else "its masked numbers are not whole"

    def left_out(self) -> dict[str, Error]:
        """Return why each site is not in the sum, which for some is only the absence of others."""
        is_waiting = any(each.code in (ABSENT, TIMED_OUT) for each in self.errors.values())
        reason = summed_before(self.earlier) if self.earlier else self.reason
        other = Error(ABSENT if is_waiting or self.earlier else FAILED, reason)
        inside = () if self.total is None else self.survivors
        return {n: self.errors.get(n, other) for n in self.messages if n not in inside}

    def _absence(self, name: str) -> str | None:
        return self.grid.absence_reason(self.messages[name].metadata.dst_node_id)

    def _client(self, name: str) -> ClientInfo:
        return self.grid.clients[self.messages[name].metadata.dst_node_id]


def _sums_of(grid: ClientGrid, batch: Batch) -> list[_Sum]:
    names = [grid.clients[each.metadata.dst_node_id].name for each in batch.messages]
    messages, requests = (
        dict(zip(names, e, strict=True)) for e in (batch.messages, batch.requests)
    )
    return [
        _Sum(grid, batch, {name: messages[name] for name in sorted(cohort)}, requests[cohort[0]])
        for cohort in batch.cohorts or grid.cohorts_of(names)
    ]


def _send(grid: ClientGrid, batches: list[Batch]) -> list[Replies[Any]]:
    return deliver(grid, batches, needed=0, attempts=1)


def _wait(
    grid: ClientGrid, sums: Collection[_Sum], needed: int | None, after_masking: bool = False
) -> bool:
    """Wait for sites that have gone while too few are left, and tell whether any came back."""
    has_waited = False
    while True:
        unfinished = [each for each in sums if each.total is None and each.may_retry]
        counted: list[Collection[str]] = [each.survivors for each in sums if each not in unfinished]
        counted += [e.survivors if after_masking else e.present() for e in unfinished]
        gone = [node for each in unfinished for node in (each.lost if after_masking else each.away)]
        if (needed is not None and sum(map(len, counted)) >= needed) or not gone:
            return has_waited
        if not grid.wait_for_any(gone):
            return has_waited
        if after_masking:
            return True
        has_waited = True


def _form(reply: Masked) -> str:
    return repr((reply.request, reply.subject, reply.shapes))


def _collect(sums: list[_Sum]) -> Replies[Any]:
    replies, messages = Replies[Any](), {}
    for each in sums:
        replies.errors |= each.left_out()
        if each.total is None:
            continue
        replies.totals[tuple(each.survivors)] = each.total
        for name in each.survivors:
            replies.by_client[name] = own = _share_of(each.total, len(each.survivors))
            assign_message_id(each.messages[name])
            messages[name] = Message(encode(own), reply_to=each.messages[name])
    replies.messages = [messages[name] for name in sorted(messages)]
    replies.by_client, replies.errors = (
        dict(sorted(e.items())) for e in (replies.by_client, replies.errors)
    )
    return replies


def _share_of(total: Any, sites: int) -> Any:
    """Show a strategy each site with its cohort's mean, and an even share of the rows behind it."""
    if not isinstance(total, RecordDict):
        return total
    metrics: dict[str, Any] = dict(metrics_in(total))
    metrics[ROW_COUNT] /= sites
    arrays = {name: ArrayRecord(dict(each)) for name, each in arrays_in(total).items()}
    return RecordDict({**arrays, METRICS: MetricRecord(metrics)})
