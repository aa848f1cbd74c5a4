"""A saved model, as Python programs and the commands use it."""

import json
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.formatting import join_limited
from fedgen_app.inference.model_store import ModelStore
from fedgen_app.inference.new_rows import NewRows
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.scores import figures
from fedgen_app.tasks.class_counts import ClassificationCounts, predicted_classes, softmax

if TYPE_CHECKING:
    from pandas import DataFrame

Overrides = Mapping[str, Any] | None
PREDICTION = "prediction"


def _warn(notice: str) -> None:
    warnings.warn(notice, stacklevel=4)


class Model:
    """Comes from `fedgen_app.load` or `fedgen_app.run`.

    Rows are a pandas frame, or the path of any file that training could read. `client` applies
    that site's section of `data.sites`, and its personal model if the folder has one. `overrides`
    are dotted `data` settings, such as `{"data.decimal": "comma"}`.
    """

    def __init__(self, path: Path, notify: Callable[[str], None] = _warn) -> None:
        self._store = ModelStore(path)
        self._saved = self._store.first
        self._notify = notify
        self.folder = self._store.folder

    @property
    def classes(self) -> list[str]:
        return list(self._saved.schema.classes)

    @property
    def features(self) -> list[str]:
        return self._saved.schema.names

    @property
    def suppressed(self) -> list[str]:
        """The masked features, whose columns may be absent."""
        return self._saved.suppressed

    @property
    def summary(self) -> dict[str, Any]:
        """The run's `summary.json`."""
        file = RunFolder(self.folder).summary
        if not file.is_file():
            raise FedGenError(f"There is no {file}. Load the run's own folder.")
        return dict(json.loads(file.read_text(encoding="utf-8")))

    def predict(
        self, rows: Any, client: str | None = None, overrides: Overrides = None
    ) -> "DataFrame":
        """`prediction` and each `probability_CLASS`, for every row, window or trace."""
        import pandas as pd

        new = self._read(rows, client, overrides, labelled=False)
        frame = pd.DataFrame(self._predict(new, _typed(self.classes)))
        reading = self._saved.reading
        if isinstance(rows, pd.DataFrame) and not (reading.window.length or reading.case):
            frame.index = rows.index[new.row_numbers - 1]
        return frame

    def evaluate(
        self, rows: Any, client: str | None = None, overrides: Overrides = None
    ) -> dict[str, Any]:
        """Accuracy and the other figures, on rows that have labels."""
        new = self._read(rows, client, overrides, labelled=True)
        saved = new.model
        labels = saved.schema.encode_labels(new.table.labels)
        if (labels < 0).all():
            raise FedGenError(
                f"No label is one of the model's classes ({join_limited(self.classes, 10)}); the first is "
                f"'{new.table.labels[0]}'. Spell them as in training."
            )
        logits = saved.logits(new.table.columns)
        picks = predicted_classes(logits, saved.schema.positive, saved.threshold)
        return figures(ClassificationCounts.of(logits, labels, picks), self.classes)

    def encode(
        self, rows: Any, client: str | None = None, overrides: Overrides = None
    ) -> NDArray[np.float32]:
        """The inputs that the exported network takes."""
        new = self._read(rows, client, overrides, labelled=False)
        return self._saved.schema.prepare(new.table.columns)[:]

    def export(self, file: str | Path | None = None, client: str | None = None) -> Path:
        """Write the network as ONNX. By default it goes beside its safetensors file."""
        from fedgen_app.inference.export import export_onnx

        if client and client not in (known := self._saved.clients):
            raise FedGenError(f"The model knows no client '{client}'. {suggest(client, known)}")
        saved, notices = self._store.model_for(client)
        for notice in notices:
            self._notify(notice)
        own = self._store.file_for(client).absolute().with_suffix(".onnx")
        beside = own if saved.record else self.folder / "model.onnx"
        target = Path(file).expanduser() if file else beside
        export_onnx(saved, target)
        return target

    def _predict(self, new: NewRows, classes: list[Any]) -> dict[str, NDArray[Any]]:
        saved = new.model
        logits = saved.logits(new.table.columns)
        picks = predicted_classes(logits, saved.schema.positive, saved.threshold)
        shares = zip(self.classes, softmax(logits).T, strict=True)
        answers = {PREDICTION: np.array(classes)[picks]} | {
            f"probability_{name}": each for name, each in shares
        }
        return {
            name: each for name, each in new.identifiers().items() if name not in answers
        } | answers

    def _read(self, rows: Any, client: str | None, overrides: Overrides, labelled: bool) -> NewRows:
        saved, notices = self._store.model_for(client)
        new = NewRows(saved, rows, client, overrides or {}, labelled)
        for notice in [*notices, *new.check()]:
            self._notify(notice)
        return new


def predicted_columns(
    model: Model, file: str, client: str | None, overrides: Overrides
) -> dict[str, NDArray[Any]]:
    """For the command, which spells classes as the files do and need not load pandas."""
    return model._predict(model._read(file, client, overrides, labelled=False), model.classes)


def _typed(classes: list[str]) -> list[Any]:
    """Numbers and booleans as such, so that predictions compare equal to a frame's labels."""
    if {name.lower() for name in classes} == {"true", "false"}:
        return [name.lower() == "true" for name in classes]
    for kind in (int, float):
        with suppress(ValueError):
            if all(
                name in (str(kind(name)), str(kind(name)).removesuffix(".0")) for name in classes
            ):
                return [kind(name) for name in classes]
    return classes
