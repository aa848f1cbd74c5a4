"""These handlers score the global model on a client's validation or test rows."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from flwr.app import Context, MetricRecord, RecordDict

from fedgen_app.common.arrays import Arrays
from fedgen_app.datasets.table import Split
from fedgen_app.node.base import Node, Requests, by_request
from fedgen_app.queries.records import METRICS, ROW_COUNT, THRESHOLD, config_in, model_in
from fedgen_app.queries.training import HELD_OUT_SPLITS


def validate(node: Node, _: Context, requests: Requests[RecordDict]) -> Iterator[RecordDict]:
    """Reply with each client's mean loss and score, as Flower's strategies expect."""
    runtime, task = node.runtime, node.schema.task
    for request, clients in by_request(requests):
        pools = runtime.score(model_in(request)[1], clients, "validation")
        means = (each for pool in pools for each in pool.means(task))
        for client, (_rows, loss, score) in zip(clients, means, strict=True):
            rows = runtime.reply_rows(runtime.rows.of(client, "validation"))
            metrics = MetricRecord({ROW_COUNT: rows, "loss": loss, task.score_name: score})
            yield RecordDict({METRICS: metrics})


def count(split: Split, node: Node, _: Context, requests: Requests[RecordDict]) -> Iterator[Arrays]:
    """Reply with the task's counts over each client's rows."""
    for request, clients in by_request(requests):
        threshold = config_in(request).get(THRESHOLD)
        yield from node.runtime.counts(model_in(request)[1], clients, split, threshold)


def count_held_out(node: Node, _: Context, requests: Requests[RecordDict]) -> Iterator[Arrays]:
    """Reply with the counts of a model that did not train here. Test rows take no part.

    A forecast is scored on the validation rows, as the other sites trained on the earlier times.
    """
    is_forecast = bool(node.schema.plan.learnt_period)
    for request, clients in by_request(requests):
        state, parts = model_in(request)[1], defaultdict(list)
        for split in HELD_OUT_SPLITS:
            names = [each for each in clients if node.row_counts(each)[split]]
            if is_forecast and split == "train":
                names = [each for each in names if not node.row_counts(each)["validation"]]
            for name, counts in zip(names, node.runtime.counts(state, names, split), strict=True):
                parts[name].append(counts)
        yield from (node.schema.task.total(parts[each]) for each in clients)


count_validation, count_test = partial(count, "validation"), partial(count, "test")
