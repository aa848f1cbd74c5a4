"""Counting the values that sites have in common, without showing the server any of them.

The sites hash their values under a key that they share and the server lacks, and send at most a
sample of the hashes.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median_high

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, RootModel, field_validator

from fedgen_app.common.formatting import join_limited

Hashes = NDArray[np.uint64]

KEY_BYTES = 16
SAMPLE_SIZE, COMMONEST = 2_048, 20
WHOLE_ROWS = ""  # in place of a column's name
PAIRS_SHOWN = 4
COPIED_SHARE = 0.04  # fewer equal rows may be chance
ODD = np.uint64(0x9E3779B97F4A7C15)


class Sketch(BaseModel):
    """A k-minimum-values sketch of one column at one site, in base 64."""

    smallest: str
    commonest: str

    @field_validator("smallest", "commonest")
    @classmethod
    def _holds_hashes(cls, text: str) -> str:
        if len(_decoded(text)) > SAMPLE_SIZE:
            raise ValueError("too many hashes")
        return text


SiteSketches = RootModel[dict[str, Sketch]]
Sketches = Mapping[str, Mapping[str, Sketch]]  # by site, then by column


def hash_texts(texts: list[str | bytes]) -> Hashes:
    """Hash texts or bytes alike on every machine. An empty one gets 0."""
    digests = (
        hashlib.blake2b(
            each if isinstance(each, bytes) else each.encode(errors="surrogatepass"), digest_size=8
        ).digest()
        if each
        else bytes(8)
        for each in texts
    )
    return np.frombuffer(b"".join(digests), "<u8")


def hash_cells(values: NDArray[np.float64]) -> Hashes:
    """Return numbers as their bits, with one pattern for zero and one for a missing value."""
    copy = values + 0.0
    return np.fmin(copy, np.inf, out=copy).view(np.uint64)


def mix(bits: Hashes) -> Hashes:
    """Spread every bit over the whole word, so that sums of hashes seldom collide."""
    mixed = (bits ^ (bits >> np.uint64(31))) * ODD
    return mixed ^ (mixed >> np.uint64(29))


def sketch(hashes: Hashes, key: bytes) -> Sketch:
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    distinct, counts = np.unique(hashes[hashes != 0], return_counts=True)
    # One block for each value makes AES a keyed pseudorandom function.
    blocks = np.column_stack([distinct, np.zeros_like(distinct)]).astype("<u8").tobytes()
    encrypted = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(blocks)
    keyed = np.frombuffer(encrypted, "<u8")[::2]
    commonest = keyed[np.argsort(-counts, kind="stable")[:COMMONEST]]
    texts = [
        base64.b64encode(np.sort(each)[:SAMPLE_SIZE].tobytes()).decode()
        for each in (keyed, commonest)
    ]
    return Sketch(smallest=texts[0], commonest=texts[1])


def shared_shares(sketches: Sketches) -> dict[str, float]:
    """For each column, return the share of the middle site's commonest values that others have."""
    shares = {}
    for column, sites in _by_column(sketches).items():
        commonest = [_decoded(each.commonest) for each in sites.values()]
        held = [
            np.union1d(_decoded(each.smallest), own)
            for each, own in zip(sites.values(), commonest, strict=True)
        ]
        values, holders = np.unique(np.concatenate(held), return_counts=True)
        found = [np.mean(holders[values.searchsorted(own)] > 1) for own in commonest if len(own)]
        if len(found) > 1:
            shares[column] = float(median_high(found))
    return shares


def overlap_notices(
    sketches: Sketches, unseen: set[str], noun: str, is_pooled: bool
) -> Iterator[str]:
    """Name the sites that have the same people or rows. Training clients dealt from a pool may."""
    for column, sites in _by_column(sketches).items():
        samples = {site: _decoded(sites[site].smallest) for site in sites}
        pairs = _common_values(samples, 0 if column else COPIED_SHARE)
        if not (
            pairs := {each: pairs[each] for each in pairs if not is_pooled or unseen & {*each}}
        ):
            continue
        ranked = sorted(pairs, key=lambda pair: (unseen.isdisjoint(pair), -pairs[pair]))
        parts = [f"{one} and {other} share {pairs[one, other]:,}" for one, other in ranked]
        what = f"The same values of '{column}'" if column else f"Identical {noun}s"
        effect = (
            "the score at an unseen site is too high"
            if not unseen.isdisjoint(ranked[0])
            else "they count more than once, and may train at one site and test at another"
        )
        condition = "If they name the same people, " if column else "So "
        pairs_named = join_limited(parts, PAIRS_SHOWN)
        yield f"{what} are at more than one site: {pairs_named}. {condition}{effect}."


def _common_values(samples: Mapping[str, Hashes], least_share: float) -> dict[tuple[str, str], int]:
    """Estimate how many values pairs of sites share. One that many hold counts for neighbours."""
    names, sizes = list(samples), [len(each) for each in samples.values()]
    values, owners = np.concatenate(list(samples.values())), np.repeat(range(len(names)), sizes)
    order = np.argsort(values, kind="stable")
    again = np.flatnonzero(np.diff(values[order]) == 0)
    pairs = Counter(
        zip(owners[order[again]].tolist(), owners[order[again + 1]].tolist(), strict=True)
    )
    # A full sample covers only the hashes below its largest.
    covered = [each[-1] / 2**64 if len(each) == SAMPLE_SIZE else 1 for each in samples.values()]
    return {
        (names[one], names[other]): round(count / min(covered[one], covered[other]))
        for (one, other), count in pairs.items()
        if not least_share or count >= max(3, least_share * min(sizes[one], sizes[other]))
    }


def _by_column(sketches: Sketches) -> dict[str, dict[str, Sketch]]:
    columns = dict.fromkeys(column for each in sketches.values() for column in each)
    return {
        column: {site: each[column] for site, each in sketches.items() if column in each}
        for column in columns
    }


def _decoded(text: str) -> Hashes:
    return np.frombuffer(base64.b64decode(text), "<u8")
