"""Write a folder for each party. No data is copied, and only their owner can open the folders."""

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
from fedgen_app.deploy import templates
from fedgen_app.deploy.keys import make_certificates, make_node_key
from fedgen_app.deploy.packages import requirements
from fedgen_app.deploy.server_folder import LOOPBACK, Manifest, Node, ServerFolder
from fedgen_app.launcher.bundles import Bundle
from fedgen_app.node.approved_config import config_text
from fedgen_app.node.config import BUILT_IN
from fedgen_app.results.folder import file_name, wrap_write_errors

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
    """Write all the folders, and return the server's. `clients` default to the config's."""
    if settings.global_strategy == "erm":
        raise FedGenError("erm pools all sites' rows, so it cannot be deployed. Choose another.")
    is_unseen = _roles(settings, clients, unseen)
    keys = {name: make_node_key() for name in is_unseen}
    nodes = [{"client": name, "unseen": is_unseen[name], "key": keys[name][1]} for name in keys]
    values = {"host": host, "listen": _listening_address(host), "port": port, "nodes": nodes}
    values |= {"control-port": _port_after(port, 1), "skipped": settings.data.skip_clients}
    manifest = Manifest.parse(values, "Cannot deploy")
    hosts = list(dict.fromkeys([host, LOOPBACK]))
    (authority, authority_key), (certificate, key) = make_certificates(hosts)
    with _staged(out) as staging:
        _write(staging / "authority", {"ca.crt": authority, "ca.key": authority_key})
        server = ServerFolder(staging / "server")
        files = {
            server.authority.name: authority,
            server.certificate.name: certificate,
            server.key.name: key,
        }
        _write(server.path, files | templates.server_files(port), folders=["state", "runs"])
        _write_config(server, manifest, settings)
        server.write(manifest)
        for index, node in enumerate(manifest.nodes):
            _write_node(server, manifest, index, settings, keys[node.client][0])
    server = ServerFolder(out / "server")
    server.write_connection(manifest)
    return server


def add_node(server: ServerFolder, client: str, unseen: bool) -> Path:
    """Write and return a folder for one more node, and list its key in the manifest."""
    server.require(server.authority, server.config)
    manifest, (private_key, public_key) = server.read(), make_node_key()
    values = manifest.model_dump()
    values["nodes"].append({"client": client, "unseen": unseen, "key": public_key})
    manifest = Manifest.parse(values, f"Cannot add {client}")
    settings = load_settings(str(server.config))
    folder = _write_node(server, manifest, len(manifest.nodes) - 1, settings, private_key)
    server.add(manifest.nodes[-1])
    return folder


def node_folder(server: ServerFolder, node: Node) -> Path:
    # A client called `server` would clash with the server's folder and systemd unit.
    name = file_name(node.client)
    return server.path.with_name("nodes") / (f"{name}.node" if name == "server" else name)


def _roles(settings: Settings, clients: Sequence[str], unseen: Sequence[str]) -> dict[str, bool]:
    """Map each client's name to whether it is an unseen site."""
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
    is_unseen = {name: name_key(name) in map(name_key, [*unseen, *tests]) for name in names}
    if all(is_unseen.values()):
        raise FedGenError("Every client would be an unseen site. Leave one to train.")
    return is_unseen


def _listening_address(host: str) -> str:
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:
            return host
    return LOOPBACK if host == "localhost" else "::" if ":" in host else "0.0.0.0"


def _port_after(port: int, steps: int) -> int:
    """Return a later unprivileged port. Each party gets its own, so several may share a host."""
    return 1024 + (max(port, 1024) - 1024 + steps) % (65536 - 1024)


def _write_config(server: ServerFolder, manifest: Manifest, settings: Settings) -> None:
    values: dict[str, Any] = settings.model_dump()
    # The clients are left to the manifest, so that one that is added later is expected too.
    values["federation"]["quorum"] = manifest.apply_to(settings).federation.quorum
    fields = [(values, "strategy"), (values["model"], "name")]
    for section, key in fields + [(values[name], "base") for name in ADAPTING_STRATEGIES]:
        if plugins.is_import_path(section[key]):
            source, name = plugins.split(section[key])
            section[key] = f"{_copy_code(source, server.path)}:{name}"
    _write(server.path, {server.config.name: format_yaml(values)})


def _write_node(
    server: ServerFolder, manifest: Manifest, index: int, settings: Settings, private_key: str
) -> Path:
    node, data = manifest.nodes[index], settings.data
    folder, port = node_folder(server, node), _port_after(manifest.port, 2 + index)
    with _staged(folder) as staging:
        allowed = [model for model in (data.text.model, data.image.model) if model]
        code = []
        if plugins.is_import_path(settings.model.name):
            code.append(_copy_code(plugins.split(settings.model.name)[0], staging))
        source = f"{BUILT_IN}{data.dataset}" if data.dataset else "data"
        files = {
            "node.toml": templates.node_config(node.client, source, node.unseen, allowed, code),
            "node.key": private_key,
            "ca.crt": server.authority.read_text(),
            "requirements.txt": requirements(settings),
            **templates.node_files(folder.name, manifest.address, port),
        }
        _write(staging, files, folders=["data", "state"])
        Bundle.installed().approve(staging)
        _write(staging, {templates.APPROVED_CONFIG: config_text(data)})
    return folder


def _copy_code(source: str, party: Path) -> str:
    """Copy a user's file and any package of it into a party's folder; return its path there."""
    if not source.endswith(".py"):
        return source
    file = Path(source)
    root = plugins.import_root(file)
    top = root / file.relative_to(root).parts[0]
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
def _staged(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder, whose contents move into `folder` only if nothing fails."""
    folder = folder.expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FedGenError(f"{folder} is not empty. Name a new folder, so that no key is lost.")
    with wrap_write_errors(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as staging:
            yield Path(staging)
            folder.mkdir(exist_ok=True)
            folder.chmod(0o700)
            for each in Path(staging).iterdir():
                each.rename(folder / each.name)
