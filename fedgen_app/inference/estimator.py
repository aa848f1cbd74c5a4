"""Present a trained model as a fitted scikit-learn estimator, for its metrics and inspection."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.formatting import join_limited
from fedgen_app.datasets.table import select_rows
from fedgen_app.inference.fallback import models_by_row
from fedgen_app.inference.new_rows import NewRows
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.tasks.base import CERTAIN_LOGIT
from fedgen_app.tasks.life_tables import concordance

try:
    from sklearn.base import (
        BaseEstimator,
        ClassifierMixin,
        RegressorMixin,
    )
except ImportError as error:
    raise FedGenError(f"This needs scikit-learn ({error}). Run pip install scikit-learn") from None

if TYPE_CHECKING:
    from fedgen_app.inference.model import Model

NAMES_SHOWN = 8


class FittedEstimator(BaseEstimator):  # type: ignore[misc]
    """This is frozen, as scikit-learn's `FrozenEstimator` is: `fit` and `clone` keep the weights.

    Rows are not compared with training, since inspection shuffles columns and holds them constant.
    """

    def __init__(self, model: "Model", saved: SavedModel, client: str | None) -> None:
        self.folder, self.saved, self.client = model.folder, saved, client
        self.feature_names_in_ = np.array(saved.schema.names, dtype=object)
        self.n_features_in_ = len(self.feature_names_in_)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what the model has cached, such as its network, which may not pickle."""
        return {**super().__getstate__(), "saved": replace(self.saved)}

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __repr__(self) -> str:
        client = f", client={self.client!r}" if self.client else ""
        return f"{type(self).__name__}({str(self.folder)!r}{client})"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {}

    def fit(self, X: Any = None, y: Any = None, **params: Any) -> Self:
        return self

    def _columns(self, rows: Any) -> Arrays:
        """Return the task's columns, with exactly one value for each row."""
        frame = self._as_frame(rows)
        new = NewRows(self.saved, frame, self.client, {}, labelled=False)
        if (reduced := self.saved.without_leaks) and not all(map(new.has, reduced.features)):
            new = NewRows(self.saved.reduced(reduced), frame, self.client, {}, labelled=False)
        kept, parts, places = new.row_numbers - 1, [], []
        for model, own in models_by_row(new):
            outputs = model.logits(select_rows(new.table.columns, own))
            parts.append(new.task.predict(outputs, model.threshold, typed=True))
            places.append(kept[own])
        # Rows that look like units or totals beside the others are data here.
        if len(skipped := np.setdiff1d(np.arange(len(frame)), kept)):
            parts.append(self._columns(frame.iloc[skipped]))
            places.append(skipped)
        order = np.argsort(np.concatenate(places))
        return {name: np.concatenate([each[name] for each in parts])[order] for name in parts[0]}

    def _as_frame(self, rows: Any) -> pd.DataFrame:
        if isinstance(rows, pd.DataFrame) and any(isinstance(each, str) for each in rows.columns):
            return rows
        if hasattr(rows, "to_pandas"):
            return rows.to_pandas()
        array = rows if isinstance(rows, np.ndarray) else np.array(rows, dtype=object)
        if array.shape[1:] != (self.n_features_in_,):
            raise FedGenError(
                f"Give a frame, or an array whose {self.n_features_in_} columns are those of "
                f"feature_names_in_: {join_limited(self.saved.schema.names, NAMES_SHOWN)}. This "
                f"has the shape {array.shape}."
            )
        return pd.DataFrame(array, columns=self.feature_names_in_).infer_objects()


class FedGenClassifier(ClassifierMixin, FittedEstimator):  # type: ignore[misc]
    """`predict` applies the model's threshold or class weights, as `Model.predict` does."""

    def __init__(self, model: "Model", saved: SavedModel, client: str | None) -> None:
        super().__init__(model, saved, client)
        task = saved.schema.task
        labels = task.predict(CERTAIN_LOGIT * np.eye(task.outputs), None, typed=True)["prediction"]
        self.classes_, order = np.unique(_as_labels(labels), return_index=True)
        self._probabilities = [f"probability_{task.classes[index]}" for index in order]

    def predict(self, X: Any) -> Array:
        return _as_labels(self._columns(X)["prediction"])

    def predict_proba(self, X: Any) -> Array:
        columns = self._columns(X)
        return np.column_stack([columns[name] for name in self._probabilities])


class FedGenRegressor(RegressorMixin, FittedEstimator):  # type: ignore[misc]
    def predict(self, X: Any) -> Array:
        return self._columns(X)["prediction"]


class FedGenSurvival(RegressorMixin, FittedEstimator):  # type: ignore[misc]
    """As in scikit-survival, `predict` gives a risk and `score` gives Harrell's C-index."""

    def predict(self, X: Any) -> Array:
        return self._columns(X)["risk"]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        (times, events), risks = _times_and_events(y), self.predict(X)
        if len(times) != len(risks):
            raise FedGenError(f"X has {len(risks):,} rows, and y {len(times):,}. Give both alike.")
        weights = np.ones(len(risks)) if sample_weight is None else np.asarray(sample_weight, float)
        concordant, comparable = concordance(times, events, risks, weights).sum(axis=1)
        return float(concordant / comparable) if comparable else np.nan


def estimator_for(model: "Model", saved: SavedModel, client: str | None) -> FittedEstimator:
    if (data := saved.reading).noun != "row":
        raise FedGenError(
            f"scikit-learn expects a prediction for each row, and this model makes one for each "
            f"{'window' if data.window.length else 'case'}. Give its metrics the columns of "
            "Model.predict instead."
        )
    if client and client not in (known := sorted({*data.sites, *saved.clients})):
        raise FedGenError(f"The model knows no client '{client}'. {suggest(client, known)}")
    kinds = {"classification": FedGenClassifier, "regression": FedGenRegressor}
    return kinds.get(saved.schema.task.name, FedGenSurvival)(model, saved, client)


def _as_labels(values: Array) -> Array:
    """Hold strings as objects, as an estimator that was fitted on a frame's column does."""
    return values.astype(object) if values.dtype.kind == "U" else values


def _times_and_events(labels: Any) -> tuple[Array, Array]:
    """Read scikit-survival's structured array, or two columns that are the time and the event."""
    table = pd.DataFrame(labels)
    if table.shape[1] == 2 and all(dtype.kind in "biuf" for dtype in table.dtypes):
        times, events = table.to_numpy(float).T[:: -1 if table.dtypes.iloc[0].kind == "b" else 1]
        if np.isin(events, (0, 1)).all() and np.isfinite(times).all():
            return times, events
    raise FedGenError(
        "For survival, y needs two columns with no empty cell: the time, and 1 if the event was "
        "seen or else 0. scikit-survival's structured array will do too."
    )
