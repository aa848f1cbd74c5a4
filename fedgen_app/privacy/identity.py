"""A site signs with an Ed25519 key that it made itself, so the server can forge nothing of it."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, Field, TypeAdapter

PublicKey = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Signature = Annotated[str, Field(pattern="^[0-9a-f]{128}$")]
# Its first word says what is signed, so that a signature is of no use for anything else.
Statement = Sequence[str | int]


class SignedKey(BaseModel, frozen=True):
    """A site vouches for an X25519 key of its own, for one run. A simulated node has no name."""

    site: str
    identity: PublicKey
    key: PublicKey
    signature: Signature

    def is_valid(self, run: str) -> bool:
        return verify(self.identity, self.signature, ("key", run, self.site, self.key))


SIGNED_KEYS = TypeAdapter(list[SignedKey])


class Identity:
    def __init__(self, site: str, secret: bytes) -> None:
        self.site, self._private = site, Ed25519PrivateKey.from_private_bytes(secret)
        self.public = self._private.public_key().public_bytes_raw().hex()

    def sign(self, statement: Statement) -> str:
        return self._private.sign(json.dumps(statement).encode()).hex()

    def sign_key(self, key: str, run: str) -> SignedKey:
        signature = self.sign(("key", run, self.site, key))
        return SignedKey(site=self.site, identity=self.public, key=key, signature=signature)


def verify(identity: str, signature: str, statement: Statement) -> bool:
    return _verify(identity, signature, json.dumps(statement))


@lru_cache(maxsize=4096)
def _verify(identity: str, signature: str, text: str) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(identity))
        key.verify(bytes.fromhex(signature), text.encode())
    except (InvalidSignature, ValueError):
        return False
    return True
