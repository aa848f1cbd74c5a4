"""Find the words of a text, or activities of a log, that predict the label at some sites only."""

from dataclasses import dataclass

import numpy as np

from fedgen_app.audit.disclosure import count_subjects
from fedgen_app.audit.sample import Sample, ratio, starts_of
from fedgen_app.common.arrays import Array

MIN_ROWS = 20  # in each of two classes, for a site to be judged
# Where a token predicts, its rates in two classes differ by so much, and so many standard errors.
MIN_GAP, MIN_LOG_ODDS, MIN_Z = 0.2, 1.4, 5
LEFT, ABSENT = 0.25, 0.05  # where it does not, what is left of its log odds ratio or of its rate
MIN_SHARE = 0.1  # of the rows, at the sites where it does not
MAX_TOKENS = 64
# A token may be absent only because a site has another word for it, or another language.
SAME_VOCABULARY = 0.5  # the cosine of two groups of sites' rates, over the other tokens
MIN_LEFT, SIGNAL_Z = 0.1, 3  # the other tokens' squared distance between the classes


@dataclass(frozen=True)
class TokenCounts:
    rows: Array  # by class
    present: Array  # [classes, tokens]: the rows that have it, or 0 if too few people do

    @classmethod
    def of(cls, sample: Sample, counts: Array) -> "TokenCounts":
        """Count each feature's first so many inputs."""
        spans = zip(starts_of(sample.widths), counts, strict=True)
        columns = np.concatenate([np.arange(start, start + count) for start, count in spans])
        rows = np.bincount(sample.labels, minlength=sample.classes)
        present = np.zeros((sample.classes, len(columns)), dtype=np.int32)
        for label, own in zip(np.flatnonzero(rows), sample.by_class(), strict=True):
            has, subjects = sample.inputs[own][:, columns] > 0, sample.subjects[own]
            for flags, hidden in ((has, 0), (~has, len(own))):
                people = flags.sum(axis=0)
                if sample.has_repeats:
                    for token in np.flatnonzero(people >= sample.min_count):
                        people[token] = count_subjects(subjects[flags[:, token]])
                shown = present[label] if hidden else has.sum(axis=0)
                present[label] = np.where(people >= sample.min_count, shown, hidden)
        return cls(rows, present)


@dataclass(frozen=True)
class TokenFinding:
    token: int
    predicts_at: list[int]  # the sites' indices
    fails_at: list[int]
    rates: tuple[float, float]  # in the two classes, at the site where they differ most
    pair: list[int]  # those classes
    is_absent: bool  # whether it fails only by not occurring


def find_tokens(rows: Array, present: Array, min_count: int) -> list[TokenFinding]:
    """Judge one feature. `rows` are `[sites, classes]`, and `present` has the tokens last."""
    is_large = rows >= MIN_ROWS
    rates = np.ma.masked_array(ratio(present, rows[..., None]))
    rates[~is_large] = np.ma.masked
    gaps = rates.ptp(axis=1).filled(0)
    found = []
    for token in np.flatnonzero(gaps.max(axis=0) >= MIN_GAP).tolist():
        own = rates[gaps[:, token].argmax(), :, token]
        pair = [int(own.argmax()), int(own.argmin())]
        sites = np.flatnonzero(is_large[:, pair].all(axis=1))
        counts = present[sites, :, token][:, pair]
        if finding := _judge(token, pair, sites, rows[sites][:, pair], counts, min_count):
            found.append(finding)
    others = np.delete(present, [each.token for each in found], axis=2)
    kept = [
        each for each in found if not (each.is_absent and _may_be_honest(each, found, rows, others))
    ]
    return kept if len(kept) <= MAX_TOKENS else []


def _may_be_honest(
    token: TokenFinding, found: list[TokenFinding], rows: Array, others: Array
) -> bool:
    """Tell whether the sites that lack a token speak differently, or little else predicts."""
    here, there = (
        others[sites].sum(axis=(0, 1), dtype=float) for sites in (token.predicts_at, token.fails_at)
    )
    if here @ there <= SAME_VOCABULARY * np.linalg.norm(here) * np.linalg.norm(there):
        return True
    has_synonym = any(
        each.pair == token.pair and {*each.predicts_at} <= {*token.fails_at} for each in found
    )
    sizes, counts = rows[:, token.pair].sum(axis=0), others[:, token.pair].sum(axis=0)
    rate = counts.sum(axis=0) / sizes.sum()
    distances = ratio(np.square(np.diff(counts / sizes[:, None], axis=0)[0]), rate * (1 - rate))
    left = distances[distances > SIGNAL_Z**2 * (1 / sizes).sum()].sum()
    # What only one site writes is of no use at the next, whatever it stands for.
    return (has_synonym and len(token.predicts_at) > 1) or bool(left < MIN_LEFT)


def _judge(
    token: int, pair: list[int], sites: Array, rows: Array, present: Array, min_count: int
) -> TokenFinding | None:
    hidden = max(min_count / 2, 0.5)  # what a count of 0 may stand for
    has, lacks = np.maximum(present, hidden), np.maximum(rows - present, hidden)
    log_odds = -np.diff(np.log(has / lacks))[:, 0]
    error, rates = np.sqrt((1 / has + 1 / lacks).sum(axis=1)), present / rows
    gaps = rates[:, 0] - rates[:, 1]
    noise = np.sqrt((has * lacks / (has + lacks) ** 2 / rows).sum(axis=1))
    predicts = (gaps >= MIN_GAP) & (log_odds >= MIN_LOG_ODDS) & (gaps >= MIN_Z * noise)
    if not predicts.any():
        return None
    strength, gap = np.median(log_odds[predicts]), np.median(gaps[predicts])
    is_flat = (log_odds < LEFT * strength) & (log_odds + 2 * error < strength)
    # It may be absent at a site, or be part of every row there.
    is_constant = (rates.max(axis=1) < ABSENT * gap) | (1 - rates.min(axis=1) < ABSENT * gap)
    fails = (is_flat | is_constant) & (gaps + 3 * noise < gap / 2)
    if rows[fails].sum() < MIN_SHARE * rows.sum():
        return None
    high, low = rates[np.where(predicts, gaps, 0).argmax()].tolist()
    is_absent = bool((rates[fails].max(axis=1) < ABSENT * gap).all())
    where = sites[predicts].tolist(), sites[fails].tolist()
    return TokenFinding(token, *where, (high, low), pair, is_absent)
