"""Open a site's folder for its owner: its config, its memory, and its code."""

import re
import tomllib
from collections.abc import Iterable
from contextlib import chdir
from pathlib import Path

from flwr.app import Context, RecordDict

from fedgen_app.common.errors import FedGenError
from fedgen_app.launcher.bundles import PACKAGE, Bundle, approved_folder, pending
from fedgen_app.node.budget import Budget
from fedgen_app.node.config import NodeConfig
from fedgen_app.node.keyring import ACCEPTED, Keyring
from fedgen_app.node.store import DiskStore

CONFIG = "node.toml"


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

    @property
    def approved(self) -> Bundle:
        return Bundle.installed(approved_folder(self.path) / PACKAGE.name)

    def offered(self, file: Path | None, digest: str | None) -> Bundle | None:
        """Return the bundle in the file, or else a refused one: that with the hash, or the last."""
        refused = sorted(pending(self.state), key=lambda each: each.stem != digest)
        file = file or next(iter(refused), None)
        return Bundle.of_archive(file.read_bytes()) if file else None
