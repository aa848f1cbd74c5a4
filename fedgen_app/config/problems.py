"""Validation errors in the user's words: which key, what is wrong, and the nearest valid name."""

from typing import get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fedgen_app.config.keys import walk
from fedgen_app.errors import FedGenError, nearest, suggest

EXPECTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "bool_type": "true or false",
    "string_type": "text",
    "list_type": "a list, such as [a, b]",
    "dict_type": "a section of keys and values",
    "model_type": "a section of keys and values",
}
LONGEST_VALUE_SHOWN = 60


def explain(error: ValidationError) -> FedGenError:
    problems = [_problem(details) for details in error.errors()]
    if len(problems) == 1:
        return FedGenError(problems[0])
    return FedGenError("\n  ".join([f"The settings have {len(problems)} problems:", *problems]))


def _problem(details: ErrorDetails) -> str:
    location, kind = details["loc"], details["type"]
    shown = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)[1:]
    key = ".".join(part for part in location if isinstance(part, str))
    if kind == "extra_forbidden":
        return f"Unknown setting '{shown}'. {_nearest_key(key)}"
    if kind == "missing":
        return f"{shown} is required."
    if kind == "value_error":
        return f"{shown}: {details['ctx']['error']}"
    value = repr(details["input"])[:LONGEST_VALUE_SHOWN]
    if kind == "literal_error":
        choices = _choices(dict(walk(into_lists=True))[key].annotation)
        return f"{shown} cannot be {value}. {suggest(str(details['input']), choices)}"
    if kind in EXPECTED:
        return f"{shown} must be {EXPECTED[kind]}, not {value}."
    return f"{shown} cannot be {value}: {details['msg'][0].lower()}{details['msg'][1:]}."


def _nearest_key(key: str) -> str:
    section, _, name = key.rpartition(".")
    parts = {known: known.rpartition(".") for known, _ in walk(into_lists=True)}
    siblings = {last: known for known, (parent, _, last) in parts.items() if parent == section}
    anywhere = {last: known for known, (_, _, last) in reversed(parts.items())}
    # The right name in the wrong section is a better guess than a vague likeness in this one.
    candidates = anywhere | siblings
    exact = candidates.get(name.lower().replace("_", "-"))
    close = nearest(name, siblings) or nearest(name, candidates)
    if match := exact or (close and candidates[close]):
        return f"Did you mean '{match}'?"
    return f"{section or 'The top level'} takes: {', '.join(siblings)}."


def _choices(annotation: object) -> list[str]:
    if isinstance(annotation, str):
        return [annotation]
    return [choice for part in get_args(annotation) for choice in _choices(part)]
