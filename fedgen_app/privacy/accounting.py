"""Account for Gaussian noise exactly, by Gaussian differential privacy (Dong, Roth and Su 2022).

A sum whose noise is `m` times its sensitivity costs `1 / m²`. Costs add up, and a total cost of
`μ²` is `μ`-GDP. That holds too if each cost is chosen after the last result, under a fixed limit
(Smith and Thakurta 2022). Balle and Wang (2018) give its `ε` at any `δ`.
"""

import math
from collections.abc import Callable

ROUNDING = 1e-9  # by which a total of costs may pass its limit


def delta_at(cost: float, epsilon: float) -> float:
    from scipy.special import log_ndtr  # a message that adds no noise does without scipy

    mu = math.sqrt(cost)
    above, below = (log_ndtr(-epsilon / mu + sign * mu / 2) for sign in (1, -1))
    return math.exp(above) * -math.expm1(min(epsilon + below - above, 0))


def epsilon_of(cost: float, delta: float) -> float:
    if not cost:
        return 0
    return _bisect(lambda epsilon: delta_at(cost, epsilon) <= delta)[1]


def cost_of(epsilon: float, delta: float) -> float:
    """Return the total cost that this guarantee allows."""
    return _bisect(lambda cost: delta_at(cost, epsilon) > delta)[0]


def _bisect(is_beyond: Callable[[float], bool]) -> tuple[float, float]:
    """Return both sides of the boundary, so that each caller can err on the safe one."""
    low, high = 0.0, 1.0
    while not is_beyond(high):
        low, high = high, 2 * high
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (low, middle) if is_beyond(middle) else (middle, high)
    return low, high
