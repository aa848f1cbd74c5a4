"""Say what a run would make one site send, from its own files and policy, and send nothing."""

import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited
from fedgen_app.config.compatibility import reads_single_updates
from fedgen_app.config.names import PERSONAL_STRATEGIES
from fedgen_app.config.recipe import Recipe
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.cache import use_cache_folder
from fedgen_app.datasets.plan import agree_plan
from fedgen_app.deploy.site_folder import SiteFolder
from fedgen_app.deploy.site_reports import budget_lines
from fedgen_app.node.deployed import DeployedNode
from fedgen_app.node.release import PROTECTION, Asked, WithheldError, check_permission
from fedgen_app.node.send_log import IN_THE_CLEAR
from fedgen_app.privacy.accounting import cost_of
from fedgen_app.queries import personal, private, schema, subgroups, training
from fedgen_app.queries.audit import AUDIT, WORDS
from fedgen_app.queries.base import Query, Release
from fedgen_app.queries.clients import LIST_CLIENTS
from fedgen_app.queries.secure import UNMASK
from fedgen_app.transport.jobs import RunSpec

VALUES_SHOWN = 30
Queries = list[Query[Any, Any]]


def preview_lines(site: SiteFolder, settings: Settings) -> list[str]:
    with tempfile.TemporaryDirectory() as cache, chdir(site.path), use_cache_folder(Path(cache)):
        return list(_lines(site, settings))


def _lines(site: SiteFolder, settings: Settings) -> Iterator[str]:
    name, privacy = site.config.client, settings.privacy
    try:
        node = DeployedNode(0, RunSpec(settings.model_dump_json()), site.config)
        if privacy.epsilon:
            site.budget.check("", cost_of(privacy.epsilon, privacy.delta))
    except FedGenError as error:
        yield f"{name} would refuse this run, and send only the reason: {error}"
        return
    try:
        site.config.check_approved(node.settings.data, keeps_refused=False)
    except FedGenError as error:
        yield f"{name} would refuse this run for now: {error} CONFIG"
    is_secure = privacy.secure_aggregation is not False and not reads_single_updates(settings)
    if not (is_secure or privacy.epsilon or node.shows_updates or node.is_held_out(name)):
        yield f"{name} would refuse this run, which has no secure aggregation (release-updates)."
        return
    if why := node.sits_out(name) or (
        site.config.is_named_in(settings.data.skip_clients) and "it is skipped"
    ):
        yield f"{name} would sit this run out, and send only its name, its keys and why: {why}."
        return
    yield f"{name} would send these, and nothing else but errors:"
    withheld = []
    for query in _queries(node, name, is_secure):
        try:
            check_permission(query, Asked(node, name))
        except WithheldError as error:
            withheld.append(f"  {query.name}: {error}")
            continue
        yield f"  {query.name}"
        yield f"      Holds: {query.contents}"
        yield f"      How:   {_protection(query, node, is_secure)}"
    yield from ["It would keep back:", *withheld] if withheld else []
    if settings.data.filter:
        yield f"The run keeps only the rows that meet: {'; '.join(settings.data.filter)}"
    if privacy.epsilon:
        unit = "person" if settings.data.group else "row"
        guarantee = f"epsilon {privacy.epsilon:g} at delta {privacy.delta:g}"
        yield f"It would spend at most {guarantee}, for each {unit}."
        yield from budget_lines(site)
    elif not node.is_held_out(name):
        yield from _named_values(node, name)
    if settings.data.subgroups and node.policy.release_scores:
        yield from _subgroups(node, name)


