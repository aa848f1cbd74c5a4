"""Run the three exchanges that screen every feature, and derive its statistics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from fedgen_app.audit import PROFILE, SCATTER, TRIAL
from fedgen_app.audit.disagreement import Disagreement, SiteComparison
from fedgen_app.audit.discriminant import DiscriminantAnalysis
from fedgen_app.audit.markers import MOSTLY_SITE, Marker, find_markers, site_shares
from fedgen_app.audit.profiles import Pooled, Profile
from fedgen_app.audit.relatedness import STRONGEST, Group, Relatedness, RelatednessTest
from fedgen_app.audit.sample import starts_of
from fedgen_app.audit.sketch import Scatter, Sketch
from fedgen_app.audit.trials import Probes, Trial
from fedgen_app.common.arrays import Array, Arrays

# This sends a stage's request to the named sites, and leaves out any whose reply is empty.
Ask = Callable[[str, Arrays, Sequence[str]], Mapping[str, Arrays]]

MAX_SLOPES = 8
LARGEST_SITES = 200  # which alone send the larger replies


@dataclass(frozen=True)
class FeatureStats:
    """Only the features in the sketch have more than the first five of these."""

    constant: bool = False
    informative: bool = False
    marker: Marker | None = None
    explained: float = 0  # the share of its best input's variance that lies between the classes
    site_share: float = 0  # and the share of its variance that lies between the sites
    disagreement: Disagreement | None = None
    relatedness: Relatedness | None = None  # its group is of features, not of indices in the sketch
    cost: float | None = None  # of masking it and any near-copies, in balanced accuracy

    @property
    def is_local(self) -> bool:
        return self.site_share > MOSTLY_SITE


@dataclass(frozen=True)
class Measurements:
    features: list[FeatureStats] = field(default_factory=list)  # empty without enough rows
    sites: list[str] = field(default_factory=list)  # in the order of `Disagreement.by_site`
    rows: int = 0
    classes: int = 0
    balanced_rows: float = 0  # the effective sample size, as rows in equal classes
    accuracy: float = 0  # balanced, of a linear model of all the examined features
    sketch: Sketch | None = None
    class_indices: Array = field(default_factory=lambda: np.empty(0))  # those that sites reported
    largest: list[str] = field(default_factory=list)


def measure(ask: Ask, sites: Sequence[str], min_count: int, sizes: Sequence[float]) -> Measurements:
    """Query the sites. `sizes` give the number of measurements that each feature counts as."""
    profiles = {name: Profile(**reply) for name, reply in ask(PROFILE, {}, sites).items()}
    if np.count_nonzero(sum(each.class_rows for each in profiles.values())) < 2:
        return Measurements()
    pooled = Pooled(list(profiles.values()))
    features, sketch, classes = _from_profiles(pooled), Sketch.choose(pooled), len(pooled.classes)
    if not len(sketch.features):
        return Measurements(features, list(profiles), int(pooled.sampled.sum()), classes)

    largest = sorted(profiles, key=lambda name: -profiles[name].sampled_rows.sum())[:LARGEST_SITES]
    request = asdict(sketch) | {"halve_above": pooled.sampled.sum().reshape(1) // 3}
    if not (scatters := ask(SCATTER, request, largest).values()):
        return Measurements()
    lda = DiscriminantAnalysis(pooled, sketch, [Scatter(**reply) for reply in scatters])
    # Tiny sites can share little of a text, but a network still learns from it.
    useful = np.where(pooled.informative | np.isinf(sizes), sizes, 0)
    test = RelatednessTest(lda, sketch.roles(pooled), useful)
    results = test.results()
    removals: dict[int, Group] = {index: (index,) for index in lda.indices[:STRONGEST]}
    removals |= {index: each.group for index, each in results.items()}
    probes = _probes(pooled, test, results, list(removals.values()))

    replies = ask(TRIAL, asdict(sketch) | asdict(probes), list(profiles))
    if not (trials := [Trial(**each) for each in replies.values()]):
        return Measurements()
    comparison = SiteComparison(trials, probes.sloped.tolist(), min_count)
    rows = np.sum([each.rows.sum(axis=0) for each in trials], axis=0)
    correct = np.sum([each.joint_hits for each in trials], axis=0)
    accuracy, *without = (correct[rows > 0] / rows[rows > 0, None]).mean(axis=0).clip(0, 1).tolist()
    costs = {index: accuracy - each for index, each in zip(removals, without, strict=True)}
    for index, feature in enumerate(sketch.features):
        if relatedness := results.get(index):
            group = tuple(sketch.features[list(relatedness.group)].tolist())
            relatedness = replace(relatedness, group=group)
        features[feature] = replace(
            features[feature],
            disagreement=comparison.of(index, bool(pooled.unevenly_missing[feature])),
            relatedness=relatedness,
            cost=costs.get(index),
        )
    balanced = np.count_nonzero(rows) ** 2 / (1 / rows[rows > 0]).sum()
    totals = int(rows.sum()), classes, balanced, accuracy
    return Measurements(features, [*replies], *totals, sketch, pooled.classes, largest)


def _from_profiles(pooled: Pooled) -> list[FeatureStats]:
    markers, constant = find_markers(pooled), pooled.by_feature(pooled.noise) == 0
    explained = np.maximum.reduceat(pooled.explained, starts_of(pooled.widths))
    flags = zip(constant.tolist(), pooled.informative.tolist(), strict=True)
    shares = site_shares(pooled)
    return [
        FeatureStats(*each, markers.get(at), explained[at], shares[at])
        for at, each in enumerate(flags)
    ]


def _probes(
    pooled: Pooled, test: RelatednessTest, results: dict[int, Relatedness], removals: list[Group]
) -> Probes:
    lda = test.lda
    views = (test.view(index, results.get(index)) for index in lda.indices)
    single = [lda.discriminant(view) for view in views]
    joint = [lda.discriminant(lda.columns_without(group)) for group in [(), *removals]]
    is_binary, columns = len(pooled.classes) == 2, lda.sketch.columns
    sloped = [
        index
        for index, each in sorted(results.items())
        if each.is_unrelated and not each.by_latest and (is_binary or columns[index] == 1)
    ][:MAX_SLOPES]
    lines, share = np.zeros((len(sloped), 2)), pooled.sampled[:, -1].sum() / pooled.sampled.sum()
    for line, index in zip(lines, sloped, strict=True):
        if is_binary and pooled.is_category[lda.sketch.features[index]]:
            line[:] = lda.probability_line(lda.columns([index]), share)
    return Probes(
        pooled.classes,
        np.sum([weights for weights, _ in single], axis=0),
        np.array([biases for _, biases in single]),
        np.array([weights for weights, _ in joint], dtype=np.float32),
        np.array([biases for _, biases in joint]),
        np.array(sloped, dtype=np.int64),
        lines,
        lda.means,
    )
