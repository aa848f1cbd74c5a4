"""The three exchanges: a site's answer to each, and the server's way from those to figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np

from fedgen_app.audit import PROFILE, SCATTER, TRIAL
from fedgen_app.audit.disagreement import Comparison, Disagreement
from fedgen_app.audit.geometry import Geometry
from fedgen_app.audit.isolation import STRONGEST, Group, Isolation, Standing
from fedgen_app.audit.markers import Marker, find_markers
from fedgen_app.audit.profiles import Pooled, Profile
from fedgen_app.audit.sample import Array, Sample, starts_of
from fedgen_app.audit.sketch import Scatter, Sketch
from fedgen_app.audit.trials import Probes, Trial

Arrays = dict[str, Array]
# Puts a question of a stage to the named sites. One with nothing to tell is left out of the result.
Ask = Callable[[str, Arrays, Sequence[str]], Mapping[str, Arrays]]
Told = TypeVar("Told")

MOST_SLOPES = 8
SITES_FOR_SCATTER = 200


@dataclass(frozen=True)
class Figures:
    """What is known of one feature. Only the stronger ones have more than the first four."""

    constant: bool
    informative: bool
    marker: Marker | None
    explained: float = 0  # the share of its best input's variance that lies between the classes
    disagreement: Disagreement | None = None
    standing: Standing | None = None  # its group is of features, not of places in the sketch
    cost: float | None = None  # of masking it and any near-copies, in balanced accuracy


@dataclass(frozen=True)
class Measurements:
    features: list[Figures] = field(default_factory=list)  # empty if the sites told too little
    sites: list[str] = field(default_factory=list)  # in the order of `Disagreement.by_site`
    rows: int = 0
    classes: int = 0
    balanced_rows: float = 0  # in equal classes, so many rows would tell as much
    accuracy: float = 0  # balanced, of a linear model of all the examined features


def site_statistics(stage: str, sample: Sample, question: Arrays) -> Arrays:
    """A site's side. Where its rows are too few to tell anything, the answer is empty."""
    if not len(sample.labels):
        return {}
    if stage == PROFILE:
        return vars(Profile.of(sample))
    sketch = _read(Sketch, question)
    if stage == SCATTER:
        return vars(Scatter.of(sample, sketch, question["halve_above"].item()))
    trial = Trial.of(sample, sketch, _read(Probes, question))
    return vars(trial) if trial else {}


def measure(ask: Ask, sites: Sequence[str], floor: int, sizes: Sequence[float]) -> Measurements:
    """`sizes` tell how many measurements each feature counts as."""
    profiles = {name: Profile(**told) for name, told in ask(PROFILE, {}, sites).items()}
    if np.count_nonzero(sum(each.class_rows for each in profiles.values())) < 2:
        return Measurements()
    pooled = Pooled(list(profiles.values()))
    figures, sketch = _first_figures(pooled), Sketch.choose(pooled)
    if not len(sketch.features):
        return Measurements(figures, list(profiles), int(pooled.sampled.sum()), len(pooled.classes))

    largest = sorted(profiles, key=lambda name: -profiles[name].sampled_rows.sum())
    question = _write(sketch) | {"halve_above": pooled.sampled.sum().reshape(1) // 3}
    if not (scatters := ask(SCATTER, question, largest[:SITES_FOR_SCATTER]).values()):
        return Measurements()
    geometry = Geometry(pooled, sketch, [Scatter(**told) for told in scatters])
    # Tiny sites can tell little of a text, but a network still learns from it.
    useful = np.where(pooled.informative | np.isinf(sizes), sizes, 0)
    isolation = Isolation(geometry, sketch.roles(pooled), useful)
    standings = isolation.standings()
    removals = {place: (place,) for place in geometry.places[:STRONGEST]} | {
        place: each.group for place, each in standings.items()
    }
    probes = _probes(pooled, geometry, isolation, standings, list(removals.values()))

    told = ask(TRIAL, _write(sketch) | _write(probes), list(profiles))
    if not (trials := [Trial(**each) for each in told.values()]):
        return Measurements()
    comparison = Comparison(trials, probes.sloped.tolist(), floor)
    rows = np.sum([each.rows.sum(axis=0) for each in trials], axis=0)
    right = np.sum([each.joint_hits for each in trials], axis=0)
    accuracy, *without = (right[rows > 0] / rows[rows > 0, None]).mean(axis=0).clip(0, 1).tolist()
    costs = {place: accuracy - each for place, each in zip(removals, without, strict=True)}
    for place, feature in enumerate(sketch.features):
        if standing := standings.get(place):
            group = tuple(sketch.features[list(standing.group)].tolist())
            standing = replace(standing, group=group)
        figures[feature] = replace(
            figures[feature],
            disagreement=comparison.of(place, bool(pooled.patchy[feature])),
            standing=standing,
            cost=costs.get(place),
        )
    balanced = np.count_nonzero(rows) ** 2 / (1 / rows[rows > 0]).sum()
    return Measurements(
        figures, list(told), int(rows.sum()), len(pooled.classes), balanced, accuracy
    )


def _first_figures(pooled: Pooled) -> list[Figures]:
    markers, constant = find_markers(pooled), pooled.by_feature(pooled.noise) == 0
    explained = np.maximum.reduceat(pooled.explained, starts_of(pooled.widths))
    return [
        Figures(bool(constant[at]), bool(pooled.informative[at]), markers.get(at), explained[at])
        for at in range(len(pooled.widths))
    ]


def _probes(
    pooled: Pooled,
    geometry: Geometry,
    isolation: Isolation,
    standings: dict[int, Standing],
    removals: list[Group],
) -> Probes:
    views = (isolation.view(place, standings.get(place)) for place in geometry.places)
    lone = [geometry.discriminant(columns) for columns in views]
    joint = [geometry.discriminant(geometry.columns_without(group)) for group in [(), *removals]]
    two_classes = len(pooled.classes) == 2
    sloped = [
        place
        for place, each in sorted(standings.items())
        if each.apart
        and not each.by_latest
        and (two_classes or geometry.sketch.columns[place] == 1)
    ][:MOST_SLOPES]
    lines, share = np.zeros((len(sloped), 2)), pooled.sampled[:, -1].sum() / pooled.sampled.sum()
    for line, place in zip(lines, sloped, strict=True):
        if two_classes and pooled.is_category[geometry.sketch.features[place]]:
            line[:] = geometry.chances(geometry.columns([place]), share)
    return Probes(
        pooled.classes,
        np.sum([weights for weights, _ in lone], axis=0),
        np.array([biases for _, biases in lone]),
        np.array([weights for weights, _ in joint], dtype=np.float32),
        np.array([biases for _, biases in joint]),
        np.array(sloped, dtype=np.int64),
        lines,
        geometry.means,
    )


def _write(question: Any) -> Arrays:
    return {each.name: getattr(question, each.name) for each in fields(question)}


def _read(kind: type[Told], arrays: Arrays) -> Told:
    return kind(**{each.name: arrays[each.name] for each in fields(kind)})  # type: ignore[arg-type]
