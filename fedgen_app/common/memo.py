"""Memoise work on objects that all of a node's clients share, such as the plan."""

from collections.abc import Callable
from functools import wraps
from operator import is_
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


def memoise_last(function: Callable[[*Arguments], Result]) -> Callable[[*Arguments], Result]:
    """Return the last result while the arguments are the same objects, which must not change.

    Comparing or hashing them by value would take about as long as the work. The arguments stay in
    memory, so none may hold a site's rows.
    """
    last: list[tuple[tuple[*Arguments], Result]] = []

    @wraps(function)
    def memoised(*arguments: *Arguments) -> Result:
        for known, result in last:
            if len(known) == len(arguments) and all(map(is_, known, arguments)):
                return result
        last[:] = [(arguments, result := function(*arguments))]
        return result

    return memoised
