"""Test the folders that `fedgen deploy init` and `add` write."""

import re
import shutil
import ssl
import subprocess
import sys
import tomllib

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from flwr.app import Context, RecordDict

from fedgen_app.cli import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import load_settings
from fedgen_app.config.yaml_text import format_yaml
from fedgen_app.deploy.keys import make_node_key
from fedgen_app.deploy.packages import requirements
from fedgen_app.deploy.scaffold import node_folder
from fedgen_app.deploy.server_folder import ServerFolder
from fedgen_app.node.config import NodeConfig
from fedgen_app.node.consent import Consent
from tests.support import PROJECT


@pytest.fixture
def deploy(clinics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.yaml").write_text(format_yaml({"data": clinics.base["data"]}))

    def command(*arguments):
        app(["deploy", *map(str, arguments)], standalone_mode=False)
        return ServerFolder(tmp_path / "deployment" / "server")

    return command


def context_of(folder):
    return Context(0, 0, tomllib.loads((folder / "node.toml").read_text()), RecordDict(), {})


def test_each_party_gets_its_own_secrets_and_nobody_elses(deploy, tmp_path):
    server = deploy("init", "my.yaml", "--host", "hub.example.org")
    files = [each for each in (tmp_path / "deployment").rglob("*") if each.is_file()]
    secrets = [each for each in files if "PRIVATE KEY" in each.read_text()]
    owners = sorted(each.parent.name for each in secrets)
    assert owners == ["a", "authority", "b", "c", "server", "u"]
    assert len({each.read_text() for each in secrets}) == 6
    for file in secrets:
        assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert not [each for each in files if each.suffix == ".csv"]
    for node in server.read().nodes:
        folder = node_folder(server, node)
        key = serialization.load_ssh_private_key((folder / "node.key").read_bytes(), None)
        public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        assert public.decode() == node.key
        node_config = NodeConfig.of(context_of(folder))
        assert (node_config.client, node_config.unseen) == (node.client, node.client == "u")
        assert Consent.of(context_of(folder)).home == node_config.state
        assert "--superlink 'hub.example.org:9092'" in (folder / "start.sh").read_text()


@pytest.mark.parametrize(
    ("host", "listen", "address"),
    [
        ("hub.example.org", "0.0.0.0", "hub.example.org:9092"),
        ("192.0.2.7", "0.0.0.0", "192.0.2.7:9092"),
        ("2001:db8::7", "::", "[2001:db8::7]:9092"),
        ("127.0.0.1", "127.0.0.1", "127.0.0.1:9092"),
        ("localhost", "127.0.0.1", "localhost:9092"),
    ],
)
def test_the_certificate_holds_for_the_host_and_for_no_other(deploy, host, listen, address):
    server = deploy("init", "my.yaml", "--host", host)
    assert (server.read().listen, server.read().address) == (listen, address)

    def handshake(name):
        own = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        own.load_cert_chain(server.certificate, server.key)
        theirs = ssl.create_default_context(cafile=server.authority)
        theirs.verify_flags |= ssl.VERIFY_X509_STRICT
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        node, link = theirs.wrap_bio(down, up, server_hostname=name), own.wrap_bio(up, down, True)
        for side in (node, link):
            with pytest.raises(ssl.SSLWantReadError):
                side.do_handshake()
        node.do_handshake()

    handshake(host)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake("other.example.org")


def test_the_servers_config_is_the_users_with_a_quorum(deploy):
    server = deploy("init", "my.yaml")
    stored, own = load_settings(str(server.config)), load_settings("my.yaml")
    assert stored == load_settings("my.yaml", {"federation.quorum": 0.5})
    for settings in (stored, own):
        applied = server.read().apply_to(settings)
        assert (applied.federation.clients, applied.federation.quorum) == ([*"abcu"], 0.5)
    chosen = load_settings("my.yaml", {"federation": {"quorum": 0, "clients": ["A"]}})
    federation = server.read().apply_to(chosen).federation
    assert (federation.clients, federation.quorum) == (["a"], 0)
    with pytest.raises(FedGenError, match=r"no node 'uu'\. Did you mean 'u'"):
        server.read().apply_to(load_settings("my.yaml", {"data.test-clients": ["uu"]}))


@pytest.mark.parametrize(
    "arguments",
    [
        ["--unseen", "B"],
        ["--set", "data.test=sites/b.*", "--client", "a", "--client", "b", "--unseen", "u"],
        ["--set", "data.test=gone/b.csv", "--client", "a", "--client", "b", "--unseen", "u"],
    ],
)
def test_a_site_that_is_held_out_stays_so(deploy, arguments):
    nodes = deploy("init", "my.yaml", *arguments).read().nodes
    assert [node.client for node in nodes if node.unseen] == ["b", "u"]


def test_a_misspelt_site_to_skip_is_refused_and_one_without_a_node_is_not(deploy):
    server = deploy("init", "my.yaml", "--set", "data.skip-clients=c")
    assert server.read().apply_to(load_settings(str(server.config))).federation.clients == [*"abu"]
    with pytest.raises(FedGenError, match="no node 'bb'"):
        deploy("run", "deployment", "--set", "data.skip-clients=[c, bb]")


def test_a_servers_folder_is_not_taken_for_a_runs(deploy):
    with pytest.raises(FedGenError, match="is a server's folder"):
        app(["resume", str(deploy("init", "my.yaml").path)], standalone_mode=False)


def test_names_stay_text(deploy, tmp_path):
    names = ["$(touch x) 'q\"", "../../up", "St. Ëlise\n[Service]", "server", "100%i"]
    clients = [f"--client={each}" for each in names]
    server = deploy("init", "my.yaml", "--set", "data.test-clients=[]", *clients)
    assert [node.client for node in server.read().nodes] == names
    for node in server.read().nodes:
        folder = node_folder(server, node)
        assert folder.parent.name == "nodes"
        assert NodeConfig.of(context_of(folder)).client == node.client
        assert re.fullmatch(r"[a-z0-9.-]+", folder.name)
        assert folder.name != "server"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units(deploy, tmp_path):
    server = deploy("init", "my.yaml")
    for folder in (server.path, tmp_path / "deployment/nodes/a"):
        [unit] = folder.glob("*.service")
        assert {"Restart=always", "StartLimitIntervalSec=0"} < {*unit.read_text().splitlines()}
        unit.write_text(unit.read_text().replace("/opt/fedgen", str(folder.parent)))
        unit.chmod(0o644)
        result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
        assert result.returncode == 0
        assert unit.name not in result.stderr


def test_a_nodes_unit_lets_it_keep_what_it_downloads(deploy, tmp_path):
    deploy("init", "my.yaml")
    [unit] = (tmp_path / "deployment/nodes/a").glob("*.service")
    [writable] = re.findall("^ReadWritePaths=(.*)", unit.read_text(), re.MULTILINE)
    assert f"\nEnvironment=XDG_CACHE_HOME={writable}/" in unit.read_text()


def test_a_users_code_goes_with_those_who_need_it(deploy, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "pkg").mkdir()
    for name in ("pkg/__init__.py", "pkg/nets.py", "pkg/parts.py", "pkg/rows.csv", "plan.py"):
        (tmp_path / name).touch()
    server = deploy("init", "my.yaml", "--set=model=pkg.nets:Net", "--set=strategy=plan.py:Mine")
    deploy("add", "deployment", "d")
    node = tmp_path / "deployment/nodes/d"
    copied = sorted(each.name for each in (node / "code").rglob("*.*"))
    assert copied == ["__init__.py", "nets.py", "parts.py"]
    settings = load_settings(str(server.config))
    assert settings.strategy == f"{server.path}/code/plan.py:Mine"
    monkeypatch.chdir(node)
    config = NodeConfig.of(context_of(node)).model_copy(update={"release_updates": True})
    with pytest.raises(FedGenError, match="its node does not allow"):
        config.confine(settings)
    [entry] = re.findall(r'model is "(.+)"\. Read it', (node / "node.toml").read_text())
    confined = config.model_copy(update={"allow": entry}).confine(settings)
    assert confined.model.name == f"{node}/code/pkg/nets.py:Net"


def test_adding_a_site_keeps_the_operators_edits(deploy):
    server = deploy("init", "my.yaml")
    before = "# mine\n" + server.manifest.read_text()
    server.manifest.write_text(before)
    deploy("add", "deployment", "Far Away", "--unseen")
    assert server.manifest.read_text().startswith(before)
    settings = server.read().apply_to(load_settings(str(server.config)))
    assert settings.federation.clients[-1] == "Far Away"
    assert settings.data.test_clients == ["u", "Far Away"]
    with pytest.raises(FedGenError, match="two nodes called A"):
        deploy("add", "deployment", "A")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--host", "https://hub"], "host: give a host name or an IP address"),
        (["--host", "hub:9092"], "with no port"),
        (["--host", "hub'; rm"], "give a host name"),
        (["--host", "a..b"], "give a host name"),
        (["--host", "10.0.0.256"], "give a host name"),
        (["--host", "0.0.0.0"], "that the sites will connect to"),
        (["--unseen", "bb"], "there is no 'bb'. Did you mean 'b'"),
        (["--out", "sites"], "sites is not empty"),
        (["--set", "data.train=gone/*.csv"], "No file matches.*--client NAME"),
        (["--set", "data.partition.clients=3"], "makes its clients up"),
        (["--set", "model=gone.py:Net"], "There is no file"),
        (["--client", "u"], "Every client would be an unseen site"),
        (["--client", "a", "--client", "A"], "two nodes called A"),
        (["--client", "a"], "no node 'u'"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(deploy, tmp_path, arguments, message):
    before = set(tmp_path.rglob("*"))
    with pytest.raises(FedGenError, match=message):
        deploy("init", "my.yaml", *arguments)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format-version = 1", "format-version = 2", "Upgrade fedgen"),
        ("port = 9092", "port = ", "Cannot read"),
        ('key = "ecdsa', 'key = "x', r"nodes\.0\.key: give the line in a \.pub file"),
    ],
)
def test_a_damaged_manifest_is_refused(deploy, old, new, message):
    server = deploy("init", "my.yaml")
    server.manifest.write_text(server.manifest.read_text().replace(old, new))
    with pytest.raises(FedGenError, match=message):
        deploy("serve", "deployment")


