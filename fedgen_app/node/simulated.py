"""The clients that a node hosts, with whatever is worth keeping between messages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, cast

from flwr.app import Context

from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.differences.reference import References
from fedgen_app.datasets.questions import Question, raise_questions
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.sites import UNPLANNED, Sites
from fedgen_app.datasets.table import Split
from fedgen_app.node.audit_rows import AuditRows
from fedgen_app.node.disk_cache import Encoded
from fedgen_app.queries.clients import ClientInfo, NodeReport
from fedgen_app.transport.jobs import RunSpec

if TYPE_CHECKING:
    from fedgen_app.node.runtime import ClientRuntime
    from fedgen_app.training.stacking import Stacking


class SimulatedNode:
    """A cache and no more: a Ray worker shares it among nodes, and a SuperNode starts afresh."""

    numbers_kept = 2**26  # of expanded rows: 256 MB

    def __init__(self, run_id: int, run_spec: RunSpec) -> None:
        self.settings = Settings.model_validate_json(run_spec.settings)
        self._run_id = run_id
        self._run_spec = run_spec
        self._audit_rows: dict[str, AuditRows] = {}

    @cached_property
    def sites(self) -> Sites:
        return _open_data(self._run_id, self._run_spec.settings)

    def report(self, context: Context) -> NodeReport:
        """Clients are dealt to the nodes in turn, so any number of nodes serves them all."""
        place, nodes = (context.node_config.get(key) for key in ("partition-id", "num-partitions"))
        if not (isinstance(place, int) and isinstance(nodes, int) and 0 <= place < nodes):
            raise FedGenError(
                f"Node {context.node_id} does not know which clients are its own. Start it with "
                "--node-config \"client='NAME' data='FILE'\"."
            )
        members = self._members(self.sites.names[place::nodes], self.sites.fingerprint)
        return NodeReport(nodes_expected=nodes, members=members)

    def log(self, questions: list[Question]) -> None:
        """Keep for the site's owner what the server is not told: the values of cells."""

    def _members(self, names: list[str], fingerprint: Callable[[str], str]) -> list[ClientInfo]:
        """List the clients, or ask everything that keeps any of them from taking part."""
        members, questions = [], []
        for name in names:
            try:
                questions += self._late_questions(name)
                member = ClientInfo(
                    name=name,
                    held_out=self.sites.is_held_out(name),
                    rows=dict(self.row_counts(name).items()),
                    notices=self.sites.notices(name),
                    fingerprint=fingerprint(name),
                    is_final=bool(self._run_spec.schema or self.settings.data.dataset),
                )
                members.append(member)
            except ResumableError:
                raise
            except FedGenError as error:
                questions.append(Question.from_error(error))
        raise_questions(questions, self.settings.data.allow_shift)
        return members

    def _late_questions(self, name: str) -> list[Question]:
        """Check a site that comes after the schema was agreed. Made-up clients are all one site."""
        if not self._run_spec.references or self.settings.data.partition.clients:
            return []
        references = References.model_validate_json(self._run_spec.references)
        schema = self.schema.model_copy(update={"references": references})
        return self.sites.check(name, schema, None, is_late=True).findings.questions

    def check_request(self, clients: list[str], is_test: bool) -> None:
        """Refuse what this node should not do."""

    @cached_property
    def schema(self) -> Schema:
        return Schema.model_validate_json(self._run_spec.schema)

    def row_counts(self, client: str) -> dict[Split, int]:
        return self.sites.row_counts(
            client, self.schema.plan if self._run_spec.schema else UNPLANNED
        )

    def encoded(self, client: str, split: Split) -> Encoded:
        table = self.sites.table(client, split, self.schema.plan)
        if not len(table):
            raise FedGenError(f"it has no {split} rows")
        return self.schema.prepare(table.columns), self.schema.task.encode_targets(table.labels)

    def prepare(self, client: str) -> None:
        for split, rows in self.row_counts(client).items():
            if rows:
                self.encoded(client, split)

    def audit_rows(self, client: str, last_use: bool) -> AuditRows:
        rows = self._audit_rows.pop(client, None)
        rows = rows or AuditRows.of(self.sites, client, self.schema, self.settings.data)
        if not last_use:
            self._audit_rows[client] = rows
        return rows

    @cached_property
    def runtime(self) -> "ClientRuntime":
        # It brings torch, which a message that only describes the data can do without.
        from fedgen_app.node.runtime import ClientRuntime

        stacking = cast("Stacking", self._run_spec.stacking)
        return ClientRuntime(self.settings, self.schema, stacking, self.encoded, self.numbers_kept)

    def everyone(self) -> list[str]:
        return self.sites.training


simulated_node = lru_cache(maxsize=1)(SimulatedNode)
_lent: dict[int, Sites] = {}


@contextmanager
def sharing_sites(sites: Sites, run_id: int) -> Iterator[None]:
    """Nodes in this process use the data that it has read already, and let go of it afterwards."""
    _lent[run_id] = sites
    try:
        yield
    finally:
        del _lent[run_id]
        simulated_node.cache_clear()
        _open_data.cache_clear()


@lru_cache(maxsize=1)
def _open_data(run_id: int, settings_json: str) -> Sites:
    """`run_id` is part of the cache's key, so that a later run reads its data anew."""
    settings = Settings.model_validate_json(settings_json)
    return _lent.get(run_id) or Sites(
        settings.data, settings.seed, shared=True, device=settings.device
    )
