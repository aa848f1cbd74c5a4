"""Apply a saved model, for both Python programs and the commands."""

import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.formatting import join_limited
from fedgen_app.datasets.table import select_rows
from fedgen_app.inference import console, fallback
from fedgen_app.inference.drift import Drift, drift_notice, measure_drift
from fedgen_app.inference.explanation import explanation_columns
from fedgen_app.inference.model_store import ModelStore
from fedgen_app.inference.new_rows import NewRows
from fedgen_app.results.folder import WITHOUT_LEAKS, RunFolder
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.tasks.base import CERTAIN_LOGIT, RowInfo

if TYPE_CHECKING:
    from pandas import DataFrame

Overrides = Mapping[str, Any] | None


def _warn(notice: str) -> None:
    warnings.warn(notice, stacklevel=4)


class Model:
    """A trained model, which `fedgen_app.load` and `fedgen_app.run` return, predicts new rows.

    Rows are a pandas frame, or the path of any file that training could read. `client` applies
    that site's section of `data.sites`, and its personal model if the folder has one. `overrides`
    are dotted `data` settings, such as `{"data.decimal": "comma"}`.
    """

    def __init__(self, path: Path, notify: Callable[[str], None] = _warn) -> None:
        self._store = ModelStore(path)
        self._saved = self._store.default
        self._notify = notify
        self.folder = self._store.folder

    @property
    def classes(self) -> list[str]:
        return list(self._saved.schema.task.classes)

    @property
    def features(self) -> list[str]:
        return self._saved.schema.names

    @property
    def suppressed(self) -> list[str]:
        """Return the masked features, whose columns may be absent."""
        return self._saved.suppressed

    @property
    def summary(self) -> dict[str, Any]:
        """Return the run's `summary.json`."""
        file = RunFolder(self.folder).summary
        if not file.is_file():
            raise FedGenError(f"There is no {file}. Load the run's own folder.")
        return dict(json.loads(file.read_text(encoding="utf-8")))

    def predict(
        self,
        rows: Any,
        client: str | None = None,
        overrides: Overrides = None,
        explain: bool = False,
    ) -> "DataFrame":
        """Return `prediction` and the task's other columns, for every row, window or trace.

        `explain` adds each feature's contribution, and the base value that they start from.
        """
        import pandas as pd

        new = self._read_to_predict(rows, client, overrides)
        frame = pd.DataFrame(self._predict(new, typed=True, explain=explain))
        reading = self._saved.reading
        if isinstance(rows, pd.DataFrame) and not (reading.window.length or reading.case):
            frame.index = rows.index[new.row_numbers - 1]
        return frame

    def evaluate(
        self, rows: Any, client: str | None = None, overrides: Overrides = None
    ) -> dict[str, Any]:
        """Return the task's metrics on rows that have labels, and their `drift`."""
        new = self._read(rows, client, overrides, labelled=True)
        saved = new.model
        task, table, labels = saved.schema.task, new.table, new.table.labels
        targets = task.encode_targets(labels, table.latest)
        if not task.is_known(targets).any():
            raise FedGenError(
                f"No label is one of the model's classes ({join_limited(self.classes, 10)}); the "
                f"first is '{labels[0]}'. Spell them as in training."
            )
        counts, clusters = [], new.clusters
        for model, own in fallback.models_by_row(new):
            naive = None if table.naive is None else task.encode_forecasts(table.naive[own])
            outputs = model.logits(select_rows(table.columns, own))
            info = RowInfo(None if clusters is None else clusters[own], naive)
            counts.append(task.counts(outputs, targets[own], model.threshold, info))
        metrics = task.metrics(task.total(counts)) | {"drift": measure_drift(new)}
        return metrics | ({"adapted": True} if self._saved.adaptation else {})

    def drift(self, rows: Any, client: str | None = None, overrides: Overrides = None) -> Drift:
        """Return the columns that have drifted since training. The rows need no labels."""
        return measure_drift(self._read(rows, client, overrides, labelled=False))

    def adapt(
        self, rows: Any, out: str | Path, client: str | None = None, overrides: Overrides = None
    ) -> "Model":
        """Adapt the model to a site's rows, which may have labels, into the folder `out`."""
        from fedgen_app.inference.adapt import adapt_model
        from fedgen_app.inference.adapted_folder import write_adapted

        shipped, notices = self._store.model_for(None)
        if shipped.adaptation:
            raise FedGenError(f"{self.folder} is adapted already. Name the run that it came from.")
        target = RunFolder.new(Path(out), "adapted")
        if target.path.is_relative_to(self.folder) and RunFolder(self.folder).config.exists():
            raise FedGenError(f"{out} is inside the run's folder, which must stay as it is.")

        def read(model: SavedModel, labelled: bool) -> NewRows:
            return NewRows(model, rows, client, overrides or {}, labelled)

        adapted, found = adapt_model(shipped, read)
        for notice in dict.fromkeys([*notices, *found]):
            self._notify(notice)
        write_adapted(adapted, self.folder, target)
        return Model(target.path, self._notify)

    def encode(
        self, rows: Any, client: str | None = None, overrides: Overrides = None
    ) -> NDArray[np.float32]:
        """Return the inputs that the exported network takes."""
        new = self._read(rows, client, overrides, labelled=False)
        if (leaks := self._saved.without_leaks) and any(
            not model.without_leaks for model, _ in fallback.models_by_row(new)
        ):
            raise FedGenError(f"Rows lack {fallback.quoted(leaks.features)}. {self._other_network}")
        inputs, latest = self._saved.schema.prepare(new.table.columns)[:], new.latest
        if latest is None:
            return inputs
        column = np.broadcast_to(latest, (1, *inputs.shape[:-1][::-1])).T
        return np.concatenate([inputs, column], axis=-1, dtype=np.float32)

    def export(
        self,
        file: str | Path | None = None,
        client: str | None = None,
        raw_columns: bool = False,
        rows: Any = None,
    ) -> Path:
        """Write the model as ONNX, by default beside its safetensors file.

        With `raw_columns` the graph takes the user's columns, and encodes them itself. A model
        trained under `privacy.epsilon` then needs `rows`, which spell out its categories.
        """
        from fedgen_app.inference.export import export_onnx

        if client and client not in (known := self._saved.clients):
            raise FedGenError(f"The model knows no client '{client}'. {suggest(client, known)}")
        if rows is not None and not raw_columns:
            raise FedGenError("--rows is for --raw-columns. Give both, or neither.")
        saved, notices = self._store.model_for(client)
        for notice in notices:
            self._notify(notice)
        if not raw_columns and (leaks := saved.without_leaks):
            self._notify(
                f"This network needs {fallback.quoted(leaks.features)}. {self._other_network}"
            )
        personal = self._store.file_for(client).absolute().with_suffix(".onnx")
        default = personal if saved.record else self.folder / "model.onnx"
        target = Path(file).expanduser() if file else default
        new = None if rows is None else NewRows(saved, rows, client, {}, labelled=False)
        for notice in new.check() if new else ():
            self._notify(notice)
        export_onnx(saved, target, raw_columns, client, new)
        return target

    def as_estimator(self, client: str | None = None) -> Any:
        """Return the model as a fitted scikit-learn classifier or regressor."""
        from fedgen_app.inference.estimator import estimator_for

        saved, notices = self._store.model_for(client)
        for notice in notices:
            self._notify(notice)
        return estimator_for(self, saved, client)

    def fit(self, *_: Any) -> NoReturn:
        """Refuse with the fix, since this is what scikit-learn looks for in an estimator."""
        raise FedGenError("Give scikit-learn model.as_estimator(), whose predictions are arrays.")

    score = __sklearn_tags__ = fit

    @property
    def _other_network(self) -> str:
        return f"The one that needs no leak is in {self.folder / WITHOUT_LEAKS}."

    def _predict(self, new: NewRows, typed: bool, explain: bool = False) -> dict[str, NDArray[Any]]:
        task, parts, places = new.task, [], []
        for model, rows in fallback.models_by_row(new):
            outputs = model.logits(select_rows(new.table.columns, rows))
            if model.reading.derive == "ever":  # what has happened needs no prediction
                known = task.encode_targets(new.table.labels[rows])
                outputs[known >= 0] = CERTAIN_LOGIT * np.eye(task.outputs)[known[known >= 0]]
            latest = None if new.latest is None else new.latest[rows]
            parts.append(task.predict(outputs, model.threshold, typed, latest))
            if explain:
                parts[-1] |= explanation_columns(model, new, rows, outputs)
            places.append(rows)
        order = np.argsort(np.concatenate(places))
        columns = {name: np.concatenate([each[name] for each in parts])[order] for name in parts[0]}
        identifiers = new.identifiers().items()
        return {name: each for name, each in identifiers if name not in columns} | columns

    def _read_to_predict(self, rows: Any, client: str | None, overrides: Overrides) -> NewRows:
        new = self._read(rows, client, overrides, labelled=False)
        if drift := measure_drift(new):
            self._notify(drift_notice(drift))
        return new

    def _read(self, rows: Any, client: str | None, overrides: Overrides, labelled: bool) -> NewRows:
        saved, notices = self._store.model_for(client)
        new = NewRows(saved, rows, client, overrides or {}, labelled, is_test=labelled)
        if unfilled := fallback.unfilled_leaks(new):
            reduced, notice = fallback.fall_back(saved, unfilled, self.folder)
            new, notices = replace(new, model=reduced), [*notices, notice]
        for notice in [*notices, *new.check(), *fallback.row_notices(new)]:
            self._notify(notice)
        return new


def predicted_columns(
    model: Model, file: str, client: str | None, overrides: Overrides, explain: bool
) -> dict[str, NDArray[Any]]:
    """Predict for the command, which writes classes as the files do and need not load pandas."""
    new = model._read_to_predict(file, client, overrides)
    return model._predict(new, typed=False, explain=explain)


def score_lines(model: Model, metrics: dict[str, Any]) -> Iterator[str]:
    return console.format_scores(model._saved, metrics)


def adaptation_lines(adapted: Model) -> list[str]:
    return [*console.format_findings(adapted._saved), f"Wrote {adapted.folder}"]
