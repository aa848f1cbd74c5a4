import os
import sys

from fedgen_app.engines.processes import supervised, wait_until

# As Flower's server does, it outlasts a request to stop, and carries on when its worker dies.
SERVER = """
import pathlib, signal, subprocess, sys
signal.signal(signal.SIGTERM, lambda *_: None)
worker = subprocess.Popen(["sleep", "60"])
print("ready", flush=True)
worker.wait()
pathlib.Path(sys.argv[1]).touch()
"""


def test_a_stopped_simulation_records_no_round_without_its_workers(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command, log = [sys.executable, "-c", SERVER, tmp_path / "round"], tmp_path / "output.log"
    with supervised(command, dict(os.environ), log, scratch) as process:
        assert not wait_until(lambda output: "ready" in output, process, log)
    assert list(tmp_path.iterdir()) == [log]
