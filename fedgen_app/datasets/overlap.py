"""Count the values that sites have in common, without showing the server any of them.

The sites hash their values under a key that they share and the server lacks, and send at most a
sample of the hashes.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, RootModel, field_validator

from fedgen_app.common.formatting import join_limited
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.questions import Answer, Findings, Question

Hashes = NDArray[np.uint64]

KEY_BYTES = 16
SAMPLE_SIZE, COMMONEST = 2_048, 20
WHOLE_ROWS = ""  # in place of a column's name
PAIRS_SHOWN = 4
MIN_COPIED_SHARE = 0.04  # fewer equal rows may be coincidence
# From these on, chance is ruled out.
SURE_SHARE, SURE_ROWS, SURE_COLUMNS = 0.1, 10, 3
COINCIDENCE = Answer(condition="If they are equal by chance", setting="split", value="random")
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Sketch(BaseModel):
    """A sketch holds one column's k minimum hash values at one site, in base 64."""

    smallest: str
    commonest: str

    @field_validator("smallest", "commonest")
    @classmethod
    def _check_size(cls, text: str) -> str:
        if len(_decode(text)) > SAMPLE_SIZE:
            raise ValueError("too many hashes")
        return text


SiteSketches = RootModel[dict[str, Sketch]]
Sketches = Mapping[str, Mapping[str, Sketch]]  # by site, then by column


def hash_texts(texts: list[str | bytes]) -> Hashes:
    """Hash texts or bytes alike on every machine. An empty one gets 0."""
    encoded = (t if isinstance(t, bytes) else t.encode(errors="surrogatepass") for t in texts)
    digests = (hashlib.blake2b(t, digest_size=8).digest() if t else bytes(8) for t in encoded)
    return np.frombuffer(b"".join(digests), "<u8")


def hash_floats(values: NDArray[np.float64]) -> Hashes:
    """Return numbers as their bits, with one pattern for zero and one for a missing value."""
    copy = values + 0.0
    return np.fmin(copy, np.inf, out=copy).view(np.uint64)


def count_distinct(hashes: Hashes) -> int:
    """Count by sorting, since `np.unique` takes far more memory on a large site."""
    ordered = np.sort(hashes)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def number_repeats(hashes: Hashes) -> Hashes:
    """Return how many equal hashes come before each."""
    order, repeats = hashes.argsort(kind="stable"), np.empty(len(hashes), np.uint64)
    repeats[order] = np.arange(len(order)) - hashes[order].searchsorted(hashes[order])
    return repeats


def mix_bits(bits: Hashes) -> Hashes:
    """Spread every bit over the whole word, so that sums of hashes seldom collide."""
    mixed = bits ^ (bits >> np.uint64(31))
    mixed *= GOLDEN_RATIO
    mixed ^= mixed >> np.uint64(29)
    return mixed


def sketch(hashes: Hashes, key: bytes) -> Sketch:
    distinct, counts = np.unique(hashes[hashes != 0], return_counts=True)
    # One block for each value makes AES a keyed pseudorandom function.
    blocks = np.zeros((len(distinct), 2), "<u8")
    blocks[:, 0] = distinct
    keyed = np.frombuffer(_cipher(key).encryptor().update(blocks.tobytes()), "<u8")[::2]
    commonest = keyed[np.argsort(-counts, kind="stable")[:COMMONEST]]
    return Sketch(smallest=_encode(keyed), commonest=_encode(commonest))


def shared_fractions(sketches: Sketches) -> dict[str, float]:
    """Return, by column, the median site's share of commonest values that others have too."""
    shares = {}
    for column, sites in _by_column(sketches).items():
        commonest = [_decode(each.commonest) for each in sites.values()]
        smallest = (_decode(each.smallest) for each in sites.values())
        samples = list(map(np.union1d, smallest, commonest))
        values, holders = np.unique(np.concatenate(samples), return_counts=True)
        found = [np.mean(holders[values.searchsorted(own)] > 1) for own in commonest if len(own)]
        if len(found) > 1:
            shares[column] = float(median_high(found))
    return shares


