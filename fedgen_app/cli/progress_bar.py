"""On a terminal, show a run's current step in one line that is redrawn, below what it prints."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from fedgen_app.common.formatting import escape_controls
from fedgen_app.common.progress import Step, displayed_by

BAR_WIDTH = 10


@contextmanager
def progress_bar() -> Iterator[None]:
    # The terminal wraps long lines itself, so a path can be copied whole.
    console = Console(soft_wrap=True, markup=False, emoji=False, highlight=False)
    if not (sys.stdout.isatty() and console.is_interactive):
        yield
        return
    is_ascii = console.options.ascii_only
    text = Column(no_wrap=True, overflow="crop" if is_ascii else "ellipsis", ratio=1)
    progress = Progress(
        SpinnerColumn("line" if is_ascii else "dots"),
        TimeElapsedColumn(),
        BarColumn(BAR_WIDTH),
        TextColumn("{task.description}", markup=False, table_column=text),
        console=console,
        transient=True,
        expand=True,
        redirect_stderr=sys.stderr.isatty(),
        refresh_per_second=5,
    )
    progress.add_task("")
    [task] = progress.tasks

    def draw(step: Step) -> None:
        # `update` could not take a total away again, and would stop the clock at a full bar.
        task.description = escape_controls(step.text)
        task.completed, task.total = step.done, step.total
        if not progress.live.is_started:  # only now, as a download before it has its own bar
            running.enter_context(progress)

    with ExitStack() as running, displayed_by(draw):
        yield
