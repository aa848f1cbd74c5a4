"""Bound what one client can do to the model, under any strategy.

Clipping turns an update `d = w_k - w` into `d * min(1, limit / |d|)`. The median and the trimmed
mean (Yin, Chen, Ramchandran and Bartlett 2018) are coordinate-wise, and ignore row counts.

Departures from the paper: they are taken of models after many local steps, not of gradients, and
the number trimmed at each end is rounded up.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from flwr.app import ArrayRecord, Message
from flwr.serverapp.strategy import Strategy

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.config.settings import AggregationSettings
from fedgen_app.models.state import MASKS
from fedgen_app.queries.records import arrays_in, to_record, views_of
from fedgen_app.strategies.averaging import Aggregated, arrays_from
from fedgen_app.strategies.wrapper import Wrapper


class Robust(Wrapper):
    """This puts the robust average in every reply, so the base's own averaging arrives at it."""

    def __init__(self, base: Strategy, settings: AggregationSettings) -> None:
        super().__init__(base)
        self.settings = settings

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregated:
        replies = list(replies)
        for name in list(replies[0].content.array_records):
            average = to_record(robust_mean(arrays_from(replies, name), self.settings))
            for reply in replies:
                reply.content[name] = ArrayRecord(dict(average))
        return super().aggregate_train(server_round, replies)


def robust_mean(clients: Sequence[Arrays], settings: AggregationSettings) -> Arrays:
    """Return the median or trimmed mean. Integers take the lower median, and so stay whole."""
    count = len(clients)
    trim = median_index = (count - 1) // 2
    if settings.method == "trimmed-mean":
        # Rounded up, or a small federation would trim nobody.
        trim = min(math.ceil(round(settings.trim * count, 9)), median_index)
    average = {}
    for name, first in clients[0].items():
        ordered = np.sort([each[name] for each in clients], axis=0)
        if first.dtype.kind == "f":
            values = ordered[trim : count - trim].mean(axis=0, dtype=np.float64)
        else:
            values = ordered[median_index]
        average[name] = np.asarray(values, dtype=first.dtype)
    return average


def clip_reply(reply: Message, request: Message, limit: float) -> bool:
    """Clip weights, masks and buffers apart, as their scales differ. Tell whether any was."""
    clipped, requested = False, arrays_in(request.content)
    for record, arrays in arrays_in(reply.content).items():
        sent, returned = views_of(requested[record]), views_of(arrays)
        floats = [name for name in sent if sent[name].dtype.kind == "f"]
        weights = [name for name in floats if name != MASKS]
        for part in (weights, {MASKS}.intersection(floats)):
            changes = {name: _difference(sent[name], returned[name]) for name in part}
            norm = math.sqrt(sum(np.square(change).sum() for change in changes.values()))
            if norm > limit:
                clipped = True
                for name, change in changes.items():
                    shrunk = sent[name] + change * (limit / norm)
                    returned[name] = np.asarray(shrunk, dtype=returned[name].dtype)
                reply.content[record] = to_record(returned)
    return clipped


def _difference(before: Array, after: Array) -> Array:
    """Subtract in double precision. An infinite buffer counts as unchanged."""
    change = np.zeros(before.shape)
    return np.subtract(after, before, change, where=np.isfinite(before), dtype=np.float64)
