"""Generate tables with a known ground truth, and audit them."""

import numpy as np
import pandas as pd

from fedgen_app.config.sources import load_settings
from fedgen_app.engines.audit import audit_locally


class Study:
    """A study has four correlated real columns. `shares` are each site's class probabilities."""

    def __init__(self, rows=4000, shares=((0.5, 0.5),) * 4, seed=0):
        self.generator = generator = np.random.default_rng(seed)
        self.site, self.classes = np.arange(rows) % len(shares), len(shares[0])
        bounds = np.cumsum(shares, axis=1)[self.site]
        self.label = (generator.random((rows, 1)) > bounds).sum(axis=1)
        centres = np.linspace(0, 1, self.classes)[self.label, None] * [1.4, 1, -0.6, 0.8]
        real = centres + generator.normal(size=(rows, 1)) * 0.6 + self.noise(4) * 0.8
        self.frame = pd.DataFrame(real, columns=list("abcd")).assign(site=self.site, y=self.label)

    def noise(self, *columns):
        return self.generator.normal(size=(len(self.site), *columns))

    def by_site(self, *values):
        return np.array(values)[self.site % len(values)]

    def codes(self, agreement, of=None):
        own = self.label if of is None else of
        others = (own + self.generator.integers(1, self.classes, len(own))) % self.classes
        return np.where(self.generator.random(len(own)) < agreement, own, others)

    def category(self, agreement):
        return named(self.codes(agreement))

    def config(self, folder, data=None, **columns):
        self.frame.assign(**columns).to_parquet(folder / "rows.parquet", index=False)
        section = {"train": str(folder / "rows.parquet"), "client": "site", "label": "y"}
        return {"data": section | (data or {}), "device": "cpu"}

    def audit(self, folder, data=None, settings=None, **columns):
        return audit(self.config(folder, data, **columns), settings)


def audit(config, settings=None):
    return audit_locally(load_settings(config, settings))["features"]


def named(codes):
    return [f"kind-{code}" for code in codes]


def with_verdict(features, verdict):
    return {name for name, each in features.items() if each["verdict"] == verdict}


def masked(features):
    return {name for name, each in features.items() if each["masked"]}
