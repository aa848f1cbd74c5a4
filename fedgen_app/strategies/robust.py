"""Bounding what one client can do to the model, under any strategy.

Clipping turns an update `d = w_k - w` into `d * min(1, limit / |d|)`. The median and the trimmed
mean (Yin, Chen, Ramchandran and Bartlett 2018) are of each number by itself, and ignore row counts.

Departures from the paper: they are taken of models after many local steps, not of gradients, and
the number trimmed at each end is rounded up.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord
from flwr.serverapp.strategy import Strategy

from fedgen_app.config.settings import AggregationSettings
from fedgen_app.models.state import MASKS, Arrays
from fedgen_app.queries.records import arrays_in, to_record, views_of
from fedgen_app.strategies.averaging import arrays_from
from fedgen_app.strategies.wrapper import Wrapper


class Robust(Wrapper):
    """Every client seems to have sent the centre, so the base's own averaging arrives at that."""

    def __init__(self, base: Strategy, settings: AggregationSettings) -> None:
        super().__init__(base)
        self.settings = settings

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        replies = list(replies)
        for name in list(replies[0].content.array_records):
            middle = to_record(centre(arrays_from(replies, name), self.settings))
            for reply in replies:
                reply.content[name] = ArrayRecord(dict(middle))
        return super().aggregate_train(server_round, replies)


def centre(clients: Sequence[Arrays], settings: AggregationSettings) -> Arrays:
    """Counters and flags take the lower of two middle values, and so stay whole."""
    count = len(clients)
    cut = most = (count - 1) // 2
    if settings.method == "trimmed-mean":
        # Rounded up, or a small federation would trim nobody.
        cut = min(math.ceil(round(settings.trim * count, 9)), most)
    middle = {}
    for name, first in clients[0].items():
        ordered = np.sort([each[name] for each in clients], axis=0)
        if first.dtype.kind == "f":
            values = ordered[cut : count - cut].mean(axis=0, dtype=np.float64)
        else:
            values = ordered[most]
        middle[name] = np.asarray(values, dtype=first.dtype)
    return middle


def clip_reply(reply: Message, request: Message, limit: float) -> bool:
    """Whether it was cut. Weights, masks and buffers differ in scale, so each has the limit."""
    any_cut, asked = False, arrays_in(request.content)
    for record, arrays in arrays_in(reply.content).items():
        sent, returned = views_of(asked[record]), views_of(arrays)
        floats = [name for name in sent if sent[name].dtype.kind == "f"]
        for part in (
            [name for name in floats if (name == MASKS) == side] for side in (False, True)
        ):
            changes = {name: _change(sent, returned, name) for name in part}
            norm = math.sqrt(sum(np.square(change).sum() for change in changes.values()))
            if norm > limit:
                any_cut = True
                for name, change in changes.items():
                    shrunk = sent[name] + change * (limit / norm)
                    returned[name] = np.asarray(shrunk, dtype=returned[name].dtype)
                reply.content[record] = to_record(returned)
    return any_cut


def _change(sent: Arrays, returned: Arrays, name: str) -> np.ndarray:
    """An infinite buffer counts as unchanged."""
    before, change = sent[name], np.zeros(sent[name].shape)
    return np.subtract(returned[name], before, change, where=np.isfinite(before), dtype=np.float64)
