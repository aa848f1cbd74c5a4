"""What a run said about the data."""

from markupsafe import Markup

from fedgen_app.report.markup import Content, answer, aside, bullets, code
from fedgen_app.report.stored import StoredRun

WARNINGS_SHOWN, NOTES_SHOWN = 3, 10


def notes_answer(run: StoredRun) -> Markup | None:
    """Only of what may explain a bad score."""
    if not (warnings := run.summary["warnings"]):
        return None
    advice = aside("To see how each site was read, run ", code("fedgen check"), " on the config.")
    return answer("Was the data read as you meant?", bullets(warnings, WARNINGS_SHOWN), advice)


def notes_section(run: StoredRun) -> Content:
    notices, warnings = run.summary["notices"], set(run.summary["warnings"])
    return bullets([each for each in notices if each not in warnings], NOTES_SHOWN)
