"""Ask the training sites for the sums that give the exact pooled fit."""

from collections.abc import Mapping
from typing import Any

from fedgen_app.builders.exact_start import fit_start
from fedgen_app.builders.network import initial_network
from fedgen_app.common.arrays import Arrays
from fedgen_app.models.state import MASKS, ModelState
from fedgen_app.queries.training import REGRESSION_SUMS
from fedgen_app.server.federation import RunFederation
from fedgen_app.training.pooled_fit import SiteRows
from fedgen_app.transport.exchange import ask


def exact_start(run: RunFederation, state: ModelState) -> tuple[ModelState, dict[str, Any]]:
    """Return the fitted model, in which a masked feature has no part, and how the fit went."""
    grid, settings, left_out = run.grid, run.settings, dict[str, str]()
    masks = {} if state.masks is None else {MASKS: state.masks}
    counts = {name: grid.clients[node].rows for name, node in grid.training.items()}
    sites = {
        name: SiteRows(rows["train"], rows["validation"]) for name, rows in counts.items() if rows
    }
    needed = grid.federation.quorum_size(len(counts))

    def query(requests: Mapping[str, Arrays]) -> dict[str, Arrays]:
        masked = {id(each): each | masks for each in requests.values()}
        # A site that came and went would restart the fit each time.
        asked = {name: masked[id(each)] for name, each in requests.items() if name not in left_out}
        replies = ask(grid, REGRESSION_SUMS, asked)
        replies.require(needed, "could fit the starting model")
        left_out.update(replies.left_out)
        return replies.by_client

    network = initial_network(settings.model, run.schema, settings.seed)
    state, fit = fit_start(query, sites, network, state, settings, run.schema)
    facts = {"penalty": fit.penalty, "exchanges": fit.exchanges, "converged": fit.converged}
    return state, facts | {"left_out": left_out}
