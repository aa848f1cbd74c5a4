"""How much any personal model could gain on FairFace, whose clients differ only in their races.

    FEDGEN_DATA=... python benchmarks/personal_bound.py WORK

To know a face's race is to know more than which client holds it. So a model that is told the race,
has all clients' rows and picks its penalties on the test faces bounds what personalising can add to
a model of its kind. Both models here are logistic regressions on the frozen vectors.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from personal_data import fairface, unseen_faces
from runs import print_table
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

PENALTIES = (0.003, 0.03)  # scikit-learn's C
SCALES = (0.1, 0.3, 1.0)  # of each race's own coefficients, beside the shared ones
INTERCEPT_SCALE = 10  # so that a race's intercept is nearly free


def vectors(faces: pd.DataFrame) -> np.ndarray:
    return faces.drop(columns=["gender", "race", "site"], errors="ignore").to_numpy()


def with_race(values: np.ndarray, races: np.ndarray, scale: float) -> sparse.csr_matrix:
    own = sparse.csr_matrix(
        np.column_stack([scale * values, np.full(len(values), INTERCEPT_SCALE)])
    )
    by_race = [sparse.diags((races == each) * 1.0) @ own for each in np.unique(races)]
    return sparse.hstack([sparse.csr_matrix(values), *by_race], format="csr")


if __name__ == "__main__":
    work = Path(sys.argv[1]).absolute()
    train, test = pd.read_parquet(fairface(work, 0)["data.train"]), unseen_faces(work)
    scaler = StandardScaler().fit(vectors(train))

    def accuracy(penalty: float, scale: float | None) -> float:
        inputs = [scaler.transform(vectors(each)) for each in (train, test)]
        if scale is not None:
            pairs = zip(inputs, (train, test), strict=True)
            inputs = [with_race(values, each["race"].to_numpy(), scale) for values, each in pairs]
        model = LogisticRegression(C=penalty, max_iter=300, tol=1e-3).fit(
            inputs[0], train["gender"]
        )
        return model.score(inputs[1], test["gender"])

    cases = {"No race": [None], "An intercept for each race": [0], "And coefficients": SCALES}
    rows = (
        [name, f"{max(accuracy(*each) for each in product(PENALTIES, scales)):.1%}"]
        for name, scales in cases.items()
    )
    print_table(["Model", "Accuracy"], rows)
    shares = train.groupby("site")["gender"].mean()
    print(f"The clients' shares of one class run from {shares.min():.0%} to {shares.max():.0%}.")
