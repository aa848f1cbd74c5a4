"""A simulated node reads the files that the server names, and serves a share of the clients."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache

from flwr.app import Context

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.sites import Sites
from fedgen_app.node.base import Node
from fedgen_app.node.keyring import Keyring
from fedgen_app.node.store import MemoryStore
from fedgen_app.queries.clients import NodeReport

OWN_DATA = "Start it with --node-config \"client='NAME' data='FILE'\"."


class SimulatedNode(Node):
    cache_size = 2**26  # 256 MB

    @cached_property
    def sites(self) -> Sites:
        return _shared.get(self._run_id) or _open_data(self._run_id, self._run_spec.settings)

    def report(self, context: Context) -> NodeReport:
        """Assign the clients round-robin, so that any number of nodes serves them all."""
        index, nodes = (context.node_config.get(key) for key in ("partition-id", "num-partitions"))
        if not (isinstance(index, int) and isinstance(nodes, int) and 0 <= index < nodes):
            raise FedGenError(f"Node {context.node_id} does not know its own clients. {OWN_DATA}")
        return self._report(self.sites.names[index::nodes], self.sites.fingerprint, nodes)

    @property
    def shows_updates(self) -> bool:
        return not self.settings.privacy.secure_aggregation  # the server has the files anyway

    def keyring(self, context: Context) -> Keyring:
        return Keyring(MemoryStore(context), "", self._run_spec.run)


simulated_node = lru_cache(maxsize=1)(SimulatedNode)
_shared: dict[int, Sites] = {}  # by run id


@contextmanager
def sharing_sites(sites: Sites, run_id: int) -> Iterator[None]:
    """Let the nodes in this process use data that it has read already, and free it afterwards."""
    _shared[run_id] = sites
    try:
        yield
    finally:
        del _shared[run_id]
        simulated_node.cache_clear()
        _open_data.cache_clear()


@lru_cache(maxsize=1)
def _open_data(run_id: int, settings_json: str) -> Sites:
    """Open the sites. `run_id` is part of the cache's key, so a later run reads its data anew."""
    settings = Settings.model_validate_json(settings_json)
    return Sites(settings.data, settings.seed, shared=True, device=settings.device)
