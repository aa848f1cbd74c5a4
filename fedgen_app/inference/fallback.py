"""Use the model without leaks for rows that lack them, as the full model would be far off."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.datasets.table import MIXED, Values, is_empty
from fedgen_app.inference.new_rows import NewRows
from fedgen_app.results.folder import WITHOUT_LEAKS
from fedgen_app.results.saved_model import SavedModel

NAMES_SHOWN, MIN_ALIKE = 6, 20


def unfilled_leaks(new: NewRows) -> list[str]:
    """Return the leaks that the file lacks, or in which all its rows are empty or alike."""
    names = new.model.without_leaks.features if new.model.without_leaks else []
    if absent := [name for name in names if not new.has(name)]:
        return absent
    return [name for name in names if _is_unfilled(new.table.columns[name])]


def _is_unfilled(values: Values) -> bool:
    """A code such as -1 or `alive` in every row says that the outcome is still open."""
    if is_empty(values).all():
        return True
    is_plain = isinstance(values, np.ndarray) and len(values) >= MIN_ALIKE
    if is_plain and values.dtype == MIXED:
        return bool(
            _is_unfilled(values["number"]) and (values["category"] == values["category"][0]).all()
        )
    return bool(is_plain and (values == values[0]).all())


def fall_back(model: SavedModel, unfilled: list[str], folder: Path) -> tuple[SavedModel, str]:
    """Return the model without leaks and a notice, or raise if that model is of no use."""
    assert model.without_leaks
    names, without = quoted(unfilled), quoted(model.without_leaks.features)
    problem = f"The rows have no value, or always the same, for {names}, which gave the answer "
    problem += "away in training."
    if not model.without_leaks.beats_baseline:
        raise FedGenError(
            f"{problem} The model without {without} is no better than the baseline. Can it be "
            "known when you predict? If so, fill it in. If not, the other columns cannot predict "
            "the label: add better ones and train again, or use that model all the same by naming "
            f"the folder {shlex.quote(str(folder / WITHOUT_LEAKS))}."
        )
    return model.reduced(model.without_leaks), f"{problem} So the model without {without} is used."


def models_by_row(new: NewRows) -> Iterator[tuple[SavedModel, Array]]:
    """Yield each model with its rows. A row needs some leak, and those that training rows had."""
    model, lacking = new.model, np.zeros(len(new.table), dtype=bool)
    if reduced := model.without_leaks:
        empty = {name: is_empty(new.table.columns[name]) for name in reduced.features}
        needed = (empty[name] for name in reduced.always_filled)
        lacking = np.any([np.all([*empty.values()], axis=0), *needed], axis=0)
    if not lacking.all():
        yield model, np.flatnonzero(~lacking)
    if model.without_leaks and lacking.any():
        yield model.reduced(model.without_leaks), np.flatnonzero(lacking)


def row_notices(new: NewRows) -> Iterator[str]:
    for model, rows in models_by_row(new):
        if model is not new.model and (reduced := new.model.without_leaks):
            yield (
                f"For {pluralize(len(rows), 'row')} with no value for {quoted(reduced.features)}, "
                "which gave the answer away in training, the model without that is used."
                + ("" if reduced.beats_baseline else " That model is no better than the baseline.")
            )


def quoted(names: list[str]) -> str:
    return join_limited(list(map(repr, names)), NAMES_SHOWN)
