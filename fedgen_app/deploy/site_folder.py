"""Open a site's folder for its owner: its config, its memory, and its code."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from flwr.app import Context, RecordDict

from fedgen_app.common.errors import FedGenError
from fedgen_app.launcher.bundles import PACKAGE, Bundle, approved_folder, pending
from fedgen_app.node.approved_config import PENDING, config_text, read_approved
from fedgen_app.node.budget import Budget
from fedgen_app.node.config import NodeConfig
from fedgen_app.node.keyring import ACCEPTED, FOUNDERS, Keyring
from fedgen_app.node.store import DiskStore
from fedgen_app.results.folder import write_atomic

CONFIG = "node.toml"


class Upgrade(NamedTuple):
    kind: Literal["code", "config"]
    old: Bundle
    new: Bundle
    approve: Callable[[], None]


class SiteFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        try:
            values = tomllib.loads((self.path / CONFIG).read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise FedGenError(
                f"Cannot read a site's {CONFIG}: {error}. Give its --folder."
            ) from None
        self.context = Context(0, 0, values, RecordDict(), {})
        if not (config := NodeConfig.of(self.context)):
            raise FedGenError(f"{self.path / CONFIG} names no client and no data.")
        with chdir(self.path):  # where its paths start from
            self.config, self.state = config, config.state
        self.store = DiskStore(self.state)

    @property
    def keyring(self) -> Keyring:
        return Keyring(self.store, self.config.client, "")

    @property
    def budget(self) -> Budget:
        return Budget(self.store, "", self.config.epsilon, self.config.delta)

    def accept(self, assignments: Iterable[str]) -> None:
        keys = {name: key for name, _, key in (each.rpartition("=") for each in assignments)}
        if not all(name and re.fullmatch("[0-9a-f]{64}", key) for name, key in keys.items()):
            raise FedGenError(
                "--accept takes NAME=KEY, as that site's own ./site.sh peers shows it."
            )
        for name, key in keys.items():
            self.store.put(ACCEPTED + name, key)
        if keys and (founders := self.store.get(FOUNDERS)):  # its owner checks keys from now on
            met = {*json.loads(founders)} - {*self.keyring.awaited}
            self.store.put(FOUNDERS, json.dumps(sorted(met)))

    @property
    def approved(self) -> Bundle:
        return Bundle.installed(approved_folder(self.path) / PACKAGE.name)

    def upgrade(self, file: Path | None, digest: str | None) -> Upgrade | None:
        """Return the change in the file, or else a refused one: that with the hash, or the last."""
        refused = [*pending(self.state), *self.state.glob(str(PENDING))]
        found = [self._upgrade(each) for each in ([file] if file else refused)]
        found.sort(key=lambda each: each.new.hash != digest)
        return next((each for each in found if each.new.hash != each.old.hash), None)

    def _upgrade(self, file: Path) -> Upgrade:
        if file.suffix not in (".yaml", ".yml"):
            new = Bundle.of_archive(file.read_bytes())
            return Upgrade("code", self.approved, new, partial(self._install, new))
        if not self.config.approved_config:
            raise FedGenError(f"Name a file as approved-config in {self.path / CONFIG} first.")
        own = self.path / Path(self.config.approved_config).expanduser()
        before, after = (config_text(read_approved(each)).encode() for each in (own, file))
        old, new = (Bundle({own.name: each}) for each in (before, after))
        return Upgrade("config", old, new, partial(self._replace_config, own, after))

    def _install(self, bundle: Bundle) -> None:
        bundle.approve(self.path)
        # Or the next call would offer to go back to code that was refused before.
        for each in pending(self.state):
            each.unlink()

    def _replace_config(self, file: Path, content: bytes) -> None:
        write_atomic(file, content)
        (self.state / PENDING).unlink(missing_ok=True)
