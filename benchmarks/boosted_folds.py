"""Validate LightGBM over five folds of sites, fit it to all their rows, and test it at the others.

This is the peer of `default_run.py`. It imports nothing of fedgen, whose imports would count.
"""

import sys
from pathlib import Path

import lightgbm
import pandas as pd
import yaml
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

FOLDS, PATIENCE = 5, 50
DEFAULTS = {"objective": "binary", "verbose": -1}
# These are within the grid on which `pooled_peers.py` tunes it.
SLOWER = {"learning_rate": 0.03, "num_leaves": 16, "min_child_samples": 50}
SLOWER |= {"colsample_bytree": 0.5, "subsample": 0.8, "subsample_freq": 1}

if __name__ == "__main__":
    data = yaml.safe_load(Path(sys.argv[1]).read_text())["data"]
    stops_early = "--early-stopping" in sys.argv
    frame = pd.read_parquet(data["train"])
    inputs, sites, labels = frame[data["features"]], frame[data["client"]], frame[data["label"]]
    inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category"))
    unseen = sites.isin(data["test-clients"])
    rows = lightgbm.Dataset(inputs[~unseen], labels[~unseen], free_raw_data=False)
    parameters = DEFAULTS | SLOWER if stops_early else DEFAULTS
    losses = lightgbm.cv(
        parameters,
        rows,
        2000 if stops_early else 100,
        folds=GroupKFold(FOLDS).split(inputs[~unseen], groups=sites[~unseen]),
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)] * stops_early,
    )["valid binary_logloss-mean"]
    model = lightgbm.train(parameters, rows, len(losses))
    print(f"AUC {roc_auc_score(labels[unseen], model.predict(inputs[unseen])):.3f}")
