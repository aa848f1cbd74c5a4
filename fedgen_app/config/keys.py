"""The dotted names of settings, as `--set` and `--run-config` spell them."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, get_args, get_origin

from pydantic.fields import FieldInfo

from fedgen_app.config.section import Section
from fedgen_app.config.settings import Settings

# Tables whose keys are the user's names, which may hold dots.
TABLE = re.compile(
    r"(?:data\.(?:sites\..+?\.)?(?:rename|missing|factors|offsets)|data\.types"
    r"|training\.class-weights)(?=\.)"
)
# Keys whose values are names, however much they look like numbers or booleans. `*` is for keys.
NAMES = re.compile(
    r"data\.(train|test|label|classes|positive|client|(test|skip)-clients|group|time|features"
    r"|ignore|recording|case|sites\.\*)"
    r"|fedgen\.(trust|drop)|federation\.clients"
    r"|data\.(sites\..+\.)?(columns|sheet|encoding|missing|(rename|missing)\..+)"
    r"|(data\.types|data\.sites\..+\.(factors|offsets)|training\.class-weights)\.\*"
)


def is_name(key: str) -> bool:
    return bool(NAMES.fullmatch(key))


def split_key(key: str, prefix: str = "") -> list[str]:
    """The parts of a dotted key that is found under `prefix`."""
    table = TABLE.match(prefix + key)
    if not table or table.end() < len(prefix):
        return key.split(".")
    end = table.end() - len(prefix)
    return [*key[:end].split("."), key[end + 1 :]]


def walk(
    section: type[Section] = Settings, prefix: str = "", into_lists: bool = False
) -> Iterator[tuple[str, FieldInfo]]:
    """Every key, sections included. `into_lists` adds the keys of list items."""
    for field in section.model_fields.values():
        key = f"{prefix}{field.alias}"
        yield key, field
        kinds: list[Any] = [field.annotation, *(get_args(field.annotation) if into_lists else ())]
        if get_origin(field.annotation) is dict:
            continue
        for kind in kinds:
            if is_section(kind):
                yield from walk(kind, f"{key}.", into_lists)


def is_section(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Section)


@cache
def value_keys() -> dict[str, FieldInfo]:
    """The keys that hold a value rather than a section."""
    return {key: field for key, field in walk() if not is_section(field.annotation)}


@cache
def section_keys() -> set[str]:
    return {key for key, field in walk() if is_section(field.annotation)}
