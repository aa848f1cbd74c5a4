"""A fleet runs nodes with data of their own in this process, and switches them off and on."""

from flwr.app import Error, Message

from fedgen_app.node.approved_config import config_text
from fedgen_app.queries.records import ROUND
from fedgen_app.transport.flower_internals import UNREACHABLE
from fedgen_app.transport.jobs import unpack_jobs
from fedgen_app.transport.local_grid import LocalGrid
from tests.strategies.personal.federation import asks
from tests.support import PLAIN, Runner, tapped_app
from tests.tables import patients, write_sites

NOWHERE = {"data.train": "/nowhere/*.csv", "data.test": []}
# A simulation with the first rounds as real nodes do. Those need the other two to do without it.
SECURE = {"privacy.secure-aggregation": True}
PLAIN_SUMS, SHOWING = {"privacy.secure-aggregation": False}, {"release-updates": True}
DEFAULT_MODEL = {"model.name": "auto", "deliver": "best", "training.learning-rate": 0.003}
DEFAULT_MODEL |= {"evaluation.folds": 3, "evaluation.local-models": True, "training.steps": 5}


class Clinics(Runner):
    """Three sites train a plain MLP, unless given `DEFAULT_MODEL`, and `u` only tests."""

    def __init__(self, folder):
        frames = {name: patients(seed=seed) for seed, name in enumerate("abcu")}
        data = write_sites(folder / "sites", **frames) | {"test-clients": ["u"]}
        base = PLAIN | {"data": data, "rounds": 4, "model.hidden": [8], "device": "cpu"}
        base |= {"personal.rounds": 3, "lgfl.min-rows": 5, "lgfl.patience": None}
        base |= {"lgfl.election": "random"}
        super().__init__(folder, base | {"training.learning-rate": 0.03})
        self.files = {name: folder / "sites" / f"{name}.csv" for name in frames}

    def add(self, names):
        for name in names:
            self.files[name] = self.parent / "sites" / f"{name}.csv"
            patients(seed=ord(name)).to_csv(self.files[name], index=False)

    def fleet(self, tap=None, offline=(), everywhere=None, **changes):
        configs = {
            name: {"client": name, "data": str(file), "share-scores": True}
            | (everywhere or {})
            | changes.pop(name, {})
            for name, file in self.files.items()
        }
        return Fleet(self.parent / f"nodes-{self.count}", configs | changes, tap, offline)

    def approving(self, request):
        """Return the part of a node's config by which its owner approves the run's settings."""
        (file := self.parent / "approved.yaml").write_text(config_text(request.settings.data))
        return {"approved-config": str(file)}

    @staticmethod
    def restarted(fleet):
        """Return the same nodes, with their state, for another of Flower's runs."""
        configs = {name: fleet._contexts[node].node_config for name, node in fleet.nodes.items()}
        return Fleet(fleet.folder, configs)

    def deployed(self, overrides=None):
        """Return a request by a server that has none of the files."""
        waiting = {"federation.clients": list(self.files), "federation.connect-timeout": 0.3}
        return self.request(NOWHERE | waiting | (overrides or {}))


class Fleet(LocalGrid):
    def __init__(self, folder, configs, tap=None, offline=()):
        super().__init__(tapped_app((lambda *_: None) if tap is None else tap), len(configs))
        self.folder, self.offline, self.asked = folder, set(offline), []
        self._events, self._returns = [], {}
        self.nodes = dict(zip(configs, self._contexts, strict=True))
        for name, node in self.nodes.items():
            self._contexts[node].node_config = {"state-dir": str(folder / name)} | configs[name]

    def at(self, kind, number=None, down=(), up=(), back_after=None, then=None):
        """Act just before that request is delivered. `back_after` counts the server's polls."""

        def happen():
            self.offline = (self.offline | {*down}) - {*up}
            self._returns |= dict.fromkeys(down if back_after else (), back_after)
            if then:
                then()

        self._events.append((kind, number, happen))
        return self

    def get_node_ids(self):
        self._returns = {name: polls - 1 for name, polls in self._returns.items() if polls}
        self.offline -= {name for name, polls in self._returns.items() if not polls}
        return [node for name, node in self.nodes.items() if name not in self.offline]

    def _deliver(self, message):
        jobs = unpack_jobs(message.content)[1]
        for event in list(self._events):
            if any(_matches(job, *event[:2]) for job in jobs):
                self._events.remove(event)
                event[2]()
        [name] = [name for name, node in self.nodes.items() if node == message.metadata.dst_node_id]
        if name in self.offline:
            return Message(Error(UNREACHABLE[0], "gone"), reply_to=message)
        self.asked += [(name, job.message_type) for job in jobs]
        return super()._deliver(message)


def _matches(job, kind, number):
    if ROUND in job.content:
        return job.message_type == kind and number in (None, job.content[ROUND][ROUND])
    return asks(job, kind, number) if number else job.message_type == kind
