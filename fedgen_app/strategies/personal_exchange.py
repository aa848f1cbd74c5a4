"""One exchange of personalisation: each client gets a request of its own, and answers in JSON."""

from collections.abc import Mapping
from typing import TypeVar

from flwr.app import Message, RecordDict
from pydantic import BaseModel

from fedgen_app.strategies.exchange import Answers, exchange
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.contents import from_json
from fedgen_app.transport.personal import MODEL, parcels_in
from fedgen_app.transport.roster import Member

Answer = TypeVar("Answer", bound=BaseModel)
Parcels = dict[str, bytes]


def nodes_by_name(grid: ClientGrid) -> dict[str, int]:
    return dict(sorted((member.name, node) for node, member in grid.members.items()))


def ask(
    grid: ClientGrid,
    message_type: str,
    requests: Mapping[str, RecordDict],
    answer: type[Answer],
    needed: int | None,
) -> tuple[dict[str, Answer], Parcels, Answers]:
    """By client: the answers, and the models that came with them. Then who gave none."""
    nodes, answers, models = nodes_by_name(grid), {}, {}

    def take(reply: RecordDict, member: Member) -> None:
        answers[member.name] = answer.model_validate_json(from_json(reply))
        if model := parcels_in(reply).get(MODEL):
            models[member.name] = model

    messages = [Message(each, nodes[name], message_type) for name, each in requests.items()]
    [heard] = exchange(grid, messages, needed=needed, check=take)
    return dict(sorted(answers.items())), dict(sorted(models.items())), heard
