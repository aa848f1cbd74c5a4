"""Submit a run from the server's own machine. Unlike `flwr run`, this fails if the run does."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.deploy.server_folder import CONNECTION, ServerFolder
from fedgen_app.engines.flwr_cli import FINISHED, app_folder, flwr, write_run_config
from fedgen_app.engines.processes import is_listening
from fedgen_app.engines.superlink import quiet_environment
from fedgen_app.results.folder import wrap_write_errors
from fedgen_app.server.request import RunRequest


def submit(request: RunRequest, server: ServerFolder) -> None:
    manifest, environment = server.read(), quiet_environment(server.flower)
    if not is_listening(manifest.control_port):
        raise FedGenError(f"The server is not running here. Start it with {server.script}")

    def flwr_json(*arguments: str, cwd: Path | None = None) -> dict[str, Any]:
        reply = json.loads(flwr(environment, *arguments, "--format", "json", cwd=cwd, capture=True))
        if not reply.get("success"):
            raise FedGenError(f"'flwr {arguments[0]}' failed: {reply.get('error-message')}")
        return reply

    with wrap_write_errors(server.state):  # and not in /tmp, which a service does not share
        scratch = tempfile.TemporaryDirectory(dir=server.state, prefix="request-")
    with scratch as folder:
        run_config = str(write_run_config(request, Path(folder)))
        app = app_folder(Path(folder))
        run = str(flwr_json("run", ".", CONNECTION, "--run-config", run_config, cwd=app)["run-id"])
        try:
            with suppress(FedGenError):  # the run's status is more informative
                flwr(environment, "log", run, CONNECTION, "--stream")
        except KeyboardInterrupt:
            with suppress(FedGenError):
                flwr_json("stop", run, CONNECTION)
            raise
    try:
        status = flwr_json("ls", CONNECTION, "--run-id", run)["runs"][0]["status"]
    except FedGenError:
        raise ResumableError("The server stopped during the run. Start it again.") from None
    if status != FINISHED:
        kind = ResumableError if request.folder.config.exists() else FedGenError
        raise kind(f"Flower reports the run as '{status}'. Any cause is in the log above.")
