"""Reword validation errors to name the key, the problem and the closest valid name."""

import re
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fedgen_app.common.errors import FedGenError, closest, suggest
from fedgen_app.config.data import ReadSettings
from fedgen_app.config.keys import walk
from fedgen_app.config.names import PERSONAL_STRATEGIES
from fedgen_app.config.personal import PersonalSettings
from fedgen_app.config.section import keys_of

EXPECTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "bool_type": "true or false",
    "string_type": "text",
    "list_type": "a whole list, in [square brackets]",
    "dict_type": "a section of keys and values",
    "model_type": "a section of keys and values",
}
LONGEST_VALUE_SHOWN = 60
MOST_PROBLEMS_SHOWN = 20

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], values: object, under: str | None = None) -> Model:
    """Return `values` as a `model`. `under` is its key, if it is one section of the settings."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = [_describe(details, under) for details in error.errors()]
    heading = [f"The settings have {len(problems)} problems:"] if len(problems) > 1 else []
    raise FedGenError("\n  ".join([*heading, *problems[:MOST_PROBLEMS_SHOWN]]))


def _describe(details: ErrorDetails, under: str | None) -> str:
    location, kind = (under, *details["loc"]) if under else details["loc"], details["type"]
    shown = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)[1:]
    key = ".".join(part for part in location if isinstance(part, str))
    if kind == "extra_forbidden" and key.startswith("data.sites."):
        return f"Unknown setting '{shown}'. {suggest(str(location[-1]), keys_of(ReadSettings))}"
    if kind == "extra_forbidden":
        return f"Unknown setting '{shown}'. {_suggest_key(key)}"
    if kind == "missing":
        return f"{shown} is required."
    if kind == "value_error":
        return f"{shown or 'Settings'}: {details['ctx']['error']}"
    value = repr(details["input"])[:LONGEST_VALUE_SHOWN]
    if kind == "literal_error":
        choices = re.findall(r"'(.*?)'", details["ctx"]["expected"])
        return f"{shown} cannot be {value}. {suggest(str(details['input']), choices)}"
    if kind in ("int_type", "float_type") and re.fullmatch(r"'[-+]?[\d.,]+'", value):
        return f"{shown} must be {EXPECTED[kind]}, not {value}. Use no quotes, and no commas."
    if kind in EXPECTED:
        return f"{shown} must be {EXPECTED[kind]}, not {value}."
    return f"{shown} cannot be {value}: {details['msg'][0].lower()}{details['msg'][1:]}."


def _suggest_key(key: str) -> str:
    section, _, name = key.rpartition(".")
    siblings: dict[str, str] = {}  # whole keys, by their last part
    everywhere: dict[str, str] = {}
    for known, _field in walk(into_lists=True):
        parent, _, last = known.rpartition(".")
        everywhere.setdefault(last, known)
        if parent == section:
            siblings[last] = everywhere[last] = known
    if section in PERSONAL_STRATEGIES and name.replace("-", "_") in PersonalSettings.model_fields:
        return f"Did you mean 'personal.{name}'?"
    # The right name in the wrong section is a better guess than a loose match in this one.
    if name in everywhere:
        return f"Did you mean '{everywhere[name]}'?"
    if match := closest(name, siblings) or closest(name, everywhere):
        return f"Did you mean '{everywhere[match]}'?"
    return f"{section or 'The top level'} takes: {', '.join(siblings)}."