def test_a_manifest_of_format_1_opens(tmp_path):
    (tmp_path / "deployment.toml").write_text(
        'format-version = 1\nhost = "hub"\nlisten = "0.0.0.0"\nport = 1\ncontrol-port = 2\n'
        f'skipped = ["c"]\n[[nodes]]\nclient = "a"\nunseen = true\nkey = "{make_node_key()[1]}"\n'
    )
    manifest = ServerFolder.existing(tmp_path).read()
    assert (manifest.address, manifest.control_port, manifest.nodes[0].unseen) == ("hub:1", 2, True)


def test_a_trial_without_a_sites_files_says_where_they_go(deploy):
    deploy("init", "my.yaml", "--client", "elsewhere", "--unseen", "u")
    with pytest.raises(FedGenError, match=r"To try elsewhere, put its files in .*elsewhere/data"):
        deploy("try", "deployment")


def test_a_node_lists_only_what_its_data_needs(clinics):
    def listed(settings):
        return {line.partition("==")[0] for line in requirements(settings).split()}

    plain = listed(clinics.request().settings)
    assert not plain & {"fedgen", "ray", "pandas", "matplotlib", "seglearn", "transformers"}
    assert listed(load_settings()) - plain == {"seglearn"}
    text = clinics.request({"data.text.model": "some/encoder"}).settings
    assert listed(text) - plain == {"sentence-transformers"}
    assert plain < set(re.findall(r"[\w-]+", (PROJECT / "pyproject.toml").read_text()))
