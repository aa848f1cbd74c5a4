"""Infer the task from the label. Each site judges its own, and the server combines the verdicts."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited
from fedgen_app.config.data import DataSettings, TaskName
from fedgen_app.datasets.questions import Answer, Question, raise_questions
from fedgen_app.tasks.class_labels import MANY_CLASSES

LabelKind = Literal["classes", "quantity", "either"]

MAX_NUMBERED_CLASSES = 200
MIN_COUNT_VALUES, THIN_TAIL = 8, 0.05  # of the commonest value's rows
MIN_CODE_ROWS = 5  # for each value, on average
# Neighbouring values of a quantity are about equally common: this is a median squared z-score.
MAX_ROUGHNESS = 4


def kind_of_numbers(values: Array) -> LabelKind:
    """Judge a label whose cells are numbers."""
    distinct, counts = np.unique_counts(values)
    size, repeats = len(distinct), len(values) / max(len(distinct), 1)
    if (distinct % 1).any():
        return "quantity" if size > MANY_CLASSES / 2 or (repeats < 2 < size) else "classes"
    if size <= MANY_CLASSES:
        is_count = counts[-2:].max(initial=0) <= THIN_TAIL * counts.max(initial=0) or repeats < 2
        return "either" if size >= MIN_COUNT_VALUES and is_count else "classes"
    is_numbered = distinct[0] in (0, 1) and distinct[-1] < 1.1 * size
    if repeats == 1 and distinct[-1] - distinct[0] < size:  # an identifier, which is then refused
        return "classes"
    if counts.max() <= 1.1 * counts.min() + 1 and repeats >= 3:
        return "classes" if is_numbered and size <= MAX_NUMBERED_CLASSES else "either"
    is_flat = abs(np.mean(values > distinct[-1] / 2) - 0.5) < 0.2
    if is_flat and 0 <= distinct[0] <= 3 and distinct[-1] < min(1.4 * size, MAX_NUMBERED_CLASSES):
        return "either"
    if len(values) - counts.max() < MIN_CODE_ROWS * (size - 1):  # many may be 0
        return "quantity"
    # Codes leave gaps of any size between them, and one's frequency says nothing of the next.
    gaps = np.diff(distinct)
    roughness = np.median(np.diff(counts) ** 2 / (counts[1:] + counts[:-1]))
    return "quantity" if np.median(gaps) == gaps.min() and roughness < MAX_ROUGHNESS else "either"


def agree_task(kinds: Mapping[str, LabelKind], data: DataSettings) -> TaskName:
    """Return the task that the settings or the labels leave no doubt of, or else ask."""
    votes = Counter(kinds.values())
    # A small site's few values may look like either task, so one site does not decide.
    are_classes = 2 * votes["classes"] > len(kinds)
    if data.given_task or (are_classes and not votes["quantity"]):
        return data.given_task or "classification"
    if votes["quantity"] >= max(votes["either"], 1) and not are_classes:
        return "regression"
    sites = join_limited([name for name in kinds if kinds[name] != "classes"], 4)
    answers = [
        Answer(condition="If they count or measure", setting="task", value="regression"),
        Answer(condition="If each is a class", setting="task", value="classification"),
    ]
    problem = f"The label '{data.label}' has numbers at {sites} that may be a quantity or classes."
    raise_questions([Question(problem=problem, answers=answers)], data.allow_shift)
    raise FedGenError(problem)
