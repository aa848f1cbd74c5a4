"""A node records what each noisy reply costs before it leaves. No entry is ever removed."""

import secrets
from collections import defaultdict
from dataclasses import dataclass

from fedgen_app.common.errors import FedGenError
from fedgen_app.node.store import Store
from fedgen_app.privacy.accounting import ROUNDING, cost_of, epsilon_of


class BudgetError(FedGenError):
    """No row affects this refusal, so it may leave the site."""


@dataclass(frozen=True)
class Budget:
    """`epsilon` is the site's own limit over all runs, if it has one."""

    store: Store
    client: str
    epsilon: float | None
    delta: float

    def by_run(self) -> dict[str, float]:
        costs: dict[str, float] = defaultdict(float)
        for key, cost in self.store.items(self._prefix).items():
            costs[key.rpartition("/")[0]] += float(cost)
        return costs

    @property
    def spent(self) -> float:
        return epsilon_of(sum(self.by_run().values()), self.delta)

    def check(self, run: str, allowed: float) -> None:
        """Refuse a run that may cost `allowed` in all, if the site has less than that left."""
        others = sum(cost for name, cost in self.by_run().items() if name != run)
        if self.epsilon is None:
            return
        left = cost_of(self.epsilon, self.delta) * (1 + ROUNDING) - others
        if allowed > left:
            most = int(100 * epsilon_of(max(left, 0), self.delta) * (1 + ROUNDING)) / 100
            fix = f"Set privacy.epsilon to {most:g} or less" if most else "None is left"
            raise BudgetError(
                f"its privacy budget is {self.epsilon:g} at delta {self.delta:g}, and other runs "
                f"have spent {epsilon_of(others, self.delta):.2f}. {fix}."
            )

    def charge(self, run: str, cost: float, allowed: float) -> None:
        self.check(run, allowed)
        if self.by_run()[run] + cost > allowed * (1 + ROUNDING):
            raise BudgetError("this run has spent its privacy.epsilon there")
        self.store.setdefault(f"{self._prefix}{run}/{secrets.token_hex(8)}", repr(cost))

    @property
    def _prefix(self) -> str:
        return f"cost/{self.client}/"
