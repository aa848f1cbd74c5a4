"""These parts of a report show a run's warnings and notices about the data."""

from fedgen_app.report.html import Content, answer, aside, bullets, code
from fedgen_app.report.stored import StoredRun

WARNINGS_SHOWN, NOTICES_SHOWN = 3, 10


def warnings_answer(run: StoredRun) -> Content:
    if not (warnings := run.summary["warnings"]):
        return None
    advice = aside("To see how each site was read, run ", code("fedgen check"), " on the config.")
    return answer("Was the data read as you meant?", bullets(warnings, WARNINGS_SHOWN), advice)


def notices_section(run: StoredRun) -> Content:
    notices, warnings = run.summary["notices"], set(run.summary["warnings"])
    return bullets([notice for notice in notices if notice not in warnings], NOTICES_SHOWN)
