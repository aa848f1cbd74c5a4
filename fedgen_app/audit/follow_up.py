"""Follow the screening up: test its suspects with curves, given the others, and look for leaks."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from itertools import chain

import numpy as np

from fedgen_app.audit import CHECK, HISTOGRAMS, MOMENTS
from fedgen_app.audit.checks import Check, CheckInputs
from fedgen_app.audit.curves import Curve, features_to_bin
from fedgen_app.audit.features import UNBOUNDED, Features
from fedgen_app.audit.invariance import Invariance, compare_slopes
from fedgen_app.audit.leaks import Leak, LeakSearch
from fedgen_app.audit.markers import ONLY_SITE
from fedgen_app.audit.measure import Ask, Measurements
from fedgen_app.audit.moments import Design, Moments, Regressions
from fedgen_app.audit.relatedness import Group
from fedgen_app.audit.sample import spans_of
from fedgen_app.audit.screening import Screening
from fedgen_app.common.arrays import Array

MAX_CHECKED, MIN_R2 = 8, 0.01


@dataclass(frozen=True)
class Support:
    """This is the further evidence on a suspect and its near-copies."""

    correlation: float  # of its predictions with those of the features that are no suspects
    expected: float  # the same, if it followed from the label alone
    gains: Array  # in R², from masking it, at each fold of held-out sites
    left: float  # the share of R² that the features that are no suspects have
    unique: dict[int, float]  # by member, what it adds to the other members, as a share of its R²


@dataclass(frozen=True)
class FollowUp:
    rows: int = 0
    curves: dict[int, Curve] = field(default_factory=dict)
    support: dict[Group, Support] = field(default_factory=dict)
    invariance: dict[int, Invariance] = field(default_factory=dict)
    leaks: dict[int, Leak] = field(default_factory=dict)


def follow_up(
    ask: Ask, found: Measurements, features: Features, first: Screening, seeks_leaks: bool
) -> FollowUp:
    """Query the sites. Without `seeks_leaks`, ask only for what the masks depend on."""
    disputed = [*first.disputed, *first.related]
    suspects = [*first.markers, *disputed]
    if not (found.sketch and (suspects or seeks_leaks)):
        return FollowUp()
    sketch, classes = found.sketch, found.class_indices
    doubted = {*chain(*suspects, *first.unverified)}
    curves = _fit_curves(ask, found, features, doubted)
    design = Design.choose(curves, len(classes))
    request = asdict(sketch) | asdict(design)
    if not (moments := [Moments(**each) for each in ask(MOMENTS, request, found.largest).values()]):
        return FollowUp()
    weak = {at for at, each in enumerate(found.features) if not each.informative} - doubted
    weak -= {
        at
        for at in weak
        if features.sizes[at] == UNBOUNDED or (at in curves and curves[at].predicts)
    }
    fits = Regressions(moments, sketch, design, classes, weak)
    unverified = sorted(first.unverified, key=lambda group: first.strengths[group[0]])
    if 1 - fits.unexplained(fits.others(doubted), fits.total) < MIN_R2:
        # Nothing else predicts, so the weaker half has to serve as the other features.
        unverified = unverified[len(unverified) // 2 :]
        doubted = {*chain(*suspects, *unverified)}
    support = {group: _support(fits, group, doubted) for group in [*suspects, *unverified]}

    markers = {at for at, each in enumerate(found.features) if each.site_share > ONLY_SITE}
    is_sought = seeks_leaks or first.related or fits.is_quantity  # where a leak is spared
    search = LeakSearch(curves, fits, features, markers) if is_sought else None
    models = search.models if search else []
    checked = [at for at in chain(*disputed) if at in curves and _is_one_value(found, features, at)]
    checked, asked = checked[:MAX_CHECKED], [] if fits.is_quantity else models
    shape = (-1, len(fits.owners) + 1, len(classes))
    questions = CheckInputs(
        classes,
        np.array(checked, dtype=np.int64),
        np.concatenate([np.empty((0, len(classes))), *(curves[at].log_odds for at in checked)]),
        fits.discriminant(fits.others(doubted)),
        np.reshape([fits.discriminant(each) for each in asked], shape),
    )
    replies = ask(CHECK, request | asdict(questions), found.sites) if checked or asked else {}
    checks = {name: Check(**each) for name, each in replies.items()}
    invariance = {at: _invariance(found, checks, at, place) for place, at in enumerate(checked)}
    if fits.is_quantity:
        scores = [1 - fits.unexplained(each, fits.pooled) for each in models]
    else:
        scores = _mean_areas(checks.values(), len(models))
    return FollowUp(fits.rows, curves, support, invariance, search.judge(scores) if search else {})


def _fit_curves(
    ask: Ask, found: Measurements, features: Features, first: Collection[int]
) -> dict[int, Curve]:
    assert found.sketch
    ranked = np.array(sorted(found.sketch.features, key=lambda at: at not in first))
    binned = features_to_bin(ranked, features.binnings, features.classes)
    replies = ask(HISTOGRAMS, {"binned": binned}, found.largest) if len(binned) else {}
    if not replies:
        return {}
    counts = np.array([each["counts"][:, found.class_indices] for each in replies.values()])
    binnings = {at: each for at in binned.tolist() if (each := features.binnings[at])}
    spans = spans_of(np.array([each.count for each in binnings.values()]))
    parts = zip(
        binnings, spans, np.array([each["units"] for each in replies.values()]).T, strict=True
    )
    return {at: Curve(binnings[at], counts[:, span], units) for at, span, units in parts}


def _is_one_value(found: Measurements, features: Features, index: int) -> bool:
    """Tell whether the feature was judged by what its curve reads: for a sequence, only its end."""
    relatedness, binning = found.features[index].relatedness, features.binnings[index]
    return bool(binning and (not binning.is_latest or (relatedness and relatedness.by_latest)))


def _support(fits: Regressions, group: Group, doubted: Collection[int]) -> Support:
    def r2(columns: Array) -> float:
        return 1 - fits.unexplained(columns, fits.total)

    own, rest, others = fits.columns(group), fits.others(doubted), {*doubted} - {*group}
    added = {at: r2(own) - r2(fits.columns({*group} - {at})) for at in group}
    return Support(
        *fits.correlations(own, rest),
        fits.held_out_gains(group, others),
        r2(rest) / max(r2(fits.others(others)), MIN_R2),
        {at: gain / max(r2(fits.columns([at])), MIN_R2) for at, gain in added.items()},
    )


def _invariance(
    found: Measurements, checks: dict[str, Check], feature: int, place: int
) -> Invariance:
    accuracies = found.features[feature].disagreement
    assert accuracies
    sites = [at for at, name in enumerate(found.sites) if name in checks]
    if not sites:
        return Invariance(False, False, False)
    slopes = [checks[found.sites[at]].slopes[:, place] for at in sites]
    by_block = [accuracies.by_block[at] for at in sites]
    return compare_slopes(slopes, accuracies.by_site[sites], by_block, found.classes)


def _mean_areas(checks: Collection[Check], models: int) -> list[float]:
    """Average the sites' AUCs. Sites of one class each give none, which counts as a guess."""
    areas = np.reshape([each.areas for each in checks], (-1, models + 1))
    if not areas[:, -1].any():
        return [0.5] * models
    return list(np.average(areas[:, :-1], axis=0, weights=areas[:, -1]).tolist())
