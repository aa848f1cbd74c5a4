"""A run's first exchanges: who the clients are, and how their columns are read and encoded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid
from pydantic import BaseModel

from fedgen_app.builders.schema_checks import check_against_schema
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.settings import Settings
from fedgen_app.datasets import inspection
from fedgen_app.datasets.overlap import SiteSketches, Sketches
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.profiles import ColumnReport
from fedgen_app.datasets.questions import raise_questions
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.sites import SiteCheck
from fedgen_app.datasets.statistics import SiteStatistics
from fedgen_app.queries.records import (
    COLUMNS,
    CONFIG,
    DESCRIBE,
    ENCODE,
    JSON,
    PREPARE,
    READERS,
    SEALED_KEY,
    SKETCH,
    SURVEY,
    from_json,
)
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.exchange import Replies, list_reasons
from fedgen_app.transport.inquiry import inquire
from fedgen_app.transport.jobs import RunSpec
from fedgen_app.transport.registry import ClientInfo, ClientRegistry
from fedgen_app.transport.waiting import wait_for_nodes

Reply = TypeVar("Reply", bound=BaseModel)


def connect(
    nodes: Grid, settings: Settings, known: Sequence[ClientInfo] = (), schema: Schema | None = None
) -> ClientGrid:
    """`known` and `schema` are those of a run that is resumed."""
    registry = ClientRegistry(
        nodes, RunSpec(settings.model_dump_json()), settings.federation, known
    )
    if schema:
        _brief(registry, schema)
    wait_for_nodes(registry, settings.data)
    return ClientGrid(registry)


def agree_schema(grid: ClientGrid, settings: Settings) -> tuple[Schema, list[str]]:
    """Agree the encoding, or ask what is ambiguous. Also return what the user should know."""
    found = inspection.inspect(_ByMessage(grid, settings), settings, [])
    raise_questions(found.questions, settings.data.allow_shift)
    of_rows = [notice for member in grid.members.values() for notice in member.notices]
    return found.schema, [*dict.fromkeys(of_rows), *found.notices]


def schema_under(plan: Plan, grid: ClientGrid, settings: Settings) -> Schema:
    """Agree the encoding anew from a stored run's plan."""
    return inspection.agree_schema(_ByMessage(grid, settings).describe(plan), plan, settings)


def _brief(registry: ClientRegistry, schema: Schema) -> None:
    """From now on every message tells the nodes the encoding, and a new node the references."""
    registry.run_spec = replace(
        registry.run_spec, schema=schema.model_dump_json(exclude={"references"})
    )
    registry.references = schema.references.model_dump_json() if schema.references else ""


@dataclass
class _ByMessage:
    grid: ClientGrid
    settings: Settings
    sealed_key: str = ""

    @property
    def unseen(self) -> list[str]:
        return [member.name for member in self.grid.members.values() if member.held_out]

    def survey(self) -> dict[str, ColumnReport]:
        grid, requests = self.grid, dict.fromkeys(self.grid.training, _request())
        keys = sorted({report.public_key for report in grid.registry.reports.values()} - {""})
        if present := [name for name, node in grid.training.items() if not grid.absence(node)]:
            requests[present[0]] = _request({READERS: keys})
        surveys = self._ask(SURVEY, requests, ColumnReport)
        self.sealed_key = next(filter(None, (each.sealed_key for each in surveys.values())), "")
        return surveys

    def sketch(self, columns: list[str]) -> Sketches:
        if len(self.grid.training) < 2:
            return {}
        request = _request({COLUMNS: columns, SEALED_KEY: self.sealed_key})
        told = self._ask(SKETCH, dict.fromkeys(self.grid.training, request), SiteSketches)
        return {name: each.root for name, each in told.items()}

    def describe(self, plan: Plan) -> dict[str, SiteStatistics]:
        def fault(site: SiteStatistics, member: ClientInfo) -> str | None:
            if not 0 < site.rows <= self._most_rows(member):
                return f"it claims {site.rows} train rows, and declared {member.rows['train']}"
            return site.fault(plan)

        requests = dict.fromkeys(self.grid.training, _request({JSON: plan.model_dump_json()}))
        return self._ask(DESCRIBE, requests, SiteStatistics, fault)

    def check(self, schema: Schema, only_unseen: bool) -> dict[str, SiteCheck]:
        """Also have nodes with data of their own encode it.

        No later process of theirs then needs both the readers and torch in its memory.
        """
        grid = self.grid
        if not only_unseen:
            check_against_schema(self.settings, schema)
        _brief(grid.registry, schema)
        names = self.unseen if only_unseen else list(grid.nodes_by_name)
        if not (names and (self.settings.data.train or grid.registry.has_own_data)):
            return {}

        def fault(site: SiteCheck, member: ClientInfo) -> str | None:
            rows = site.rows
            is_possible = rows.keys() == member.rows.keys() and sum(
                rows.values()
            ) <= self._most_rows(member)
            return None if is_possible or not rows else f"it claims these rows: {rows}"

        encodes = grid.registry.has_own_data and not only_unseen
        request = _request(
            {JSON: grid.registry.references, SEALED_KEY: self.sealed_key, ENCODE: encodes}
        )
        told, answers = inquire(
            grid, PREPARE, dict.fromkeys(names, request), _reader(SiteCheck), fault
        )
        if not only_unseen:
            _require_sound(answers, "encode")
        for member in grid.members.values():
            if member.name in told and told[member.name].rows:
                member.rows, member.is_final = {**told[member.name].rows}, True
        return told

    def _ask(
        self,
        query: str,
        requests: Mapping[str, RecordDict],
        reply: type[Reply],
        fault: Callable[[Reply, ClientInfo], str | None] | None = None,
    ) -> dict[str, Reply]:
        told, answers = inquire(self.grid, query, requests, _reader(reply), fault)
        _require_sound(answers, "describe")
        answers.require(self.grid.federation.needed(len(requests)), "described the data")
        return told

    def _most_rows(self, member: ClientInfo) -> int:
        """Allow for the windows across a boundary, which a split by people no longer loses."""
        return sum(member.rows.values()) * (3 if self.settings.data.window.length else 1)


def _request(values: dict[str, Any] | None = None) -> RecordDict:
    return RecordDict({CONFIG: ConfigRecord(values or {})})


def _reader(reply: type[Reply]) -> Callable[[RecordDict], Reply]:
    return lambda content: reply.model_validate_json(from_json(content))


def _require_sound(answers: Replies, verb: str) -> None:
    """A site that is away may join later. One with bad data needs mending, and nothing is lost."""
    if faults := {
        name: why for name, why in answers.left_out.items() if name not in answers.missing
    }:
        raise FedGenError(f"Not every site could {verb} its data. {list_reasons(faults)}")
