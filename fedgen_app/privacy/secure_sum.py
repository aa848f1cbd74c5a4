"""Add up the sites' numbers so that the server learns only their sum (Bonawitz et al. 2017).

A site adds a mask of its own, and one for each other site, which that site subtracts. It deals
Shamir shares of all their seeds. Once the server names the survivors, each gives back the shares of
the survivors' own masks, and of the masks that they have with a site that dropped out.

Departures from the paper, which bring its four exchanges down to two:
- A site's key lasts for the run. A pair's seed is derived from it for each sum, and is itself
  shared, so the shares can travel with the masked numbers and a dropout gives away no key.
- The survivors sign their list, in an exchange of its own, only if a site has dropped out.
- Seeds depend on the request. If sites are sent different models their masks do not cancel,
  which defeats the attack of Pasquini, Francati and Ateniese (2022).
"""

import hashlib
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import BaseModel, PositiveInt

from fedgen_app.common.arrays import Array
from fedgen_app.common.errors import FedGenError
from fedgen_app.privacy import shamir
from fedgen_app.privacy.fixed_point import FixedPoint
from fedgen_app.privacy.identity import SignedKey, Statement

SEED_BYTES, NONCE_BYTES = 32, 12
SHARE_BYTES = SEED_BYTES * shamir.EXPANSION


class Masking(BaseModel):
    """The server opens a sum by naming its members, and their keys."""

    nonce: str
    members: dict[str, SignedKey]
    rows: PositiveInt = 1  # about as many as they have together, to keep a mean's terms small


class Session(BaseModel):
    """Every key of a sum is derived from all of this, so sites that disagree on any cannot add."""

    masking: Masking
    request: str  # a hash of all that the sites were sent
    subject: str  # a hash that is the same for sums that could be subtracted from each other

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @cached_property
    def names(self) -> list[str]:
        return sorted(self.masking.members)

    def statement(self, survivors: Collection[str]) -> Statement:
        return "survivors", self.digest, *sorted(survivors)


class Terms(BaseModel):
    """A site's seeds may be recovered only for a sum over `needed` of its `holders`, or more."""

    holders: list[str]
    needed: int

    @property
    def threshold(self) -> int:
        """Return a majority, so that no two lists of survivors can both have enough shares."""
        return len(self.holders) // 2 + 1

    def are_met_by(self, survivors: Collection[str]) -> bool:
        return len({*self.holders} & {*survivors}) >= max(self.needed, self.threshold)


@dataclass(frozen=True)
class Member:
    """This is one site's side of one sum. `secret` is the other half of its signed key."""

    name: str
    secret: bytes
    session: Session

    def mask(self, values: Array, ring: FixedPoint, terms: Terms) -> tuple[bytes, dict[str, bytes]]:
        """Return the masked numbers, and for each holder its encrypted shares of the seeds."""
        names = self.session.names
        if not (np.abs(values) < ring.limit(len(names))).all():
            raise FedGenError(
                "its numbers are too large to add; try a lower training.learning-rate"
            )
        seeds = [
            os.urandom(SEED_BYTES) if name == self.name else self._derive("mask", name)
            for name in names
        ]
        # A last term of 1 counts the sites, which shows the server that all masks have cancelled.
        total = ring.encode(np.append(values, 1))
        for name, seed in zip(names, seeds, strict=True):
            (np.add if self.name <= name else np.subtract)(
                total, ring.mask(seed, total.shape[1]), out=total
            )
        shares = shamir.split(b"".join(seeds), terms.threshold, len(terms.holders))
        encrypted = {}
        for holder, share in zip(terms.holders, shares, strict=True):
            nonce, cipher = os.urandom(NONCE_BYTES), AESGCM(self._derive("shares", holder))
            encrypted[holder] = nonce + cipher.encrypt(nonce, share, _label(self.name, terms))
        return ring.to_bytes(total), encrypted

    def decrypt(self, dealer: str, terms: Terms, encrypted: bytes) -> bytes:
        """Return this site's shares of the dealer's seeds, which also proves the dealer's terms."""
        nonce, body = encrypted[:NONCE_BYTES], encrypted[NONCE_BYTES:]
        try:
            return AESGCM(self._derive("shares", dealer)).decrypt(
                nonce, body, _label(dealer, terms)
            )
        except (InvalidTag, ValueError):
            raise FedGenError(f"the shares from {dealer} are not for this sum") from None

    def _derive(self, purpose: str, other: str) -> bytes:
        info = json.dumps([purpose, self.session.digest, *sorted([self.name, other])]).encode()
        shared = _agree(self.secret, self.session.masking.members[other].key)
        return HKDF(SHA256(), SEED_BYTES, None, info).derive(shared)


def shares_to_reveal(
    session: Session, dealer: str, shares: bytes, survivors: Collection[str]
) -> bytes:
    """Keep back the shares of every mask that a survivor has with another survivor."""
    starts = (session.names.index(name) * SHARE_BYTES for name in _left(session, dealer, survivors))
    return b"".join(shares[start : start + SHARE_BYTES] for start in starts)


def unmask(
    session: Session,
    ring: FixedPoint,
    masked: Mapping[str, bytes],
    terms: Mapping[str, Terms],
    revealed: Mapping[str, Mapping[str, bytes]],
) -> Array | None:
    """Return the sum of the survivors' numbers, or None if `revealed` has too few shares.

    `revealed` is by holder, and then by dealer.
    """
    total = sum(ring.from_bytes(each).astype(np.int64) for each in masked.values())
    assert isinstance(total, np.ndarray)
    for dealer in masked:
        own, left = terms[dealer], _left(session, dealer, masked)
        shares = {
            at: revealed.get(name, {}).get(dealer, b"") for at, name in enumerate(own.holders)
        }
        whole = [(at, each) for at, each in shares.items() if len(each) == len(left) * SHARE_BYTES]
        if len(whole) < own.threshold:
            return None
        seeds = shamir.combine(dict(whole[: own.threshold]))
        for at, name in enumerate(left):
            mask = ring.mask(seeds[at * SEED_BYTES : (at + 1) * SEED_BYTES], total.shape[1])
            (np.subtract if dealer <= name else np.add)(total, mask, out=total)
    values = ring.decode(total)
    if values[-1] != len(masked):
        raise FedGenError("the masks of its sum do not cancel, so a node's reply was corrupt")
    return values[:-1]


def _left(session: Session, dealer: str, survivors: Collection[str]) -> list[str]:
    """Return those whose mask with the dealer is left in the sum: itself, and the dropouts."""
    return [name for name in session.names if name == dealer or name not in survivors]


def _label(dealer: str, terms: Terms) -> bytes:
    return json.dumps([dealer, terms.holders, terms.needed]).encode()


@lru_cache(maxsize=1024)
def _agree(secret: bytes, key: str) -> bytes:
    public = X25519PublicKey.from_public_bytes(bytes.fromhex(key))
    return X25519PrivateKey.from_private_bytes(secret).exchange(public)
