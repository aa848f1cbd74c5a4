"""Ask the sites for noisy sums, and keep the run's accounts so that it never asks for too many."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.common.formatting import join_limited
from fedgen_app.config.privacy import PrivacySettings
from fedgen_app.datasets.private.comparison import MAX_ERROR
from fedgen_app.datasets.private.histograms import LONGEST_CLASS, SYMBOLS, Histogram
from fedgen_app.privacy.accounting import ROUNDING, cost_of, epsilon_of
from fedgen_app.privacy.noise import noise_sharers
from fedgen_app.queries.base import Query
from fedgen_app.queries.private import (
    HISTOGRAMS,
    LETTERS,
    SITE_HISTOGRAMS,
    SUMS,
    TEST_SCORES,
    UNSEEN_SCORES,
    NoisyRequest,
)
from fedgen_app.server.protection import Protection, deal_cohorts
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.exchange import Batch, Replies, ask, exchange

LAST_SHARE = 0.85  # of what is left, for a last sum. The rest lets a resume ask for it again.


@dataclass
class NoisySums:
    """A cost is written down before it is asked for, so a kill loses budget and never frees any."""

    grid: ClientGrid
    privacy: PrivacySettings
    protection: Protection

    @cached_property
    def total(self) -> float:
        return cost_of(self.privacy.epsilon or 0, self.privacy.delta)

    @property
    def left(self) -> float:
        return max(self.total * (1 - ROUNDING) - self.protection.spent, 0)

    @property
    def epsilon(self) -> float:
        """Return the most that this run has spent at any one site."""
        most = max(self.protection.spent, self.protection.spent_unseen)
        return epsilon_of(most, self.privacy.delta)

    def ask(
        self, query: Query[NoisyRequest, Arrays], request: NoisyRequest, cost: float, size: int
    ) -> tuple[Array, float, Replies[Arrays]]:
        """Return the training sites' sum, and the standard deviation of its noise."""
        cost = self._spend(cost)
        request, sites = request.model_copy(update={"cost": cost}), self.grid.training
        replies = ask(self.grid, query, dict.fromkeys(sites, request), size=size)
        replies.require(self.grid.federation.quorum_size(len(sites)), "gave its noisy sums")
        return *_total(replies, cost), replies

    def ask_unseen(
        self, request: NoisyRequest, size: int, together: bool
    ) -> tuple[Arrays, float, Replies[Arrays]]:
        """Return the unseen sites' sums by name, or their secure sum under "", and its noise.

        This is all that their budget is spent on.
        """
        grid, names = self.grid, sorted(self.grid.unseen)
        self._wait_for(names)
        cost = LAST_SHARE * (self.total - self.protection.spent_unseen)
        self.protection.spent_unseen += cost
        self.protection.write()
        requests = dict.fromkeys(names, request.model_copy(update={"cost": cost}))
        least = max(grid.policy_of(name).min_sites for name in names)
        if not (together and grid.cohorts and len(names) > least):
            replies = ask(grid, UNSEEN_SCORES, requests, size=size)
            return {name: e[SUMS] for name, e in replies.by_client.items()}, cost**-0.5, replies
        batch = Batch.of(grid, TEST_SCORES, requests, size=size)
        cohorts = deal_cohorts(dict.fromkeys(names, 1), least=least + 1)
        [replies] = exchange(grid, replace(batch, cohorts=cohorts))
        total, noise = _total(replies, cost)
        return {"": total} if replies.totals else {}, noise, replies

    def histograms(
        self, histograms: Sequence[Histogram], share: float, enough: float = 0
    ) -> tuple[list[Array], float]:
        sizes, scale = [each.size for each in histograms], len(histograms) ** 0.5
        request, cost = NoisyRequest(histograms=[*histograms]), self._cost(share, enough / scale)
        sums, noise, _ = self.ask(HISTOGRAMS, request, cost, sum(sizes))
        return np.split(scale * sums, np.cumsum(sizes)[:-1]), scale * noise

    def by_site(
        self, histograms: Sequence[Histogram], share: float, enough: float, rows: float
    ) -> tuple[dict[str, list[Array]], float]:
        """Return the sites' own histograms, or none if the noise would hide a site of `rows`."""
        grid, sizes, scale = self.grid, [each.size for each in histograms], len(histograms) ** 0.5
        sites = [name for name in grid.training if grid.policy_of(name).release_checks]
        cost = min(share * self.total, (scale / enough) ** 2)
        if len(sites) < 2 or scale / cost**0.5 > MAX_ERROR * rows:
            return {}, 0
        request = NoisyRequest(histograms=[*histograms], cost=self._spend(cost))
        replies = ask(grid, SITE_HISTOGRAMS, dict.fromkeys(sites, request), size=sum(sizes))
        ends = np.cumsum(sizes)[:-1]
        found = {name: np.split(scale * e[SUMS], ends) for name, e in replies.by_client.items()}
        return found, scale / request.cost**0.5

    def letters(self, buckets: list[int], share: float, enough: float) -> tuple[Array, float]:
        size, cost = len(buckets) * LONGEST_CLASS * SYMBOLS, self._cost(share, enough)
        return self.ask(LETTERS, NoisyRequest(buckets=buckets), cost, size)[:2]

    def _spend(self, cost: float) -> float:
        """Write down the cost, or what is left if that is less, and return it."""
        if (cost := min(cost, self.left)) < ROUNDING * self.total:
            raise FedGenError(
                "Interruptions have used up this run's privacy.epsilon. Start a new run, if the "
                "sites' budgets allow one."
            )
        self._wait_for(self.grid.training)
        self.protection.spent += cost
        self.protection.write()
        return cost

    def _wait_for(self, names: Collection[str]) -> None:
        """Stop before a cost is written down, if none of the sites is there to be asked."""
        self.grid.refresh()
        if not self.grid.wait_for_any([self.grid.nodes_by_name[name] for name in names]):
            raise ResumableError(f"No node is online of {join_limited(sorted(names), 6)}.")

    def _cost(self, share: float, enough: float) -> float:
        """Return the share of the budget, or less if that brings the noise down to `enough`."""
        variance = _variance(list(map(len, self.grid.cohorts_of(self.grid.training))))
        return min(share * self.total, variance / enough**2 if enough else np.inf)


def _total(replies: Replies[Arrays], cost: float) -> tuple[Array, float]:
    sums = np.sum([each[SUMS] for each in replies.totals.values()], axis=0)
    return sums, (_variance(list(map(len, replies.totals))) / cost) ** 0.5


def _variance(cohorts: list[int]) -> float:
    """Return the variance of the sites' noise together, at a cost of 1."""
    return sum(sites / noise_sharers(sites) for sites in cohorts)
