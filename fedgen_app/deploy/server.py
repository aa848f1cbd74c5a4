"""Serve a deployment: run a SuperLink on loopback, keep its keys and runs, and open the gate."""

import os
import shlex
import shutil
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx
import uvicorn

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import print_lines
from fedgen_app.deploy import gate
from fedgen_app.deploy.keys import expiry_of, public_key_pem
from fedgen_app.deploy.pending import PendingRun
from fedgen_app.deploy.server_folder import LOOPBACK, READY, Manifest, ServerFolder
from fedgen_app.deploy.submit import adopt
from fedgen_app.engines.processes import Process, is_listening, supervised
from fedgen_app.engines.superlink import quiet_environment
from fedgen_app.launcher.same_user import require_socket_list
from fedgen_app.transport.flower_internals.control import Control
from fedgen_app.transport.registry import KEY_NAME_PREFIX

POLL_SECONDS, SECONDS_TO_BEGIN = 1, 30


def serve(server: ServerFolder) -> None:
    """Serve until interrupted, or until the SuperLink exits. New certificates restart it."""
    require_socket_list()
    adopters: dict[Path, threading.Thread] = {}
    while True:
        with _serving(server) as (control, superlink):
            certificate, listed, started = server.certificate.read_bytes(), b"", time.monotonic()
            while server.certificate.read_bytes() == certificate:
                listed = _follow_manifest(server, control, listed)
                _adopt_runs(server, adopters, is_starting=time.monotonic() - started < POLL_SECONDS)
                _sleep_while_alive(superlink)
        print_lines("Restarting with the new certificates.")


@contextmanager
def _serving(server: ServerFolder) -> Iterator[tuple[Control, Process]]:
    manifest = server.read()
    server.require(server.authority, server.certificate, server.key)
    if (expiry := expiry_of(server.certificate, server.authority)) < datetime.now(UTC):
        raise FedGenError(
            f"The certificates expired on {expiry:%Y-%m-%d}. If this machine's clock is right, "
            f"run: {shlex.join(['fedgen', 'deploy', 'renew', str(server.path)])}"
        )
    _listen(LOOPBACK, manifest.control_port, server).close()
    server.write_connection(manifest)
    with (
        _listen(manifest.listen, manifest.port, server) as public,
        supervised(_command(server, manifest), quiet_environment(server.flower)) as superlink,
    ):
        for request in server.state.glob("request-*"):  # of commands that were killed
            shutil.rmtree(request, ignore_errors=True)
        while not is_listening(manifest.control_port):
            _sleep_while_alive(superlink, 0.1)
        _sync_keys(control := server.control(), manifest)
        # The gate opens last, since a node whose key is refused gives up.
        with _serve_gate(server, f"{LOOPBACK}:{manifest.control_port}", public):
            print_lines(f"{READY} to {manifest.address}.")
            yield control, superlink


def _command(server: ServerFolder, manifest: Manifest) -> list[object]:
    # Without a database, which would take most of a round. The folder has the keys and the runs.
    options = {
        "--host": LOOPBACK,
        "--port": manifest.control_port,
        "--ssl-ca-certfile": server.authority,
        "--ssl-certfile": server.certificate,
        "--ssl-keyfile": server.key,
    }
    flags = ["--enable-supernode-auth", "--disable-runtime-dependency-installation"]
    return [
        sys.executable,
        "-P",
        "-m",
        "fedgen_app.launcher.superlink",
        *flags,
        *(part for pair in options.items() for part in pair),
    ]


def _listen(host: str, port: int, server: ServerFolder) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise FedGenError(
            f"Cannot listen on {host} port {port}: {os.strerror(error.errno or 0)}. If the server "
            f"is not running already, change that in {server.manifest}."
        ) from None
    # Connections inherit this. Without it a small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _sleep_while_alive(superlink: Process, seconds: float = POLL_SECONDS) -> None:
    time.sleep(seconds)
    if superlink.poll() is not None:
        raise FedGenError("Flower's SuperLink has ended. The cause is in the log above.")


def _sync_keys(registry: Control, manifest: Manifest) -> None:
    """Register the manifest's keys with the SuperLink, and unregister all others."""
    wanted = {(public_key_pem(node.key), KEY_NAME_PREFIX + node.client) for node in manifest.nodes}
    try:
        known = {(each.key, each.name): each.node_id for each in registry.nodes()}
        for key, name in known.keys() - wanted:
            registry.unregister(known[key, name])
            print_lines(
                f"Revoked the key of {name.removeprefix(KEY_NAME_PREFIX) or 'an unlisted node'}."
            )
    except httpx.HTTPError as error:
        raise FedGenError(f"Cannot update the SuperLink's keys: {error}") from None
    for key, name in sorted(wanted - known.keys(), key=lambda each: each[1]):
        client = name.removeprefix(KEY_NAME_PREFIX)
        try:
            registry.register(key, name)
            print_lines(f"Registered the key of {client}.")
        except httpx.HTTPError:  # the other sites can still connect
            print_lines(f"The SuperLink refuses {client}'s key. Restart to list it again.")


def _follow_manifest(server: ServerFolder, control: Control, seen: bytes) -> bytes:
    """Apply the manifest if it differs from the one last `seen`, and return that."""
    with suppress(OSError):  # an editor may replace the file in two steps
        if (text := server.manifest.read_bytes()) != seen:
            seen = text
            try:
                _sync_keys(control, server.read())
            except FedGenError as error:  # a typo must not end the runs under way
                print_lines(f"Keeping the keys as they were. {error}")
    return seen


def _adopt_runs(
    server: ServerFolder, adopters: dict[Path, threading.Thread], is_starting: bool
) -> None:
    for each in PendingRun.listed(server):
        if not (each.file in adopters and adopters[each.file].is_alive()):
            # A command that has just gone may have submitted a run that is yet to begin.
            delay = 0 if is_starting else SECONDS_TO_BEGIN
            adopters[each.file] = threading.Thread(
                target=adopt, args=[each, server, delay], daemon=True
            )
            adopters[each.file].start()


@contextmanager
def _serve_gate(server: ServerFolder, control: str, public: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(
        gate.create_app(gate.upstream_client(control, server.authority)),
        ssl_certfile=server.certificate,
        ssl_keyfile=server.key,
        log_level="warning",
        timeout_keep_alive=30,  # longer than nodes keep a connection, so that none is cut in use
        timeout_graceful_shutdown=1,
        ws="none",
    )
    web = uvicorn.Server(config)
    thread = threading.Thread(target=web.run, args=([public.dup()],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        web.should_exit = True
        thread.join()
