"""The dotted names of settings, as `--set` and `--run-config` spell them."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic.fields import FieldInfo

from fedgen_app.config.settings import Section, Settings


def walk(
    section: type[Section] = Settings, prefix: str = "", into_lists: bool = False
) -> Iterator[tuple[str, FieldInfo]]:
    """Every key, sections included. `into_lists` adds the keys of list items."""
    for field in section.model_fields.values():
        key = f"{prefix}{field.alias}"
        yield key, field
        kinds: list[Any] = [field.annotation, *(get_args(field.annotation) if into_lists else ())]
        for kind in kinds:
            if is_section(kind):
                yield from walk(kind, f"{key}.", into_lists)


def is_section(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Section)


def value_keys() -> dict[str, FieldInfo]:
    """The keys that hold a value rather than a section."""
    return {key: field for key, field in walk() if not is_section(field.annotation)}


def section_keys() -> set[str]:
    return {key for key, field in walk() if is_section(field.annotation)}
