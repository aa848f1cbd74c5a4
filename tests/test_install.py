"""What is shipped: the wheel, Flower's bundle, and the extras."""

import filecmp
import importlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest

from fedgen_app.common.errors import EXTRAS, FedGenError, requires_extra
from tests.support import FEDGEN, PROJECT, Finished

PYPROJECT = tomllib.loads((PROJECT / "pyproject.toml").read_text())
SOURCE = {
    file.relative_to(PROJECT).as_posix()
    for file in (PROJECT / "fedgen_app").rglob("*")
    if file.is_file() and "__pycache__" not in file.parts
}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """In a folder with a name that Flower accepts."""
    ignored = shutil.ignore_patterns(".*", "runs", "__pycache__")
    return shutil.copytree(PROJECT, tmp_path_factory.mktemp("clone") / "fedgen", ignore=ignored)


@pytest.fixture(scope="module")
def installed(clone, tmp_path_factory):
    """The command, from a wheel, in an environment with neither the checkout, Ray nor an extra."""
    home = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    [packages] = home.glob("lib/python*/site-packages")
    absent = ("ray", "onnx", "datasets", "transformers", "sentence_transformers")
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if not each.name.startswith(absent) and "fedgen" not in each.name:
            (packages / each.name).symlink_to(each)
    pip, offline = [sys.executable, "-m", "pip"], ["--no-deps", "--no-index"]
    build = ["wheel", "--no-build-isolation", "--wheel-dir", home, clone]
    subprocess.run([*pip, *build, *offline], check=True)
    [wheel] = home.glob("*.whl")
    assert set(zipfile.ZipFile(wheel).namelist()) >= SOURCE
    subprocess.run([*pip, "--python", home / "bin/python", "install", wheel, *offline], check=True)
    return home / "bin/fedgen"


def test_the_wheel_does_the_main_job_without_ray_and_names_what_else_it_needs(
    installed, tmp_path, default_run
):
    def fedgen(*arguments):
        return subprocess.run([installed, *arguments], cwd=tmp_path, capture_output=True, text=True)

    result = fedgen("run", "--out", "out")
    assert (result.returncode, result.stderr) == (0, "")
    assert Finished(tmp_path / "out").sha256 == default_run.sha256
    assert (tmp_path / "out/report.html").exists()
    for arguments, command in [
        (["run", "--engine", "ray", "--out", "ray"], "pip install 'flwr[simulation]'"),
        (["export", "out"], "pip install onnx onnxruntime onnxscript"),
    ]:
        refused = fedgen(*arguments)
        assert refused.returncode == 1
        assert command in refused.stderr
        assert "Traceback" not in refused.stderr


def test_a_git_url_installs_the_same_program_as_the_wheel(clone, installed, tmp_path):
    repository, target = tmp_path / "fedgen.git", tmp_path / "packages"
    subprocess.run(["git", "init", "--quiet", "--bare", repository], check=True)
    git = ["git", "--git-dir", repository, "--work-tree", clone]
    git += ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    subprocess.run([*git, "-c", f"core.excludesFile={PROJECT}/.gitignore", "add", "."], check=True)
    subprocess.run([*git, "commit", "--quiet", "--message", "All"], check=True)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    pip += ["--no-build-isolation", "--target", target, f"git+{repository.as_uri()}"]
    subprocess.run(pip, check=True)
    [packages] = installed.parents[1].glob("lib/python*/site-packages")
    assert filecmp.cmpfiles(target, packages, SOURCE, shallow=False)[1:] == ([], [])
    command, environment = [target / "bin/fedgen", "check"], os.environ | {"PYTHONPATH": target}
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert output.startswith("8 training sites, 2 unseen sites")


def test_the_bundle_holds_all_the_code_and_nothing_else(clone, tmp_path):
    subprocess.run([FEDGEN.with_name("flwr"), "build", "--app", clone], cwd=tmp_path, check=True)
    [bundle] = tmp_path.glob("*.fab")
    beside = {"pyproject.toml", "README.md", "LICENSE", ".info/CONTENT"}
    assert set(zipfile.ZipFile(bundle).namelist()) == SOURCE - {"fedgen_app/py.typed"} | beside


def test_the_project_passes_the_checks_of_flower_hub(clone):
    """Those that `flwr app publish` makes between logging in and uploading."""
    publish = importlib.import_module("flwr.cli.app_cmd.publish")
    publish._validate_app_name(PYPROJECT["project"]["name"], "The app's name")
    assert 0 < len(PYPROJECT["project"]["description"]) <= 200
    publish._validate_files(files := publish._collect_file_paths(clone))
    sent = {file.relative_to(clone).as_posix() for file in files}
    assert sent >= SOURCE - {"fedgen_app/py.typed"} | {"pyproject.toml", "README.md", "LICENSE"}


@pytest.mark.parametrize(
    "extra", sorted({*PYPROJECT["project"]["optional-dependencies"]} - {"dev"})
)
def test_a_missing_extra_is_named_with_its_packages(extra):
    required = PYPROJECT["project"]["optional-dependencies"][extra]
    assert EXTRAS[extra] == [re.match(r"[\w-]+", each)[0] for each in required]
    with pytest.raises(FedGenError) as raised, requires_extra(extra, "This"):
        import not_installed  # noqa: F401
    assert f"pip install '.[{extra}]'" in str(raised.value)
    assert str(raised.value).endswith(f"pip install {' '.join(EXTRAS[extra])}")
