"""The model card gives what the TRIPOD+AI reporting guideline asks for and a run can know."""

from collections.abc import Iterator

from fedgen_app.common.formatting import format_score, metric_title, pluralize
from fedgen_app.report import card_data, card_method, html, statements, subgroups
from fedgen_app.report.html import Content
from fedgen_app.report.new_site import SHARED_SHORTCUTS
from fedgen_app.report.stored import StoredRun
from fedgen_app.report.task_report import NO_MODEL
from fedgen_app.report.tasks import task_report

HEADING = "Model card"


def model_card(run: StoredRun) -> Iterator[Content]:
    yield html.p(
        "This card covers what the TRIPOD+AI reporting guideline asks and a run can know. ",
        "Its last part is for the author. ",
        "It describes the model as shipped, before it was adapted."
        if run.summary.get("adaptation")
        else None,
    )
    parts = {
        "Data": card_data.data_facts(run),
        "Sites": card_data.sites_table(run),
        "Predictors and missing values": card_data.predictors(run),
        "Method": card_method.method_facts(run),
        "Discrimination": _discrimination(run),
        "Calibration": _calibration(run),
        "Subgroups": subgroups.subgroups_part(run),
        "What a run cannot know": statements.statements_part(run),
    }
    for heading, content in parts.items():
        yield html.part(heading, content)


def _discrimination(run: StoredRun) -> Iterator[Content]:
    task = task_report(run)
    if not run.has_global_model:
        yield html.p(NO_MODEL.text)
        return
    kind = (
        "External validation: these sites took no part in training."
        if run.has_unseen
        else "Internal validation: no site was unseen, so a new one may do worse."
    )
    yield html.p(f"On {run.scope}. {kind} Test data chose nothing.")
    rows = [_row(run, key) for key in task.discrimination_metrics]
    rows += [[name, value, ""] for name, value in task.rates().items()]
    yield html.table(["Metric", "Value", "95% interval"], filter(None, rows))
    if over := run.summary.get(f"test_{run.headline_name}_interval_over"):
        units = f"{run.noun}s" if over == "rows" else over
        yield html.aside(f"The first interval treats {units} as independent.")
    if expected := run.summary["expected_at_new_site"]:
        metric = expected["metric"]
        score, low, high = (format_score(metric, expected[k]) for k in ("score", "low", "high"))
        yield html.p(
            f"Internal-external cross-validation, over {pluralize(expected['folds'], 'fold')} of ",
            f"training sites: {metric_title(metric)} {score}, with a 90% prediction interval of ",
            f"{low} to {high}. {SHARED_SHORTCUTS}",
        )


def _calibration(run: StoredRun) -> Iterator[Content]:
    task = task_report(run)
    if not run.has_global_model:
        yield html.p(NO_MODEL.text)
        return
    verdict = task.calibration_verdict()
    yield html.p(f"Can its {task.calibrated} be trusted? {verdict.word}. ", verdict.text)
    rows = [[name, value] for name, value in task.calibration_facts().items()]
    yield html.cards([rows and html.table(["Measure", "Value"], rows), task.calibration_figure()])


def _row(run: StoredRun, key: str) -> list[str]:
    if (value := run.summary.get(f"test_{key}")) is None:
        return []
    limits = run.summary.get(f"test_{key}_interval") or ()
    interval = " to ".join(format_score(key, each) for each in limits)
    return [metric_title(key), format_score(key, value), interval]
