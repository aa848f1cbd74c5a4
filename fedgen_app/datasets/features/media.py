"""Encode texts and images. The encodings are fixed, so a site shares only how many are missing."""

import re
import zlib
from typing import Any, Literal, Self

import numpy as np

from fedgen_app.datasets.features.base import Context, Feature, Inputs, Reports, Statistics
from fedgen_app.datasets.table import Sequences, Values

# Scripts without spaces count by the character. Combining marks are part of a word.
_WORD = re.compile(
    r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[\w\u0300-\u036f\u0900-\u0dff]+|[^\w\s\x00-\u206f]|[!?]"
)


def words_in(text: str) -> list[str]:
    """Split a text into words. Saved models depend on these tokens."""
    return _WORD.findall(text.casefold())


class Words(Feature):
    """A text is a hashed bag of words, whose buckets are equal and together have length 1."""

    kind: Literal["words"] = "words"
    buckets: int
    masked: list[int] = []  # the buckets whose words count as absent

    @classmethod
    def describe(cls, values: Values, context: Context) -> Statistics:
        return Statistics(missing=float((values == "").mean()))

    @classmethod
    def agree(cls, reports: Reports) -> Self:
        return cls(name=reports.name, buckets=reports.data.text.buckets)

    @property
    def width(self) -> int:
        return self.buckets

    def bucket_of(self, word: str) -> int:
        """Hash a word. Saved models depend on this hash."""
        return zlib.crc32(word.encode()) % self.buckets

    def prepare(self, values: Values, steps: int | None) -> Any:
        masked = set(self.masked)
        bags = [set(map(self.bucket_of, words_in(text))) - masked for text in values]
        lengths = np.array([len(bag) for bag in bags], dtype=np.int64)
        buckets = np.fromiter((bucket for bag in bags for bucket in bag), np.int32)
        return Sequences.packed(buckets, lengths)

    def expand(self, prepared: Sequences, steps: int | None) -> Inputs:
        owners, buckets = prepared.flat()
        inputs = np.zeros((len(prepared), self.buckets), dtype=np.float32)
        inputs[owners, buckets] = prepared.lengths[owners] ** -0.5
        return inputs


class Pixels(Feature):
    """A pixel has red, green and blue inputs, each from -2 to 2."""

    kind: Literal["pixels"] = "pixels"
    size: int

    @classmethod
    def agree(cls, reports: Reports) -> Self:
        return cls(name=reports.name, size=reports.data.image.size)

    @property
    def width(self) -> int:
        return 3

    def prepare(self, values: Values, steps: int | None) -> Any:
        return values

    def expand(self, prepared: Any, steps: int | None) -> Inputs:
        inputs: Inputs = prepared.astype(np.float32) * np.float32(4 / 255) - 2
        return inputs
