"""Read and write the server's folder. Its manifest says where it listens and who may connect."""

import ipaddress
import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

import tomli_w
from pydantic import AfterValidator, Field, ValidationError, model_validator

from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.normalize import name_key
from fedgen_app.config.data import Name
from fedgen_app.config.section import Section
from fedgen_app.config.settings import Settings
from fedgen_app.deploy.keys import public_key_pem
from fedgen_app.results.folder import wrap_write_errors, write_atomic
from fedgen_app.transport.flower_internals.control import Control

MANIFEST = "deployment.toml"
CONNECTION = "fedgen"
LOOPBACK = "127.0.0.1"
QUORUM = 0.5
READY = "Nodes may connect"  # the server prints this, and a trial waits for it

Port = Annotated[int, Field(ge=1, le=65535)]


def _check_host(host: str) -> str:
    labels = host.split(".")
    is_name = all(re.fullmatch(r"(?!-)[A-Za-z0-9-]{1,63}", label) for label in labels)
    if not is_name or labels[-1].isdigit():
        try:
            ipaddress.ip_address(host.replace("%", "?"))  # a zone is no part of a certificate
        except ValueError:
            raise ValueError("give a host name or an IP address, with no port or scheme") from None
    return host


def _check_reachable(host: str) -> str:
    if host in ("0.0.0.0", "::"):
        raise ValueError("give the name or address that the sites will connect to")
    return host


def _check_key(key: str) -> str:
    public_key_pem(key)
    return key


Host = Annotated[str, AfterValidator(_check_host)]


class Node(Section):
    client: Name
    unseen: bool = False
    key: Annotated[str, AfterValidator(_check_key)]


class Manifest(Section):
    format_version: Literal[1] = 1
    host: Annotated[Host, AfterValidator(_check_reachable)]  # by which the nodes reach the server
    listen: Host
    port: Port  # of the gate
    control_port: Port  # of the SuperLink itself, on loopback
    skipped: list[Name] = []  # the clients that `init` made no node for
    nodes: list[Node] = []

    @model_validator(mode="after")
    def _check_unique(self) -> Self:
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:
                if name_key(node.client) == name_key(other.client):
                    raise ValueError(f"there are two nodes called {node.client}. Rename one.")
                if node.key.split()[1] == other.key.split()[1]:
                    raise ValueError(f"{other.client} and {node.client} need a key each.")
        return self

    @classmethod
    def parse(cls, values: object, origin: object) -> "Manifest":
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            key, problem = ".".join(map(str, first["loc"])), first["msg"]
            if key == "format-version":
                problem = "this release reads format 1. Upgrade fedgen"
            parts = [str(origin), key, problem.removeprefix("Value error, ").rstrip(".")]
            raise FedGenError(f"{': '.join(filter(None, parts))}.") from None

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def apply_to(self, settings: Settings) -> Settings:
        """Return settings that hold out the unseen nodes, and by default need half of all nodes."""
        data, federation = settings.data, settings.federation
        clients = {name_key(node.client): node.client for node in self.nodes}
        skipped = set(map(name_key, self.skipped))
        for name in [*data.test_clients, *data.skip_clients, *federation.clients]:
            if name_key(name) not in clients.keys() | skipped:
                advice = suggest(name, clients.values())
                raise FedGenError(f"The deployment has no node '{name}'. {advice}")
        expected = [clients.get(name_key(each), each) for each in federation.clients or clients]
        quorum = federation.quorum if "quorum" in federation.model_fields_set else QUORUM
        federation = federation.model_copy(update={"clients": expected, "quorum": quorum})
        unseen = [*data.test_clients, *(node.client for node in self.nodes if node.unseen)]
        data = data.model_copy(update={"test_clients": list(dict.fromkeys(unseen))})
        return settings.model_copy(update={"federation": federation, "data": data})


class ServerFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.manifest = self.path / MANIFEST
        self.config = self.path / "config.yaml"
        self.authority = self.path / "ca.crt"
        self.certificate = self.path / "server.pem"
        self.key = self.path / "server.key"
        self.script = self.path / "start.sh"
        self.state = self.path / "state"
        self.flower = self.state / "flower"
        self.runs = self.path / "runs"

    @classmethod
    def existing(cls, path: Path) -> "ServerFolder":
        """Open the server's folder, given it or the folder of all the parties."""
        for folder in (cls(path), cls(path / "server")):
            if folder.manifest.is_file():
                return folder
        raise FedGenError(
            f"{path} has no {MANIFEST}. Name the server's folder from 'fedgen deploy init'."
        )

    @classmethod
    def containing(cls, run: Path) -> "ServerFolder | None":
        """Return the server's folder that has `run` among its runs, if there is one."""
        folder = cls(run.parent.parent)
        return folder if folder.manifest.is_file() and run.parent == folder.runs else None

    def control(self) -> Control:
        self.require(self.authority)
        return Control(f"{LOOPBACK}:{self.read().control_port}", self.authority.read_bytes())

    def resume_options(self, run: Path) -> list[str]:
        return [] if run.parent == self.runs else ["--deployment", str(self.path)]

    def require(self, *files: Path) -> None:
        if missing := [file for file in files if not file.is_file()]:
            raise FedGenError(f"There is no {missing[0]}. Restore it from the deployment's folder.")

    def read(self) -> Manifest:
        try:
            values = tomllib.loads(self.manifest.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise FedGenError(f"Cannot read {self.manifest}: {error}.") from None
        return Manifest.parse(values, self.manifest)

    def write(self, manifest: Manifest) -> None:
        header = tomli_w.dumps(manifest.model_dump(exclude={"nodes"}))
        write_atomic(self.manifest, "".join([header, *map(_node_toml, manifest.nodes)]).encode())

    def add(self, node: Node) -> None:
        """Append a node to the manifest, so that the operator's comments stay."""
        write_atomic(self.manifest, self.manifest.read_bytes() + _node_toml(node).encode())

    def write_connection(self, manifest: Manifest) -> None:
        """Write Flower's connection config. It holds an absolute path, and the folder may move."""
        address = f"{LOOPBACK}:{manifest.control_port}"
        connection = {"address": address, "root-certificates": str(self.authority)}
        with wrap_write_errors(self.flower):
            self.flower.mkdir(mode=0o700, parents=True, exist_ok=True)
        config = {"superlink": {"default": CONNECTION, CONNECTION: connection}}
        write_atomic(self.flower / "config.toml", tomli_w.dumps(config).encode())


def _node_toml(node: Node) -> str:
    return f"\n[[nodes]]\n{tomli_w.dumps(node.model_dump())}"
