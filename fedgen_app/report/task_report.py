"""A task's report supplies whatever in a report depends on the kind of label."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from fedgen_app.report.html import Content
from fedgen_app.report.stored import StoredRun

Ranked = Sequence[tuple[Content, Mapping[str, list[float]]]]  # each strategy's label and metrics


class TaskReport(ABC):
    section_title: ClassVar[str]
    calibration_title: ClassVar[str] = "Calibration"
    loss_name: ClassVar[str]
    feature_metric: ClassVar[str] = "Single-feature balanced accuracy"  # the audit's `strength`
    # These metrics stand beside the score, under these headers.
    site_columns: ClassVar[dict[str, str]]
    comparison_columns: ClassVar[dict[str, str]]
    glossary: ClassVar[dict[str, str]]

    def __init__(self, run: StoredRun) -> None:
        self.run, self.summary = run, run.summary

    @abstractmethod
    def score_notes(self) -> Content:
        """Return the paragraphs that put the test score in context."""

    @abstractmethod
    def calibration_answer(self) -> Content: ...

    @abstractmethod
    def calibration_section(self) -> Content: ...

    @abstractmethod
    def section(self) -> Content: ...

    def curves_note(self) -> Content:
        return None

    def sites_note(self, ranked: Sequence[str]) -> Content:
        return None

    @classmethod
    def ranking_note(cls, runs: Sequence[StoredRun], ranked: Ranked) -> Content:
        """Put a comparison's leader in context. `runs` are its own, and it is first in `ranked`."""
        return None

    @property
    def scope(self) -> str:
        whose = "the unseen sites'" if self.run.has_unseen else "the training sites' test"
        return f"{whose} {self.run.noun}s"
