"""What a run shows: in a pipe, on a terminal, and when it comes from another process."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.progress import Step, displayed_by
from fedgen_app.engines.flwr_cli import flwr
from fedgen_app.engines.processes import follow, supervised
from fedgen_app.engines.simulation import relay
from fedgen_app.engines.superlink import isolated_environment
from tests.support import PROJECT

STEPS = """
from fedgen_app.common.formatting import print_lines
from fedgen_app.common.progress import Step, show_step
show_step(Step("Starting"))
print_lines("[bold]site[/] :smile: " + "x" * 100)
show_step(Step("Round 1/2 [red]", 1, 2, is_logged=True))
print_lines("Report: here")
"""
LINES = ["[bold]site[/] :smile: " + "x" * 100, "Round 1/2 [red]", "Report: here"]
WITH_BAR = f"from fedgen_app.cli.progress_bar import *\nwith progress_bar(): exec({STEPS!r})"
IN_EXECUTOR = (
    "from fedgen_app.engines import executor as e\n"
    f"with e.displayed_by(e._write_step): exec({STEPS!r})\n"
)


def run_python(code, **options):
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "FORCE_COLOR": "1"}
    return subprocess.run([sys.executable, "-c", code], cwd=PROJECT, env=environment, **options)


def test_a_pipe_gets_plain_lines_with_one_for_each_round():
    assert run_python(WITH_BAR, capture_output=True, text=True).stdout.splitlines() == LINES


def test_a_terminal_keeps_the_messages_as_written_and_not_the_bar():
    reader, terminal = pty.openpty()
    run_python(WITH_BAR, stdout=terminal, stderr=terminal, check=True)
    os.close(terminal)
    output = b""
    with suppress(OSError), os.fdopen(reader, "rb", buffering=0) as screen:
        while chunk := screen.read(4096):
            output += chunk
    text = output.decode()
    assert re.search(r"0:00:\d\d.*Round 1/2 \[red\]", text)
    # Apply the codes that erase the line above and the present one, and drop all others.
    text = re.sub(r"[^\n]*\n[^\n]*\x1b\[1A", "", text)
    text = re.sub(r"[^\n]*\x1b\[2K|\x1b\[[\d;?]*[a-zA-Z]|\r", "", text)
    assert text.splitlines() == [LINES[0], LINES[2]]


@pytest.mark.parametrize(
    ("end", "code", "message"),
    [
        ("e._end(None)", 0, ""),
        (
            "print('Error: one\\n  two', end='', flush=True); e._end(failure(e.FedGenError()))",
            1,
            "one\n  two",
        ),
        ("e._end(failure(e.ResumableError()))", os.EX_TEMPFAIL, ""),
        ("e.os.kill(e.os.getpid(), 9)", 137, ""),
    ],
)
def test_the_executors_steps_error_and_exit_code_reach_the_command(
    tmp_path, capsys, end, code, message
):
    failure = (
        "def failure(cause): error = RuntimeError(); error.__context__ = cause; return error\n"
    )
    command, log, steps = [sys.executable, "-c", IN_EXECUTOR + failure + end], tmp_path / "log", []
    environment = os.environ | {"PYTHONPATH": str(PROJECT), "PYTHONUNBUFFERED": "1"}
    with supervised(command, environment, log) as process, displayed_by(steps.append):
        assert relay(follow(log, process)) == message
    assert process.returncode == code
    assert steps == [Step("Starting"), Step(LINES[1], 1, 2, is_logged=True)]
    assert capsys.readouterr().out.splitlines() == [LINES[0], LINES[2]]


def test_an_unexpected_error_keeps_its_traceback():
    code = f"{IN_EXECUTOR}try: 1 / 0\nexcept Exception as error: e._end(error)"
    result = run_python(code, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search(r"(?s)^Traceback.*ZeroDivisionError", result.stderr)


def test_a_failed_flwr_command_is_quoted(tmp_path):
    with pytest.raises(FedGenError, match=r"(?s)'flwr run' failed:.*Failed to load Flower App"):
        flwr(isolated_environment(tmp_path), "run", ".", cwd=tmp_path)
