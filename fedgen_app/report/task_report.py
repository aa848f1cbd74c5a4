"""A task's report supplies whatever in a report depends on the kind of label."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from fedgen_app.audit.advice import ADAPT_COMMAND
from fedgen_app.report import baselines, html
from fedgen_app.report.html import Content, Verdict
from fedgen_app.report.stored import Record, StoredRun

Ranked = Sequence[tuple[Content, Mapping[str, list[float]]]]  # each strategy's label and metrics

NO_MODEL = Verdict("Not measured", "There is no global model.")


class TaskReport(ABC):
    section_title: ClassVar[str]
    calibration_title: ClassVar[str] = "Calibration"
    calibrated: ClassVar[str] = "probabilities"  # what the calibration is of
    loss_name: ClassVar[str]
    linear_model: ClassVar[str]
    feature_metric: ClassVar[str] = "Single-feature balanced accuracy"  # the audit's `strength`
    # These metrics stand beside the score, under these headers.
    site_columns: ClassVar[dict[str, str]]
    comparison_columns: ClassVar[dict[str, str]]
    discrimination_metrics: ClassVar[tuple[str, ...]]
    glossary: ClassVar[dict[str, str]]

    def __init__(self, run: StoredRun) -> None:
        self.run, self.summary = run, run.summary

    @abstractmethod
    def baseline_verdict(self) -> Verdict: ...

    @abstractmethod
    def baseline_rows(self) -> list[baselines.Row]: ...

    @abstractmethod
    def calibration_verdict(self) -> Verdict: ...

    @abstractmethod
    def calibration_notes(self) -> Content:
        """Return the few figures that back the verdict on the first screen."""

    @abstractmethod
    def calibration_facts(self) -> dict[str, str]: ...

    @abstractmethod
    def calibration_figure(self) -> Content: ...

    @abstractmethod
    def calibration_section(self) -> Content: ...

    @abstractmethod
    def section(self) -> Content: ...

    @abstractmethod
    def output(self) -> Content:
        """Say what a prediction consists of."""

    @abstractmethod
    def subgroup_cells(self, scores: Record) -> dict[str, str]:
        """Return a subgroup's other scores, by header."""

    def site_outcome(self, scores: Record) -> dict[str, str]:
        """Return how common the outcome is in a site's test rows, by header."""
        return {}

    def rates(self) -> dict[str, str]:
        """Return the rates of right decisions, by name."""
        return {}

    def baseline_answer(self) -> Content:
        if not self.run.has_global_model:
            return html.answer(baselines.QUESTION, NO_MODEL.lead)
        verdict, rows = self.baseline_verdict(), self.baseline_rows()
        return html.answer(
            baselines.QUESTION,
            verdict.lead,
            rows and html.table(["", "Baseline", "Model"], rows, "figures"),
            tone=verdict.tone,
            more=self.section_title if rows else None,
        )

    def calibration_answer(self) -> Content:
        question = f"Can its {self.calibrated} be trusted?"
        if not self.run.has_global_model:
            return html.answer(question, NO_MODEL.lead)
        verdict, notes = self.calibration_verdict(), html.render(self.calibration_notes())
        more = self.calibration_title if notes else None
        return html.answer(question, verdict.lead, notes, tone=verdict.tone, more=more)

    def actions(self) -> Iterator[Content]:
        if (verdict := self.baseline_verdict()).tone == html.BAD:
            yield baselines.baseline_action(self.run, verdict.text)
        if (verdict := self.calibration_verdict()).tone == html.BAD:
            lines = {"To recalibrate at a new site, on its labelled rows:": ADAPT_COMMAND}
            if not self.run.settings.calibrate:
                lines["To recalibrate after training:"] = "calibrate: true"
            yield html.action(f"The {self.calibrated} are miscalibrated", verdict.text, lines)

    def curves_note(self) -> Content:
        return None

    def sites_note(self, ranked: Sequence[str]) -> Content:
        return None

    @classmethod
    def ranking_note(cls, runs: Sequence[StoredRun], ranked: Ranked) -> Content:
        """Put a comparison's leader in context. `runs` are its own, and it is first in `ranked`."""
        return None
