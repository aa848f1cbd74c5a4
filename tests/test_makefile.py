"""`make run` in a clean clone, with stand-ins for Python, pip and fedgen."""

import os
import shutil
import subprocess

import pytest

from tests.support import PROJECT

PYTHON = """#!/bin/sh
[ "$2" = venv ] || exit 0
mkdir -p .venv/bin
echo 'echo "Collecting $*"; echo "a warning" >&2; exit $PIP_EXIT' > .venv/bin/pip
echo 'echo "fedgen $*"' > .venv/bin/fedgen
chmod +x .venv/bin/*
"""


@pytest.fixture
def make(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(PROJECT / name, tmp_path)
    (tmp_path / "python").write_text(PYTHON)
    (tmp_path / "python").chmod(0o755)

    def run(target, pip_exit="0"):
        environment = {"PATH": os.environ["PATH"], "PIP_EXIT": pip_exit}
        command = ["make", target, "PYTHON=./python"]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_the_environment_is_built_quietly_and_once(make):
    first = make("run")
    assert (first.returncode, first.stderr) == (0, "")
    *setup, last = first.stdout.splitlines()
    assert [line.split()[0] for line in setup] == ["Setting", "Installing", "Installing"]
    assert last == "fedgen run --engine ray"
    assert make("demo").stdout == "fedgen demo\n"


def test_a_failed_install_shows_all_of_pips_output_and_is_tried_again(make):
    failed = make("run", pip_exit="1")
    assert failed.returncode != 0
    assert "Collecting install" in failed.stderr
    assert "a warning" in failed.stderr
    assert "fedgen run" not in failed.stdout
    assert "Installing" in make("run").stdout
