"""These notices say where a private run reads the data otherwise than a check without noise."""

from collections.abc import Iterable, Iterator

from fedgen_app.common.formatting import join_limited
from fedgen_app.common.normalize import setting_for
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.columns.names import is_named_as_identifier
from fedgen_app.datasets.plan import Plan

NAMES_SHOWN = 8
READABLE = ("number", "log", "boolean", "category", "mixed")


def private_run_notices(plan: Plan, data: DataSettings) -> Iterator[str]:
    """Take the plan that the sites would agree without `privacy.epsilon`."""
    yield "This check read the files without noise. A private run may leave out more columns."
    identifiers = (name for name, why in plan.left_out.items() if why in ("identifier", "people"))
    if unnamed := _quoted(name for name in identifiers if not is_named_as_identifier(name)):
        yield f"A private run finds identifiers only by name. Add {unnamed} to data.ignore."
    people = _quoted(name for name in plan.groups if plan.left_out.get(name) != "identifier")
    if people and not data.group:
        yield (
            f"Several rows share each value of {people}. privacy.epsilon protects each row, and a "
            "whole person only if data.group names their column."
        )
    if unread := _quoted(
        each.name
        for each in plan.columns
        if each.type not in READABLE and setting_for(each.name, data.types, None) != "text"
    ):
        yield (
            f"A private run learns little or nothing from {unread}. It reads numbers, categories, "
            "and what data.types calls text."
        )


def _quoted(names: Iterable[str]) -> str:
    return join_limited([f"'{name}'" for name in names], NAMES_SHOWN)
