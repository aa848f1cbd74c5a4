"""A deployed run finishes by itself through faults, or its parties end with the fix."""

import os
import re
import shutil
import ssl
import subprocess
import time
from contextlib import ExitStack
from datetime import timedelta
from email.utils import formatdate

import httpx
import pytest

from fedgen_app.cli import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import load_settings
from fedgen_app.deploy import keys, server
from fedgen_app.deploy.scaffold import create
from fedgen_app.launcher import connection
from fedgen_app.launcher.worker import Workers
from fedgen_app.transport.flower_internals.tasks import Task
from tests.faults import Drill
from tests.support import PLAIN
from tests.tables import patients, write_sites

NAMESPACES = ["unshare", "--net", "--mount", "true"]
CAN_ISOLATE = shutil.which("ip") and not subprocess.run(NAMESPACES, capture_output=True).returncode


@pytest.mark.flower
@pytest.mark.skipif(not CAN_ISOLATE, reason="it needs root and iproute2")
def test_a_run_outlasts_a_cut_a_full_disk_and_a_reboot_of_the_server(tmp_path):
    data = write_sites(tmp_path / "sites", a=patients(), b=patients(seed=1))
    config = PLAIN | {"data": data, "strategy": "fedavg", "rounds": 12, "device": "cpu"}
    with ExitStack() as running:
        drill = Drill(tmp_path, config, running, restart_seconds=1)
        drill.start("run")
        drill.await_progress()
        drill.await_progress()
        with drill.cut("a"):
            time.sleep(1)
            status = drill.operate("status").stdout
        assert re.search(r"It has waited \d+ s for a(, b)? to (answer|come back)", status)
        assert "Run run is " in status
        drill.await_progress()
        with drill.full_disk("b"):
            drill.command.until("will resume by itself")
        drill.await_progress()
        assert not drill.is_finished
        drill.reboot()
        real, simulated = drill.finish()
        assert real == simulated

        assert drill.operate("remove", "B").returncode == 0
        drill.nodes["b"].await_log("The server refuses this site's key")
        assert drill.operate("status").stdout.splitlines()[2].split()[:2] == ["a", "online"]


def test_a_worker_keeps_its_state_within_a_run_and_none_for_the_next(tmp_path):
    remembered = []

    def carry_out(token):
        remembered.append(token)
        (tmp_path / token).write_text("".join(remembered))
        if token == "d":
            os._exit(1)

    workers = Workers(carry_out)
    for token, run in zip("abcde", [1, 1, 2, 2, 2], strict=True):
        workers.answer(Task(token, run))
    workers.retire()
    assert [(tmp_path / each).read_text() for each in "abcde"] == ["a", "ab", "c", "cd", "e"]


@pytest.fixture
def fleet_call(monkeypatch):
    """Return a function that makes a node's request, which the server answers as it is told."""
    monkeypatch.setattr(os, "_exit", lambda code: (_ for _ in ()).throw(SystemExit(code)))

    def call(name, outcome, **headers):
        def send():
            if isinstance(outcome, Exception):
                raise httpx.ConnectError(str(outcome)) from outcome
            return httpx.Response(outcome, headers=headers)

        return connection.carry_out(httpx.Request("POST", f"https://x/v1/fleet/{name}"), send)

    return call


def test_a_node_keeps_trying_after_errors_that_can_pass(fleet_call):
    with pytest.raises(httpx.ConnectError) as caught:
        fleet_call("pull-messages", ssl.SSLError("_ssl.c:989: The handshake operation timed out"))
    assert "ssl" not in str(caught.value).lower()  # on which Flower would give up
    for name, status in [("activate-node", 400), ("send-node-heartbeat", 500), ("get-fab", 500)]:
        assert fleet_call(name, status).status_code == 503
    assert fleet_call("get-run", 403).status_code == 403  # the run has ended


def expired():
    error = ssl.SSLCertVerificationError()
    error.verify_code, error.verify_message = 10, "certificate has expired"
    return error


@pytest.mark.parametrize(
    ("outcome", "behind", "fix"),
    [(401, 0, "fedgen deploy add"), (401, 60, "s ahead of the server's"), (expired(), 0, "renew")],
)
def test_a_fault_that_cannot_pass_ends_it_with_the_fix(fleet_call, capsys, outcome, behind, fix):
    with pytest.raises(SystemExit) as caught:
        fleet_call("pull-messages", outcome, date=formatdate(time.time() - behind, usegmt=True))
    assert caught.value.code == connection.CANNOT_HEAL != 0
    assert fix in capsys.readouterr().err


@pytest.fixture
def deployed(tmp_path):
    return create(tmp_path / "d", load_settings({"data": {"train": "any.csv"}}), clients=[*"ab"])


def test_removing_a_site_keeps_the_others_and_the_operators_comments(deployed):
    deployed.manifest.write_text(f"# ours\n{deployed.manifest.read_text()}# on b\n")
    app(["deploy", "remove", str(deployed.path), "A"], standalone_mode=False)
    assert [each.client for each in deployed.read().nodes] == ["b"]
    assert all(each in deployed.manifest.read_text() for each in ("# ours", "# on b"))
    with pytest.raises(FedGenError, match="no node 'a'"):
        app(["deploy", "remove", str(deployed.path), "a"], standalone_mode=False)


def shake_hands(deployed, trusted):
    """Raise unless a node that trusts this authority accepts the server's certificate."""
    theirs, pipes = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), (ssl.MemoryBIO(), ssl.MemoryBIO())
    theirs.load_cert_chain(deployed.certificate, deployed.key)
    ours = ssl.create_default_context(cadata=trusted)
    node = ours.wrap_bio(*pipes, server_hostname="127.0.0.1")
    for party in (node, theirs.wrap_bio(*pipes[::-1], server_side=True)):
        with pytest.raises(ssl.SSLWantReadError):
            party.do_handshake()
    node.do_handshake()


def test_renewed_certificates_serve_the_sites_as_they_are(deployed, tmp_path):
    before = deployed.certificate.read_text(), deployed.authority.read_text()
    app(["deploy", "renew", str(deployed.path)], standalone_mode=False)
    assert deployed.certificate.read_text() != before[0]
    assert deployed.key.stat().st_mode & 0o077 == 0
    for trusted in (before[1], (tmp_path / "d/nodes/a/ca.crt").read_text()):
        shake_hands(deployed, trusted)
    other = create(tmp_path / "e", load_settings({"data": {"train": "any.csv"}}), clients=["a"])
    command = ["deploy", "renew", str(other.path), "--authority", str(tmp_path / "d/authority")]
    with pytest.raises(FedGenError, match="another deployment"):
        app(command, standalone_mode=False)


def test_a_server_with_expired_certificates_says_how_to_renew_them(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as past:
        past.setattr(keys, "VALID_FOR", timedelta(hours=-1))
        old = create(tmp_path / "d", load_settings({"data": {"train": "any.csv"}}), clients=["a"])
    with pytest.raises(FedGenError, match=r"expired on .* fedgen deploy renew"):
        server.serve(old)
    assert app(["deploy", "status", str(old.path)], standalone_mode=False) == 1
    assert "Run 'fedgen deploy renew'" in capsys.readouterr().out
    app(["deploy", "renew", str(old.path)], standalone_mode=False)
    shake_hands(old, old.authority.read_text())
