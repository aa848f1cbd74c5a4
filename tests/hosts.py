"""A deployment whose parties each have a network namespace, joined by a bridge. It needs root."""

import contextlib
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from fedgen_app.deploy.scaffold import node_folder
from fedgen_app.deploy.server_folder import ServerFolder
from fedgen_app.engines.processes import request_stop, supervised
from fedgen_app.engines.superlink import quiet_environment

SERVER_ADDRESS = "10.77.0.1"
SECONDS_TO_RESTART = 10  # as in the systemd units
DISK = "size=200m"
CLEAN = Path(sys.prefix) / "node"  # from `make node-setup`


class Host:
    def __init__(
        self, folder: Path, running: contextlib.ExitStack, disks: Sequence[str] = ()
    ) -> None:
        """Each of `disks` is a subfolder that becomes a small file system of its own."""
        self.folder, self.log = folder, folder / "output.log"
        self.environment = quiet_environment(folder / "state" / "flower")
        # The namespace lasts as long as this does, which ends with our end of its input.
        holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        running.enter_context(holder).stdout.readline()
        self.namespace, self._running = holder.pid, running
        self.ip("link set lo up")
        self.disks = [folder / each for each in disks]
        for each in self.disks:
            subprocess.run(
                self.inside("mount", "-t", "tmpfs", "-o", DISK, "none", each), check=True
            )

    def inside(self, *command: object) -> list[str]:
        shared = ["--net", "--mount", f"--wd={Path.cwd()}"]
        return ["nsenter", "--target", str(self.namespace), *shared, *map(str, command)]

    def path(self, file: Path) -> Path:
        """Return the path by which this process finds one of the host's files."""
        return Path(f"/proc/{self.namespace}/root{file}")

    def ip(self, *commands: str) -> None:
        for command in commands:
            subprocess.run(self.inside("ip", *command.split()), check=True)

    def start(self, restart_seconds: float) -> None:
        """And start again whenever it ends, as its unit would have it."""
        over = threading.Event()

        def keep_up() -> None:
            while not over.is_set():
                command = self.inside(self.folder / "start.sh")
                with supervised(command, self.environment, self.log) as self.supervisor:
                    while self.supervisor.poll() is None and not over.wait(0.2):
                        pass
                    request_stop(self.supervisor)
                over.wait(restart_seconds)

        thread = threading.Thread(target=keep_up)
        thread.start()
        self._running.callback(thread.join)
        self._running.callback(over.set)

    def processes(self, named: str = "") -> list[psutil.Process]:
        found = []
        for process in psutil.Process(self.supervisor.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [process] * (named in " ".join(process.cmdline()[:4]))
        return found

    def signal(self, number: int) -> None:
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                os.kill(process.pid, number)

    def await_log(self, words: str, times: int = 1) -> None:
        deadline = time.monotonic() + 180
        while not (self.log.exists() and self.log.read_text().count(words) >= times):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.log} lacks '{words}'")
            time.sleep(0.2)

    def traffic(self) -> tuple[int, int]:
        """Bytes received and sent on its link, with every header."""
        lines = Path(f"/proc/{self.namespace}/net/dev").read_text().splitlines()
        [counts] = [line.split(":")[1].split() for line in lines if "wire:" in line]
        return int(counts[0]), int(counts[8])


@contextlib.contextmanager
def hosts(
    deployed: ServerFolder, own_disks: bool = False, restart_seconds: float = SECONDS_TO_RESTART
) -> Iterator[tuple[Host, dict[str, Host]]]:
    """The server and the nodes, all connected."""
    with contextlib.ExitStack() as running:
        server, nodes = Host(deployed.path, running, ["state", "runs"] * own_disks), {}
        server.ip(
            "link add hub type bridge", f"addr add {SERVER_ADDRESS}/24 dev hub", "link set hub up"
        )
        server.start(restart_seconds)
        server.await_log("Nodes may connect")
        for number, listed in enumerate(deployed.read().nodes, 2):
            node = nodes[listed.client] = Host(
                node_folder(deployed, listed), running, ["state"] * own_disks
            )
            server.ip(
                f"link add port{number} type veth peer name wire netns {node.namespace}",
                f"link set port{number} master hub up",
            )
            node.ip(f"addr add 10.77.0.{number}/24 dev wire", "link set wire up")
            if (CLEAN / ".ready").exists() and not (node.folder / ".venv").exists():
                (node.folder / ".venv").symlink_to(CLEAN)
            node.start(restart_seconds)
        for node in nodes.values():
            node.await_log("SuperNode ID")
        yield server, nodes


class Command:
    """One of the operator's, on the server."""

    def __init__(self, server: Host, *command: object) -> None:
        self.process = subprocess.Popen(
            server.inside(*command),
            env=server.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        server._running.callback(self.process.kill)
        self._lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for line in self.process.stdout:
            print("   ", line, end="", file=sys.stderr)
            self._lines.put(line)
        self._lines.put(None)

    def __iter__(self) -> Iterator[str]:
        return iter(lambda: self._lines.get(timeout=600), None)

    def until(self, *words: str) -> str:
        for line in self:
            if any(each in line for each in words):
                return line
        raise RuntimeError(f"The command ended without saying any of {words}")

    def finish(self) -> int:
        return self.process.wait(3600)
