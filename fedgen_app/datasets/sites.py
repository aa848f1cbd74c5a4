"""The clients that a data set offers, and each one's rows."""

from collections.abc import Callable
from typing import Protocol

from fedgen_app.config.settings import DataSettings, WindowSettings
from fedgen_app.datasets.shortcuts import inject
from fedgen_app.datasets.table import Split, Table
from fedgen_app.datasets.watch import Watch
from fedgen_app.errors import FedGenError, suggest
from fedgen_app.seeds import derive_seed


class Dataset(Protocol):
    clients: list[str]
    classes: list[str]

    def tables(self, client: str, window: WindowSettings, held_out: bool) -> dict[Split, Table]: ...


DATASETS: dict[str, Callable[[], Dataset]] = {"watch": Watch}


class Sites:
    """Rows are prepared when first asked for, and are the same whichever node asks."""

    def __init__(self, settings: DataSettings, seed: int) -> None:
        self._settings = settings
        self._seed = seed
        self._dataset = DATASETS[settings.dataset]()
        self._tables: dict[str, dict[Split, Table]] = {}
        offered = self._dataset.clients
        listed = {"test-clients": settings.test_clients, "skip-clients": settings.skip_clients}
        for key, names in listed.items():
            if unknown := [name for name in names if name not in offered]:
                advice = suggest(unknown[0], offered)
                raise FedGenError(f"data.{key}: there is no '{unknown[0]}'. {advice}")
        self.names = [name for name in sorted(offered) if name not in settings.skip_clients]
        training = [name for name in self.names if name not in settings.test_clients]
        if not training:
            raise FedGenError(
                "No client is left to train. Shorten data.test-clients or skip-clients."
            )
        self._positions = {name: position for position, name in enumerate(training)}

    def is_held_out(self, name: str) -> bool:
        return name not in self._positions

    def tables(self, name: str) -> dict[Split, Table]:
        if name not in self._tables:
            held_out, window = self.is_held_out(name), self._settings.window
            tables = self._dataset.tables(name, window, held_out)
            if not len(tables["test" if held_out else "train"]):
                raise FedGenError(
                    f"{name} has too few readings for a window of {window.length}. "
                    "Lower data.window.length."
                )
            self._tables[name] = {
                split: self._with_shortcuts(table, name, split) for split, table in tables.items()
            }
        return self._tables[name]

    def _with_shortcuts(self, table: Table, client: str, split: Split) -> Table:
        for number, shortcut in enumerate(self._settings.inject):
            agreement = shortcut.test
            if not self.is_held_out(client):
                agreement = shortcut.train[self._positions[client] % len(shortcut.train)]
            seed = derive_seed(self._seed, "shortcut", number, client, split)
            table = inject(table, shortcut.name, agreement, self._dataset.classes, seed)
        return table
