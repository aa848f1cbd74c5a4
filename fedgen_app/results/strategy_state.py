"""Store a strategy's `state_dict` as JSON and arrays, and never as a pickle."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord

from fedgen_app.common.arrays import Arrays
from fedgen_app.queries.records import from_record, to_record

SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


@dataclass(frozen=True)
class StrategyState:
    attributes: dict[str, Any] = field(default_factory=dict)  # JSON that refers to `arrays`
    arrays: dict[str, Any] = field(default_factory=dict)
    unsaved: list[str] = field(default_factory=list)  # keys whose values cannot be stored

    @classmethod
    def of(cls, state_dict: Mapping[str, Any]) -> "StrategyState":
        state = cls()
        for key, value in state_dict.items():
            try:
                state.attributes[key] = _encode(value, state.arrays)
            except (TypeError, RecursionError):
                state.unsaved.append(key)
        return state

    def decode(self) -> dict[str, Any]:
        return {key: _decode(each, self.arrays) for key, each in self.attributes.items()}


def _encode(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, torch.Tensor):
        return ["tensor", _encode(value.detach().cpu().numpy(), arrays)]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        name = str(len(arrays))
        arrays[name] = np.array(value)
        return ["array" if isinstance(value, np.ndarray) else "scalar", name]
    if isinstance(value, ArrayRecord):
        return ["record", _encode(from_record(value), arrays)]
    if type(value) is dict:
        return ["dict", [_encode(item, arrays) for item in value.items()]]
    if type(value) in SEQUENCES.values():
        return [type(value).__name__, [_encode(item, arrays) for item in value]]
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(type(value))


def _decode(encoded: Any, arrays: Arrays) -> Any:
    match encoded:
        case ["tensor", inner]:
            return torch.tensor(_decode(inner, arrays))
        case ["array", name]:
            return arrays[name]
        case ["scalar", name]:
            return arrays[name][()]
        case ["record", inner]:
            return to_record(_decode(inner, arrays))
        case [kind, items]:
            return (SEQUENCES | {"dict": dict})[kind](_decode(item, arrays) for item in items)
    return encoded
