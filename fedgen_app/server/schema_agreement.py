"""A run's first exchanges list the clients, and agree how their columns are read and encoded."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flwr.serverapp import Grid

from fedgen_app.builders.schema_checks import check_against_schema
from fedgen_app.common.arrays import Array
from fedgen_app.common.errors import FedGenError, ResumableError, WriteError
from fedgen_app.common.formatting import list_reasons
from fedgen_app.config.settings import Settings
from fedgen_app.datasets import inspection
from fedgen_app.datasets.columns.profiles import ColumnReport
from fedgen_app.datasets.continuation import Continuation
from fedgen_app.datasets.overlap import Sketches
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.pooling import Layout
from fedgen_app.datasets.questions import raise_questions
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.sites import SiteCheck
from fedgen_app.datasets.statistics import check_consistent
from fedgen_app.queries import schema as queries
from fedgen_app.queries.base import Query, Reply, Request
from fedgen_app.results.folder import RunFolder
from fedgen_app.server.protection import Protection, excuse_unscorable, protect
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.exchange import Replies, ask
from fedgen_app.transport.jobs import CANNOT_WRITE, RunSpec
from fedgen_app.transport.registry import ClientRegistry, Clients
from fedgen_app.transport.waiting import wait_for_nodes


def connect(
    nodes: Grid,
    settings: Settings,
    protection: Protection,
    known: Clients = (),
    schema: Schema | None = None,
) -> ClientGrid:
    """Wait for the nodes and list their clients. A resumed run passes its `known` and `schema`."""
    run_spec = RunSpec(settings.model_dump_json(), run=protection.run)
    registry = ClientRegistry(nodes, run_spec, settings.federation, known)
    if protection.file:
        registry.on_wait = RunFolder(protection.file.parent).record_wait
    if schema:
        publish(registry, schema)
    wait_for_nodes(registry, settings.data)
    excuse_unscorable(registry, settings)
    protect(grid := ClientGrid(registry), settings, protection)
    return grid


def agree_schema(
    grid: ClientGrid, settings: Settings, earlier: Continuation | None = None
) -> inspection.Inspection:
    """Agree the schema, or raise the questions that keep the sites from agreeing."""
    found = inspection.inspect(_RemoteSites(grid, settings), settings, [], earlier)
    raise_questions(found.questions, settings.data.allow_shift)
    from_clients = [notice for client in grid.clients.values() for notice in client.notices]
    return replace(found, notices=[*dict.fromkeys(from_clients), *found.notices])


def schema_under(plan: Plan, grid: ClientGrid, settings: Settings) -> Schema:
    """Agree the schema anew from a stored run's plan."""
    return inspection.agree_schema(_RemoteSites(grid, settings).describe(plan), plan, settings)


def publish(registry: ClientRegistry, schema: Schema) -> None:
    """Send the schema with every later message, and its references to nodes that come late."""
    without_references = schema.model_dump_json(exclude={"references", "latest_features"})
    registry.run_spec = replace(registry.run_spec, schema=without_references)
    # An old run has means and scales alone, which are too little to refuse a site.
    if schema.references.classes.sites or schema.references.label:
        registry.references = schema.references.model_dump_json()


@dataclass
class _RemoteSites:
    """This implements `inspection.SiteQueries` by message."""

    grid: ClientGrid
    settings: Settings
    sealed_key: str = ""

    @property
    def unseen(self) -> set[str]:
        return self.grid.unseen

    def profile_columns(self) -> dict[str, ColumnReport]:
        grid, requests = self.grid, dict.fromkeys(self.grid.training, queries.ProfileRequest())
        if present := [name for name, at in grid.training.items() if not grid.absence_reason(at)]:
            requests[present[0]] = queries.ProfileRequest(readers=grid.registry.keys)
        reports = self._ask(queries.PROFILE_COLUMNS, requests)
        self.sealed_key = next(filter(None, (each.sealed_key for each in reports.values())), "")
        return reports

    def sketch(self, columns: list[str]) -> Sketches:
        if len(self.grid.training) < 2:
            return {}
        request = queries.SketchRequest(columns=columns, sealed_key=self.sealed_key)
        sketches = self._ask(queries.SKETCH, dict.fromkeys(self.grid.training, request))
        return {name: each.root for name, each in sketches.items()}

    def describe(self, plan: Plan) -> inspection.Description:
        grid, data = self.grid, self.settings.data
        query = queries.OUTLINE if grid.cohorts else queries.DESCRIBE
        sites = self._ask(query, dict.fromkeys(grid.training, plan), data=data)
        unchecked = [name for name in sites if not grid.policy_of(name).release_checks]
        if not grid.cohorts:
            return inspection.Description(sites, None, unchecked)
        check_consistent(sites)
        layout = Layout.of(plan, sites.values(), len(data.window.horizons))
        first, summed = self._sum(layout, sites)
        second, again = self._sum(layout := layout.second(first, sites.values()), summed)
        if again != summed:
            raise ResumableError("A site went away while the scaling was agreed. Start it again.")
        return inspection.Description(
            sites, layout.pooled(first, second, sites.values()), unchecked
        )

    def _sum(self, layout: Layout, sites: Collection[str]) -> tuple[Array, list[str]]:
        replies = ask(self.grid, queries.SCALING, dict.fromkeys(sites, layout))
        _require_valid(replies, "describe")
        quorum = self.grid.federation.quorum_size(len(self.grid.training))
        replies.require(quorum, "described the data")
        return np.sum([each["sums"] for each in replies.totals.values()], 0), [*replies.by_client]

    def check(self, schema: Schema, only_unseen: bool) -> dict[str, SiteCheck]:
        """Have the sites check their rows against the schema.

        Real nodes also encode them now, so that no later process needs both the readers and torch.
        """
        grid, data, is_real = self.grid, self.settings.data, self.grid.registry.has_own_data
        if not only_unseen:
            check_against_schema(self.settings, schema)
        publish(grid.registry, schema)
        names = sorted(self.unseen if only_unseen else grid.nodes_by_name)
        if not (names and (data.train or is_real)):
            return {}
        key, encode = self.sealed_key, is_real and not only_unseen
        request = queries.CheckRequest(references=schema.references, sealed_key=key, encode=encode)
        replies = ask(grid, queries.CHECK, dict.fromkeys(names, request), data=data)
        if not only_unseen:
            _require_valid(replies, "encode")
        for client in grid.clients.values():
            if (found := replies.by_client.get(client.name)) and found.rows:
                client.rows, client.is_final = {**found.rows}, True
                client.split_record = found.split_record
        return replies.by_client

    def _ask(
        self, query: Query[Request, Reply], requests: Mapping[str, Request], **expected: Any
    ) -> dict[str, Reply]:
        replies = ask(self.grid, query, requests, **expected)
        _require_valid(replies, "describe")
        replies.require(self.grid.federation.quorum_size(len(requests)), "described the data")
        return replies.by_client


def _require_valid(replies: Replies[Any], verb: str) -> None:
    """Stop for a site with bad data, while nothing is lost. One that is away may join later."""
    missing = replies.missing | replies.withheld
    if failed := {name: why for name, why in replies.left_out.items() if name not in missing}:
        is_full = all(replies.errors[name].code == CANNOT_WRITE for name in failed)
        raise (WriteError if is_full else FedGenError)(
            f"Not every site could {verb} its data. {list_reasons(failed)}"
        )
