"""Compare the training sites by noisy histograms, to find another unit or other codes.

Such a site's values hardly overlap the others', which shows through noise that hides a real shift.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.common.normalize import column_key
from fedgen_app.config.data import PLACEHOLDER, DataSettings
from fedgen_app.datasets.columns.roles import feature_keys
from fedgen_app.datasets.differences.compare import ALL_MISSING, SELDOM_MISSING
from fedgen_app.datasets.plan import is_pandas_index, paired_columns
from fedgen_app.datasets.private.histograms import Histogram
from fedgen_app.datasets.questions import Answer, Question

# Distances between two sites' shares of the bins, from 0 to 1.
ALIKE, APART, DISJOINT = 0.35, 0.7, 0.87
CONSTANT, COMMON, HARDLY = 0.9, 0.15, 0.01  # shares of a site's values
FALSE_ALARMS = 1e-3  # a run's chance of one, which costs all the budget that it has spent
MAX_ERROR = 0.1  # of a bin's share, beyond which a site is too small to compare
SITES_COMPARED = 30


@dataclass(frozen=True)
class Compared:
    name: str
    histogram: Histogram
    are_codes: bool  # and not quantities


def site_questions(
    columns: list[Compared], counts: Mapping[str, list[Array]], noise: float
) -> Iterator[Question]:
    """Take each site's histogram of each column, whose first bin is for empty cells."""
    certain = NormalDist().inv_cdf(1 - FALSE_ALARMS / max(len(columns) * len(counts), 1))
    rows = {site: np.median([each.sum() for each in own]) for site, own in counts.items()}
    sites = [site for site in counts if noise < MAX_ERROR * rows[site]]
    for index, column in enumerate(columns if len(sites) > 1 else ()):
        empty = {site: counts[site][index][0] / rows[site] for site in sites}
        filled, usual = {}, np.median([*empty.values()])
        for site in sites:
            values = counts[site][index][1:]
            if noise < MAX_ERROR * (size := min(values.sum(), rows[site] * (1 - empty[site]))):
                filled[site] = _Shares(values / values.sum(), noise / size, certain)
            elif usual < SELDOM_MISSING and empty[site] > max(
                ALL_MISSING, usual + 2 * certain * noise / rows[site]
            ):
                yield _empty_question(site, column.name)
        yield from _odd_sites(column, filled)


def header_questions(
    headers: Mapping[str, list[str]], columns: Mapping[str, str], data: DataSettings
) -> Iterator[Question]:
    """Ask about the columns that some sites have under another name, or that a few lack."""
    keys = {site: set(map(column_key, header)) for site, header in headers.items()}
    wanted = feature_keys(data, columns, "classification")
    having = {key: {site for site in keys if key in keys[site]} for key in wanted}
    partial = {
        key: sites
        for key, sites in having.items()
        if len(sites) < len(keys) and not is_pandas_index(columns[key])
    }
    if renamed := list(paired_columns(partial, columns)):
        yield from renamed
        return
    for key, sites in partial.items():
        if 2 * len(sites) > len(keys):
            yield from (_empty_question(site, columns[key]) for site in keys if site not in sites)


def _empty_question(site: str, name: str) -> Question:
    problem = (
        f"'{name}' is empty or unreadable here, unlike at most sites. Fill it in, or train "
        "without it (data.ignore)."
    )
    return Question(problem=problem, site=site, column=name, may_be_real=True)


@dataclass(frozen=True)
class _Shares:
    shares: Array
    error: float  # the standard deviation of each
    certain: float  # in such deviations

    @property
    def may_be_constant(self) -> bool:
        return bool(self.shares.max() > CONSTANT - self.certain * self.error)

    def distance(self, other: "_Shares", are_codes: bool) -> float:
        """Return the total variation distance for codes, and else Kolmogorov's."""
        gaps = self.shares - other.shares
        if are_codes:  # the noise of many empty bins must not add up
            return float(np.abs(gaps[np.abs(gaps) > self._margin(other)]).sum() / 2)
        return float(np.abs(gaps.cumsum()).max())

    def is_apart(self, usual: "_Shares", are_codes: bool, limit: float) -> bool:
        # The noise of a cumulative share is largest in the middle.
        least = ALIKE + self._margin(usual) * len(self.shares) ** 0.5 / 2
        is_replaced = are_codes and self._adds_a_value(usual) and usual._adds_a_value(self)
        return is_replaced or self.distance(usual, are_codes) > max(limit, least * (not are_codes))

    def _adds_a_value(self, other: "_Shares") -> bool:
        is_common = self.shares > max(COMMON, 2 * self._margin(other))
        return bool((is_common & (other.shares < HARDLY + 2 * other.error)).any())

    def _margin(self, other: "_Shares") -> float:
        return float(self.certain * np.hypot(self.error, other.error))


def _odd_sites(column: Compared, sites: dict[str, _Shares]) -> Iterator[Question]:
    """Compare each site with the most typical one, unless the column differs at most sites."""
    sample = sorted(sites.values(), key=lambda each: each.error)[:SITES_COMPARED]
    if not sample:
        return
    distances = np.array([[a.distance(b, column.are_codes) for b in sample] for a in sample])
    typical = int(distances.sum(axis=1).argmin())
    usual, away = sample[typical], distances[typical]
    # A column with one value at each site, such as a year, splits them into large camps.
    is_constant = column.are_codes and all(each.may_be_constant for each in sample)
    if (away < ALIKE).mean() < (0.75 if is_constant else 0.5):
        return
    # Where the others vary too, as seasons do, it takes more to stand out.
    limit = float(np.clip(0.55 + 2 * np.quantile(away[away < APART], 0.75), APART, DISJOINT))
    odd = {site: own for site, own in sites.items() if own.is_apart(usual, column.are_codes, limit)}
    ordinary = [each for site, each in sites.items() if site not in odd]
    for site, own in odd.items():
        # The coldest site still overlaps a cool one, and another unit overlaps none.
        if column.are_codes or all(own.distance(each, False) > APART for each in ordinary):
            yield _question(site, column, own.shares - usual.shares)


def _question(site: str, column: Compared, gaps: Array) -> Question:
    value: object
    if column.are_codes:
        problem, setting, value = "has other values than", "recode", {"OLD": PLACEHOLDER}
        condition = "If they mean the same, put in each of its values and the usual one"
    else:
        below = gaps.cumsum()
        side = "lower" if below[np.abs(below).argmax()] > 0 else "higher"
        problem, setting, value = f"is far {side} than at", "factors", PLACEHOLDER
        condition = "If its unit differs, put in the factor that converts it"
    name = column.name
    answer = Answer(condition=condition, setting=setting, column=name, value=value, by_site=True)
    problem = f"'{name}' {problem} the other sites."
    return Question(problem=problem, answers=[answer], site=site, column=name, may_be_real=True)
