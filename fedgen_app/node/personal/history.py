"""A client's history keeps each round's weights and scores in one file."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from fedgen_app.common.arrays import Arrays
from fedgen_app.models.state import ModelState
from fedgen_app.queries.personal import Exclusion
from fedgen_app.results.tensor_file import read_tensors, write_tensors
from fedgen_app.training.selection import Scores


class Notes(BaseModel):
    scores: dict[int, Scores] = {}  # by round
    left_out: list[Exclusion] = []


@dataclass
class AdaptationHistory:
    file: Path
    notes: Notes = field(default_factory=Notes)
    changes: dict[int, Arrays] = field(default_factory=dict)  # by round

    @classmethod
    def read(cls, file: Path, before: int) -> "AdaptationHistory":
        """Read only the earlier rounds, so that one that a resumed run repeats ends the same."""
        if before == 1 or not file.exists():
            return cls(file)
        _, header, groups = read_tensors(file)
        notes = Notes.model_validate(header["journal"])
        notes.scores = {number: each for number, each in notes.scores.items() if number < before}
        return cls(file, notes, {number: groups[str(number)] for number in notes.scores})

    @property
    def last_round(self) -> int:
        return max(self.notes.scores, default=0)

    def keep_weights(self, *rounds: int) -> None:
        self.changes = {number: each for number, each in self.changes.items() if number in rounds}

    def write(self) -> None:
        groups = {str(number): arrays for number, arrays in self.changes.items()}
        write_tensors(self.file, ModelState({}, {}), {"journal": self.notes.model_dump()}, **groups)
