"""Writing a folder for each party. No data is copied, and only their owner can open the folders."""

import ipaddress
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from fedgen_app.common import plugins
from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.normalize import name_key
from fedgen_app.config.names import ADAPTING_STRATEGIES
from fedgen_app.config.settings import Settings
from fedgen_app.config.sources import load_settings
from fedgen_app.config.yaml_text import format_yaml
from fedgen_app.datasets.files.locate import name_sites
from fedgen_app.datasets.sites import Sites
from fedgen_app.deploy import texts
from fedgen_app.deploy.keys import make_certificates, make_node_key
from fedgen_app.deploy.packages import requirements
from fedgen_app.deploy.server_folder import LOOPBACK, Manifest, Node, ServerFolder
from fedgen_app.node.config import BUILT_IN
from fedgen_app.results.folder import file_name, writing

DEFAULT_PORT = 9092
CODE = "code"


def create(
    out: Path,
    settings: Settings,
    host: str = LOOPBACK,
    port: int = DEFAULT_PORT,
    clients: Sequence[str] = (),
    unseen: Sequence[str] = (),
) -> ServerFolder:
    """Without `clients`, the config's files say who they are."""
    if settings.global_strategy == "erm":
        raise FedGenError("erm pools all sites' rows, so it cannot be deployed. Choose another.")
    roles = _roles(settings, clients, unseen)
    keys = {name: make_node_key() for name in roles}
    nodes = [{"client": name, "unseen": roles[name], "key": keys[name][1]} for name in roles]
    addresses: dict[str, Any] = {"host": host, "listen": _listening_address(host), "port": port}
    values = addresses | {"control-port": _port_after(port, 1), "nodes": nodes}
    values["skipped"] = settings.data.skip_clients
    manifest = Manifest.checked(values, "Cannot deploy")
    certificates = make_certificates(list(dict.fromkeys([host, LOOPBACK])))
    with _appearing_whole(out) as draft:
        _write(
            draft / "authority",
            {"ca.crt": certificates.authority, "ca.key": certificates.authority_key},
        )
        server = ServerFolder(draft / "server")
        files = {
            server.authority.name: certificates.authority,
            server.certificate.name: certificates.server,
            server.key.name: certificates.server_key,
            "start.sh": texts.server_script(),
            texts.unit_name("server"): texts.unit("server", "state", "runs"),
            "README.txt": texts.server_notes(port),
        }
        _write(server.path, files, folders=["state", "runs"])
        _write_config(server, manifest, settings)
        server.write(manifest)
        for place, node in enumerate(manifest.nodes):
            _write_node(server, manifest, place, settings, keys[node.client][0])
    server = ServerFolder(out / "server")
    server.write_connection(manifest)
    return server


def add_node(server: ServerFolder, client: str, unseen: bool) -> Path:
    server.require(server.authority, server.config)
    manifest, (secret, public) = server.read(), make_node_key()
    values = manifest.model_dump()
    values["nodes"].append({"client": client, "unseen": unseen, "key": public})
    manifest = Manifest.checked(values, f"Cannot add {client}")
    settings = load_settings(str(server.config))
    folder = _write_node(server, manifest, len(manifest.nodes) - 1, settings, secret)
    server.add(manifest.nodes[-1])
    return folder


def node_folder(server: ServerFolder, node: Node) -> Path:
    # All the parties share a parent on a host, and the units a folder.
    name = file_name(node.client)
    return server.path.with_name("nodes") / (f"{name}.node" if name == "server" else name)


