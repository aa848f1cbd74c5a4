"""List and split the dotted keys of settings, as `--set` and `--run-config` take them."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, get_args, get_origin

from pydantic.fields import FieldInfo

from fedgen_app.config.data import ReadSettings
from fedgen_app.config.section import Section, keys_of
from fedgen_app.config.settings import Settings

# Tables whose keys are the user's names, which may hold dots.
TABLE = re.compile(
    r"(?:data\.(?:sites\..+?\.)?(?:rename|missing|recode|factors|offsets)|data\.types"
    r"|training\.class-weights)(?=\.)"
)
# A site's name may hold dots too, and ends before the first setting that a site takes.
SITE = re.compile(rf"data\.sites\.(.+?)\.(?:{'|'.join(keys_of(ReadSettings))})(?=\.|$)")
# Keys whose values are names, however much they look like numbers or booleans. `*` is for keys.
NAMES = re.compile(
    r"data\.(train|test|label|classes|positive|client|(test|skip)-clients|group|time|features"
    r"|duration|weight|filter|subgroups|ignore|recording|case|allow-shift|sites\.\*"
    r"|(text|image)\.revision)"
    r"|from|fedgen\.(trust|drop)|federation\.clients"
    r"|data\.(sites\..+\.)?(columns|fill-down|sheet|encoding|missing|(rename|missing|recode)\..+)"
    r"|(data\.types|data\.(sites\..+\.)?(factors|offsets)|training\.class-weights)\.\*"
)


def is_name(key: str) -> bool:
    """Tell whether the key's values are names, which YAML must leave as text."""
    return bool(NAMES.fullmatch(key))


def split_key(key: str, prefix: str = "") -> list[str]:
    """Return the parts of a dotted key that lies under `prefix`."""
    if (site := SITE.match(prefix + key)) and site.start(1) >= len(prefix):
        start, end = (index - len(prefix) for index in site.span(1))
        rest = split_key(key[end + 1 :], prefix + key[: end + 1])
        return [*key[:start].split(".")[:-1], site[1], *rest]
    table = TABLE.match(prefix + key)
    if not table or table.end() < len(prefix):
        return key.split(".")
    end = table.end() - len(prefix)
    return [*key[:end].split("."), key[end + 1 :]]


def walk(
    section: type[Section] = Settings, prefix: str = "", into_lists: bool = False
) -> Iterator[tuple[str, FieldInfo]]:
    """Yield every key and field, sections included. `into_lists` adds the keys of list items."""
    for field in section.model_fields.values():
        key = f"{prefix}{field.alias}"
        yield key, field
        kinds: list[Any] = [field.annotation, *(get_args(field.annotation) if into_lists else ())]
        if get_origin(field.annotation) is not dict:
            for kind in filter(is_section, kinds):
                yield from walk(kind, f"{key}.", into_lists)


def is_section(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Section)


@cache
def value_keys() -> dict[str, FieldInfo]:
    """Return the keys that hold a value rather than a section."""
    return {key: field for key, field in walk() if not is_section(field.annotation)}


@cache
def section_keys() -> set[str]:
    return {key for key, field in walk() if is_section(field.annotation)}