def overlap_findings(
    sketches: Sketches, unseen: set[str], data: DataSettings, columns: int
) -> Findings:
    """Name the sites that share people or rows. Training clients of one partitioned pool may.

    Sites may number their people alike, and rows of few `columns` match by chance. Many copies of
    wider rows surely flatter a score, and so stop a run.
    """
    found = Findings()
    for column, sites in _by_column(sketches).items():
        samples = {site: _decode(sites[site].smallest) for site in sites}
        pairs = {
            pair: each
            for pair, each in _common_values(samples).items()
            if (column or (each.sampled >= 3 and each.share >= MIN_COPIED_SHARE))
            and (not data.partition.clients or unseen & {*pair})
        }
        if not pairs:
            continue
        ranked = sorted(pairs, key=lambda pair: (unseen.isdisjoint(pair), -pairs[pair].estimate))
        parts = [f"{one} and {other} share {pairs[one, other].estimate:,}" for one, other in ranked]
        what = f"The same values of '{column}'" if column else f"Identical {data.noun}s"
        effect = (
            "the score at an unseen site is too high"
            if not unseen.isdisjoint(ranked[0])
            else "they count more than once, and may train at one site and test at another"
        )
        condition = "If they name the same people, " if column else "So "
        pairs_named = join_limited(parts, PAIRS_SHOWN)
        text = f"{what} are at more than one site: {pairs_named}. {condition}{effect}."
        are_copies = not column and columns >= SURE_COLUMNS and data.split != "random"
        trained = (each for pair, each in pairs.items() if not unseen >= {*pair})
        are_many = any(e.estimate >= SURE_ROWS and e.share >= SURE_SHARE for e in trained)
        if not (are_copies and are_many):
            found.extend(Findings.warning(text))
        else:
            fix = "Keep each in one site's files, or name a file of copies in data.skip-clients."
            found.questions.append(Question(problem=f"{text} {fix}", answers=[COINCIDENCE]))
    return found


class _Common(NamedTuple):
    estimate: int
    sampled: int
    share: float  # of the smaller sample


def _common_values(samples: Mapping[str, Hashes]) -> dict[tuple[str, str], _Common]:
    """Estimate how many values pairs of sites share. One that many hold counts for neighbours."""
    names, sizes = list(samples), [len(each) for each in samples.values()]
    values, owners = np.concatenate(list(samples.values())), np.repeat(range(len(names)), sizes)
    order = np.argsort(values, kind="stable")
    repeats = np.flatnonzero(np.diff(values[order]) == 0)
    first, second = owners[order[repeats]].tolist(), owners[order[repeats + 1]].tolist()
    pairs = Counter(zip(first, second, strict=True))
    # A full sample covers only the hashes below its largest.
    covered = [each[-1] / 2**64 if len(each) == SAMPLE_SIZE else 1 for each in samples.values()]
    return {
        (names[one], names[other]): _Common(
            round(count / min(covered[one], covered[other])),
            count,
            count / min(sizes[one], sizes[other]),
        )
        for (one, other), count in pairs.items()
    }


def _by_column(sketches: Sketches) -> dict[str, dict[str, Sketch]]:
    by_column: dict[str, dict[str, Sketch]] = {}
    for site, columns in sketches.items():
        for column, each in columns.items():
            by_column.setdefault(column, {})[site] = each
    return by_column


@lru_cache(maxsize=1)
def _cipher(key: bytes) -> Any:
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    return Cipher(algorithms.AES(key), modes.ECB())


def _encode(hashes: Hashes) -> str:
    return base64.b64encode(np.sort(hashes)[:SAMPLE_SIZE].tobytes()).decode()


def _decode(text: str) -> Hashes:
    return np.frombuffer(base64.b64decode(text), "<u8")