def _queries(node: DeployedNode, name: str, is_secure: bool) -> Queries:
    """List whatever the run may ask. How many sites there are, and their data, may spare some."""
    settings, is_unseen = node.settings, node.is_held_out(name)
    found: Queries = []
    if settings.privacy.epsilon:
        found += [private.HEADER, private.HISTOGRAMS, private.LETTERS, private.SITE_HISTOGRAMS]
        found += [private.GRAM, private.GRADIENT, private.FITTED_SCORES, private.TEST_SCORES]
        if is_unseen:
            found = [private.UNSEEN_SCORES, *[private.TEST_SCORES] * is_secure]
        return [LIST_CLIENTS, *found, *[UNMASK] * is_secure]
    recipe = Recipe.of(settings, 1 + settings.model.raw_windows, 1)
    found += [schema.PROFILE_COLUMNS, schema.SKETCH] * bool(settings.data.train)
    found += [*([schema.OUTLINE, schema.SCALING] if is_secure else [schema.DESCRIBE]), schema.CHECK]
    if settings.global_strategy:
        found += [*AUDIT.values(), WORDS] * (
            settings.global_strategy == "fedgen" and settings.fedgen.guard
        )
        found += [training.REGRESSION_SUMS] * recipe.exact_start
        found += [training.TRAIN] * bool(recipe.rounds)
        found += [training.VALIDATE, training.COUNT_VALIDATION]
        found += [training.COUNT_HELD_OUT] * bool(settings.evaluation.folds)
        found += [training.INFORMATION] * (not recipe.rounds)
        found += [training.CONTRIBUTIONS] * settings.evaluation.importance
        found += [training.TEST, *[training.TEST_LOCAL] * settings.evaluation.local_models]
        is_alone = node.policy.release_scores and node.row_counts(name)["test"] >= node.min_cell
        found += [training.TEST_TOGETHER] * (not is_alone)
        if settings.data.subgroups:
            found += [subgroups.SUBGROUP_VALUES]
            found += [subgroups.SUBGROUP_SUMS] * (is_secure or not is_unseen)
            found += [subgroups.UNSEEN_SUBGROUP_SUMS] * is_unseen
    if settings.strategy in PERSONAL_STRATEGIES:
        found += [
            personal.ENROL,
            personal.ADAPT,
            *[personal.REVIEW] * (settings.strategy == "lgfl"),
        ]
        found += [personal.SELECT, personal.TEST_PERSONAL]
    found = [each for each in found if each.for_unseen_sites or not is_unseen]
    return [LIST_CLIENTS, *found, *[UNMASK] * (is_secure and any(each.summation for each in found))]


def _protection(query: Query[Any, Any], node: DeployedNode, is_secure: bool) -> str:
    parts = ["with noise"] * (query.release == Release.NOISY)
    if is_secure and query.summation:
        parts.append(
            f"masked: the server reads only a sum over {node.policy.min_sites} sites or more"
        )
    else:
        parts.append(PROTECTION.get(query.release, IN_THE_CLEAR))
    return "; ".join(parts)


def _named_values(node: DeployedNode, name: str) -> Iterator[str]:
    """List the texts in the site's cells that would leave, if the others' columns are alike."""
    data = node.settings.data
    reports = {name: node.sites.profile_columns(name)} if data.train else {}
    plan = agree_plan(reports, data, lambda _: {})[0]
    statistics = node.sites.statistics(name, plan, node.settings.model.raw_windows)
    values = {data.label: statistics.classes} | {
        n: e.counts for n, e in statistics.features.items()
    }
    yield f"These values would be named. With min-cell {node.min_cell}, rarer ones stay here:"
    for column, counts in values.items():
        if named := [repr(each) for each in counts if each]:
            yield f"  {column}: {join_limited(named, VALUES_SHOWN)}"
    for column, why in plan.left_out_reasons.items():
        yield f"  {column}: none, as it {why}"


def _subgroups(node: DeployedNode, name: str) -> Iterator[str]:
    """List the subgroups whose sums would leave, if the rows are split as this site alone would."""
    data = node.settings.data
    plan = agree_plan({name: node.sites.profile_columns(name)}, data, lambda _: {})[0]
    shown = node.sites.subgroups(name, plan)
    yield f"These subgroups of the test {data.noun}s would be scored, with their sizes:"
    for entry in data.subgroups:
        sizes = [f"{value!r} {len(rows):,}" for value, rows in shown.get(entry, {}).items()]
        yield f"  {entry}: {', '.join(sizes) or 'none'}"
