"""A fault drill: FedGen then LGFL on the pumps example, with each party in a network namespace.

A node is killed in the middle of a round, another is cut off and let back, and the server is
restarted, once in each phase. It runs with a quorum of half, and then of all.
"""

import contextlib
import json
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from hosts import SERVER_ADDRESS, Command, Host, hosts
from runs import PLAIN, print_table

import fedgen_app
from fedgen_app.config.sources import load_settings
from fedgen_app.deploy.scaffold import create
from fedgen_app.results.saved_model import SavedModel

PUMPS = Path(__file__).parents[1] / "examples" / "pumps"
CONFIG = PLAIN | {
    "data": {"train": f"{PUMPS}/sites/*.csv", "test": f"{PUMPS}/west.csv", "label": "outcome"},
    "data.sites.east.factors.pressure": 0.06895,  # from psi
    "strategy": "lgfl",
    "rounds": 16,
    "personal": {"rounds": 3, "epochs": 3, "learning-rate": 0.01},
    "lgfl": {"min-rows": 5, "patience": None, "election": "random"},
    "privacy.secure-aggregation": True,  # for the simulation
}
SECONDS_CUT_OFF = 15  # more, once the server has missed the node


def await_work(node: Host) -> None:
    """Wait until its executor has forked for a message."""
    while len(node.processes("launcher.executor")) < 2:
        time.sleep(0.01)


def hashes(files: list[Path]) -> dict[str, str]:
    return {file.stem: SavedModel.read(file).sha256 for file in files}


def drill(work: Path, quorum: float) -> list[object]:
    settings = load_settings(CONFIG, {"federation.quorum": quorum})
    deployed = create(work / "deployment", settings, host=SERVER_ADDRESS)
    for file in [*PUMPS.glob("sites/*.csv"), PUMPS / "west.csv"]:
        shutil.copy(file, work / "deployment" / "nodes" / file.stem / "data")
    out, missed, exits = deployed.runs / "drill", [], []

    with hosts(deployed) as (server, nodes):

        def await_missed(name: str) -> None:
            since = time.monotonic()
            run.until(f"Left out {name}", f"for {name} to come back")
            missed.append(f"{time.monotonic() - since:.0f} s")

        def restart_server(how: int) -> Command:
            await_work(nodes["south"])
            server.signal(how)
            exits.append(run.finish())
            server.await_log("Nodes may connect", times=len(exits) + 1)
            return Command(server, "fedgen", "resume", out)

        started = time.monotonic()
        run = Command(server, "fedgen", "deploy", "run", deployed.path, "--out", out)
        run.until("Round  2/")
        await_work(nodes["east"])
        nodes["east"].signal(signal.SIGKILL)
        await_missed("east")

        run.until("Round  7/")
        await_work(nodes["north"])
        nodes["north"].ip("link set wire down")
        await_missed("north")
        time.sleep(SECONDS_CUT_OFF)
        nodes["north"].ip("link set wire up")

        run.until("Round 14/")
        run = restart_server(signal.SIGKILL)
        run.until("Personal round 1/")
        run = restart_server(signal.SIGTERM)
        exits.append(run.finish())
        minutes = (time.monotonic() - started) / 60

    records = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    absences = [(record["round"], name) for record in records for name in record["left_out"]]
    without = {name: [at for at, who in absences if who == name] for name in nodes}
    with contextlib.redirect_stdout(sys.stderr):
        simulated = fedgen_app.run(CONFIG, out=work / "simulated")
    summary = json.loads((out / "summary.json").read_text())
    kept = hashes(
        [out / "model.safetensors", *work.glob("deployment/nodes/*/state/*/personal/*.s*")]
    )
    wanted = hashes(
        [simulated.folder / "model.safetensors", *simulated.folder.glob("personal/*.s*")]
    )
    return [
        quorum,
        " and ".join(missed),
        "; ".join(f"{name} {rounds}" for name, rounds in without.items() if rounds) or "none",
        ", ".join(map(str, exits)),
        f"{summary['rounds_completed']}, {len(kept) - 1}",
        f"{summary['test_auc']:.3f} ({simulated.summary['test_auc']:.3f})",
        "yes" if kept == wanted else "no",
        f"{minutes:.1f}",
    ]


if __name__ == "__main__":
    rows = []
    for quorum in map(float, sys.argv[1:] or [0.5, 1]):
        with tempfile.TemporaryDirectory() as work:
            rows.append(drill(Path(work), quorum))
    heads = ["Quorum", "Nodes missed after", "Rounds missed", "Exit codes"]
    heads += ["Rounds, personal models", "AUC (simulation)", "The simulation's hashes", "Minutes"]
    print_table(heads, rows)
