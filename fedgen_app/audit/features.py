"""Describe the features by names and numbers, so that no strategy depends on dataset classes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from fedgen_app.audit.binning import Binning
from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.normalize import column_key

# How many separate measurements a feature counts as. A text or an image has no limit.
SCALAR, SIGNAL, UNBOUNDED = 1.0, 3.0, math.inf


@dataclass(frozen=True)
class Features:
    names: list[str]
    widths: list[int]  # the number of inputs that the audit sees of each
    sizes: list[float]  # `SCALAR`, `SIGNAL` or `UNBOUNDED`
    left_out: dict[str, str]  # why each other column is no feature
    classes: int  # the task's strata
    binnings: list[Binning | None]
    tokens: list[int]  # how many of each one's first inputs say that a word or an activity occurs
    activities: dict[str, list[str]]  # by feature, the names of those of an event log
    are_bins: bool = False  # whether those are bins of a quantity
    positive: int | None = None  # of two classes, the outcome that is looked for

    def resolve(self, trust: Iterable[str], drop: Iterable[str]) -> tuple[set[int], set[int]]:
        """Return the indices of the features in `fedgen.trust`, and of those in `fedgen.drop`."""
        indices = {column_key(name): index for index, name in enumerate(self.names)}
        left_out = {column_key(name): why for name, why in self.left_out.items()}

        def index_of(name: str, setting: str) -> int:
            if (key := column_key(name)) in indices:
                return indices[key]
            fix = f"It {left_out[key]}." if key in left_out else suggest(name, self.names)
            raise FedGenError(f"fedgen.{setting}: there is no feature '{name}'. {fix}")

        trusted = {index_of(name, "trust") for name in trust}
        # A column that is no feature is dropped already.
        dropped = {index_of(name, "drop") for name in drop if column_key(name) not in left_out}
        if len(dropped) == len(self.names):
            raise FedGenError("fedgen.drop names every feature. Leave at least one to learn from.")
        return trusted, dropped
