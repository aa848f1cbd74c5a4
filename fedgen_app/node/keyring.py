"""A node makes its own keys, and holds every other site to the identity that it first saw.

The sites of its first run are trusted on first use. A site that is added later takes part, but
until this one's owner accepts it, it might be the server in disguise: it does not count towards
`min-sites`, and is given no share, hashing key or personal model.
"""

import json
import os
from collections.abc import Iterable
from functools import cached_property

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.normalize import name_key
from fedgen_app.node.store import Store
from fedgen_app.privacy.identity import Identity, SignedKey
from fedgen_app.privacy.sealing import KEY_BYTES, public_key

IDENTITY, FOUNDERS = "identity", "founders"
SEEN, ACCEPTED = "seen/", "accepted/"  # each before a site's name, for its identity


class Keyring:
    """A simulated node has no `site`, and trusts every valid key, as all have one owner."""

    def __init__(self, store: Store, site: str, run: str) -> None:
        self.store, self.site, self.run = store, site, run

    @cached_property
    def identity(self) -> Identity:
        return Identity(self.site, self._secret(IDENTITY))

    @cached_property
    def secret(self) -> bytes:
        """Return the X25519 key for this run."""
        return self._secret(f"key/{self.run}")

    def signed(self, secret: bytes) -> SignedKey:
        return self.identity.sign_key(public_key(secret), self.run)

    def meet(self, keys: list[SignedKey], expected: Iterable[str]) -> None:
        """Note the identities of a run's sites. Those of the first run are its founders."""
        names = {*map(name_key, [*expected, *(each.site for each in keys)])}
        # An owner who has accepted sites before any run trusts no others.
        founders = set() if self.store.items(ACCEPTED) else names
        self.store.setdefault(FOUNDERS, json.dumps(sorted(founders)))
        for each in keys:
            if each.site not in self.seen and each.is_valid(self.run):
                self.seen[each.site] = self.store.setdefault(SEEN + each.site, each.identity)

    def trusts(self, key: SignedKey) -> bool:
        """Tell whether the key is a trusted site's. Raise if it is not that site's at all."""
        if not key.is_valid(self.run):
            raise FedGenError(f"its node was sent a key that {key.site or 'a site'} did not sign")
        if not self.site:
            return True
        if key.site not in self.seen:
            self.seen[key.site] = self.store.setdefault(SEEN + key.site, key.identity)
        if key.identity != (known := self.identity_of(key.site)):
            raise FedGenError(
                f"its node knows {key.site} by another identity key, {known}. If that site has "
                "really made a new one, the owner here runs: ./site.sh peers --accept NAME=KEY"
            )
        return self.is_trusted(key.site)

    def identity_of(self, site: str) -> str:
        own = {self.site: self.identity.public}
        return own.get(site) or self.accepted.get(site) or self.seen[site]

    def is_trusted(self, site: str) -> bool:
        if site == self.site or site in self.accepted:
            return True
        # Other spellings of a founder's name must not each count as one more site.
        alike = [name for name in self.seen if name_key(name) == name_key(site)]
        return name_key(site) in self._founders and len(alike) == 1

    @property
    def awaited(self) -> list[str]:
        """Return the founders whose keys have yet to be seen, and will be trusted when they are."""
        return sorted({*self._founders} - {*map(name_key, [self.site, *self.seen])})

    @cached_property
    def seen(self) -> dict[str, str]:
        return self.store.items(SEEN)

    @cached_property
    def accepted(self) -> dict[str, str]:
        return self.store.items(ACCEPTED)

    @cached_property
    def _founders(self) -> list[str]:
        return list(json.loads(self.store.get(FOUNDERS) or "[]"))

    def _secret(self, key: str) -> bytes:
        stored = self.store.get(key) or self.store.setdefault(key, os.urandom(KEY_BYTES).hex())
        return bytes.fromhex(stored)
