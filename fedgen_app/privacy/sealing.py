"""Only the named nodes can read sealed bytes, though the server relays them.

The contents are encrypted once, by AES-256-GCM under a fresh key, so that a model for ten
reviewers is uploaded once. That key is sealed to each reader by HPKE (RFC 9180, base mode).
"""

import json
import os
from collections.abc import Iterable, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedgen_app.common.errors import FedGenError

SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
COUNT_BYTES, KEY_BYTES, NONCE_BYTES = 4, 32, 12
# A slot holds a reader's public key, then HPKE's ephemeral key, the sealed key and its tag.
SLOT_BYTES = 3 * KEY_BYTES + 16

# A label names a payload's kind, run and round. Under any other label, unsealing fails.
Label = Sequence[str | int]


class Sealed(bytes):
    """Only `seal` makes these, so a node can tell that a payload is encrypted."""


def new_secret() -> bytes:
    return X25519PrivateKey.generate().private_bytes_raw()


def public_key(secret: bytes) -> str:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw().hex()


def seal(contents: bytes, readers: Iterable[str], label: Label) -> Sealed:
    key, nonce, info = os.urandom(KEY_BYTES), os.urandom(NONCE_BYTES), json.dumps(label).encode()
    slots = [
        reader + SUITE.encrypt(key, X25519PublicKey.from_public_bytes(reader), info=info)
        for reader in map(bytes.fromhex, sorted(set(readers)))
    ]
    body = AESGCM(key).encrypt(nonce, contents, info)
    return Sealed(b"".join([len(slots).to_bytes(COUNT_BYTES), *slots, nonce, body]))


def unseal(payload: bytes, secret: bytes, label: Label) -> bytes:
    end = COUNT_BYTES + int.from_bytes(payload[:COUNT_BYTES]) * SLOT_BYTES
    private = X25519PrivateKey.from_private_bytes(secret)
    start = payload.find(private.public_key().public_bytes_raw(), COUNT_BYTES, end)
    if start < 0:
        raise FedGenError("it is sealed for another key")
    slot, info = payload[start + KEY_BYTES : start + SLOT_BYTES], json.dumps(label).encode()
    nonce, body = payload[end : end + NONCE_BYTES], payload[end + NONCE_BYTES :]
    try:
        key = SUITE.decrypt(slot, private, info=info)
        return AESGCM(key).decrypt(nonce, body, info)
    except (InvalidTag, ValueError):
        raise FedGenError("its seal is broken") from None
