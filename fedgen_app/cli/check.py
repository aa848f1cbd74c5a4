"""`fedgen check`: how the data was read, site by site."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from fedgen_app.builders.schema_checks import check_against_schema
from fedgen_app.common.formatting import format_table, join_limited, pluralize
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.features.base import Statistics
from fedgen_app.datasets.inspection import inspect_sites
from fedgen_app.datasets.questions import raise_questions
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.sites import Sites
from fedgen_app.datasets.statistics import SiteStatistics
from fedgen_app.engines.preflight import check_code

SITES_SHOWN, COLUMNS_SHOWN, VALUES_SHOWN = 12, 60, 5
WIDEST_NAME = 32


def report(settings: Settings, everything: bool) -> Iterator[str]:
    """Unless `everything` is asked for, long lists are cut short."""
    check_code(settings)
    sites = Sites(settings.data, settings.seed, device=settings.device)
    found = inspect_sites(sites, settings, asks=False)
    schema, data = found.schema, settings.data
    if any(each.is_located for each in found.questions):  # some site cannot be shown
        raise_questions(found.questions, data.allow_shift)
    if not found.questions:
        check_against_schema(settings, schema)
    yield (
        f"{pluralize(len(sites.training), 'training site')}, "
        f"{pluralize(len(sites.names) - len(sites.training), 'unseen site')}, "
        f"{pluralize(len(schema.features), 'feature')} ({pluralize(schema.row_shape[-1], 'input')})."
    )
    yield f"Classes of '{data.label}': {join_limited(schema.task.classes, 20)}."
    shown = sites.names if everything else sites.names[:SITES_SHOWN]
    for name in shown:
        counts = sites.row_counts(name, schema.plan)
        split = (
            f"{counts['train']:,} train, {counts['validation']:,} validate, {counts['test']:,} test"
        )
        yield ""
        yield f"{name}: {pluralize(sum(counts.values()), data.noun)}, " + (
            "unseen" if sites.is_held_out(name) else f"of which {split}; below, those that train"
        )
        yield from format_table(
            list(
                _columns(
                    schema,
                    sites.statistics(name, schema.plan, settings.model.raw_windows),
                    data.label,
                )
            )[: None if everything else COLUMNS_SHOWN]
        )
    if len(shown) < len(sites.names) or (not everything and len(schema.features) >= COLUMNS_SHOWN):
        yield ""
        yield "Not every site or column is shown. Add --all to see them."
    of_rows = dict.fromkeys(notice for name in sites.names for notice in sites.notices(name))
    notices = [*of_rows, *found.notices]
    yield ""
    yield from (f"Note: {notice}" for notice in notices)
    raise_questions(found.questions, data.allow_shift)
    yield "The data can be read. To train on it, use 'fedgen run' in place of 'fedgen check'."


def _columns(schema: Schema, own: SiteStatistics, label: str) -> Iterator[tuple[str, str, str]]:
    types = {column.name: column.type for column in schema.plan.columns}
    yield label, "label", _commonest(own.classes, own.rows)
    for name in schema.names:
        kind, each = own.kinds[name], own.features[name]
        read_as = types.get(name, kind)
        stepwise = kind in ("signal", "events") and read_as not in ("list", "tokens", "signal")
        yield name, f"{read_as}{' per step' * stepwise}", _values(kind, each, own.rows)


def _values(kind: str, each: Statistics, rows: int) -> str:
    parts = []
    if kind in ("number", "mixed", "signal") and each.count:
        parts.append(f"{each.mean[0]:.4g} ± {each.variance[0] ** 0.5:.3g}")
    if kind == "date" and each.count:
        parts.append(f"around {datetime(1970, 1, 1) + timedelta(seconds=each.mean[0]):%Y-%m-%d}")
    if common := {value: count for value, count in each.counts.items() if value}:
        named_rows = sum(common.values()) + (rows - sum(each.counts.values())) * (not each.missing)
        parts.append(_commonest(common, named_rows if kind == "category" else 0))
    if each.outliers:
        parts.append(pluralize(each.outliers, "outlier"))
    if each.longest:
        parts.append(f"{each.average_length:.4g} steps")
    if each.missing:
        parts.append(f"{each.missing:.1%} missing")
    return "; ".join(parts)


def _commonest(counts: dict[str, int], rows: int) -> str:
    ranked = sorted(counts, key=lambda value: -counts[value])
    rare = rows - sum(counts.values())
    listing = join_limited(
        [f"{value[:WIDEST_NAME]} ({counts[value]:,})" for value in ranked], VALUES_SHOWN
    )
    return listing + (f"; {rare:,} with a rare value" if rare > 0 else "")
