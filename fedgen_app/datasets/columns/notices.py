"""These notices tell the user how the columns were typed."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from fedgen_app.common.formatting import join_limited
from fedgen_app.common.normalize import BOOLEANS, column_key
from fedgen_app.datasets.features.categorical import Categorical, Category
from fedgen_app.datasets.features.numeric import Number
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.statistics import SiteStatistics
from fedgen_app.tasks.survival import Survival

NAMES_SHOWN = 4
FAR = 1.5  # times the follow-up
SERIAL_DAYS = (10_000, 60_000)  # 1927 to 2064, as a spreadsheet counts
_NAMED_AS_DATE = re.compile(r"\b(date|datetime|timestamp|dob|datum|fecha)\b")


def left_out_notices(schema: Schema) -> Iterator[str]:
    by_reason = defaultdict(list)
    for name, reason in schema.plan.left_out_reasons.items():
        by_reason[reason].append(f"'{name}'")
    for reason, names in by_reason.items():
        subject = "each" if len(names) > 1 else "it"
        yield f"Left out {join_limited(names, 2 * NAMES_SHOWN)}: {subject} {reason}."


def schema_notices(schema: Schema, sites: Mapping[str, SiteStatistics]) -> Iterator[str]:
    """Yield notices on left-out columns, rare classes and doubtful types."""
    yield from left_out_notices(schema)
    withheld = {site: each.rows - sum(each.classes.values()) for site, each in sites.items()}
    if schema.task.has_classes and (
        rare := [f"{site} ({count:,})" for site, count in withheld.items() if count]
    ):
        yield (
            "Some rows have a class too rare to name outside their site: "
            f"{join_limited(rare, NAMES_SHOWN)}. They train only if another site names it, or "
            "data.classes lists it."
        )
    if (
        isinstance(task := schema.task, Survival)
        and max(task.survival_times) > FAR * task.times[-1]
    ):
        yield (
            f"Few rows are followed beyond time {task.times[-1]:,.12g}, so survival to "
            f"{max(task.survival_times):,.12g} is extrapolated (data.survival-times)."
        )
    yield from _type_notices(schema)


def _type_notices(schema: Schema) -> Iterator[str]:
    """Yield notices on columns that are readable, but were likely meant as another type."""
    for column in schema.plan.columns:
        if column.parsing and column.parsing.codes:
            yield (
                f"'{column.name}' may be codes or a quantity, so it is read as both. data.types "
                "can make it a category or a number."
            )
    for feature in schema.features:
        name = feature.name
        reference = schema.references.columns.get(name)
        if isinstance(feature, Category) and reference and reference.unnamed > 0.5:
            yield (
                f"{reference.unnamed:.0%} of the values of '{name}' are too rare to learn from. If "
                "they are numbers or dates, write them plainly."
            )
        if isinstance(feature, Categorical):
            answers = [value for value in feature.values if value.casefold() in BOOLEANS]
            yeses = sum(BOOLEANS[value.casefold()] for value in answers)
            if min(yeses, len(answers) - yeses) > 1:
                yield (
                    f"'{name}' is a category in which {', '.join(answers)} all differ. If it is a "
                    "yes or a no, add its other values to data.missing."
                )
        elif (
            isinstance(feature, Number)
            and _NAMED_AS_DATE.search(column_key(name))
            and SERIAL_DAYS[0] < feature.mean[0] < SERIAL_DAYS[1]
        ):
            yield (
                f"'{name}' is read as numbers. If they are a spreadsheet's dates, give it the type "
                "date in data.types."
            )
