"""The docs' examples run as written. Those of deployment are in `tests/deploy/test_real.py`."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from fedgen_app.cli import app
from fedgen_app.config.sources import load_settings
from tests.support import FEDGEN, PROJECT, Finished, blocks


def test_the_demonstrations_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = "".join(blocks("docs/try.md#Two demonstrations", "sh")).splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("fedgen ")]
    for command in commands:
        app(command[1:], standalone_mode=False)
    runs = [command for command in commands if command[1] == "run"]
    assert len(list(tmp_path.glob("runs/*/summary.json"))) == len(runs) > 0


def test_the_comparisons_run_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in blocks("docs/training.md#Comparing", "sh")[0].splitlines():
        app(shlex.split(line)[1:], standalone_mode=False)
    page, folders = (PROJECT / "docs/results.md").read_text(), sorted(tmp_path.glob("runs/*"))
    assert len(folders) == 2
    names = [each.name for each in folders[0].iterdir()]
    names += (folders[0] / "runs.csv").read_text().splitlines()[0].split(",")[1:]
    assert [name for name in names if not re.search(rf"`{name}/?`", page)] == []


@pytest.mark.parametrize(
    "page",
    ["docs/extending.md#Your own strategy", "docs/extending.md#Your own model", "docs/personal.md"],
)
def test_the_example_configs_run(tmp_path, monkeypatch, page):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for code in blocks(page, "python"):
        (tmp_path / code.split()[1]).write_text(code)
    [config] = blocks(page, "yaml")
    (tmp_path / "my.yaml").write_text(config)
    arguments = ["run", str(tmp_path / "my.yaml"), "--out", str(tmp_path / "out")]
    app(arguments, standalone_mode=False)
    finished = Finished(tmp_path / "out")
    assert finished.summary["validation_accuracy"] > 0.8
    assert load_settings(str(finished.folder.config)) == load_settings(str(tmp_path / "my.yaml"))


def test_the_reports_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in blocks("docs/report.md", "sh")[0].splitlines():
        app(shlex.split(line, comments=True)[1:], standalone_mode=False)
    files = [each.name for each in (tmp_path / "runs/shown").iterdir() if each.is_file()]
    assert {"report.html", "candidates.jsonl"} <= set(files)
    assert [name for name in files if name not in (PROJECT / "docs/results.md").read_text()] == []


def test_the_worked_example_adds_a_strategy_that_keeps_the_contract(tmp_path):
    page, copy = "docs/extending.md#A built-in strategy", tmp_path / "fedgen"
    shutil.copytree(PROJECT, copy, ignore=shutil.ignore_patterns(".*", "runs", "__pycache__"))
    for code in blocks(page, "python"):  # one new file, and one addition to another
        with (copy / code.split()[1]).open("a") as file:
            file.write(code)
    for command in blocks(page, "sh")[0].splitlines():
        arguments = [sys.executable, *shlex.split(command)[1:]]
        result = subprocess.run(arguments, cwd=copy, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout
    assert '"tempered.power" = ""' in (copy / "pyproject.toml").read_text()
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 5


def test_the_audits_example_config_is_followed(tmp_path, capsys):
    (tmp_path / "my.yaml").write_text(blocks("docs/audit.md", "yaml")[0])
    app(["audit", str(tmp_path / "my.yaml")], standalone_mode=False)
    output = capsys.readouterr().out
    assert "injected-strap: shortcut, kept by fedgen.trust" in output
    assert "wz: ordinary, masked by fedgen.drop" in output


def test_the_readmes_config_is_whole_and_its_commands_run(tmp_path, monkeypatch):
    """All but the trial of a deployment, which `tests/deploy/test_real.py` makes."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(PROJECT / "examples")
    (tmp_path / "my.yaml").write_text(blocks("README.md", "yaml")[0])
    for line in "".join(blocks("README.md", "text")).splitlines():
        if not line.startswith("fedgen deploy try"):
            app(shlex.split(line, comments=True)[1:], standalone_mode=False)
    assert Finished(tmp_path / "runs/mine").summary["test_auc"] > 0.85
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 2
    assert (tmp_path / "deployment/server").is_dir()


def test_the_tutorial_runs_as_written(tmp_path):
    page, folder = "docs/try.md#Tutorial", tmp_path / "examples" / "pumps"
    shutil.copytree(
        PROJECT / "examples/pumps", folder, ignore=shutil.ignore_patterns("runs", "*.yaml")
    )
    (folder / "pumps.yaml").write_text(blocks(page, "yaml")[0])
    (folder / "example.py").write_text(blocks(page, "python")[0])
    script = "".join(blocks(page, "sh")) + "head -1 predictions.csv\npython example.py\n"
    script = script.replace("fedgen check draft.yaml", "fedgen check draft.yaml 2>&1 && exit 9")
    environment = os.environ | {"PATH": f"{FEDGEN.parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    for shown in blocks(page, "text"):
        assert shown in result.stdout
    accuracy = Finished(folder / "runs/pumps").summary["test_accuracy"]
    assert float(result.stdout.split()[-1]) == accuracy > 0.8


def test_the_commands_for_personal_models_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in blocks("docs/personal.md", "sh")[0].splitlines():
        app(shlex.split(line, comments=True)[1:], standalone_mode=False)
    assert [len(Finished(each).personal) for each in tmp_path.glob("runs/*")] == [8, 8]
