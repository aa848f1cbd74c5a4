"""What a training site tells the server about its training rows. No row is in it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, PlainSerializer

from fedgen_app.audit.disclosure import count_holders
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.compact import PackedStatistics, shared_mapping
from fedgen_app.datasets.features.base import Context, Feature, Statistics
from fedgen_app.datasets.features.blocks import describe_numbers
from fedgen_app.datasets.features.categorical import Category, Events
from fedgen_app.datasets.features.media import Pixels, Words
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.features.numeric import Date, Number, Signal, Vector
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.questions import Findings
from fedgen_app.datasets.table import Kind, Table
from fedgen_app.tasks.registry import TASKS

AnyFeature = Signal | Category | Number | Mixed | Date | Vector | Events | Words | Pixels
FEATURES: dict[Kind, type[Feature]] = {
    "signal": Signal,
    "category": Category,
    "number": Number,
    "mixed": Mixed,
    "date": Date,
    "vector": Vector,
    "events": Events,
    "words": Words,
    "pixels": Pixels,
}


class SiteStatistics(BaseModel):
    rows: int
    classes: dict[str, int]
    kinds: Annotated[Mapping[str, Kind], AfterValidator(shared_mapping)]
    features: Annotated[
        Mapping[str, Statistics],
        AfterValidator(PackedStatistics),
        PlainSerializer(dict, return_type=dict[str, Statistics]),
    ]
    people: int | None = None  # if the rows are known to be of several each
    interval: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None  # as in a Table
    findings: Findings = Findings()  # on how its cells were read

    def fault(self, plan: Plan) -> str | None:
        """Why these cannot be the statistics of any rows."""
        planned = {column.name for column in plan.columns}
        if self.features.keys() != self.kinds.keys() or planned - self.kinds.keys():
            return "its statistics are of other columns"
        if min(self.classes.values(), default=0) < 0 or sum(self.classes.values()) > self.rows:
            return f"its classes do not add up to its {self.rows} rows"
        for name, told in self.features.items():
            if not told.is_possible(self.rows) or (
                self.kinds[name] == "number" and len(told.mean) != bool(told.count)
            ):
                return f"its statistics of '{name}' are impossible"
        return None


def check_alike(sites: Mapping[str, SiteStatistics]) -> None:
    """A column has one kind at every site, and as many figures at each that tells any."""
    for name in dict.fromkeys(name for site in sites.values() for name in site.kinds):
        by_kind, by_width = defaultdict(list), defaultdict(list)
        for client, site in sites.items():
            by_kind[f"a {site.kinds.get(name, 'gap')}"].append(client)
            if (
                site.kinds.get(name) != "number"
                and (told := site.features.get(name))
                and told.count
            ):
                by_width[pluralize(len(told.mean), "number")].append(client)
        for forms in (by_kind, by_width):
            if len(forms) > 1:
                parts = [f"{form} at {join_limited(clients, 4)}" for form, clients in forms.items()]
                raise FedGenError(
                    f"The sites' statistics of '{name}' differ in form: {'; '.join(parts)}. Check "
                    "the odd one's node."
                )


def describe_table(
    table: Table, data: DataSettings, raw_windows: bool, plan: Plan
) -> SiteStatistics:
    context = Context(data, raw_windows, table.groups, plan.robust)
    numbers = describe_numbers(table, context)
    return SiteStatistics(
        rows=len(table),
        classes=TASKS[data.task].describe_labels(table.labels, data, plan.label_keeps_zeros),
        kinds=dict(table.kinds),
        people=count_holders(table.groups)
        if table.by_people and table.groups is not None
        else None,
        interval=table.interval,
        features={
            name: numbers.get(name) or FEATURES[kind].describe(table.columns[name], context)
            for name, kind in table.kinds.items()
        },
    )
