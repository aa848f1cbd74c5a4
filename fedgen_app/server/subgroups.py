"""Score the delivered model in each of `data.subgroups`, on the rows of the headline score."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.app import ConfigRecord

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.formatting import join_limited, list_reasons
from fedgen_app.common.metrics import metric_of
from fedgen_app.config.data import MAX_SUBGROUP_VALUES
from fedgen_app.queries import subgroups as queries
from fedgen_app.queries.base import Empty
from fedgen_app.queries.subgroups import SubgroupValues
from fedgen_app.server.federation import RunFederation
from fedgen_app.server.protection import deal_cohorts
from fedgen_app.server.round_loop import test_request
from fedgen_app.tasks.base import Metrics, Task
from fedgen_app.tasks.intervals import confidence_interval
from fedgen_app.tasks.weighted_means import Mean
from fedgen_app.transport.exchange import Batch, Replies, ask, exchange

NAMES_SHOWN = 4


def score_subgroups(run: RunFederation) -> dict[str, Any]:
    """Return the summary's `subgroups`."""
    grid, entries = run.grid, run.settings.data.subgroups
    tested = [each.name for each in grid.clients.values() if each.may_have("test")]
    sites = [name for name in tested if name in grid.unseen or not grid.unseen]
    named = ask(grid, queries.SUBGROUP_VALUES, dict.fromkeys(sites, Empty()))
    values = SubgroupValues({entry: _commonest_values(named, entry) for entry in entries})
    replies = _ask_for_sums(run, values, [*named.by_client]) if values.pairs else Replies()
    overall, groups = None, {entry: dict[str, Metrics]() for entry in entries}
    if parts := [each for each in replies.totals.values() if each["sizes"].any()]:
        sizes, means = (np.sum([each[key] for each in parts], axis=0) for key in ("sizes", "means"))
        overall, *others = (
            _scores(run.schema.task, *each) for each in zip(sizes, means, strict=True)
        )
        for (entry, value), scores in zip(values.pairs, others, strict=True):
            groups[entry] |= {value: scores} if scores["rows"] else {}
    if left_out := named.left_out | replies.left_out:
        run.note(f"Not every site is in the results by subgroup. {list_reasons(left_out)}")
    if replies.totals or not left_out:
        _note_empty(run, [repr(entry) for entry in entries if not groups[entry]])
    return {"overall": overall, "groups": groups, "left_out": left_out}


def _commonest_values(named: Replies[SubgroupValues], entry: str) -> list[str]:
    """Return the values that most sites have, in order of name, with the missing one last."""
    sites = Counter(v for each in named.by_client.values() for v in {*each.root.get(entry, ())})
    kept = sorted(sites, key=lambda value: (-sites[value], value))[: MAX_SUBGROUP_VALUES + 1]
    return sorted(kept, key=lambda value: (not value, value))


def _ask_for_sums(run: RunFederation, values: SubgroupValues, sites: list[str]) -> Replies[Arrays]:
    """Ask for a secure sum if the run has those, unless the unseen sites are too few for one."""
    grid, model = run.grid, run.delivered
    request = test_request(len(run.progress.seconds), model.state, model.threshold)
    request[queries.VALUES] = ConfigRecord({queries.VALUES: values.model_dump_json()})
    least = max(grid.policy_of(name).min_sites for name in sites)
    is_alone = grid.unseen and not (grid.cohorts and len(sites) >= least)
    query = queries.UNSEEN_SUBGROUP_SUMS if is_alone else queries.SUBGROUP_SUMS
    requests = dict.fromkeys(sites, request)
    batch = Batch.of(grid, query, requests, values=values, task=run.schema.task)
    cohorts = deal_cohorts(dict.fromkeys(sites, 1), least=least)
    return exchange(grid, replace(batch, cohorts=cohorts))[0]


def _scores(task: Task, sizes: Array, terms: Array) -> Metrics:
    rows, units, sites = map(round, sizes.tolist())
    means = dict(zip(task.subgroup_metrics, map(Mean.from_terms, *terms.T.tolist()), strict=True))
    scores: Metrics = {name: each.value if each.weight else None for name, each in means.items()}
    if (squared := scores.pop("squared_error", None)) is not None:
        scores["rmse"] = math.sqrt(max(squared, 0))
    lead, interval = means[name := task.site_metric_name], None
    if lead.variance and units > 1:
        interval = confidence_interval(lead.value, lead.variance, units, metric_of(name))
    return {"rows": rows, "sites": sites, **scores, f"{name}_interval": interval}


def _note_empty(run: RunFederation, entries: list[str]) -> None:
    if entries:
        run.note(
            f"No site could show results by {join_limited(entries, NAMES_SHOWN)}: too few test "
            "rows are in a subgroup, or set it apart from an earlier one (min-cell)."
        )
