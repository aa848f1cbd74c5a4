"""These sites disagree a little, and these nodes behave as real ones do."""

import numpy as np
import pandas as pd

from fedgen_app.node.base import ClientRequest
from fedgen_app.node.simulated import simulated_node
from fedgen_app.queries.base import decode
from fedgen_app.queries.personal import PersonalRequest
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.transport.jobs import unpack_jobs
from fedgen_app.transport.local_grid import IN_PROCESS
from tests.support import PLAIN, Runner, tapped_grid
from tests.tables import write_sites

CUTS = {"a": -0.9, "b": -0.7, "c": 0.7, "d": 0.9}
# Plain fine-tuning judged by accuracy, in which every round is alike and scores are easy to check.
ROUNDS_ONLY = {"lgfl.refits": [], "lgfl.distillation": 0, "lgfl.standard-errors": 0}
ROUNDS_ONLY |= {"personal.metric": "accuracy"}


def site(cut, rows=300, seed=0):
    """A row is `high` where x is above the site's own cut."""
    x, noise = np.random.default_rng(seed).normal(size=(2, rows)).round(3)
    return pd.DataFrame({"x": x, "noise": noise, "outcome": np.where(x > cut, "high", "low")})


class Study(Runner):
    def __init__(self, folder, frames=None, rounds_only=True):
        frames = frames or {name: site(cut, seed=ord(name)) for name, cut in CUTS.items()}
        self.frames = frames
        base = PLAIN | {"data": write_sites(folder / "sites", **frames), "model.hidden": [8]}
        base |= {"strategy": "lgfl", "rounds": 3, "training.learning-rate": 0.03, "device": "cpu"}
        base |= {"personal": {"rounds": 3, "learning-rate": 0.03}}
        base |= {"lgfl": {"patience": None, "alpha": 0.6, "beta": 0.4}}
        base |= ROUNDS_ONLY if rounds_only else {}
        super().__init__(folder, base)


class Edge:
    """Each site has a node with its own config and folder, which restarts before every message."""

    def __init__(self, folder, tap=None, sites="abcd", everywhere=None, **configs):
        self.homes = {name: folder / f"node-{name}" for name in sites}
        self.grid = tapped_grid(tap or (lambda *_: None), len(sites))
        self.contexts = dict(zip(sites, self.grid._contexts.values(), strict=True))
        for name, context in self.contexts.items():
            del context.node_config[IN_PROCESS]
            context.node_config |= {"personal-dir": str(self.homes[name]), "trust-server": True}
            context.node_config |= (everywhere or {}) | configs.get(name, {})
        self.relayed = []  # every message and its reply
        deliver = self.grid._deliver

        def restarted(message):
            simulated_node.cache_clear()
            self.relayed.append((message, deliver(message)))
            return self.relayed[-1][1]

        self.grid._deliver = restarted

    def folder(self, name):
        [path] = self.homes[name].iterdir()
        return RunFolder(path)

    def model(self, name):
        return SavedModel.read(self.folder(name).personal_model(name))

    def requests(self, kind):
        jobs = [job for message, _ in self.relayed for job in unpack_jobs(message.content)[1]]
        sent = [(job, decode(PersonalRequest, job.content)) for job in jobs if asks(job, kind)]
        return [ClientRequest(client, request) for job, request in sent for client in job.clients]


def asks(job, kind, number=None):
    return job.message_type == kind and number in (None, decode(PersonalRequest, job.content).round)
