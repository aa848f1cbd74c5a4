"""Try a whole deployment on loopback for one run, leaving its own folders as they were."""

import shutil
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import tomli_w

from fedgen_app.common import plugins
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import pluralize, print_lines
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.sites import Sites
from fedgen_app.deploy.scaffold import node_folder
from fedgen_app.deploy.server_folder import LOOPBACK, READY, Manifest, ServerFolder
from fedgen_app.deploy.submit import submit
from fedgen_app.engines.processes import Process, free_port, request_stop, supervised, wait_until
from fedgen_app.engines.superlink import quiet_environment
from fedgen_app.node import send_log
from fedgen_app.node.approved_config import config_text
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.server.request import RunRequest


@dataclass(frozen=True)
class Party:
    name: str
    process: Process
    log: Path
    state: Path


def run_trial(request: RunRequest, deployed: ServerFolder) -> None:
    """Start the deployment, carry out the request, and collect the nodes' personal models."""
    settings, personal = request.settings, request.folder.personal
    with _started(deployed, settings) as (server, nodes):
        count = pluralize(len(nodes), "SuperNode")
        print_lines(f"A SuperLink and {count} are up, with TLS and keys.")
        submit(request, server, resumes=False)
        # A trial's nodes are deleted, so their models are saved as a simulation's, with its paths.
        for node in nodes:
            if (log := node.state / send_log.FILE).exists():
                (request.folder.path / "sent").mkdir(exist_ok=True)
                shutil.copyfile(
                    log, request.folder.path / "sent" / f"{node.state.parent.name}.jsonl"
                )
            for file in node.state.glob("*/personal/*.safetensors"):
                personal.mkdir(exist_ok=True)
                model = replace(SavedModel.read(file), settings=settings.model, data=settings.data)
                model.write(personal / file.name)
        if personal.exists():
            print_lines(f"The nodes are taken down, so their models are now in {personal}")


@contextmanager
def _started(
    deployed: ServerFolder, settings: Settings
) -> Iterator[tuple[ServerFolder, list[Party]]]:
    """Run each party's own script, keys and `.venv`. Yield the server's copy and the nodes."""
    manifest = deployed.read()
    configs = _node_configs(deployed, manifest, settings)
    scratch = Path(tempfile.mkdtemp(prefix="fedgen-"))
    environment = quiet_environment(scratch / "flower")
    with ExitStack() as running:
        running.callback(shutil.rmtree, scratch, ignore_errors=True)

        def start(name: str, command: list[Any], home: Path, delete: Path | None = None) -> Party:
            variables = environment | {"FEDGEN_FLOWER_HOME": str(home / "flower")}
            log = home / "output.log"
            process = running.enter_context(supervised(["sh", *command], variables, log, delete))
            return Party(name, process, log, home / "state")

        server = _copy_server(deployed, manifest, scratch / "server")
        superlink = start("The server", [server.script], server.path, scratch)
        _wait_for_output(superlink, READY)
        address, nodes = server.read().address, []
        for folder, config in configs.items():
            home = scratch / f"node-{folder.name}"
            home.mkdir()
            config |= {"state-dir": str(home / "state"), "personal-dir": str(home / "state")}
            # A trial is the operator's own, on this machine.
            config["approved-config"] = str(home / "config.yaml")
            (home / "config.yaml").write_text(config_text(settings.data), encoding="utf-8")
            (home / "node.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
            options = ["--superlink", address, "--port", free_port(), "--node-config"]
            command = [folder / "start.sh", *options, home / "node.toml"]
            nodes.append(start(f"The node in {folder}", command, home))
        for node in nodes:
            _wait_for_output(node, "SuperNode ID")
        try:
            yield server, nodes
        finally:
            for node in nodes:  # all at once, and while the server is still up to deactivate them
                request_stop(node.process)


def _wait_for_output(party: Party, marker: str) -> None:
    if tail := wait_until(lambda output: marker in output, party.process, party.log):
        raise FedGenError(f"{party.name} did not start.\n{tail}")


def _copy_server(deployed: ServerFolder, manifest: Manifest, path: Path) -> ServerFolder:
    """Copy the server's folder, with free ports on loopback."""
    server = ServerFolder(path)
    path.mkdir(mode=0o700)
    for each in (deployed.authority, deployed.certificate, deployed.key, deployed.script):
        shutil.copy(each, path)
    ports = {"port": free_port(), "control_port": free_port()}
    server.write(manifest.model_copy(update={"host": LOOPBACK, "listen": LOOPBACK} | ports))
    return server


def _node_configs(
    deployed: ServerFolder, manifest: Manifest, settings: Settings
) -> dict[Path, dict[str, Any]]:
    """Return the node configs by folder. An empty data folder gives way to the config's files."""

    @cache
    def sources_by_client() -> dict[str, list[str]]:
        data = settings.data.model_copy(update={"test_clients": [], "skip_clients": []})
        with closing(Sites(data, settings.seed)) as sites:
            return {name: sites.sources(name) for name in sites.names}

    configs = {}
    for node in manifest.nodes:
        folder = node_folder(deployed, node)
        try:
            config = tomllib.loads((folder / "node.toml").read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise FedGenError(f"Cannot read the node config of {node.client}: {error}.") from None
        if config.get("data") == "data" and not any((folder / "data").glob("*")):
            fix = f"To try {node.client}, put its files in {folder / 'data'}."
            try:
                config["data"] = "\n".join(sources_by_client()[node.client])
            except KeyError:
                raise FedGenError(f"The config's files have no such client. {fix}") from None
            except FedGenError as error:
                raise FedGenError(f"{error} {fix}") from None
        if plugins.is_import_path(settings.model.name):  # the operator's own, on this machine
            source = plugins.split(settings.model.name)[0]
            config["allow"] = f"{config.get('allow', '')}\n{source}"
        configs[folder] = config
    return configs
