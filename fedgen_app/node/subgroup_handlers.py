"""These handlers name a client's subgroups, and score the global model on their test rows."""

from collections.abc import Iterator

import numpy as np
from flwr.app import Context, RecordDict

from fedgen_app.common.arrays import Arrays
from fedgen_app.node.base import Node, Requests, by_request
from fedgen_app.node.release import PolicyError
from fedgen_app.queries.base import Empty
from fedgen_app.queries.records import THRESHOLD, config_in, model_in
from fedgen_app.queries.subgroups import VALUES, SubgroupValues, sum_shapes
from fedgen_app.tasks.intervals import cluster_codes
from fedgen_app.tasks.weighted_means import Mean


def values(node: Node, _: Context, requests: Requests[Empty]) -> Iterator[SubgroupValues]:
    for client, _request in requests:
        subgroups = node.sites.subgroups(client, node.schema.plan)
        yield SubgroupValues({entry: [*rows] for entry, rows in subgroups.items()})


def sums(node: Node, _: Context, requests: Requests[RecordDict]) -> Iterator[Arrays]:
    """Reply with zeros for a subgroup that stays here. The request has no say in which do."""
    task, runtime = node.schema.task, node.runtime
    for request, clients in by_request(requests):
        config = config_in(request)
        wanted = SubgroupValues.model_validate_json(config[VALUES])
        scored = runtime.outputs(model_in(request)[1], clients, "test")
        for client, (outputs, targets) in zip(clients, scored, strict=True):
            subgroups = node.sites.subgroups(client, node.schema.plan)
            members = (subgroups.get(entry, {}).get(value) for entry, value in wanted.pairs)
            clusters = cluster_codes(runtime.rows.of(client, "test").clusters, len(targets))
            reply = {name: np.zeros(shape) for name, shape in sum_shapes(wanted, task).items()}
            # Without any subgroup, all the rows together may be those of too few people.
            for at, rows in enumerate([np.arange(len(targets)), *members] if subgroups else []):
                if rows is None:
                    continue
                units = cluster_codes(clusters[rows], len(rows))
                means = task.subgroup_means(
                    outputs[rows], targets[rows], config.get(THRESHOLD), units
                )
                reply["sizes"][at] = len(rows), units.max() + 1, 1
                reply["means"][at] = [means.get(n, Mean()).terms for n in task.subgroup_metrics]
            yield reply


def unseen_sums(node: Node, context: Context, requests: Requests[RecordDict]) -> Iterator[Arrays]:
    if not all(node.is_held_out(each.client) for each in requests):
        raise PolicyError("it trains, so the scores of its subgroups leave as its updates do")
    return sums(node, context, requests)
