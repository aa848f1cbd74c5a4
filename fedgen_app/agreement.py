"""A run's first exchanges: who the clients are, and how their columns are read and encoded."""

from dataclasses import replace
from typing import TypeVar

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid
from pydantic import BaseModel

from fedgen_app.config.settings import Settings
from fedgen_app.datasets.notices import schema_notices
from fedgen_app.datasets.plan import Plan, Survey
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.statistics import SiteStatistics
from fedgen_app.decisions import check_against_schema
from fedgen_app.errors import FedGenError
from fedgen_app.strategies.exchange import exchange, list_reasons
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.contents import DESCRIBE, SURVEY, from_json, to_json
from fedgen_app.transport.jobs import Briefing
from fedgen_app.transport.roster import gather_roster

Answer = TypeVar("Answer", bound=BaseModel)


def connect(nodes: Grid, settings: Settings) -> ClientGrid:
    briefing = Briefing(settings.model_dump_json())
    roster = gather_roster(nodes, briefing, settings.federation.connect_timeout)
    return ClientGrid(nodes, roster, briefing)


def agree_schema(grid: ClientGrid, settings: Settings) -> tuple[Schema, list[str]]:
    """Also what the user should know about the data."""
    data, timeout = settings.data, settings.federation.round_timeout
    plan = Plan()
    if data.train:
        plan = Plan.agree(_ask(grid, timeout, SURVEY, RecordDict(), Survey), data)
    sites = _ask(grid, timeout, DESCRIBE, to_json(plan.model_dump_json()), SiteStatistics)
    schema = Schema.agree(list(sites.values()), plan, data, settings.model.raw_windows)
    check_against_schema(settings, schema)
    of_rows = [notice for member in grid.members.values() for notice in member.notices]
    return schema, [*dict.fromkeys(of_rows), *schema_notices(schema, sites)]


def brief(grid: ClientGrid, schema: Schema) -> None:
    """From now on every message tells the nodes the encoding."""
    grid.briefing = replace(grid.briefing, schema=schema.model_dump_json())


def _ask(
    grid: ClientGrid, timeout: float, question: str, content: RecordDict, answer: type[Answer]
) -> dict[str, Answer]:
    training = [node for node, member in grid.members.items() if not member.held_out]
    [answers] = exchange(grid, timeout, [Message(content, node, question) for node in training])
    if answers.left_out:
        raise FedGenError(
            f"Not every site could describe its data. {list_reasons(answers.left_out)}"
        )
    return {
        grid.members[reply.metadata.src_node_id].name: answer.model_validate_json(
            from_json(reply.content)
        )
        for reply in answers.replies
    }
