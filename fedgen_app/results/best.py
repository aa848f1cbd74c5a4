"""Track the round whose model has the lowest loss on the training sites' validation rows."""

from dataclasses import dataclass, field

import numpy as np
from pydantic import InstanceOf

from fedgen_app.models.state import ModelState

MAX_GATE_FALL = 0.05

SiteLosses = dict[str, tuple[int, float]]  # the rows and mean loss of each site, or secure sum


@dataclass(frozen=True)
class Best:
    round: int
    score: float
    loss: float
    suppressed: list[str]
    state: InstanceOf[ModelState]
    by_site: SiteLosses = field(default_factory=dict)


def update_best(best: Best | None, latest: Best) -> Best:
    """Return the better of two rounds, at the sites that validated both.

    Validation rewards shortcuts, so a round no longer counts once a mask has closed, or is closing.
    """
    if not best or best.suppressed != latest.suppressed or _is_closing(best.state, latest.state):
        return latest
    both = [
        (*own, best.by_site[name][1])
        for name, own in latest.by_site.items()
        if name in best.by_site
    ]
    if not both and best.by_site:  # sums over other sites could keep one lucky round for good
        return latest
    change = sum(rows * (now - old) for rows, now, old in both) if both else latest.loss - best.loss
    return latest if change < 0 else best


def _is_closing(before: ModelState, after: ModelState) -> bool:
    if before.masks is None or after.masks is None:
        return False
    old, new = (
        np.tanh(each / 2) / 2 for each in (before.masks, after.masks)
    )  # the gates, less 1/2
    return bool((old - new).max() > MAX_GATE_FALL)
