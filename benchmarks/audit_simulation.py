"""Measure the audit's false alarms and power on many synthetic tables. Nothing is trained.

A table has four correlated real columns, and one column under test.
"""

import multiprocessing
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedgen_app.audit.binning import Binning
from fedgen_app.audit.disclosure import shareable_rows
from fedgen_app.audit.features import SCALAR, Features
from fedgen_app.audit.reasons import SHORTCUT, UNVERIFIED
from fedgen_app.audit.replies import site_statistics
from fedgen_app.audit.sample import ONE_HOT, PLAIN, Sample
from fedgen_app.audit.verdicts import Overrides, run_audit

MIN_COUNT, SIZES, NUMBER = 5, [SCALAR] * 5, Binning(1, number=0)


@dataclass(frozen=True)
class Site:
    number: int
    labels: np.ndarray
    people: np.ndarray
    classes: int
    generator: np.random.Generator

    def category(self, agreement: object, per_person: bool = False) -> np.ndarray:
        draws = self.generator.random(len(self.labels))[self.people if per_person else ...]
        others = self.labels + self.generator.integers(1, self.classes, len(self.labels))
        codes = np.where(draws < agreement, self.labels, others % self.classes)
        return (np.eye(self.classes)[codes] * self.classes - 1) / np.sqrt(self.classes - 1)

    def number_with(self, gain: float = 1, noise: float = 0.5, offset: float = 0) -> np.ndarray:
        errors = self.generator.normal(offset, noise, len(self.labels))
        return (gain * self.labels + errors)[:, None] / (self.classes / 2)

    def by_site(self, *values: float) -> float:
        return values[self.number % len(values)]


@dataclass(frozen=True)
class Design:
    column: Callable[[Site], np.ndarray]
    rows: int = 2000
    sites: int = 4
    classes: int = 2
    skew: bool = False
    visits: int = 1
    timed: bool = False


def stable(site: Site) -> np.ndarray:
    return site.category(0.85)


def differing(site: Site) -> np.ndarray:
    return site.category(site.by_site(0.8, 0.9))


def drifting(site: Site) -> np.ndarray:
    return site.category(np.linspace(0.95, 0.7, len(site.labels)))


def in_one_class(site: Site) -> np.ndarray:
    return site.category(np.where(site.labels, site.by_site(0.6, 0.9), 0.95))


STABLE, DIFFERING = Design(stable), Design(differing)
HUNDRED = {"rows": 8000, "sites": 100}
DESIGNS = {
    "Stable": STABLE,
    "Stable, with time": replace(STABLE, timed=True),
    "Stable, label skew": replace(STABLE, skew=True, sites=10),
    "Stable, 7 classes, label skew": replace(STABLE, skew=True, classes=7, sites=10),
    "Stable, 100 sites, label skew": replace(STABLE, skew=True, **HUNDRED),
    "Stable, 100 sites, 7 classes": replace(STABLE, classes=7, **HUNDRED),
    "Stable, as a number, 7 classes, label skew": Design(
        lambda site: stable(site).argmax(axis=1)[:, None] / 2, 8000, classes=7, skew=True
    ),
    "Stable at 99%": Design(lambda site: site.category(0.99), sites=10, timed=True),
    "Stable, ten visits a patient": Design(lambda site: site.category(0.85, True), visits=10),
    "Stable, with an offset per site, label skew": Design(
        lambda site: site.number_with(offset=site.by_site(-0.25, 0, 0.25)), 20_000, 6, skew=True
    ),
    "80% and 90%": DIFFERING,
    "80% and 90%, 10 sites": replace(DIFFERING, sites=10),
    "80% and 90%, 10 sites, with time": replace(DIFFERING, sites=10, timed=True),
    "80% and 90%, 10 sites, label skew": replace(DIFFERING, sites=10, skew=True),
    "80% and 90%, 7 classes, label skew": replace(DIFFERING, classes=7, skew=True),
    "80% and 90%, 100 sites": replace(DIFFERING, **HUNDRED),
    "80% and 90%, 100 sites, 7 classes": replace(DIFFERING, classes=7, **HUNDRED),
    "80% and 90%, 600 rows": replace(DIFFERING, rows=600),
    "60% and 90% in one class": Design(in_one_class),
    "From 95% to 70% over time, one site": Design(drifting, sites=1, timed=True),
    "A number, noisier at some sites": Design(
        lambda site: site.number_with(noise=site.by_site(0.4, 0.6))
    ),
    "A number, steeper at some sites, 7 classes": Design(
        lambda site: site.number_with(gain=site.by_site(1, 1.5)), classes=7
    ),
}


def sample_of(design: Design, number: int, generator: np.random.Generator) -> Sample:
    """Draw four fifths of a site's rows, since its test rows take no part."""
    rows, classes = design.rows * 4 // 5 // design.sites, design.classes
    people = np.arange(rows) // design.visits
    shares = generator.dirichlet([0.5] * classes) if design.skew else None
    labels = generator.choice(classes, rows, p=shares)[people]
    centres = np.random.default_rng(classes).normal(0, 0.6, (classes, 4))
    real = centres[labels] + generator.normal(0, 0.7, (rows, 4))
    real += generator.normal(0, 0.7, (rows, 1))
    column = design.column(Site(number, labels, people, classes, generator))
    kept = shareable_rows(labels, people, np.ones(rows, dtype=bool), MIN_COUNT)
    width = column.shape[1]
    blocks = min(max(rows // max(60, 15 * classes), 1), 4) if design.timed else 1
    return Sample(
        np.hstack([real, column], dtype=np.float32)[kept],
        np.array([1, 1, 1, 1, width]),
        np.array([PLAIN] * 4 + [ONE_HOT if width > 1 else PLAIN] * width),
        labels[kept],
        np.bincount(labels[kept], minlength=classes),
        people[kept],
        (people if design.visits > 1 else people // int(rows**0.5))[kept],
        (np.arange(rows) * blocks // rows)[kept],
        MIN_COUNT,
        [NUMBER] * 4 + [Binning(width, (0, width)) if width > 1 else NUMBER],
    )


def verdict_in(job: tuple[str, int]) -> str:
    design, generator = DESIGNS[job[0]], np.random.default_rng(job[1])
    samples = {str(site): sample_of(design, site, generator) for site in range(design.sites)}

    def ask(stage, request, sites):
        answers = {name: site_statistics(stage, samples[name], request) for name in sites}
        return {name: reply for name, reply in answers.items() if reply}

    first = samples["0"]
    described = list("abcdx"), first.widths.tolist(), SIZES, {}, design.classes
    features = Features(*described, list(first.binnings), [0] * 5, {})
    decision = run_audit(ask, list(samples), features, MIN_COUNT, Overrides(), seeks_leaks=False)
    *real, tested = (each.verdict for each in decision.reasons)
    return "real" if SHORTCUT in real else tested


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 400
    print("| Column under test | Rows | Shortcut, % | Unverified, % | A real column named, % |")
    print("|---|---|---|---|---|")
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name, design in DESIGNS.items():
            runs = repeats if design.sites < HUNDRED["sites"] else repeats // 4
            counts = Counter(pool.map(verdict_in, [(name, seed) for seed in range(runs)]))
            shares = (f"{100 * counts[each] / runs:.1f}" for each in (SHORTCUT, UNVERIFIED, "real"))
            print(f"| {name} | {design.rows:,} | {' | '.join(shares)} |", flush=True)
