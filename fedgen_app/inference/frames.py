"""Detect what `pandas.read_csv` has lost, so that a frame cannot predict unlike its file."""

from collections.abc import Iterator

from fedgen_app.common.normalize import MISSING, column_key, is_padded
from fedgen_app.datasets.features.categorical import Category
from fedgen_app.datasets.questions import Answer, Question
from fedgen_app.datasets.rows.site_file import SiteFile
from fedgen_app.datasets.schema import Schema

MISSING_TO_PANDAS = MISSING - {"", "?"} | {"none"}
READ_AS_TEXT = "Pass the file's path, or read it with pandas.read_csv(..., {})."


def lost_by_pandas(file: SiteFile, schema: Schema, labelled: bool) -> Iterator[Question]:
    """Ask about each column in which pandas has merged values that the model distinguishes."""
    vocabularies = {
        each.name: each.values for each in schema.features if isinstance(each, Category)
    }
    if labelled and schema.task.has_classes:
        vocabularies[file.data.label] = schema.task.classes
    exact = {each.name for each in schema.plan.columns if each.parsing and each.parsing.keep_zeros}
    exact |= {file.data.label} if schema.plan.label_keeps_zeros else set()
    allowed = set(map(column_key, file.data.allow_shift))
    for name, values in vocabularies.items():
        if not file.has(name) or column_key(name) in allowed:
            continue
        present = {each.casefold() for each in file.column(name).distinct[0].to_pylist()}
        lost = [each for each in values if each.casefold() in MISSING_TO_PANDAS - present]
        if lost and "" in present:
            condition = f"If they all are '{lost[0]}'"
            refill = Answer(condition=condition, setting="recode", column=name, value={"": lost[0]})
            problem = (
                f"'{name}' has missing values, and pandas reads its value '{lost[0]}' as missing "
                f"too. {READ_AS_TEXT.format('keep_default_na=False')}"
            )
            yield Question(problem=problem, answers=[refill], column=name, may_be_real=True)
        elif name in exact and file.column(name).is_numeric and any(map(is_padded, values)):
            problem = (
                f"'{name}' holds numbers, so its codes have lost the leading zeros that tell them "
                f"apart. {READ_AS_TEXT.format('dtype=str')}"
            )
            yield Question(problem=problem, column=name, may_be_real=True)
