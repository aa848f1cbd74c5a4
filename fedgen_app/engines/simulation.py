"""A run on Ray, through the real `flwr run`."""

import json
import os
import shutil
import subprocess
import tomllib
from importlib import metadata, util
from pathlib import Path

import tomli_w

from fedgen_app.config.run_config import RUN_KEYS, RunRequest
from fedgen_app.config.yaml_text import format_yaml
from fedgen_app.engines.superlink import SuperLink, private_superlink
from fedgen_app.errors import FedGenError

PACKAGE = Path(__file__).parents[1]
COMPONENTS = {"serverapp": "fedgen_app.server_app:app", "clientapp": "fedgen_app.client_app:app"}


def run_on_ray(request: RunRequest, nodes: int) -> None:
    if util.find_spec("ray") is None:
        raise FedGenError("--engine ray needs Ray. Run: pip install 'flwr[simulation]'")
    with private_superlink() as superlink:
        run_config = superlink.scratch / "run-config.toml"
        run_config.write_text(tomli_w.dumps(_run_config(request, superlink)), encoding="utf-8")
        arguments = ["--run-config", str(run_config), "--federation-config", _federation(nodes)]
        app = _checkout() or _stage_app(superlink.scratch / "app")
        _flwr(superlink, "run", ".", "--stream", *arguments, cwd=app)
        # `flwr run` exits with 0 even when the run fails.
        listing = json.loads(_flwr(superlink, "ls", "--format", "json", capture=True))
    status = listing["runs"][0]["status"] if listing.get("runs") else "lost"
    if status != "finished:completed":
        raise FedGenError(f"Flower reports the run as '{status}'. The cause is in the log above.")


def _run_config(request: RunRequest, superlink: SuperLink) -> dict[str, str]:
    if request.resume:
        return {"resume": str(request.folder.path)}
    config = superlink.scratch / "settings.yaml"
    config.write_text(format_yaml(request.settings.model_dump()), encoding="utf-8")
    return {"config": str(config), "out": str(request.folder.path)}


def _federation(nodes: int) -> str:
    # With Flower's default of two CPUs a worker, a one-CPU machine gets no worker at all.
    options = f"num-supernodes={nodes} client-resources-num-cpus=1"
    if "RAY_ADDRESS" in os.environ:
        return options
    return f"{options} init-args-num-cpus={min(nodes, os.cpu_count() or 1)}"


def _checkout() -> Path | None:
    project = PACKAGE.parent / "pyproject.toml"
    if not project.is_file():
        return None
    app = tomllib.loads(project.read_text(encoding="utf-8")).get("tool", {}).get("flwr", {})
    return PACKAGE.parent if app.get("app", {}).get("components") == COMPONENTS else None


def _stage_app(folder: Path) -> Path:
    """An installed package has no `pyproject.toml` beside it, and Flower needs one."""
    shutil.copytree(PACKAGE, folder / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    about = metadata.metadata("fedgen")
    project = {"name": "fedgen", "version": about["Version"], "description": about["Summary"]}
    app = {"publisher": "fedgen", "components": COMPONENTS, "config": dict.fromkeys(RUN_KEYS, "")}
    document = {"project": project | {"license": "Apache-2.0"}, "tool": {"flwr": {"app": app}}}
    (folder / "pyproject.toml").write_text(tomli_w.dumps(document), encoding="utf-8")
    return folder


def _flwr(
    superlink: SuperLink, *arguments: str, cwd: Path | None = None, capture: bool = False
) -> bytes:
    program = shutil.which("flwr", path=superlink.environment["PATH"]) or "flwr"
    finished = subprocess.run(
        [program, *arguments],
        cwd=cwd,
        env=superlink.environment,
        stdout=subprocess.PIPE if capture else None,
        check=False,
    )
    if finished.returncode:
        raise FedGenError(f"'flwr {arguments[0]}' failed. The cause is in the log above.")
    return finished.stdout
