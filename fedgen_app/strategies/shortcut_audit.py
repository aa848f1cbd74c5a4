"""Run the server side of the shortcut audit: query the sites, and choose FedGen's masks."""

from collections.abc import Sequence
from typing import Any

from fedgen_app.audit.evidence import build_report
from fedgen_app.audit.features import Features
from fedgen_app.audit.measure import measure
from fedgen_app.audit.verdicts import Overrides, decide_verdicts
from fedgen_app.common.arrays import Arrays
from fedgen_app.config.strategies import FedGenSettings
from fedgen_app.queries.audit import AUDIT
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.exchange import ask

TOO_FEW = "too few rows of any one class (data.min-count)"


def audit_sites(
    grid: ClientGrid, features: Features, fedgen: FedGenSettings, min_count: int
) -> dict[str, Any]:
    """Return the contents of `audit.json`, which names any site that failed to answer."""
    overrides = Overrides(*features.resolve(fedgen.trust, fedgen.drop), fedgen.unverified == "mask")
    left_out: dict[str, str] = {}

    def query(stage: str, request: Arrays, sites: Sequence[str]) -> dict[str, Arrays]:
        replies = ask(grid, AUDIT[stage], dict.fromkeys(sites, request), features=features)
        needed = grid.federation.quorum_size(len(sites)) - len(replies.withheld)
        replies.require(needed, "could be audited")
        statistics = replies.by_client.items()
        left_out.update({name: TOO_FEW for name, each in statistics if not each} | replies.left_out)
        return {name: each for name, each in statistics if each}

    found = measure(query, list(grid.training), min_count, features.sizes)
    decisions = decide_verdicts(found, features.sizes, overrides, features.are_bins)
    return build_report(found, decisions, features.names, overrides) | {"left_out": left_out}
