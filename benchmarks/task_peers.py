"""Pooled peers for quantities, forecasts and survival, on a run's own splits.

Each is tuned on the validation rows, and scored at the unseen sites.
"""

import warnings
from dataclasses import dataclass
from itertools import product
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from pooled_peers import BOOSTING, LEAF_ROWS, LEAVES, PATIENCE, as_frame
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, r2_score
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from fedgen_app.config.settings import Settings
from fedgen_app.datasets.inspection import inspect_sites
from fedgen_app.datasets.sites import Sites
from fedgen_app.datasets.table import SPLITS, Sequences, Table
from fedgen_app.training.pooled_fit import PENALTIES

FORECAST_LEAVES, FORECAST_RATE = (15, 63), 0.08


@dataclass
class Pool:
    tables: list[Table]
    encoded: np.ndarray
    labels: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    unseen: np.ndarray

    @classmethod
    def of(cls, settings: Settings) -> "Pool":
        warnings.simplefilter("ignore")
        sites = Sites(settings.data, settings.seed)
        schema, parts, tables = inspect_sites(sites, settings).schema, [], []
        for name, split in product(sites.names, SPLITS):
            if len(table := sites.table(name, split, schema.plan)):
                tables.append(table)
                parts += ["unseen" if sites.is_held_out(name) else split] * len(table)
        encoded = np.concatenate([schema.prepare(each.columns)[:] for each in tables])
        flags = (np.array(parts) == key for key in ("train", "validation", "unseen"))
        return cls(tables, encoded, np.concatenate([each.labels for each in tables]), *flags)

    def boosted(self, inputs: Any, labels: np.ndarray, **options: Any) -> np.ndarray:
        model = lightgbm.LGBMRegressor(**BOOSTING | options).fit(
            inputs[self.train],
            labels[self.train],
            eval_set=[(inputs[self.validation], labels[self.validation])],
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )
        return model.predict(inputs)

    def score_of_best(self, predictions: list[np.ndarray], score: Any, sign: int = 1) -> float:
        def on(rows: np.ndarray, predicted: np.ndarray) -> float:
            return float(score(self.labels[rows, 0], predicted[rows]))

        return on(self.unseen, max(predictions, key=lambda each: sign * on(self.validation, each)))


def regression_peers(settings: Settings) -> dict[str, float]:
    """Return the R² of LightGBM and of ridge regression."""
    pool = Pool.of(settings)
    frame, labels = pd.concat(map(as_frame, pool.tables), ignore_index=True), pool.labels[:, 0]
    trees = [
        pool.boosted(frame, labels, num_leaves=leaves, min_child_samples=rows)
        for leaves, rows in product(LEAVES, LEAF_ROWS)
    ]
    lines = [Ridge(each).fit(pool.encoded[pool.train], labels[pool.train]) for each in PENALTIES]
    by_peer = {"LightGBM": trees, "Ridge": [each.predict(pool.encoded) for each in lines]}
    return {name: pool.score_of_best(each, r2_score) for name, each in by_peer.items()}


def forecast_peers(settings: Settings) -> dict[str, float]:
    """Return LightGBM's MAE on the window's readings, and on the product's own inputs besides.

    The first predicts the level by least squares. The second may predict the change, and may
    minimise the absolute error.
    """
    pool, length = Pool.of(settings), settings.data.window.length

    def readings(table: Table) -> np.ndarray:
        columns = table.columns.values()
        return np.hstack(
            [c.last(length, np.nan) if isinstance(c, Sequences) else c for c in columns]
        )

    raw, labels = np.concatenate(list(map(readings, pool.tables))), pool.labels[:, 0]
    latest = np.nan_to_num(
        np.concatenate([t.latest for t in pool.tables]), nan=labels[pool.train].mean()
    )
    grid = [{"num_leaves": each, "learning_rate": FORECAST_RATE} for each in FORECAST_LEAVES]
    plain = [pool.boosted(raw, labels, **each) for each in grid]
    tuned = [
        latest + pool.boosted(pool.encoded, labels - latest, objective=loss, **each)
        for each, loss in product(grid, ("l2", "l1"))
    ]
    by_peer = {"LightGBM": plain, "LightGBM on changes": tuned}
    return {
        name: pool.score_of_best(each, mean_absolute_error, -1) for name, each in by_peer.items()
    }


def survival_peers(settings: Settings) -> dict[str, float]:
    """Return the C-index of a ridge Cox model, and of one that is refitted to all the rows."""
    pool = Pool.of(settings)
    outcomes = Surv.from_arrays(pool.labels[:, 1] > 0, pool.labels[:, 0])

    def c_index(penalty: float, fitted: np.ndarray, scored: np.ndarray) -> float:
        model = CoxPHSurvivalAnalysis(penalty).fit(pool.encoded[fitted], outcomes[fitted])
        return float(model.score(pool.encoded[scored], outcomes[scored]))

    best = max(PENALTIES, key=lambda each: c_index(each, pool.train, pool.validation))
    rows = {"Cox": pool.train, "Cox on all rows": ~pool.unseen}
    return {name: c_index(best, each, pool.unseen) for name, each in rows.items()}
