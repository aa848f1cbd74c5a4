"""Each task has one class that supplies whatever in a report depends on the kind of label."""

from fedgen_app.report.classification import ClassificationReport
from fedgen_app.report.stored import StoredRun

TaskReport = ClassificationReport
TASK_REPORTS: dict[str, type[TaskReport]] = {"classification": ClassificationReport}


def task_report(run: StoredRun) -> TaskReport:
    return TASK_REPORTS[run.summary["task"]](run)
