"""A training site sends the server these statistics of its training rows, and never a row."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Annotated, get_args

from pydantic import AfterValidator, BaseModel, Field, GetPydanticSchema, PlainSerializer

from fedgen_app.audit.disclosure import count_subjects
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.features.base import Context, Feature, Statistics
from fedgen_app.datasets.features.blocks import describe_numbers
from fedgen_app.datasets.features.categorical import Category, Events
from fedgen_app.datasets.features.media import Pixels, Words
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.features.numeric import Date, Number, Signal, Vector
from fedgen_app.datasets.features.packed import PackedStatistics, Row, interned_mapping
from fedgen_app.datasets.label_statistics import LabelStatistics, describe_labels
from fedgen_app.datasets.plan import Plan, column_names
from fedgen_app.datasets.questions import Findings
from fedgen_app.datasets.table import Kind, Table
from fedgen_app.tasks.class_labels import shareable_classes

AnyFeature = Signal | Category | Number | Mixed | Date | Vector | Events | Words | Pixels
FEATURES: dict[Kind, type[Feature]] = {
    each.model_fields["kind"].default: each for each in get_args(AnyFeature)
}
SentFeatures = Mapping[str, Annotated[Row | Statistics, Field(union_mode="left_to_right")]]


def _as_sent(features: Mapping[str, Statistics]) -> SentFeatures:
    return features.as_sent() if isinstance(features, PackedStatistics) else dict(features)


class SiteStatistics(BaseModel):
    rows: int
    classes: dict[str, int]
    label: LabelStatistics | None = None  # if it has no classes
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None  # the rows' mean
    kinds: Annotated[Mapping[str, Kind], AfterValidator(interned_mapping)]
    features: Annotated[
        Mapping[str, Statistics],
        GetPydanticSchema(lambda _, schema_of: schema_of(SentFeatures)),
        AfterValidator(PackedStatistics),
        PlainSerializer(_as_sent, return_type=SentFeatures),
    ]
    people: int | None = None  # their number, if each is known to have several rows
    interval: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None  # as in a Table
    findings: Findings = Field(default_factory=Findings)  # on how its cells were read

    def validation_error(self, plan: Plan) -> str | None:
        """Return why these cannot be the statistics of any rows, or None if they can."""
        if self.features.keys() != self.kinds.keys() or not self.kinds.keys() >= column_names(plan):
            return "its statistics are of other columns"
        if min(self.classes.values(), default=0) < 0 or sum(self.classes.values()) > self.rows:
            return f"its classes do not add up to its {self.rows} rows"
        label = self.label
        if (label is None) != (plan.task == "classification") or (
            label and not label.is_valid(self.rows)
        ):
            return "its statistics of the label are impossible"
        names: Iterable[str] = self.features
        if isinstance(self.features, PackedStatistics):
            names = compress(names, (~self.features.scalars.are_valid(self.rows)).tolist())
        for name in names:
            stats = self.features[name]
            wrong_width = self.kinds[name] == "number" and len(stats.mean) != bool(stats.count)
            if wrong_width or not stats.is_valid(self.rows):
                return f"its statistics of '{name}' are impossible"
        return None


def check_consistent(sites: Mapping[str, SiteStatistics]) -> None:
    """Check that each column has one kind at all sites, and one width at all that have values."""
    distinct = {id(site.kinds): site.kinds for site in sites.values()}.values()  # they are interned
    for name in dict.fromkeys(name for kinds in distinct for name in kinds):
        if all(kinds.get(name) == "number" for kinds in distinct):
            continue
        by_kind, by_width = defaultdict(list), defaultdict(list)
        for client, site in sites.items():
            by_kind[f"a {site.kinds.get(name, 'gap')}"].append(client)
            stats = None if site.kinds.get(name) == "number" else site.features.get(name)
            if stats and stats.count:
                by_width[pluralize(len(stats.mean), "number")].append(client)
        for forms in (by_kind, by_width):
            if len(forms) > 1:
                parts = [f"{form} at {join_limited(clients, 4)}" for form, clients in forms.items()]
                raise FedGenError(
                    f"The sites' statistics of '{name}' differ in form: {'; '.join(parts)}. Check "
                    "the node that differs."
                )


def describe_table(
    table: Table, data: DataSettings, raw_windows: bool, plan: Plan
) -> SiteStatistics:
    context = Context(data, raw_windows, table.groups, plan.robust)
    numbers = describe_numbers(table, context)
    people = table.groups if table.by_people else None
    has_classes = plan.task == "classification"
    has_only_numbers = bool(numbers) and len(numbers) == len(table.kinds)
    found = SiteStatistics(
        rows=len(table),
        classes=shareable_classes(
            table.labels, data, plan.label_keeps_zeros, people if data.derive else None
        )
        if has_classes
        else {},
        label=None if has_classes else describe_labels(table, context, plan),
        weight=None if table.weights is None else table.weights.mean(),
        kinds=dict(table.kinds),
        people=None if people is None else count_subjects(people),
        interval=table.interval,
        features={} if has_only_numbers else _describe_columns(table, context, plan, numbers),
    )
    if has_only_numbers:  # they are packed already
        found.features = numbers
    return found


def _describe_columns(
    table: Table, context: Context, plan: Plan, known: Mapping[str, Statistics]
) -> dict[str, Statistics]:
    lagged = {each.name: replace(context, lags=each.lags) for each in plan.columns if each.lags}
    return {
        name: known.get(name)
        or FEATURES[kind].describe(table.columns[name], lagged.get(name, context))
        for name, kind in table.kinds.items()
    }
