"""Encode values from a vocabulary: one per row, or a sequence of them.

A value that is rare at a site stays there. One that no site names is encoded as none of the others.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common import limits
from fedgen_app.common.arrays import Indices, factorize
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.features import base
from fedgen_app.datasets.features.base import Context, Inputs, Reports, Standardised, Statistics
from fedgen_app.datasets.table import Sequences, Values

UNKNOWN = -1
BUCKETS = 2048
UNNAMED = "\ufffd"  # begins the stand-in for a value that is known only by its bucket


def bucket_of(value: str) -> int:
    """Hash a value. Saved models depend on this hash."""
    digest = hashlib.blake2b(value.encode(errors="surrogatepass"), digest_size=4).digest()
    return int.from_bytes(digest) % BUCKETS


class Categorical(Standardised):
    values: list[str]
    is_hashed: bool = False  # whether the values are only the numbers of their buckets

    @classmethod
    def agree(cls, reports: Reports) -> Self | None:
        counts: Counter[str] = Counter()
        for site in reports.sites:
            counts.update(site.counts)
        if len(counts) > limits.CATEGORIES:
            raise FedGenError(
                f"'{reports.name}' has {len(counts):,} common values, and the limit is "
                f"{limits.CATEGORIES:,}. Raise data.min-count, make it text in data.types, or add "
                "it to data.ignore."
            )
        if not counts.keys() - {""}:
            return None
        values = sorted(counts)
        shares = np.array([counts[each] for each in values]) / sum(reports.rows)
        mean, scale = cls._scaling(shares, reports)
        return cls(name=reports.name, values=values, mean=mean.tolist(), scale=scale.tolist())

    @classmethod
    def _scaling(cls, shares: NDArray[Any], reports: Reports) -> tuple[NDArray[Any], NDArray[Any]]:
        return shares, base.indicator_scale(shares)

    def _codes(self, texts: NDArray[Any]) -> NDArray[np.int16]:
        indices = {value: index for index, value in enumerate(self.values)}
        distinct, codes = factorize(texts)
        distinct = [str(bucket_of(each)) for each in distinct] if self.is_hashed else distinct
        return np.array([indices.get(each, UNKNOWN) for each in distinct], dtype=np.int16)[codes]

    def _one_hot(self, codes: NDArray[Any]) -> Inputs:
        off, on = (self.standardise(np.array(each)).astype(np.float32) for each in (0, 1))
        return np.where(codes[..., None] == np.arange(self.width), on, off)


class Category(Categorical):
    kind: Literal["category"] = "category"

    @classmethod
    def describe(cls, values: Values, context: Context) -> Statistics:
        distinct, codes = factorize(values)
        counts = _common(distinct, codes, np.arange(len(codes)), context)
        missing = (codes == distinct.index("")).mean() if "" in distinct else 0
        return Statistics(counts=counts, missing=float(missing))

    def named(self, counts: Mapping[str, int]) -> Self:
        """Return the feature with each bucket named by the commonest of these values in it."""
        if not self.is_hashed:
            return self
        names = {
            str(bucket_of(each)): each for each in ["", *sorted(counts, key=counts.__getitem__)]
        }
        values = [names.get(bucket, UNNAMED + bucket) for bucket in self.values]
        return self.model_copy(update={"values": values, "is_hashed": False})

    def prepare(self, values: Values, steps: int | None) -> Any:
        return self._codes(values)

    def expand(self, prepared: Any, steps: int | None) -> Inputs:
        return self._one_hot(prepared)


class Events(Categorical):
    """Events become a one-hot per step or, summarised, each value's count and the last value."""

    kind: Literal["events"] = "events"
    masked: list[int] = []  # the values whose events count as absent

    @classmethod
    def describe(cls, values: Sequences, context: Context) -> Statistics:
        distinct, codes = factorize(values.values)
        pairs, first_row = [], 0
        for piece in replace(values, values=codes).chunks():
            owners, held = piece.flat()
            pairs.append(np.unique((owners + first_row) * len(distinct) + held))
            first_row += len(piece)
        rows, held = np.divmod(np.concatenate(pairs), max(len(distinct), 1))
        counts = _common(distinct, held, rows, context)
        return Statistics(counts=counts, **base.describe_lengths(values))

    @classmethod
    def _scaling(cls, shares: NDArray[Any], reports: Reports) -> tuple[NDArray[Any], NDArray[Any]]:
        """Leave the inputs unscaled, as they lie between 0 and a few already, and most are 0."""
        inputs = len(shares) * (1 if reports.steps else 2)
        return np.zeros(inputs), np.ones(inputs)

    def prepare(self, values: Sequences, steps: int | None) -> Any:
        coded = replace(values, values=self._codes(values.values))
        if not self.masked:
            return coded
        if steps:  # the other columns' steps must stay in line
            return replace(
                coded, values=np.where(np.isin(coded.values, self.masked), UNKNOWN, coded.values)
            )
        owners, codes = coded.flat()
        kept = ~np.isin(codes, self.masked)
        return Sequences.packed(codes[kept], np.bincount(owners[kept], minlength=len(coded)))

    def expand(self, prepared: Sequences, steps: int | None) -> Inputs:
        if steps:
            return self._one_hot(prepared.last(steps, UNKNOWN))
        count, (owners, codes) = len(self.values), prepared.flat()
        cells = (owners * count + codes)[codes != UNKNOWN]
        times = np.bincount(cells, minlength=len(prepared) * count).reshape(-1, count)
        last = prepared.last(1, UNKNOWN) == np.arange(count)
        return np.concatenate([np.log2(1 + times), last], axis=1, dtype=np.float32)


def _common(distinct: list[str], codes: Indices, rows: Indices, context: Context) -> dict[str, int]:
    """Count common values, sorted to hide the rows' order. Row `rows[i]` holds `codes[i]`."""
    counts = subjects = np.bincount(codes, minlength=len(distinct))
    if context.groups is not None and distinct:
        pairs = np.unique(context.groups[rows] * len(distinct) + codes)
        subjects = np.bincount(pairs[pairs >= 0] % len(distinct), minlength=len(distinct))
    common = np.flatnonzero(subjects >= context.data.min_count)
    return dict(sorted((distinct[code], int(counts[code])) for code in common))