def _roles(settings: Settings, clients: Sequence[str], unseen: Sequence[str]) -> dict[str, bool]:
    """Whether each client is an unseen site."""
    data, fix = settings.data, "Or name the real sites with --client NAME and --unseen NAME."
    found: dict[str, bool] = {}
    try:
        if data.partition.clients:
            raise FedGenError("data.partition makes its clients up.")
        with closing(Sites(data, settings.seed)) as sites:
            found = {name: sites.is_held_out(name) for name in sites.names}
    except FedGenError as error:
        if not clients:
            raise FedGenError(f"{error} {fix}") from None
    names = [*clients] or [*found]
    if added := [name for name in unseen if name_key(name) not in map(name_key, names)]:
        if not clients:
            raise FedGenError(f"--unseen: there is no '{added[0]}'. {suggest(added[0], names)}")
        names += added
    tests = [*data.test_clients, *filter(found.get, found), *name_sites(data.test)]
    roles = {name: name_key(name) in map(name_key, [*unseen, *tests]) for name in names}
    if all(roles.values()):
        raise FedGenError("Every client would be an unseen site. Leave one to train.")
    return roles


def _listening_address(host: str) -> str:
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:
            return host
    return LOOPBACK if host == "localhost" else "::" if ":" in host else "0.0.0.0"


def _port_after(port: int, steps: int) -> int:
    """Each party gets a port of its own, so that several may share a host."""
    return 1024 + (max(port, 1024) - 1024 + steps) % (65536 - 1024)


def _write_config(server: ServerFolder, manifest: Manifest, settings: Settings) -> None:
    values: dict[str, Any] = settings.model_dump()
    # The clients are left to the manifest, so that one that is added later is expected too.
    values["federation"]["quorum"] = manifest.applied_to(settings).federation.quorum
    places = [(values, "strategy"), (values["model"], "name")]
    for section, key in places + [(values[name], "base") for name in ADAPTING_STRATEGIES]:
        if plugins.is_import_path(section[key]):
            source, name = plugins.split(section[key])
            section[key] = f"{_copy_code(source, server.path)}:{name}"
    _write(server.path, {server.config.name: format_yaml(values)})


def _write_node(
    server: ServerFolder, manifest: Manifest, place: int, settings: Settings, secret: str
) -> Path:
    node, data = manifest.nodes[place], settings.data
    folder = node_folder(server, node)
    with _appearing_whole(folder) as draft:
        allowed = [model for model in (data.text.model, data.image.model) if model]
        if plugins.is_import_path(settings.model.name):
            allowed.append(_copy_code(plugins.split(settings.model.name)[0], draft))
        source = f"{BUILT_IN}{data.dataset}" if data.dataset else "data"
        files = {
            "node.toml": texts.node_config(node.client, source, node.unseen, allowed),
            "node.key": secret,
            "ca.crt": server.authority.read_text(),
            "requirements.txt": requirements(settings),
            "start.sh": texts.node_script(manifest.address, _port_after(manifest.port, 2 + place)),
            texts.unit_name(folder.name): texts.unit(folder.name, "state"),
            "README.txt": texts.node_notes(folder.name, manifest.address),
        }
        _write(draft, files, folders=["data", "state"])
    return folder


def _copy_code(source: str, party: Path) -> str:
    """A user's file goes into the party's folder, with its package if it has one."""
    if not source.endswith(".py"):
        return source
    file = Path(source)
    root = plugins.import_root(file)
    top = root / file.relative_to(root).parts[0]
    (party / CODE).mkdir(exist_ok=True)
    for each in [top] if top == file else top.rglob("*.py"):
        copy = party / CODE / each.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(each, copy)
    return (CODE / file.relative_to(root)).as_posix()


def _write(folder: Path, files: Mapping[str, str], folders: Sequence[str] = ()) -> None:
    for each in (folder, *(folder / name for name in folders)):
        each.mkdir(mode=0o700, exist_ok=True)
    for name, text in files.items():
        (folder / name).touch(mode=0o700 if name.endswith(".sh") else 0o600)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def _appearing_whole(folder: Path) -> Iterator[Path]:
    folder = folder.expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FedGenError(f"{folder} is not empty. Name a new folder, so that no key is lost.")
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as draft:
            yield Path(draft)
            folder.mkdir(exist_ok=True)
            folder.chmod(0o700)
            for each in Path(draft).iterdir():
                each.rename(folder / each.name)
