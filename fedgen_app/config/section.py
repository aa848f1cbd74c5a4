"""Define the base class and the value types of the settings' sections."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator

from fedgen_app.common.errors import suggest
from fedgen_app.common.plugins import is_import_path

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        serialize_by_alias=True,
        extra="forbid",
        strict=True,
        frozen=True,
        allow_inf_nan=False,
    )


def setting(default: Any, description: str) -> Any:
    """Declare a setting, with the description that the manual shows."""
    return Field(default=default, description=description)


def keys_of(section: type[Section]) -> list[str]:
    return [str(field.alias) for field in section.model_fields.values()]


def check_name(name: str, built_in: Sequence[str], kind: str) -> str:
    """Return an import path as it is, and a built-in name in lower case."""
    if is_import_path(name):
        return name
    if name.lower() in built_in:
        return name.lower()
    raise ValueError(
        f"unknown {kind} '{name}'. {suggest(name, built_in)} Or give your own as module:Name."
    )


def one_of(choices: str) -> WrapValidator:
    """Give one error for a union, where pydantic would give one for each of its types."""

    def check(value: Any, validate: Callable[[Any], Any]) -> Any:
        with suppress(ValidationError):
            return validate(value)
        raise ValueError(f"give {choices}, not {str(value)[:60]}.")

    return WrapValidator(check)
