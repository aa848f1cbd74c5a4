"""A node holds its clients' data, and whatever is worth caching between messages."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Generic, NamedTuple, cast

from flwr.app import Context

from fedgen_app.common.arrays import Array
from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.common.formatting import join_limited
from fedgen_app.config.compatibility import privacy_conflict
from fedgen_app.config.privacy import Policy
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.differences.reference import References
from fedgen_app.datasets.plan import PRIVATE, UNPLANNED, Plan
from fedgen_app.datasets.questions import Question, raise_questions
from fedgen_app.datasets.rows.clusters import known_clusters
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.sites import Sites, too_few_rows
from fedgen_app.datasets.table import SPLITS, Split
from fedgen_app.node.audit_rows import AuditRows
from fedgen_app.node.budget import Budget
from fedgen_app.node.disk_cache import Encoded
from fedgen_app.node.keyring import Keyring
from fedgen_app.privacy.accounting import cost_of
from fedgen_app.queries.base import Request
from fedgen_app.queries.clients import ClientInfo, NodeReport
from fedgen_app.tasks.base import Task
from fedgen_app.transport.jobs import RunSpec

if TYPE_CHECKING:
    from fedgen_app.node.runtime import ClientRuntime
    from fedgen_app.training.stacking import Stacking


class Node:
    """This is only a cache: a Ray worker shares it among nodes, and a SuperNode starts afresh."""

    cache_size: int  # how many numbers of expanded rows to keep

    def __init__(self, run_id: int, run_spec: RunSpec) -> None:
        self.settings = Settings.model_validate_json(run_spec.settings)
        if conflict := privacy_conflict(self.settings):
            raise FedGenError(conflict)
        self._run_id, self._run_spec = run_id, run_spec
        self.audit_rows: dict[str, AuditRows] = {}  # by client, until training begins
        self.hidden_rows: dict[str, Array] = {}  # by client, for the exact fit's sums
        self._row_counts: dict[str, dict[Split, int]] = {}

    @cached_property
    def sites(self) -> Sites:
        raise NotImplementedError

    def report(self, context: Context) -> NodeReport:
        raise NotImplementedError

    @property
    def policy(self) -> Policy:
        return self.settings.privacy.policy

    @property
    def min_cell(self) -> int:
        return self.settings.data.min_count

    @property
    def shows_updates(self) -> bool:
        """Tell whether the node sends its part of a sum without secure aggregation."""
        raise NotImplementedError

    def keyring(self, context: Context) -> Keyring:
        raise NotImplementedError

    def budget(self, context: Context, client: str) -> Budget:
        return Budget(self.keyring(context).store, client, None, self.settings.privacy.delta)

    def charge(self, context: Context, client: str, cost: float) -> str:
        """Charge a noisy reply to the client's budget, and say in words what is spent by now."""
        budget = self.budget(context, client)
        budget.charge(self._run_spec.run, cost, self._allowed_cost)
        return f"which brings epsilon over all runs to {budget.spent:.3f} at delta {budget.delta:g}"

    @cached_property
    def _allowed_cost(self) -> float:
        return cost_of(self.settings.privacy.epsilon or 0, self.settings.privacy.delta)

    def sits_out(self, client: str) -> str | None:
        """Return why the client has too few rows to take part, or None."""
        counts = self.row_counts(client)
        return too_few_rows(counts, self.is_held_out(client), self.settings)

    def is_held_out(self, client: str) -> bool:
        return self.sites.is_held_out(client)

    def check_request(self, clients: list[str], is_test: bool) -> None:
        """Raise if this node must not serve the request."""

    def log(self, questions: list[Question]) -> None:
        """Show the site's owner what the server never sees: the values of cells."""

    def pooled_clients(self) -> list[str]:
        """Return all of the federation's training clients, whichever node has them."""
        return [name for name in self.sites.training if not self.sits_out(name)]

    @cached_property
    def schema(self) -> Schema:
        return Schema.model_validate_json(self._run_spec.schema)

    @property
    def task(self) -> Task | None:
        return self.schema.task if self._run_spec.schema else None

    @cached_property
    def runtime(self) -> "ClientRuntime":
        self.audit_rows.clear()
        # It imports torch, which a message that only describes the data can do without.
        from fedgen_app.node.runtime import ClientRuntime

        stacking = cast("Stacking", self._run_spec.stacking)
        return ClientRuntime(self.settings, self.schema, stacking, self.encode, self.cache_size)

    def row_counts(self, client: str) -> dict[Split, int]:
        if client not in self._row_counts:
            self._row_counts[client] = self.sites.row_counts(client, self._plan)
        return self._row_counts[client]

    @property
    def _plan(self) -> Plan:
        if self._run_spec.schema:
            return self.schema.plan
        return PRIVATE if self.settings.privacy.epsilon else UNPLANNED

    def encode(self, client: str, split: Split) -> Encoded:
        table = self.sites.table(client, split, self.schema.plan)
        if not len(table):
            raise FedGenError(f"it has no {split} rows")
        task, weights = self.schema.task, self.schema.weights
        by_row = {"targets": task.encode_targets(table.labels, table.latest)}
        if (people := self.sites.people(client, table, self.schema.plan)) is not None:
            by_row |= {"people": people, "clusters": people}
        elif (clusters := known_clusters(table, self.settings.data)) is not None:
            by_row["clusters"] = clusters
        if table.naive is not None:
            by_row["naive"] = task.encode_forecasts(table.naive)
        if weights and table.weights is not None:
            by_row["weights"] = (table.weights / weights[0]).astype("float32")
        return self.schema.prepare(table.columns), by_row

    def split_record(self, client: str) -> str:
        return self.sites.record_splits(client, self.schema.plan)

    def encode_all_splits(self, client: str) -> None:
        for split, rows in self.row_counts(client).items():
            if rows:
                self.encode(client, split)

    def _report(
        self, names: list[str], fingerprint: Callable[[str], str], nodes_expected: int | None
    ) -> NodeReport:
        """Describe the clients, or raise every question that keeps any of them from taking part."""
        report, questions = NodeReport(nodes_expected=nodes_expected, clients=[]), []
        for name in names:
            try:
                if why := self.sits_out(name):
                    report.sitting_out[name] = why
                    continue
                questions += self._late_questions(name)
                report.clients.append(self._describe(name, fingerprint))
            except ResumableError:
                raise
            except FedGenError as error:
                questions.append(Question.from_error(error))
        raise_questions(questions, self.settings.data.allow_shift)
        return report

    def _describe(self, name: str, fingerprint: Callable[[str], str]) -> ClientInfo:
        held_out = self.sites.is_held_out(name)
        if self.settings.privacy.epsilon:  # one row would change a count, a hash or a notice
            rows = {split: int(split == "test" or not held_out) for split in SPLITS}
            return ClientInfo(name=name, held_out=held_out, rows=dict(rows.items()))
        return ClientInfo(
            name=name,
            held_out=held_out,
            rows=dict(self.row_counts(name).items()),
            notices=self.sites.notices(name),
            fingerprint=fingerprint(name),
            is_final=bool(self._run_spec.schema or self.settings.data.dataset),
            split_record=self.split_record(name) if self._run_spec.schema else "",
        )

    def _late_questions(self, name: str) -> list[Question]:
        """Check a site that joins after the schema was agreed. Partitioned clients are one site."""
        if not self._run_spec.references or self.settings.data.partition.clients:
            return []
        references = References.model_validate_json(self._run_spec.references)
        schema = self.schema.model_copy(update={"references": references})
        questions = self.sites.check(name, schema, None, is_late=True).findings.questions
        self.log(questions)
        return self.shareable(questions)

    def shareable(self, questions: list[Question]) -> list[Question]:
        """Keep back the figures that questions quote, unless the policy releases checks."""
        if self.policy.release_checks or not questions:
            return questions
        columns = join_limited(sorted({repr(each.column) for each in questions}), 6)
        problem = f"a site has questions on {columns}, which are in its node's own output."
        return [Question(problem=problem, column=questions[0].column)]


class ClientRequest(NamedTuple, Generic[Request]):
    client: str
    request: Request


Requests = list[ClientRequest[Request]]


def by_request(requests: Requests[Request]) -> Iterator[tuple[Request, list[str]]]:
    """Yield each request with the clients that share it, and can therefore work as a stack."""
    for _, group in groupby(requests, key=lambda each: id(each.request)):
        sharing = list(group)
        yield sharing[0].request, [each.client for each in sharing]
