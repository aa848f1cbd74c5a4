"""A whole deployment on loopback, for one run. Its own folders are left as they were."""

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

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import pluralize, print_lines
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.sites import Sites
from fedgen_app.deploy.scaffold import node_folder
from fedgen_app.deploy.server_folder import LOOPBACK, Manifest, ServerFolder
from fedgen_app.deploy.submit import submit
from fedgen_app.engines.processes import Process, dismiss, free_port, supervised, wait_until
from fedgen_app.engines.superlink import quiet_environment
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.server.request import RunRequest


@dataclass(frozen=True)
class Party:
    name: str
    process: Process
    log: Path
    state: Path


@dataclass(frozen=True)
class Trial:
    server: ServerFolder  # a copy, with other ports
    nodes: list[Party]


def try_out(request: RunRequest, deployed: ServerFolder) -> None:
    settings = request.settings
    with brought_up(deployed, settings) as trial:
        print_lines(
            f"A SuperLink and {pluralize(len(trial.nodes), 'SuperNode')} are up, with TLS and keys."
        )
        submit(request, trial.server)
        # A trial's nodes go, so their models are kept as a simulation's are, with its paths.
        for node in trial.nodes:
            for file in node.state.glob("*/personal/*.safetensors"):
                request.folder.personal.mkdir(exist_ok=True)
                own = replace(SavedModel.read(file), settings=settings.model, data=settings.data)
                own.write(request.folder.personal / file.name)
        if request.folder.personal.exists():
            print_lines(
                f"The nodes are taken down, so their models are now in {request.folder.personal}"
            )


@contextmanager
def brought_up(deployed: ServerFolder, settings: Settings) -> Iterator[Trial]:
    """By the parties' own scripts, with their keys, and with any `.venv` that they have."""
    manifest = deployed.read()
    configs = _node_configs(deployed, manifest, settings)
    scratch = Path(tempfile.mkdtemp(prefix="fedgen-"))
    environment = quiet_environment(scratch / "flower")
    with ExitStack() as running:
        running.callback(shutil.rmtree, scratch, ignore_errors=True)

        def start(name: str, command: list[Any], home: Path, tidy: Path | None = None) -> Party:
            own = environment | {"FEDGEN_FLOWER_HOME": str(home / "flower")}
            log = home / "output.log"
            process = running.enter_context(supervised(["sh", *command], own, log, tidy))
            return Party(name, process, log, home / "state")

        server = _copy_of(deployed, manifest, scratch / "server")
        link = start("The server", [server.path / "start.sh"], server.path, scratch)
        _await(link, "Nodes may connect")
        address, nodes = server.read().address, []
        for folder, config in configs.items():
            home = scratch / f"node-{folder.name}"
            home.mkdir()
            config |= {"state-dir": str(home / "state"), "personal-dir": str(home / "state")}
            (home / "node.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
            options = ["--superlink", address, "--port", free_port(), "--node-config"]
            command = [folder / "start.sh", *options, home / "node.toml"]
            nodes.append(start(f"The node in {folder}", command, home))
        for node in nodes:
            _await(node, "SuperNode ID")
        try:
            yield Trial(server, nodes)
        finally:
            for node in nodes:  # all at once, and while the server can still hear them leave
                dismiss(node.process)


def _await(party: Party, words: str) -> None:
    if ending := wait_until(lambda output: words in output, party.process, party.log):
        raise FedGenError(f"{party.name} did not start.\n{ending}")


def _copy_of(deployed: ServerFolder, manifest: Manifest, path: Path) -> ServerFolder:
    server = ServerFolder(path)
    path.mkdir(mode=0o700)
    for each in (deployed.authority, deployed.certificate, deployed.key):
        shutil.copy(each, path)
    shutil.copy(deployed.path / "start.sh", path)
    ports = {"port": free_port(), "control_port": free_port()}
    server.write(manifest.model_copy(update={"host": LOOPBACK, "listen": LOOPBACK} | ports))
    return server


def _node_configs(
    deployed: ServerFolder, manifest: Manifest, settings: Settings
) -> dict[Path, dict[str, Any]]:
    """A node whose data folder is still empty borrows its client's files from the config."""

    @cache
    def simulated() -> dict[str, list[str]]:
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
                config["data"] = "\n".join(simulated()[node.client])
            except KeyError:
                raise FedGenError(f"The config's files have no such client. {fix}") from None
            except FedGenError as error:
                raise FedGenError(f"{error} {fix}") from None
        configs[folder] = config
    return configs
