"""A deployed node serves one client from data that it names itself. It lasts one message."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

from flwr.app import Context

from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.formatting import warn
from fedgen_app.common.normalize import name_key
from fedgen_app.config.data import HUB
from fedgen_app.datasets.files.locate import find_sources, site_aliases
from fedgen_app.datasets.fingerprint import fingerprint, stat_files
from fedgen_app.datasets.questions import Question
from fedgen_app.datasets.rows.single_client import SingleClient
from fedgen_app.datasets.sites import Sites
from fedgen_app.datasets.table import Split
from fedgen_app.node.base import Node
from fedgen_app.node.budget import Budget
from fedgen_app.node.config import NodeConfig
from fedgen_app.node.disk_cache import Encoded, cached_json, cached_rows
from fedgen_app.node.keyring import Keyring
from fedgen_app.node.release import log_error
from fedgen_app.node.store import DiskStore
from fedgen_app.privacy.identity import SIGNED_KEYS
from fedgen_app.queries.clients import NodeReport
from fedgen_app.transport.jobs import RunSpec


class DeployedNode(Node):
    cache_size = 2**20  # no later message would profit from more

    def __init__(self, run_id: int, run_spec: RunSpec, node_config: NodeConfig) -> None:
        super().__init__(run_id, run_spec)
        self.settings = node_config.confine(self.settings)
        self._node_config, self._client = node_config, node_config.client
        test_clients = self.settings.data.test_clients
        self._held_out = node_config.unseen or node_config.is_named_in(test_clients)

    @cached_property
    def sites(self) -> Sites:
        data, seed = self.settings.data, self.settings.seed
        if not data.dataset:
            return Sites(
                data, seed, shared=True, single_client=self._site, device=self.settings.device
            )
        unseen = [*data.test_clients, self._client] if self._held_out else data.test_clients
        sites = Sites(data.model_copy(update={"test_clients": unseen}), seed)
        if self._client not in sites.names:
            raise FedGenError(f"the data has no such client. {suggest(self._client, sites.names)}")
        return sites

    def report(self, context: Context) -> NodeReport:
        if self._node_config.is_named_in(self.settings.data.skip_clients):
            return NodeReport(nodes_expected=None, clients=[], known_as=[self._client])
        self.check_request([self._client], is_test=True)
        if self.settings.privacy.epsilon:
            self.budget(context, self._client).check(self._run_spec.run, self._allowed_cost)
        report = self._report([self._client], lambda _: self._fingerprint, None)
        for why in report.sitting_out.values():
            warn(f"{self._client} sits this run out: {why}.")
        if self._run_spec.schema and report.clients:  # it joins late, or the run is resumed
            self.encode_all_splits(self._client)
        files = [name for each in self.sites.sources(self._client) for name in site_aliases(each)]
        report.known_as = [name for name in files if name in self.settings.data.sites]
        return report

    @property
    def shows_updates(self) -> bool:
        return self._node_config.release_updates

    def keyring(self, context: Context) -> Keyring:
        return self._keyring

    @cached_property
    def _keyring(self) -> Keyring:
        keyring = Keyring(DiskStore(self._node_config.state), self._client, self._run_spec.run)
        if keys := self._run_spec.keys:
            keyring.meet(SIGNED_KEYS.validate_json(keys), self.settings.federation.clients)
        return keyring

    def budget(self, context: Context, client: str) -> Budget:
        own = self._node_config  # under no name, so that a new name does not renew it
        return Budget(self._keyring.store, "", own.epsilon, own.delta)

    def is_held_out(self, client: str) -> bool:
        return self._held_out

    def log(self, questions: list[Question]) -> None:
        for each in questions:
            log_error(each.private or each.problem)

    def check_request(self, clients: list[str], is_test: bool) -> None:
        if clients != [self._client]:
            raise FedGenError(f"its node now calls itself {self._client}")
        if self._node_config.is_named_in(self.settings.data.skip_clients):
            raise FedGenError("the run skips it")
        if self._held_out and not is_test:
            raise FedGenError("its node keeps its rows for testing")
        # Other rows would be split anew, and a row that was for testing might then train.
        # Under differential privacy the server has no hash by which to notice that on a resume.
        run = self._run_spec.run if self.settings.privacy.epsilon else self._run_id
        first = self._keyring.store.setdefault(f"files/{run}", self._fingerprint)
        if first != self._fingerprint and not self._held_out:
            raise FedGenError("its files have changed since the run began. Restore them.")

    def pooled_clients(self) -> list[str]:
        raise FedGenError("erm pools all sites' rows, so it runs only in a simulation")

    def row_counts(self, client: str) -> dict[Split, int]:
        key = [*self._cache_key, self._run_spec.schema or self._plan.split_by_hash, "rows"]
        return dict(cached_json(key, partial(super().row_counts, client)))

    def split_record(self, client: str) -> str:
        key = [*self._cache_key, self._run_spec.schema, "split record"]
        return str(cached_json(key, partial(super().split_record, client)))

    def encode(self, client: str, split: Split) -> Encoded:
        # A cell may name an image, which can change unnoticed, so those are kept for one run.
        run = any(each.type == "image" for each in self.schema.plan.columns) and self._run_id
        key = [*self._cache_key, self._run_spec.schema, split, run]
        return cached_rows(key, self.schema, partial(super().encode, client, split))

    @cached_property
    def _cache_key(self) -> list[Any]:
        """Return all that the client's rows depend on."""
        data = self.settings.data
        # A hosted data set may change unnoticed, so its rows are not kept beyond the run.
        run = any(each.startswith(HUB) for each in data.train) and self._run_id
        reading = [data.model_dump_json(), data.by_cell]
        return [self._fingerprint, run, *reading, self.settings.seed, self._site]

    @cached_property
    def _site(self) -> SingleClient:
        data, clients = self.settings.data, self.settings.federation.clients
        if not data.inject or data.dataset:
            return SingleClient(self._client, self._held_out, position=0)
        if not clients:
            raise FedGenError("data.inject on real nodes needs federation.clients. List them.")
        excluded = {*map(name_key, [*data.test_clients, *data.skip_clients])}
        earlier = [n for n in clients if n < self._client and name_key(n) not in excluded]
        return SingleClient(self._client, self._held_out, len(earlier))

    @cached_property
    def _fingerprint(self) -> str:
        sources = find_sources(self.settings.data.train, "test" if self._held_out else "train")
        stamps = stat_files(sources)
        if not stamps and (empty := [each for each in sources if Path(each).is_dir()]):
            raise FedGenError(
                f"there is no file in {empty[0]}. Put the site's files there, or correct data in "
                "the node config."
            )
        return str(cached_json(stamps, lambda: fingerprint(stamps)))
