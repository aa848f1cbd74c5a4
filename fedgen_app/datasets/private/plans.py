"""Under differential privacy, each cell is read on its own and each row is split on its own."""

from collections.abc import Mapping

from fedgen_app.config.data import TaskName
from fedgen_app.datasets.columns.parsing import BY_CELL
from fedgen_app.datasets.plan import PRIVATE, Plan, PlannedColumn
from fedgen_app.datasets.table import Split

TYPES = ("number", "log", "category", "text")
# No round is chosen, so the validation rows train too.
FITTED_SPLITS: tuple[Split, ...] = ("train", "validation")


def private_plan(
    types: Mapping[str, str],
    task: TaskName = "classification",
    sentinels: Mapping[str, tuple[float, ...]] | None = None,
) -> Plan:
    columns = [
        PlannedColumn.model_validate({"name": name, "type": kind, "parsing": BY_CELL})
        for name, kind in types.items()
        if kind in TYPES
    ]
    for column in columns:
        if own := (sentinels or {}).get(column.name):
            column.parsing = BY_CELL.model_copy(update={"sentinels": own})
    return PRIVATE.model_copy(update={"columns": columns, "task": task, "label_parsing": BY_CELL})


def is_private(plan: Plan) -> bool:
    """Tell whether one row can change how no other is read, which a node must not take on trust."""
    sentinels = {each.name: each.parsing.sentinels for each in plan.columns if each.parsing}
    rebuilt = private_plan({each.name: each.type for each in plan.columns}, plan.task, sentinels)
    return plan.model_dump(exclude={"left_out"}) == rebuilt.model_dump(exclude={"left_out"})
