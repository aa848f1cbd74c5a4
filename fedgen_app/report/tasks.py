"""Find the report class of each task."""

from fedgen_app.report.classification import ClassificationReport
from fedgen_app.report.regression import RegressionReport
from fedgen_app.report.stored import StoredRun
from fedgen_app.report.survival import SurvivalReport
from fedgen_app.report.task_report import TaskReport

TASK_REPORTS: dict[str, type[TaskReport]] = {
    "classification": ClassificationReport,
    "regression": RegressionReport,
    "survival": SurvivalReport,
}


def task_report(run: StoredRun) -> TaskReport:
    return TASK_REPORTS[run.summary["task"]](run)
