"""A private model knows its categories by a hash that ONNX lacks, so rows must spell them out."""

from collections import Counter
from dataclasses import replace

from fedgen_app.common.normalize import BOOLEANS, as_number
from fedgen_app.datasets.features.categorical import UNNAMED, Category
from fedgen_app.inference.new_rows import NewRows
from fedgen_app.results.saved_model import SavedModel

Others = dict[str, list[str]]


def spelt_out(new: NewRows) -> tuple[SavedModel, Others]:
    """Return the model in the rows' words.

    Also return, for each column of which they lack a value, their values that cannot be that one.
    """
    schema, others = new.model.schema.model_copy(deep=True), {}
    planned = {each.name: each for each in schema.plan.columns}
    for index, feature in enumerate(schema.features):
        if not (
            (column := planned.get(feature.name)) and column.parsing and column.parsing.by_cell
        ):
            continue
        counts = Counter(new.as_categories(feature.name, column.parsing).tolist())
        words = {each for each in counts if each and as_number(each) is None}
        if isinstance(feature, Category):
            schema.features[index] = named = feature.named(counts)
            if any(each.startswith(UNNAMED) for each in named.values):
                common = (each for each in counts if counts[each] >= new.model.reading.min_count)
                others[feature.name] = sorted({*common} - {*named.values})
        elif column.type == "number" and words and words <= BOOLEANS.keys():
            column.type = "boolean"
    return replace(new.model, schema=schema), others
