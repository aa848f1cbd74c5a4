"""Ask the training sites for the sums that give the exact pooled fit."""

from collections.abc import Mapping
from itertools import count
from typing import Any

from fedgen_app.builders.exact_start import Reader, fit_start
from fedgen_app.builders.network import initial_network
from fedgen_app.common.arrays import Arrays
from fedgen_app.models.state import MASKS, ModelState
from fedgen_app.queries.training import OFFSET, REGRESSION_SUMS
from fedgen_app.server.federation import RunFederation
from fedgen_app.training.pooled_fit import SiteRows
from fedgen_app.transport.exchange import ask


def exact_start(
    run: RunFederation, state: ModelState, continues: bool
) -> tuple[ModelState, dict[str, Any]]:
    """Return the fitted model, in which a masked feature has no part, and how the fit went.

    If it `continues` a trained `wide-deep`, the additive model moves only as far as the rows ask.
    """
    grid, settings, left_out = run.grid, run.settings, dict[str, str]()
    masks = {} if state.masks is None else {MASKS: state.masks}
    is_correction = continues and run.recipe.network == "wide-deep"
    if is_correction:
        masks |= {OFFSET + name: each for name, each in state.network_arrays.items()}
    counts = {name: grid.clients[node].rows for name, node in grid.training.items()}
    # The fit takes each secure sum for one site, under the name of its first.
    cohorts = {each[0]: each for each in grid.cohorts_of([name for name in counts if counts[name]])}
    sites = {
        first: SiteRows(*(sum(counts[name][split] for name in names) for split in SiteRows._fields))
        for first, names in cohorts.items()
    }
    first_of = {name: first for first, names in cohorts.items() for name in names}
    needed, steps = grid.federation.quorum_size(len(counts)), count()

    def query(requests: Mapping[str, Arrays]) -> dict[str, Arrays]:
        masked = {id(each): each | masks for each in requests.values()}
        # A site that came and went would restart the fit each time.
        asked = {n: masked[id(requests[first_of[n]])] for n in first_of if n not in left_out}
        replies = ask(grid, REGRESSION_SUMS, asked)
        left_out.update(replies.left_out)
        # A cohort that loses a site cannot go on, but the rounds can start from a rough fit.
        may_go_on = next(steps) and grid.cohorts and run.recipe.rounds and needed < len(counts)
        if may_go_on and len(replies.messages) < needed:
            return {}
        replies.require(needed, "could fit the starting model")
        return {first_of[names[0]]: each for names, each in replies.totals.items()}

    unmasked: Reader = "server" if grid.registry.has_own_data else "simulation"
    reader: Reader = "secure sum" if grid.cohorts else unmasked
    network = initial_network(settings.model, run.schema, settings.seed)
    state, fit = fit_start(
        query, sites, network, state, settings, run.schema, reader, is_correction
    )
    facts = {"penalty": fit.penalty, "exchanges": fit.exchanges, "converged": fit.converged}
    return state, facts | {"left_out": left_out}
