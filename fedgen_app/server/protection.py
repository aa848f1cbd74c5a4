"""Decide how a run's sums are protected, and keep what must outlast its resumes."""

import math
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fedgen_app.common.errors import FedGenError, wrap_errors
from fedgen_app.common.formatting import join_limited
from fedgen_app.config.compatibility import reads_single_updates
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.inspection import sitting_out_notice
from fedgen_app.privacy.identity import SIGNED_KEYS
from fedgen_app.results.folder import RunFolder, as_json, parse_json, write_atomic
from fedgen_app.training.pooled_fit import FOLDS, deal_folds
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.registry import ClientRegistry

MAX_COHORT = 50  # a sum's work grows with the square of its sites, and its shares with the cube
NAMES_SHOWN = 6


@dataclass
class Protection:
    """This is written before the first sum, and so before there is any checkpoint."""

    file: Path | None = None
    run: str = field(default_factory=lambda: secrets.token_hex(8))  # as the nodes know it
    cohorts: list[list[str]] = field(default_factory=list)
    spent: float = 0  # the cost of every noisy reply that a training site was asked for
    spent_unseen: float = 0

    @classmethod
    def of(cls, folder: RunFolder) -> "Protection":
        if not (file := folder.protection).exists():
            return cls(file)
        stored = parse_json(file.read_bytes(), file)
        with wrap_errors(f"{file} is damaged. Restore it from a copy"):
            return cls(file, *(stored[key] for key in ("run", "cohorts", "spent", "spent_unseen")))

    def write(self) -> None:
        if self.file:
            stored = {key: value for key, value in vars(self).items() if key != "file"}
            write_atomic(self.file, as_json(stored).encode())


def excuse_unscorable(registry: ClientRegistry, settings: Settings) -> None:
    """Have unseen sites that release no scores sit out, unless enough of them can be summed."""
    unseen = (name for name, client in registry.clients.items() if client.held_out)
    reports = {name: report for name in unseen if (report := registry.report_of(name))}
    silent = {name: each for name, each in reports.items() if not each.policy.release_scores}
    for name, report in silent.items():
        if settings.privacy.epsilon or len(silent) < report.policy.min_sites:
            report.sitting_out[name] = "it only tests, and releases no scores (release-scores)"
            del registry.clients[name], registry.node_of[name]


def protect(grid: ClientGrid, settings: Settings, protection: Protection) -> None:
    """Deal the training sites into cohorts if sums are to be secure, or check that none minds."""
    registry, training = grid.registry, grid.training
    is_secure = _is_secure(grid, settings)
    if is_secure and not protection.cohorts:
        rows = {name: grid.clients[node].rows.get("train") for name, node in training.items()}
        sizes = {name: count for name, count in rows.items() if count}
        least = max(grid.policy_of(name).min_sites for name in training)
        if len(training) < least:
            raise FedGenError(
                f"A secure sum needs {least} training sites (min-sites), and this run has only "
                f"{join_limited([*training], NAMES_SHOWN)}. Add sites or, if each allows it with "
                "release-updates, set privacy.secure-aggregation=false."
            )
        # Each cohort has one site to spare, so that a dropout does not stop its sum.
        count = min(_cohorts_wanted(settings), len(sizes) // (least + 1))
        protection.cohorts = deal_cohorts(sizes, count, least + 1)
    grid.cohorts = protection.cohorts if is_secure else []
    if registry.has_own_data:
        keys = SIGNED_KEYS.dump_json(registry.keys).decode()
        registry.run_spec = replace(registry.run_spec, keys=keys)
    if is_secure or registry.has_own_data or settings.privacy.epsilon:
        protection.write()


def deal_cohorts(sizes: Mapping[str, int], count: int = 1, least: int = 2) -> list[list[str]]:
    count = max(count, math.ceil(len(sizes) / max(MAX_COHORT, 2 * least)), 1)
    return [sorted(each) for each in deal_folds(sizes, count, least, max(MAX_COHORT, 2 * least))]


def protection_notices(grid: ClientGrid, settings: Settings) -> Iterator[str]:
    if reasons := grid.registry.sitting_out:
        yield sitting_out_notice(reasons)
    if settings.privacy.epsilon:
        return
    if grid.registry.has_own_data and not grid.cohorts and settings.global_strategy:
        yield "Secure aggregation is off, as the sites allow, so the server reads their updates."
    sites, least = (
        len(grid.training),
        2 * (1 + max(grid.policy_of(n).min_sites for n in grid.training)),
    )
    if len(grid.cohorts) == 1 and settings.evaluation.folds and 2 < sites < least:
        yield (
            f"The score at a new site is not estimated. Under secure aggregation that takes "
            f"{least} sites, so that no fold's sums show one site."
        )


def describe_protection(grid: ClientGrid, settings: Settings) -> dict[str, Any]:
    """Return the summary's `privacy`, as it is without differential privacy."""
    policies = {name: grid.policy_of(name).model_dump() for name in sorted(grid.nodes_by_name)}
    refused = {name: [k for k in each if each[k] is False] for name, each in policies.items()}
    return {
        "real_nodes": grid.registry.has_own_data,
        "kept_back": {name: keys for name, keys in refused.items() if keys},
        "secure_aggregation": bool(grid.cohorts),
        "cohorts": grid.cohorts,
        "sitting_out": grid.registry.sitting_out,
        **dict.fromkeys(["epsilon", "delta", "unit"]),
        "left_out": [],
    }


def _is_secure(grid: ClientGrid, settings: Settings) -> bool:
    registry, privacy = grid.registry, settings.privacy
    if privacy.epsilon:  # a site that adds all the noise itself needs no other protection
        return privacy.secure_aggregation is not False and len(grid.training) > 1
    if privacy.secure_aggregation or not registry.has_own_data:
        return bool(privacy.secure_aggregation)
    refusing = [
        n for n in registry.node_of if not (r := registry.report_of(n)) or not r.shows_updates
    ]
    refusing = [name for name in refusing if name in grid.training]
    if privacy.secure_aggregation is False and refusing:
        raise FedGenError(
            f"{join_limited(refusing, NAMES_SHOWN)}: updates leave only under secure aggregation. "
            "Remove privacy.secure-aggregation, or ask each site for release-updates = true."
        )
    cannot = reads_single_updates(settings) or len(grid.training) < 2
    return bool(refusing) or not (cannot or privacy.secure_aggregation is False)


def _cohorts_wanted(settings: Settings) -> int:
    """Return one for each fold of sites. A sample of the sites would leave too few in each."""
    if settings.privacy.epsilon or settings.federation.participation < 1:
        return 1
    tunes_penalty = settings.model.name in ("auto", "wide-deep") and not settings.model.penalty
    return settings.evaluation.folds or (FOLDS if tunes_penalty else 1)
