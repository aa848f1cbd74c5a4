"""Fit the regression that pooling all sites' rows would give, from sums over each site.

Every candidate penalty is fitted in the same exchanges. Validation rows alone would favour a weak
penalty that memorises the training sites, so each penalty is also fitted without each fold of
sites. The choice minimises the mean validation loss plus the mean loss at the held-out sites.
One site or secure sum has no folds, and a prior keeps few validation rows from choosing alone.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.training.lbfgs import Curvature, RidgePath

# This sends each named site its request, and returns the sums of those that reply. After the first
# time, none ends the fit where it is.
Ask = Callable[[Mapping[str, Arrays]], Mapping[str, Arrays]]

PENALTIES = (4096, 512, 128, 32, 8, 2, 0.5, 0.1)  # scikit-learn's `1 / C`
UNTUNED_PENALTY, NO_PENALTY = 8, 1e-7  # the latter keeps weights finite if the classes separate
FOLDS, FOLD_SITES = 3, 3
PRIOR_SPREAD = 1.4  # of the penalty's logarithm
# Limits on one exchange: the numbers in a reply and in all of them, and the multiplications.
MAX_REPLY, MAX_REPLIES, MAX_WORK = 2**19, 2**25, 2**33
MAX_GRAM_WIDTH, GRAM_SITES = 1500, 8


class SiteRows(NamedTuple):
    train: int
    validation: int


@dataclass(frozen=True)
class Precision:
    dtype: type
    tolerance: float  # in summed loss that another step could gain
    max_steps: int
    refreshes: Sequence[int]  # the steps that ask for the curvature


AS_A_START = Precision(np.float32, 0.1, 20, (0, 2))
EXACT = Precision(np.float64, 1e-9, 60, (0, 1, 2, 3, 4, 5, 7, 10, 14, 19, 25))


@dataclass(frozen=True)
class Fit:
    weights: Array
    penalty: float
    squares: Array  # proportional to each column's mean square
    exchanges: int
    converged: bool


def deal_folds(
    sizes: Mapping[str, int], count: int, least: int = FOLD_SITES, most: float = np.inf
) -> list[list[str]]:
    """Deal the sites, largest first, each to the fold with the fewest rows so far.

    If there are enough sites, each fold gets `least` of them, as a secure sum would need.
    """
    folds: list[list[str]] = [[] for _ in range(min(count, len(sizes)))]
    totals, least = [0] * len(folds), least if len(sizes) >= least * count else 1
    for dealt, name in enumerate(sorted(sizes, key=lambda name: (-sizes[name], name))):
        lacking = [max(least - len(each), 0) for each in folds]
        room = lacking if sum(lacking) >= len(sizes) - dealt else [len(e) < most for e in folds]
        chosen = min((at for at in range(len(folds)) if room[at]), key=totals.__getitem__)
        folds[chosen].append(name)
        totals[chosen] += max(sizes[name], 1)
    return folds


def ridge_of(penalty: float, outputs: int) -> float:
    """Allow for two classes sharing each coefficient between their logits."""
    return penalty * (2.0 if outputs == 2 else 1.0)


def fit_pooled(
    ask: Ask,
    sites: Mapping[str, SiteRows],
    start: Array,
    penalty: float | None,
    precision: Precision,
    gram_rows: int = 0,
    sloped: int | None = None,
    likely_penalty: float | None = None,
) -> Fit:
    """Fit from the weights `start`. Only a site with over `gram_rows` is asked for its Hessian.

    Outputs after the first `sloped` get only an intercept.
    """
    penalties, folds = _candidates(sites, start.size, penalty)
    count, fold_of = len(penalties), {name: at for at, fold in enumerate(folds, 1) for name in fold}
    without = np.repeat(range(len(folds) + 1), count)  # the fold that each problem holds out, or 0
    ridge = np.tile([ridge_of(each, start.shape[1]) for each in penalties], len(folds) + 1)
    path = RidgePath(np.tile(start, (len(ridge), 1, 1)), ridge)
    # Every site's Hessian gives the steps that secure aggregation takes, if that is affordable.
    rows, square = sum(each.train for each in sites.values()), len(start) ** 2
    is_small = len(sites) * square <= MAX_REPLIES and rows * square <= MAX_WORK
    distances = np.log(np.divide(penalties, likely_penalty or penalties)) / PRIOR_SPREAD
    prior = distances**2 / 2
    largest = sorted(sites, key=lambda name: -sites[name].train)[: None if is_small else GRAM_SITES]
    gram_sites = {name for name in largest if sites[name].train > gram_rows}
    gram_sites &= set(sites) if len(start) <= MAX_GRAM_WIDTH else set()
    scores, present, best = np.zeros(len(ridge)), set[str](), 0

    for step in range(precision.max_steps):
        is_fresh = step in precision.refreshes
        active = np.flatnonzero((path.remaining > precision.tolerance) | is_fresh)
        request: Arrays = {"weights": path.trial[active].astype(precision.dtype)}
        request |= {"curvature_at": np.array([best])} if is_fresh else {}
        with_gram = request | {"gram": np.ones(1)} if is_fresh else request
        replies = ask({name: with_gram if name in gram_sites else request for name in sites})
        if not replies:
            break
        if replies.keys() != present:
            present = set(replies)
            path.restart()
        if is_fresh:
            diagonal = _total(replies, "diagonal")
            curvature = Curvature(
                diagonal, _total(replies, "gram") if gram_sites & present else None, sloped
            )
            path.forget_steps()
        if not step:
            squares = diagonal[:-1]
        losses, gradients, held_out = _sums_by_problem(replies, fold_of, without[active])
        accepted = path.step(active, losses, gradients, curvature)
        train, validation = np.sum([sites[name] for name in replies], axis=0)
        validated = _total(replies, "validation") / max(validation, 1)
        scores[active[accepted]] = np.where(without[active], held_out / train, validated)[accepted]
        best = int((scores.reshape(-1, count).sum(axis=0) + prior / max(validation, 1)).argmin())
        # The loss is smooth in the penalty, so the far ones need not converge.
        near = path.remaining.reshape(-1, count)[:, max(best - 1, 0) : best + 2]
        if converged := bool((near <= precision.tolerance).all()):
            break
    weights = (path.trial if converged else path.weights)[best]  # so near, a step is safe untried
    return Fit(weights, float(penalties[best]), squares, step + 1, converged)


def _candidates(
    sites: Mapping[str, SiteRows], size: int, penalty: float | None
) -> tuple[Sequence[float], list[list[str]]]:
    """Return as many penalties and folds as an exchange has room for."""
    train, validation = np.sum(list(sites.values()), axis=0).tolist()
    room = min(MAX_REPLY, MAX_REPLIES // len(sites), MAX_WORK // max(train, 1)) // size
    folds = deal_folds({name: rows.train for name, rows in sites.items()}, FOLDS)
    if len(folds) < 2 or room < len(PENALTIES) * (len(folds) + 1):
        folds = []
    if penalty or not (validation or folds):
        return [penalty or UNTUNED_PENALTY], []
    return PENALTIES if room >= len(PENALTIES) else PENALTIES[1::2], folds


def _sums_by_problem(
    replies: Mapping[str, Arrays], fold_of: Mapping[str, int], without: Array
) -> tuple[Array, Array, Array]:
    """Return the loss and gradient over each problem's sites, and the loss over the others."""
    losses, held_out = np.zeros((2, len(without)))
    gradients = np.zeros(next(iter(replies.values()))["gradient"].shape)
    for fold in sorted({fold_of.get(name, -1) for name in replies}):
        own = {name: each for name, each in replies.items() if fold_of.get(name, -1) == fold}
        trains = without != fold
        losses += _total(own, "loss") * trains
        held_out += _total(own, "training") * ~trains
        gradients += _total(own, "gradient") * trains[:, None, None]
    return losses, gradients, held_out


def _total(replies: Mapping[str, Arrays], key: str) -> Array:
    first, *others = (each[key] for each in replies.values() if key in each)
    total = first.astype(np.float64)
    for values in others:
        total += values
    return total
