"""Pool the sites' statistics from two sums, for a server that may not see any one site's.

Each site first sends an outline, which names what there is to add up. The first sum gives the
counts and means, and the second the variances about those means, and the octiles.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.datasets.features.base import Statistics
from fedgen_app.datasets.features.numeric import VARIES
from fedgen_app.datasets.features.quantile_grid import POINTS, Grid
from fedgen_app.datasets.label_statistics import LabelStatistics
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.questions import Findings
from fedgen_app.datasets.statistics import SiteStatistics

LABEL = ""  # in place of a column's name
STEPS_PER_DEVIATION, DIGITS = 8, 2  # to which an outline is rounded
MAX_GRIDS = 1024  # a wider table gets no bins


def outline(site: SiteStatistics, min_cell: int, with_checks: bool) -> SiteStatistics:
    """Round the statistics to what comparing sites needs or, without checks, leave only names."""

    def counted(counts: dict[str, int]) -> dict[str, int]:
        rounded = {name: _rounded(count, min_cell, site.rows) for name, count in counts.items()}
        return rounded if with_checks else dict.fromkeys(counts, 1)

    def coarse(own: Statistics) -> Statistics:
        zeros, counts = [0.0] * len(own.mean), counted(own.counts)
        if not with_checks:
            return Statistics(0, min(own.count, 1), zeros, zeros, counts, own.longest)
        steps = list(map(_step, own.variance))
        return replace(
            own,
            missing=own.missing if own.missing > 0.99 else float(f"{own.missing:.{DIGITS}g}"),
            count=_rounded(own.count, min_cell, site.rows * max(own.longest, 1)),
            outliers=own.outliers // min_cell * min_cell,
            mean=list(map(_to_step, own.mean, steps)),
            variance=[float(f"{each:.{DIGITS}g}") for each in own.variance],
            quantiles=[_to_step(each, min(steps, default=0)) for each in own.quantiles],
            counts=counts,
        )

    label = site.label and site.label.model_copy(
        update={"numbers": coarse(site.label.numbers), "mean": 0, "changes": []}
    )
    findings = site.findings if with_checks else Findings(questions=site.findings.questions)
    features = {name: coarse(each) for name, each in site.features.items()}
    changes = {"classes": counted(site.classes), "label": label, "findings": findings}
    weight = site.weight and round_weight(site.weight)
    return SiteStatistics.model_validate(
        dict(site) | changes | {"features": features, "weight": weight}
    )


class Layout(BaseModel):
    """The layout says which sums the sites are to send, and in what order."""

    plan: Plan
    widths: dict[str, int]
    values: dict[str, list[str]]
    classes: list[str]
    horizons: int
    # These ask for the second sum.
    centres: dict[str, list[float]] = {}
    grids: dict[str, Grid] = {}
    spreads: dict[str, float] = {}

    @classmethod
    def of(cls, plan: Plan, outlines: Collection[SiteStatistics], horizons: int) -> "Layout":
        widths, values = Counter[str](), dict[str, set[str]]()
        for name, own in (each for site in outlines for each in _columns(site).items()):
            widths[name] = max(widths[name], len(own.mean))
            values.setdefault(name, set()).update(own.counts)
        return cls(
            plan=plan,
            widths=widths,
            values={name: sorted(each) for name, each in values.items()},
            classes=sorted({name for site in outlines for name in site.classes}),
            horizons=horizons,
        )

    @property
    def size(self) -> int:
        return sum(map(len, self._parts(None)))

    def terms(self, site: SiteStatistics) -> Arrays:
        return {"sums": np.concatenate([*self._parts(site)], dtype=np.float64)}

    def second(self, first: Array, outlines: Collection[SiteStatistics]) -> "Layout":
        kinds, centres, grids, spreads = next(iter(outlines)).kinds, {}, {}, {}
        for name, (sizes, sums, squares, _) in self._first_sums(first)[1].items():
            centres[name] = (mean := sums / max(sizes[0], 1)).tolist()
            if sizes[0] and kinds.get(name, "number") in ("number", "mixed"):
                spreads[name] = max(squares[0] / sizes[0] - mean[0] ** 2, 0) ** 0.5
                grids[name] = Grid.around(mean[0], spreads[name])
        grids = {name: grids[name] for name in grids if len(grids) <= MAX_GRIDS or name == LABEL}
        return self.model_copy(update={"centres": centres, "grids": grids, "spreads": spreads})

    def pooled(
        self, first: Array, second: Array, outlines: Collection[SiteStatistics]
    ) -> SiteStatistics:
        """Return the statistics of all the sites as if they were one, from both their sums."""
        parts, columns = iter(self._split(second)), {}
        by_site = list(map(_columns, outlines))
        (totals, classes, changes), sums = self.model_copy(update={"centres": {}})._first_sums(
            first
        )
        rows, weight, label_sum, changing = totals.tolist()
        for name, ((count, outliers, missing, length), _, _, counts) in sums.items():
            squares, (varies, *below) = next(parts), next(parts)
            has_bins = name in self.grids and (varies or name == LABEL)
            columns[name] = Statistics(
                missing=min(missing / rows, 1),
                count=round(count),
                mean=self.centres[name] if count else [],
                variance=(squares / count).tolist() if count else [],
                counts=dict(zip(self.values[name], map(round, counts), strict=True)),
                longest=max(each[name].longest for each in by_site),
                average_length=length / rows,
                outliers=round(outliers),
                quantiles=self.grids[name].octiles(np.array(below)) if has_bins else [],
            )
        label, labels = None, [site.label for site in outlines if site.label]
        if labels:
            label = LabelStatistics(
                numbers=(numbers := columns.pop(LABEL)),
                mean=label_sum / max(numbers.count, 1),
                has_negative=any(each.has_negative for each in labels),
                changes=(changes / changing).tolist() if changing else [],
                has_events=any(each.has_events for each in labels),
                life_table=[cell for each in labels for cell in each.life_table],
            )
        return SiteStatistics(
            rows=round(rows),
            classes=dict(zip(self.classes, map(round, classes), strict=True)),
            label=label,
            weight=weight / rows,
            kinds=next(iter(outlines)).kinds,
            features=columns,
        )

    def _first_sums(self, sums: Array) -> tuple[list[Array], dict[str, list[Array]]]:
        parts = self._split(sums)
        return parts[:3], {name: parts[3 + 4 * at :][:4] for at, name in enumerate(self.widths)}

    def _split(self, sums: Array) -> list[Array]:
        return np.split(sums, np.cumsum([*map(len, self._parts(None))])[:-1])

    def _parts(self, site: SiteStatistics | None) -> Iterator[Array]:
        """Yield the terms of a site or, without one, zeros in their place."""
        columns, rows = _columns(site) if site else {}, site.rows if site else 0
        if not self.centres:
            label = (site and site.label) or LabelStatistics()
            weight, classes = (site.weight or 0, site.classes) if site else (0, {})
            yield np.array(
                [rows, rows * weight, label.numbers.count * label.mean, bool(label.changes)]
            )
            yield np.array([classes.get(name, 0) for name in self.classes])
            yield np.array(label.changes or np.zeros(self.horizons))
        for name, width in self.widths.items():
            own = columns.get(name, Statistics())
            mean, variance = (
                np.array(each or np.zeros(width)) for each in (own.mean, own.variance)
            )
            if not self.centres:
                yield np.array(
                    [own.count, own.outliers, rows * own.missing, rows * own.average_length]
                )
                yield from (own.count * mean, own.count * (variance + mean**2))
                yield np.array([own.counts.get(value, 0) for value in self.values[name]])
                continue
            yield own.count * (variance + (mean - self.centres[name]) ** 2)
            varies = name in self.grids and variance[0] > VARIES * self.spreads[name] ** 2
            below = np.zeros((POINTS + 1) * (name in self.grids))
            if own.count and name in self.grids:
                below = self.grids[name].rows_below([own.quantiles], [own.count])
            yield np.append(varies, below)


def round_weight(mean: float) -> float:
    """Round a site's mean weight up to two digits, so that it shows no single row's."""
    unit = 10.0 ** (math.floor(math.log10(mean)) + 1 - DIGITS)
    return math.ceil(round(mean / unit, 9)) * unit


def _columns(site: SiteStatistics) -> dict[str, Statistics]:
    return dict(site.features) | ({LABEL: site.label.numbers} if site.label else {})


def _rounded(count: int, unit: int, most: int) -> int:
    """Round to whole cells, so that no count tells one row from a few."""
    return min(max(round(count / unit), bool(count)) * unit, most)


def _step(variance: float) -> float:
    return variance and 2.0 ** math.floor(math.log2(variance**0.5 / STEPS_PER_DEVIATION))


def _to_step(value: float, step: float) -> float:
    return round(value / step) * step if step else value
