"""These parts of a report show a run's warnings and notices about the data."""

from fedgen_app.config.yaml_text import format_inline
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.stored import StoredRun

WARNINGS_SHOWN, NOTICES_SHOWN = 3, 10


def warned_columns(run: StoredRun) -> list[str]:
    """Return the features in use that a warning names."""
    text, masked = "\n".join(run.summary["warnings"]), {*run.summary["suppressed"]}
    return [name for name in run.summary["features"] if f"'{name}'" in text and name not in masked]


def warnings_action(run: StoredRun) -> Content:
    if not (warnings := run.summary["warnings"]):
        return None
    lines = {"To see how each site was read, where its files are:": "fedgen check config.yaml"}
    if columns := warned_columns(run):
        ignored = format_inline([*run.settings.data.ignore, *columns])
        lines["If a column does not mean the same everywhere:"] = f"data.ignore: {ignored}"
    return html.action(
        "The data may not have been read as you meant",
        "A real difference between sites needs no change.",
        lines,
        html.bullets(warnings, WARNINGS_SHOWN),
    )


def notices_section(run: StoredRun) -> Content:
    notices, warnings = run.summary["notices"], set(run.summary["warnings"])
    return html.bullets([notice for notice in notices if notice not in warnings], NOTICES_SHOWN)
