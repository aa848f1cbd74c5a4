"""`fedgen check` shows how the data was read, site by site."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from fedgen_app.builders.schema_checks import check_against_schema
from fedgen_app.common.formatting import format_table, join_limited, pluralize
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.features.base import Statistics
from fedgen_app.datasets.inspection import inspect_sites
from fedgen_app.datasets.private.notices import private_run_notices
from fedgen_app.datasets.questions import raise_questions
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.sites import Sites
from fedgen_app.datasets.statistics import SiteStatistics
from fedgen_app.engines.preflight import check_code, continuation_for

SITES_SHOWN, COLUMNS_SHOWN, CLASSES_SHOWN, VALUES_SHOWN = 12, 60, 20, 5
WIDEST_NAME = 32
SPLIT = "of which {train:,} train, {validation:,} validate, {test:,} test; below, those that train"


def report(settings: Settings, show_all: bool) -> Iterator[str]:
    """Yield the lines to print. Long lists are truncated unless `show_all` is set."""
    check_code(settings)
    sites = Sites(settings.data, settings.seed, device=settings.device)
    inspection = inspect_sites(sites, settings, False, continuation_for(settings, sites))
    schema, questions, data = inspection.schema, inspection.questions, settings.data
    if any(each.is_located for each in questions):  # some site cannot be shown
        raise_questions(questions, data.allow_shift)
    if not questions:
        check_against_schema(settings, schema)
    training = pluralize(len(sites.training), "training site")
    unseen = pluralize(len(sites.names) - len(sites.training), "unseen site")
    features = pluralize(len(schema.features), "feature")
    yield f"{training}, {unseen}, {features} ({pluralize(schema.row_shape[-1], 'input')})."
    if classes := schema.task.classes:
        yield f"Classes of '{data.goal}': {join_limited(classes, CLASSES_SHOWN)}."
    else:
        yield f"The task for '{data.goal}' is {schema.task}."
    shown = sites.names if show_all else sites.names[:SITES_SHOWN]
    for name in shown:
        counts = sites.row_counts(name, schema.plan)
        role = "unseen" if sites.is_held_out(name) else SPLIT.format(**counts)
        yield ""
        yield f"{name}: {pluralize(sum(counts.values()), data.noun)}, {role}"
        statistics = sites.statistics(name, schema.plan, settings.model.raw_windows)
        rows = list(_table_rows(schema, statistics, data.duration or data.label))
        yield from format_table(rows if show_all else rows[:COLUMNS_SHOWN])
    if len(shown) < len(sites.names) or (not show_all and len(schema.features) >= COLUMNS_SHOWN):
        yield ""
        yield "Not every site or column is shown. Add --all to see them."
    site_notices = dict.fromkeys(notice for name in sites.names for notice in sites.notices(name))
    yield ""
    yield from (f"Note: {notice}" for notice in [*site_notices, *inspection.notices])
    if settings.privacy.epsilon:
        yield from (f"Note: {notice}" for notice in private_run_notices(schema.plan, data))
    raise_questions(questions, data.allow_shift)
    yield "The data can be read. To train on it, use 'fedgen run' in place of 'fedgen check'."


def _table_rows(schema: Schema, site: SiteStatistics, label: str) -> Iterator[tuple[str, str, str]]:
    """Yield each column's name, its type and a summary of its values."""
    types = {column.name: column.type for column in schema.plan.columns}
    if found := site.label:
        events = sum(rows * event for rows, _, event in found.life_table)
        parts = [
            _summarize("number", found.numbers, site.rows),
            events and f"about {events:,.0f} events",
        ]
        yield label, "label", "; ".join(map(str, filter(None, parts)))
    else:
        yield label, "label", _most_common(site.classes, site.rows)
    for name in schema.names:
        kind = site.kinds[name]
        read_as = types.get(name, kind)
        per_step = kind in ("signal", "events") and read_as not in ("list", "tokens", "signal")
        summary = _summarize(kind, site.features[name], site.rows)
        yield name, f"{read_as} per step" if per_step else read_as, summary


def _summarize(kind: str, feature: Statistics, rows: int) -> str:
    parts = []
    if kind in ("number", "mixed", "signal") and feature.count:
        parts.append(f"{feature.mean[0]:.4g} ± {feature.variance[0] ** 0.5:.3g}")
    if kind == "date" and feature.count:
        parts.append(f"around {datetime(1970, 1, 1) + timedelta(seconds=feature.mean[0]):%Y-%m-%d}")
    if common := {value: count for value, count in feature.counts.items() if value}:
        rare = 0 if feature.missing else rows - sum(feature.counts.values())
        parts.append(_most_common(common, sum(common.values()) + rare if kind == "category" else 0))
    if feature.outliers:
        parts.append(pluralize(feature.outliers, "outlier"))
    if feature.longest:
        parts.append(f"{feature.average_length:.4g} steps")
    if feature.missing:
        parts.append(f"{feature.missing:.1%} missing")
    return "; ".join(parts)


def _most_common(counts: dict[str, int], rows: int) -> str:
    ranked = sorted(counts, key=lambda value: -counts[value])
    entries = [f"{value[:WIDEST_NAME]} ({counts[value]:,})" for value in ranked]
    listing, rare = join_limited(entries, VALUES_SHOWN), rows - sum(counts.values())
    return f"{listing}; {rare:,} with a rare value" if rare > 0 else listing
