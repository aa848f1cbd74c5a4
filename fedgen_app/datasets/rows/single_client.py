"""A real node holds the files of a single client."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SingleClient:
    name: str
    held_out: bool
    position: int  # among the training clients by name, which only injected shortcuts need
