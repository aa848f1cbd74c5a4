"""Train a model on one site's rows alone, to show what the site gains by joining.

It gets the federation's network, masks, exact start, optimiser, stopping rule and calibration.
Only its counts on the site's test rows leave the site, unless LGFL makes it a candidate.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from flwr.app import Context, RecordDict

from fedgen_app.builders.exact_start import fit_start
from fedgen_app.builders.network import initial_state, masked_initial_state, recipe_for
from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.formatting import format_score, metric_name, print_lines
from fedgen_app.common.seeds import derive_seed
from fedgen_app.models.state import MASKS, ModelState
from fedgen_app.node.base import Node, Requests, by_request
from fedgen_app.node.consent import is_simulated
from fedgen_app.node.regression_handlers import sums_at
from fedgen_app.queries.records import ROUND, THRESHOLD, config_in, model_in
from fedgen_app.tasks.base import Task
from fedgen_app.training.momentum import ServerState
from fedgen_app.training.pooled_fit import SiteRows
from fedgen_app.training.trainer import ClientJob

CLIENTS_AT_ONCE = 64  # each holds several copies of the model
# The federation falls back on round 0 if held-out sites prefer it. A site has none, and among its
# few validation rows some round always wins by luck. So one must gain this much summed log loss.
CLEAR_GAIN = 2.0


@dataclass
class _Progress:
    state: ModelState
    best: ModelState
    best_round: int = 0
    best_loss: float = math.inf
    server: ServerState = field(default_factory=ServerState)


def train_and_test(
    node: Node, context: Context, requests: Requests[RecordDict]
) -> Iterator[Arrays]:
    """Train for at most as many rounds as the federation did, and reply with the test counts."""
    schema, runtime = node.schema, node.runtime
    for request, clients in by_request(requests):
        config, federated = config_in(request), model_in(request)[1]
        threshold = config.get(THRESHOLD)
        for name, state in train_alone(node, clients, federated.masks, config[ROUND]):
            if runtime.recipe.recalibrates and node.row_counts(name)["validation"]:
                [counts] = runtime.counts(state, [name], "validation")
                state = state.calibrated(schema.task.recalibrate(counts, state.calibration))
            [alone] = runtime.counts(state, [name], "test", threshold)
            if not is_simulated(context):  # the site's owner need not take the server's word
                [joined] = runtime.counts(federated, [name], "test", threshold)
                _show_gain(schema.task, joined, alone)
            yield alone


def train_alone(
    node: Node, clients: list[str], masks: Array | None, rounds: int
) -> Iterator[tuple[str, ModelState]]:
    """Yield each client with the model that its own rows give, before any recalibration."""
    arguments = node.settings.model, node.schema, node.settings.seed
    start = initial_state(*arguments) if masks is None else masked_initial_state(*arguments, masks)
    for first in range(0, len(clients), CLIENTS_AT_ONCE):
        yield from _train(node, clients[first : first + CLIENTS_AT_ONCE], start, rounds).items()


def _show_gain(task: Task, federated: Arrays, alone: Arrays) -> None:
    joined, local = task.metrics(federated), task.metrics(alone)
    metric = task.score_name if local[task.site_metric_name] is None else task.site_metric_name
    ours, own = (format_score(metric, each[metric]) for each in (joined, local))
    print_lines(
        f"On this site's test rows the federated model has {metric_name(metric)} {ours}, and one "
        f"trained here alone has {own}."
    )


def fit_alone(node: Node, client: str, state: ModelState) -> ModelState:
    """Return the state with the exact start that the client's own rows give."""
    masks = {} if state.masks is None else {MASKS: state.masks}

    def ask(requests: Mapping[str, Arrays]) -> dict[str, Arrays]:
        return {client: sums_at(node, client, requests[client] | masks)}

    counts, network = node.row_counts(client), node.runtime.trainer.network
    sites = {client: SiteRows(counts["train"], counts["validation"])}
    return fit_start(ask, sites, network, state, node.settings, node.schema, "site")[0]


def _train(node: Node, clients: list[str], start: ModelState, rounds: int) -> dict[str, ModelState]:
    runtime, settings, recipe = node.runtime, node.settings, node.runtime.recipe
    starts = {
        name: fit_alone(node, name, start) if recipe.exact_start else start for name in clients
    }
    progress = {name: _Progress(state, state) for name, state in starts.items()}
    for name in clients if recipe.exact_start else []:
        _validate(node, name, progress[name], 0)
    recipes = {n: recipe_for(settings, node.schema, node.row_counts(n)["train"]) for n in clients}
    config, patience = runtime.train_config({}), settings.patience or math.inf
    for number in range(1, rounds + 1):
        active = [name for name in clients if number - progress[name].best_round <= patience]
        jobs = [
            ClientJob(
                runtime.rows.of(name, "train"),
                derive_seed(settings.seed, "local", number, name),
                start=progress[name].state,
                squares=progress[name].server.squares,
                weight_decay=recipes[name].training.weight_decay,
            )
            for name in active
        ]
        for index, result in runtime.trainer.train(start, jobs, config):
            own = progress[active[index]]
            own.state = own.server.advance(
                own.state, result.state, recipe.momentum, recipe.smoothing
            )
            own.server.squares = result.squares or {}
            _validate(node, active[index], own, number)
    return {name: each.best for name, each in progress.items()}


def _validate(node: Node, client: str, own: _Progress, number: int) -> None:
    """Keep the round if it is the best so far, or if there is no choice to make."""
    model, loss, task = own.server.smoothed(own.state), -math.inf, node.schema.task
    if node.settings.deliver == "best" and (rows := node.row_counts(client)["validation"]):
        [pool] = node.runtime.score(model, [client], "validation")
        [(_, loss, _)] = pool.means(task)
        if number == 0 and task.has_classes:
            loss -= min(CLEAR_GAIN / rows, loss / 2)  # easy rows may have less to gain
    if loss <= own.best_loss:
        own.best, own.best_round, own.best_loss = model, number, loss
