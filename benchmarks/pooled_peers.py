"""LightGBM and logistic regression on all training sites' rows in one place.

They get a run's own splits, and are tuned by the loss on its validation rows.
"""

import time
import warnings
from itertools import product
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from fedgen_app.config.settings import Settings
from fedgen_app.datasets.inspection import inspect_sites
from fedgen_app.datasets.sites import Sites
from fedgen_app.datasets.table import SPLITS, Table
from fedgen_app.training.pooled_fit import PENALTIES

LEAVES, LEAF_ROWS = (4, 8, 16, 48), (10, 50)
BOOSTING = {"n_estimators": 2000, "learning_rate": 0.03, "colsample_bytree": 0.5}
BOOSTING |= {"subsample": 0.8, "subsample_freq": 1, "n_jobs": 1, "verbose": -1}
PATIENCE = 50


def as_frame(table: Table) -> pd.DataFrame:
    """Return the cells as trees read them best: unscaled, with their gaps and categories."""
    columns = {
        f"x{index}": table.columns[name]["number"] if kind == "mixed" else table.columns[name]
        for index, (name, kind) in enumerate(table.kinds.items())
    }
    return pd.DataFrame(columns)


def pooled_scores(settings: Settings) -> dict[str, dict[str, float]]:
    """Return each peer's AUC at the unseen sites, and that of the better one on `all rows`.

    The latter is refitted with the training sites' validation and test rows too.
    """
    warnings.simplefilter("ignore")
    started, sites = time.perf_counter(), Sites(settings.data, settings.seed)
    schema, parts, tables = inspect_sites(sites, settings).schema, [], []
    for name, split in product(sites.names, SPLITS):
        if len(table := sites.table(name, split, schema.plan)):
            tables.append(table)
            parts += ["unseen" if sites.is_held_out(name) else split] * len(table)
    frame = pd.concat(map(as_frame, tables), ignore_index=True)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    labels = np.concatenate([schema.task.encode_targets(each.labels) for each in tables])
    train, validation, unseen = (
        np.array(parts) == key for key in ("train", "validation", "unseen")
    )

    def tuned(models: list[Any], inputs: Any) -> Any:
        return min(
            models, key=lambda m: log_loss(labels[validation], m.predict_proba(inputs[validation]))
        )

    def auc(model: Any, inputs: Any) -> float:
        return roc_auc_score(labels[unseen], model.predict_proba(inputs[unseen])[:, 1])

    boosted = [
        lightgbm.LGBMClassifier(
            **BOOSTING, num_leaves=leaves, min_child_samples=rows, random_state=settings.seed
        ).fit(
            frame[train],
            labels[train],
            eval_set=[(frame[validation], labels[validation])],
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )
        for leaves, rows in product(LEAVES, LEAF_ROWS)
    ]
    trees = tuned(boosted, frame)
    found = {"lightgbm": {"test_auc": auc(trees, frame), "seconds": time.perf_counter() - started}}
    encoded = np.concatenate([schema.prepare(each.columns)[:] for each in tables])
    fits = [LogisticRegression(C=1 / each, max_iter=1000) for each in PENALTIES]
    line = tuned([each.fit(encoded[train], labels[train]) for each in fits], encoded)
    found["logistic"] = {"test_auc": auc(line, encoded)}

    more_trees = clone(trees).set_params(n_estimators=max(trees.best_iteration_, 1))
    refits = [(more_trees, frame), (clone(line), encoded)]
    best = max(auc(model.fit(inputs[~unseen], labels[~unseen]), inputs) for model, inputs in refits)
    return found | {"all rows": {"test_auc": best}}
