"""Format what `fedgen evaluate` and `fedgen adapt` print."""

from collections.abc import Iterator
from typing import Any

from fedgen_app.audit.advice import describe_finding, describe_fit
from fedgen_app.common.formatting import metric_title, pluralize
from fedgen_app.inference.drift import drift_heading, drift_lines
from fedgen_app.results.saved_model import SavedModel

DRIFTED_SHOWN = 12


def format_scores(saved: SavedModel, metrics: dict[str, Any]) -> Iterator[str]:
    task, rows = saved.schema.task, pluralize(metrics["rows"], saved.reading.noun)
    if metrics.get("adapted"):
        yield "These scores are of the adapted model, not of the model as shipped."
    if saved.adaptation and (fit := saved.adaptation.fit):
        fitted = pluralize(fit["rows"], f"labelled {saved.reading.noun}")
        yield f"It was fitted to {fitted}, on which scores would be too good."
    yield f"{metric_title(task.headline_name)} on {rows}: {task.format_headline(metrics)}"
    yield from task.format_metrics(metrics)
    yield from task.format_details(metrics)
    if not (drift := metrics["drift"]):
        yield "No column was found to have drifted since training."
        return
    yield f"{drift_heading(drift)}:"
    yield from (f"  {line}" for line in drift_lines(drift)[:DRIFTED_SHOWN])
    if len(drift) > DRIFTED_SHOWN:
        yield f"  and {len(drift) - DRIFTED_SHOWN:,} more, which --json lists"


def format_findings(saved: SavedModel) -> Iterator[str]:
    assert saved.adaptation
    fit, noun = saved.adaptation.fit, saved.reading.noun
    yield f"Read {pluralize(saved.adaptation.rows, noun)}{'' if fit else ', and used no label'}."
    for name, finding in saved.adaptation.findings.items():
        yield f"'{name}' {describe_finding(finding)}"
    if fit:
        yield describe_fit(fit, noun)
    elif not saved.adaptation.findings:
        yield "No feature was in doubt, so the model is unchanged."
