"""The first exchange sends each input's mean by class. Its size is linear in the inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from fedgen_app.audit.disclosure import Typical, hide_small_cells
from fedgen_app.audit.sample import MISSING, ONE_HOT, Sample, ratio, starts_of
from fedgen_app.common.arrays import Array

# An input's variance within classes counts as at least this share of its whole variance.
MIN_NOISE = 0.02
ROUNDING = 1e-9
ALPHA = 0.001
EXPLAINED_LOCALLY = 0.1
UNEVEN_ABOVE = 0.02  # the share of the variance of being missing that lies between sites
MIN_SIGNAL = 0.0025  # two classes a tenth of a standard deviation apart


@dataclass(frozen=True)
class Profile:
    widths: Array
    roles: Array
    class_rows: Array
    sampled_rows: Array
    class_means: Array  # [classes, inputs]
    mean: Array
    variance: Array
    scatter: Array  # each feature's sum of squares about the site's mean
    class_scatter: Array  # the part of that which lies between the classes

    @classmethod
    def of(cls, sample: Sample) -> "Profile":
        min_count, present = sample.min_count, np.flatnonzero(sample.class_rows)
        sampled = np.bincount(sample.labels, minlength=sample.classes)
        means, within, typical = [], 0, []
        for rows in sample.by_class():
            inputs = sample.inputs[rows]
            typical.append(Typical.of(inputs, sample.subjects[rows], min_count))
            means.append(inputs.mean(axis=0, dtype=np.float64))
            inputs -= means[-1].astype(inputs.dtype)
            within += np.einsum("ri,ri->i", inputs, inputs)
        mean = sampled[present] @ means / sampled.sum()
        between = sampled[present] @ np.square(means - mean)
        shared = np.zeros((sample.classes, len(mean)), dtype=np.float32)
        shared[present] = hide_small_cells(np.array(means), sampled[present], typical, min_count)
        overall = Typical.of(sample.inputs, sample.subjects, min_count)
        rare, starts = overall.exceptions < min_count, starts_of(sample.widths)
        return cls(
            sample.widths.astype(np.int32),
            sample.roles,
            sample.class_rows,
            sampled,
            shared,
            np.where(rare, overall.value, mean).astype(np.float32),
            np.where(rare, 0, (within + between) / sampled.sum()).astype(np.float32),
            np.add.reduceat(within + between, starts).astype(np.float32),
            np.add.reduceat(between, starts).astype(np.float32),
        )


class Pooled:
    """The sites' profiles are pooled over the classes that some site reported."""

    def __init__(self, profiles: Sequence[Profile]) -> None:
        self.profiles = profiles
        self.widths = profiles[0].widths.astype(np.int64)
        self.roles = profiles[0].roles
        self.classes = np.flatnonzero(sum(each.class_rows for each in profiles))
        self.sampled = np.array([each.sampled_rows[self.classes] for each in profiles])
        self.class_rows = np.array([each.class_rows[self.classes] for each in profiles])
        self.site_means = np.array([each.mean for each in profiles], dtype=np.float64)
        self.site_shares = self.sampled.sum(axis=1) / self.sampled.sum()
        sums = sum(each.sampled_rows[:, None] * each.class_means for each in profiles)
        self.class_means = np.asarray(sums)[self.classes] / self.sampled.sum(axis=0)[:, None]
        self.offsets = self.class_means - self.class_means.mean(axis=0)

    @cached_property
    def between_sites(self) -> Array:
        return _variance(self.site_means, self.site_shares)

    @cached_property
    def between_classes(self) -> Array:
        return _variance(self.class_means, self.sampled.sum(axis=0) / self.sampled.sum())

    @cached_property
    def noise(self) -> Array:
        """Return each input's variance within classes, and zero for a constant."""
        total = self.site_shares @ [each.variance for each in self.profiles] + self.between_sites
        noise = np.maximum(total - self.between_classes, MIN_NOISE * total)
        return np.where(total > ROUNDING, noise, 0)

    @cached_property
    def signal(self) -> Array:
        """Return each input's ratio of between-class to within-class variance, less its bias."""
        rows = self.sampled.sum(axis=0)
        bias = (1 / rows).mean() * (1 - 1 / len(rows))
        return (ratio(np.square(self.offsets).mean(axis=0), self.noise) - bias).clip(min=0)

    @cached_property
    def explained(self) -> Array:
        """Return the share of each input's variance that lies between the classes."""
        return self.signal / (1 + self.signal)

    @cached_property
    def within_sites(self) -> tuple[Array, Array, Array]:
        """Return by feature its within-site variance, the label's part of it, and its error."""
        rows, dof = self.sampled.sum(), np.count_nonzero(self.sampled) - len(self.sampled)
        scatters = [(each.scatter, each.class_scatter) for each in self.profiles]
        total, by_class = np.sum(scatters, axis=0, dtype=np.float64) / rows
        # A category's inputs have independent errors, and a signal's summaries correlated ones.
        parts = np.where(self.is_category, np.maximum(self.widths - 1, 1), 1)
        return total, by_class - total * dof / rows, total * np.sqrt(2 * dof / parts) / rows

    @cached_property
    def informative(self) -> Array:
        """Flag the features that differ by class, over all sites or in each its own way."""
        statistic = ratio(self.between_classes * self.sampled.sum(), self.noise)
        p_values = chdtrc(len(self.classes) - 1, statistic) * np.repeat(self.widths, self.widths)
        overall = self.by_feature((p_values < ALPHA) & (self.signal > MIN_SIGNAL)) > 0
        total, by_class, error = self.within_sites
        return overall | ((by_class > 5 * error) & (by_class > EXPLAINED_LOCALLY * total))

    @cached_property
    def is_category(self) -> Array:
        return self.by_feature(self.roles == ONE_HOT) > 0

    @cached_property
    def unevenly_missing(self) -> Array:
        """Flag the features that some sites record more often than others."""
        sampling_error = 2 * len(self.sampled) / self.sampled.sum()
        gaps = self.by_feature(self.between_sites * (self.roles == MISSING))
        return gaps > UNEVEN_ABOVE + sampling_error

    def by_feature(self, by_input: Array) -> Array:
        return np.add.reduceat(by_input, starts_of(self.widths), dtype=np.float64)


def _variance(values: Array, shares: Array) -> Array:
    return shares @ np.square(values - shares @ values)
