"""Turn raw columns into the network's inputs, as `Schema.prepare` does."""

from collections.abc import Iterator
from functools import reduce
from operator import and_, or_
from typing import Any

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.datasets.features.base import Feature, as_divisor
from fedgen_app.datasets.features.categorical import Category
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.features.numeric import (
    LINEAR_UP_TO,
    MAX_COMPRESSED,
    Date,
    Numeric,
    Vector,
)
from fedgen_app.datasets.schema import Schema
from fedgen_app.inference.onnx_columns.cells import CellReader, Cells, log1p
from fedgen_app.inference.onnx_columns.graph import DOUBLE, FLOAT, STRING, Graph, Value
from fedgen_app.inference.onnx_columns.inputs import RawInputs
from fedgen_app.results.saved_model import ReducedModel


class Encoder:
    """An encoder adds the inputs to a graph, with the nodes that read and encode them."""

    def __init__(self, graph: Graph, inputs: RawInputs, schema: Schema) -> None:
        self._graph, self._schema = graph, schema
        given = {}
        for column in inputs.columns:
            feature = column.feature
            axes = [feature.width - feature.marks_missing] if isinstance(feature, Vector) else []
            given[column.name] = graph.input(
                column.name, STRING if column.is_string else DOUBLE, *axes
            )
        if (name := inputs.client_column) and name not in given:
            given[name] = graph.input(name, STRING)
        self._rows = next(iter(given.values())).apply("Shape", end=1)
        clients = given.get(inputs.client_column or "")
        self._cells = {
            each.feature.name: CellReader(each, clients).read(given[each.name])
            for each in inputs.columns
        }

    def encode(self, absent: Array) -> Value:
        """Return `[rows, inputs]`. A masked feature gets its part of `absent`, an empty row."""
        features, cells = self._schema.features, self._cells
        numeric = [part for each in features if each.name in cells for part in _parts(each)]
        standardised = self._numbers([each for each in numeric if isinstance(each, Numeric)])
        blocks = []
        for index, feature in enumerate(features):
            if feature.name not in cells:
                blocks.append(self._repeated(absent[np.equal(self._schema.feature_of, index)]))
                continue
            for part in _parts(feature):
                is_category = isinstance(part, Category)
                blocks.append(
                    _one_hot(part, cells[part.name]) if is_category else next(standardised)
                )
        return self._graph.add("Concat", *blocks, axis=1)

    def lack_leaks(self, reduced: ReducedModel) -> Value:
        """Flag the rows for which `models_by_row` chooses the model without leaks."""
        features = {each.name: each for each in self._schema.features}
        empty = {name: _is_empty(features[name], self._cells[name]) for name in reduced.features}
        needed = (empty[name] for name in reduced.always_filled)
        return reduce(or_, needed, reduce(and_, empty.values()))

    def _numbers(self, features: list[Numeric]) -> Iterator[Value]:
        """Standardise and limit all the numbers at once, as a table may have thousands."""
        if not features:
            return
        widths = [each.width for each in features]
        blocks = (block for each in features for block in _matrix(each, self._cells[each.name]))
        mean = np.concatenate([each.mean for each in features])
        scale = as_divisor(np.concatenate([each.scale for each in features]))
        scores = (self._graph.add("Concat", *blocks, axis=1) - mean) / scale
        is_missing, sizes = scores.is_nan(), abs(scores)
        knees = np.repeat(
            [LINEAR_UP_TO if f.compresses_tails else np.inf for f in features], widths
        )
        tails = (log1p(sizes - float(LINEAR_UP_TO)) + float(LINEAR_UP_TO)).apply(
            "Min", float(MAX_COMPRESSED)
        )
        limits = np.repeat([float(each.clip_at) for each in features], widths)
        sizes = (sizes > knees.astype(float)).where(tails, sizes).apply("Min", limits)
        inputs = is_missing.where(0.0, scores.apply("Sign") * sizes).cast(FLOAT)
        yield from self._graph.add_many("Split", len(widths), inputs, widths, axis=1)

    def _repeated(self, row: Array) -> Value:
        shape = self._rows.apply("Concat", [len(row)], axis=0)
        return self._graph.add("Expand", row, shape)


def _parts(feature: Feature) -> list[Any]:
    if not isinstance(feature, Mixed):
        return [feature]
    return [each for each in (feature.number, feature.category) if each]


def _one_hot(feature: Category, cells: Cells) -> Value:
    assert cells.codes
    off, on = (feature.standardise(np.array(each)).astype(np.float32) for each in (0, 1))
    return cells.codes.as_column().equals(np.arange(feature.width)).where(on, off)


def _matrix(feature: Numeric, cells: Cells) -> Iterator[Value]:
    """Yield the blocks of `Numeric.matrix`, and then any flag of the missing values."""
    assert cells.numbers
    values = cells.numbers if isinstance(feature, Vector) else cells.numbers.as_column()
    if isinstance(feature, Date):
        bounded = values.apply("Clip", *feature.bounds) if feature.bounds else values
        yield values.is_nan().where(np.nan, bounded)
        if periods := feature.periods:
            angles = values.apply("Mod", periods, fmod=1) * (2 * np.pi) / periods
            # Older runtimes have no cosine of doubles.
            yield from (angles.apply("Sin"), (angles + np.pi / 2).apply("Sin"))
    else:
        yield values
    if feature.marks_missing:
        yield _is_empty(feature, Cells(cells.numbers)).cast(DOUBLE).as_column()


def _is_empty(feature: Feature, cells: Cells) -> Value:
    flags = [~cells.has_category] if cells.has_category else []
    flags += [cells.numbers.is_nan()] if cells.numbers else []
    is_empty = reduce(and_, flags)
    return is_empty.apply("ReduceMin", [1], keepdims=0) if isinstance(feature, Vector) else is_empty
