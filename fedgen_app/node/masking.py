"""A node masks its part of a sum, and helps to unmask only sums that its policy allows."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import Context, RecordDict

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited
from fedgen_app.node.base import Node, Requests
from fedgen_app.node.keyring import Keyring
from fedgen_app.privacy.identity import verify
from fedgen_app.privacy.sealing import public_key
from fedgen_app.privacy.secure_sum import Masking, Member, Session, Terms, shares_to_reveal
from fedgen_app.queries.secure import (
    MASKING,
    NUMBERS,
    Masked,
    Unmasking,
    UnmaskRequest,
    digest,
    summed_before,
)
from fedgen_app.queries.summation import Summation
from fedgen_app.tasks.base import Task
from fedgen_app.transport.jobs import Job, RunSpec

NAMES_SHOWN = 6


@dataclass(frozen=True)
class SecureSum:
    """This is a node's side of one sum, for each of its clients that is a member."""

    keyring: Keyring
    session: Session
    summation: Summation
    trusted: list[str]

    @classmethod
    def of(
        cls, job: Job, request: Any, summation: Summation, spec: RunSpec, keyring: Keyring
    ) -> "SecureSum":
        masking = Masking.model_validate_json(str(job.masking))
        sent = [spec.run, spec.settings, spec.schema, job.message_type]
        # Without a subject, each sum stands alone: it has noise of its own.
        subject = [spec.run, summation.subject or masking.nonce]
        session = Session(
            masking=masking,
            request=digest(sent, job.content),
            subject=digest(subject, summation.about(request)),
        )
        return cls(keyring, session, summation, _trusted(keyring, session))

    def mask(self, client: str, request: Any, reply: Any, task: Task | None, needed: int) -> Masked:
        session, terms = self.session, Terms(holders=self.trusted, needed=needed)
        member = _member(self.keyring, session, client)
        if len(self.trusted) < needed:
            new = join_limited(sorted({*session.names} - {*self.trusted}), NAMES_SHOWN)
            raise FedGenError(
                f"its node joins sums over {needed} sites or more (min-sites), and this one has "
                f"{len(self.trusted)}"
                + (f" besides {new}, which its owner may accept with ./site.sh peers" * bool(new))
            )
        arrays = self.summation.terms(request, reply, session.masking.rows, task)
        values = np.concatenate([np.ravel(each) for each in arrays.values()], dtype=np.float64)
        numbers, shares = member.mask(values, self.summation.ring, terms)
        earlier = self.keyring.store.get(_subject_key(client, session))
        return Masked(
            request=session.request,
            subject=session.subject,
            shapes={name: list(np.shape(each)) for name, each in arrays.items()},
            terms=terms,
            earlier=json.loads(earlier) if earlier else None,
            payloads=shares | {NUMBERS: numbers},
        )


def without_masking(job: Job) -> Job:
    """Move any request for a masked reply out of the content, which the handler reads."""
    if MASKING not in job.content:
        return job
    content = RecordDict({name: each for name, each in job.content.items() if name != MASKING})
    return Job(job.message_type, content, job.clients, str(job.content[MASKING][MASKING]))


def unmask(node: Node, context: Context, requests: Requests[UnmaskRequest]) -> Iterator[Unmasking]:
    """Commit to the list of survivors, and reveal shares once the others are known to have too."""
    keyring = node.keyring(context)
    for client, request in requests:
        session, survivors = request.session, request.survivors
        member, statement = _member(keyring, session, client), session.statement(survivors)
        if not {client} <= request.payloads.keys() <= survivors.keys() <= {*session.names}:
            raise FedGenError("its node unmasks only sums that it is part of")
        dealt = {
            dealer: member.decrypt(dealer, survivors[dealer], each)
            for dealer, each in request.payloads.items()
        }
        if not all(survivors[dealer].are_met_by(survivors) for dealer in dealt):
            raise FedGenError("too few sites are left in the sum for it to be unmasked (min-sites)")
        listed = json.dumps(sorted(survivors))
        if (earlier := keyring.store.setdefault(_subject_key(client, session), listed)) != listed:
            raise FedGenError(summed_before(json.loads(earlier)))
        signers = {
            name
            for name, signature in request.signatures.items()
            if name in survivors
            and verify(session.masking.members[name].identity, signature, statement)
        }
        is_whole = len(survivors) == len(session.names)
        yield Unmasking(
            signature=keyring.identity.sign(statement),
            shares={
                dealer: shares_to_reveal(session, dealer, shares, survivors).hex()
                for dealer, shares in dealt.items()
                if is_whole or len(signers & {*(own := survivors[dealer]).holders}) >= own.threshold
            },
        )


def _subject_key(client: str, session: Session) -> str:
    return f"sum/{session.subject}/{client}"


def _member(keyring: Keyring, session: Session, client: str) -> Member:
    own = session.masking.members.get(client)
    if not own or own.key != public_key(keyring.secret):
        raise FedGenError("the sum has another key for it than its node's own")
    return Member(client, keyring.secret, session)


def _trusted(keyring: Keyring, session: Session) -> list[str]:
    members = session.masking.members
    if keyring.site and any(name != key.site for name, key in members.items()):
        raise FedGenError("its node was sent one site's key under another's name")
    return [name for name in session.names if keyring.trusts(members[name])]
