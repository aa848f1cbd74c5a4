"""Match, look up and split strings with the few operators that ONNX has for them."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_

from fedgen_app.inference.onnx_columns.graph import Value
from fedgen_app.inference.onnx_columns.patterns import BLANKS

MAX_PATTERN_LENGTH = 20_000  # RE2 limits the memory of a compiled pattern


def distinct(texts: Value) -> tuple[Value, Value]:
    """Return the distinct texts and each row's index into them, so each is parsed only once."""
    values, _, indices = texts.graph.add_many("Unique", 3, texts)
    return values.apply("Concat", [""], axis=0), indices  # splitting no text gives no pieces


def full_match(texts: Value, pattern: str) -> Value:
    return texts.apply("RegexFullMatch", pattern=pattern)


def matches(texts: Value, patterns: Iterable[str]) -> Value:
    """Flag the texts that match any of the patterns, whatever blanks surround them."""
    groups: list[list[str]] = []
    room = 0
    for pattern in patterns:
        if not groups or len(pattern) > room:
            groups.append([])
            room = MAX_PATTERN_LENGTH
        groups[-1].append(pattern)
        room -= len(pattern)
    return reduce(or_, (full_match(texts, f"{BLANKS}(?:{'|'.join(g)}){BLANKS}") for g in groups))


def look_up(texts: Value, patterns: Sequence[str]) -> Value:
    """Return the index of the one pattern that each text matches, or -1.

    Each bit of the index takes one match, so a thousand categories need ten and not a thousand.
    """
    indices = texts.graph.constant(-1)
    for bit in (2**power for power in range(len(patterns).bit_length())):
        with_bit = (each for number, each in enumerate(patterns, start=1) if number & bit)
        indices += matches(texts, with_bit).where(bit, 0)
    return indices


def split(texts: Value, separator: str, count: int) -> list[Value]:
    """Return the first `count` pieces of each text, with "" for those that it lacks."""
    padded = join(texts, separator * count)
    pieces, _ = texts.graph.add_many("StringSplit", 2, padded, delimiter=separator)
    return [pieces.apply("Gather", index, axis=1) for index in range(count)]


def words(texts: Value, count: int, filler: str) -> list[Value]:
    """Return the first `count` words of each text, with `filler` for those that it lacks."""
    pieces, _ = texts.graph.add_many("StringSplit", 2, join(texts, f" {filler}" * count))
    return [pieces.apply("Gather", index, axis=1) for index in range(count)]


def join(first: Value, *others: Value | str) -> Value:
    return reduce(lambda joined, other: joined.apply("StringConcat", other), others, first)


def remove(texts: Value, symbol: str, most: int = 1) -> Value:
    """Remove a symbol from texts that have it at most so many times."""
    return join(*split(texts, symbol, most + 1))
