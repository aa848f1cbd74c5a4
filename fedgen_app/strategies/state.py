"""What a strategy remembers between rounds, as JSON and arrays: never as a pickle.

It is read from the strategy's attributes, so Flower's strategies and a user's need no extra code.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy
from pydantic import BaseModel

from fedgen_app.models.state import Arrays
from fedgen_app.queries.records import from_record, to_record

SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


@dataclass(frozen=True)
class StrategyState:
    attributes: dict[str, Any]  # JSON that refers to `arrays` by name
    arrays: Arrays
    unsaved: list[str]  # attributes of a type that cannot be stored


def remember(strategy: Strategy) -> StrategyState:
    memory = StrategyState({}, {}, [])
    for path, value in _attributes(strategy):
        try:
            memory.attributes[path] = _encode(value, memory.arrays)
        except (TypeError, RecursionError):
            memory.unsaved.append(path)
    return memory


def recall(strategy: Strategy, memory: StrategyState) -> None:
    for path, encoded in memory.attributes.items():
        *wrapped, name = path.split(".")
        owner = strategy
        for attribute in wrapped:
            owner = getattr(owner, attribute)
        setattr(owner, name, _decode(encoded, memory.arrays))


def _attributes(strategy: Strategy, prefix: str = "") -> list[tuple[str, Any]]:
    found = []
    for name, value in vars(strategy).items():
        if isinstance(value, Strategy):
            found += _attributes(value, f"{prefix}{name}.")
        # Functions and settings come back with the constructor. A network is callable, but learns.
        elif isinstance(value, torch.nn.Module) or not (
            callable(value) or isinstance(value, BaseModel)
        ):
            found.append((f"{prefix}{name}", value))
    return found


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
