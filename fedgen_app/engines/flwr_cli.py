"""Hand a request to the real `flwr` command."""

import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from subprocess import PIPE, STDOUT

import tomli_w

from fedgen_app.common.errors import FedGenError
from fedgen_app.server.request import RUN_KEYS, RunRequest

PACKAGE = Path(__file__).parents[1]
COMPONENTS = {"serverapp": "fedgen_app.server_app:app", "clientapp": "fedgen_app.client_app:app"}
FINISHED = "finished:completed"


def flwr(environment: dict[str, str], *arguments: str, cwd: Path) -> str:
    """Run `flwr` with the arguments, and return its output. A failure's message has all of it."""
    program = shutil.which("flwr", path=environment["PATH"]) or "flwr"
    finished = subprocess.run(
        [program, *arguments], cwd=cwd, env=environment, stdout=PIPE, stderr=STDOUT
    )
    output = finished.stdout.decode(errors="replace")
    if finished.returncode:
        raise FedGenError(f"'flwr {arguments[0]}' failed:\n{output.rstrip()}")
    return output


def write_run_config(request: RunRequest, scratch: Path) -> Path:
    keys = {"resume": str(request.folder.path)}  # which was claimed, and has the config
    file = scratch / "run-config.toml"
    file.write_text(tomli_w.dumps(keys), encoding="utf-8")
    return file


def app_folder(scratch: Path) -> Path:
    """Copy the package into a Flower app under `scratch`.

    An installed package has no `pyproject.toml`, and in a checkout Flower would walk `.venv`.
    """
    folder = scratch / "app"
    shutil.copytree(PACKAGE, folder / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    about = metadata.metadata("fedgen")
    project = {"name": "fedgen", "version": about["Version"], "description": about["Summary"]}
    app = {"publisher": "fedgen", "components": COMPONENTS, "config": dict.fromkeys(RUN_KEYS, "")}
    document = {"project": project | {"license": "Apache-2.0"}, "tool": {"flwr": {"app": app}}}
    (folder / "pyproject.toml").write_text(tomli_w.dumps(document), encoding="utf-8")
    return folder
