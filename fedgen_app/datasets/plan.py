"""Agree from the sites' profiles which columns become features, and how each is read."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, groupby
from pathlib import Path
from statistics import median, median_low
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from fedgen_app.common.errors import FedGenError, closest, suggest
from fedgen_app.common.formatting import join_limited
from fedgen_app.common.memo import memoise_last
from fedgen_app.common.normalize import column_key, setting_for
from fedgen_app.config.data import CONVERSIONS, EVERY_COLUMN, ColumnType, DataSettings, TaskName
from fedgen_app.datasets.columns.evidence import ColumnEvidence, Role
from fedgen_app.datasets.columns.label_kinds import agree_task
from fedgen_app.datasets.columns.parsing import Parsing
from fedgen_app.datasets.columns.profiles import ColumnProfile, ColumnReport
from fedgen_app.datasets.columns.roles import feature_keys, profiled_keys
from fedgen_app.datasets.encoders.revisions import FOLDER_PREFIX
from fedgen_app.datasets.questions import Answer, Question

NAMES_SHOWN = 4
LAGS, MAX_LABEL_LAGS = 3, 200
MIN_SHARED_CODES = 0.8  # of a site's commonest values; measurements coincide far less
LeftOut = Literal[
    "identifier", "people", "index", "empty", "unreadable", "rare", "noise", "hindsight"
]
LEFT_OUT: dict[str, str] = {
    "identifier": "looks like a row identifier",
    "people": "looks like an identifier of people or things, and its values stay at their site",
    "index": "is the index that pandas saved",
    "empty": "is empty at every training site",
    "unreadable": "holds nested or binary values",
    "rare": "has no value in enough rows or groups at a site (data.min-count)",
    "noise": "has too few rows of any value or size to show through the noise of privacy.epsilon",
    "hindsight": "seems to be known only later in a case (data.features can keep it)",
}
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")

Period = tuple[float, float]  # in seconds since 1970
# For each of some columns, the share of a site's commonest values that other sites have too.
MeasureSharing = Callable[[list[str]], Mapping[str, float]]


class PlannedColumn(BaseModel):
    name: str
    # `elapsed` is the time since a trace's previous event, `clock` the time of day and of week at
    # a window's end, and `mixed` a number beside its codes.
    type: ColumnType | Literal["elapsed", "clock", "mixed"]
    per_step: bool = False
    lags: int = 0  # earlier readings that are inputs, each less the latest
    optional: bool = False  # a training site did without it
    parsing: Parsing | None = None


class EarlierSite(BaseModel):
    """This says how a site can tell the rows that an earlier model trained on."""

    record: Annotated[str, Field(pattern="^[0-9a-f]*$")] = ""  # the name of its `SplitRecord`
    fingerprint: str = ""  # of its files, if those would be split as they were
    is_gone: bool = False  # then its rows may be back under another site's name


class Plan(BaseModel):
    """The plan says which columns become features, how each is read and how rows are split."""

    columns: list[PlannedColumn] = []
    left_out: dict[str, LeftOut] = {}  # by column
    task: TaskName = "classification"
    label_parsing: Parsing | None = None  # of a quantity or a duration
    label_median: float | None = None  # above which a quantity agrees with an injected shortcut
    season: int = 0  # the readings in one, or 0 in a stored forecast that had no baselines
    own_past: str | None = None  # the label's column, if it is a feature of a quantity's forecast
    learnt_period: Period | None = None  # in which some site's readings train a forecast
    label_keeps_zeros: bool = False  # whether 042 and 0042 are two classes
    robust: bool = False  # whether scaling leaves outliers out
    linked: bool = False  # whether rows that depend on each other stay in one split
    groups: list[str] = []  # columns found to name people, whose rows do
    identifiers: list[str] = []  # columns in which two sites may name the same people
    counters: list[str] = []  # features that differ in every row, and so would hide a copy
    timestamps: list[str] = []  # date columns, features or not, that may order a series
    split_by_hash: bool = False  # of each row or person, so that no other row affects its split
    earlier: dict[str, EarlierSite] | None = None  # by name, if the run continues another

    @property
    def left_out_reasons(self) -> dict[str, str]:
        return {name: LEFT_OUT[code] for name, code in self.left_out.items()}

    def without_codes(self) -> "Plan":
        """Read a number that may be a code as a number alone, which has a single coefficient."""
        plan = self.model_copy(deep=True)
        for column in plan.columns:
            column.parsing = column.parsing and column.parsing.model_copy(update={"codes": False})
        return plan


# Until the sites have agreed a plan, rows are split without regard to links.
UNPLANNED, PRIVATE = Plan(season=1), Plan(season=1, split_by_hash=True)
_last_equal: list[Plan] = []


def agree_plan(
    reports: Mapping[str, ColumnReport], data: DataSettings, measure_sharing: MeasureSharing
) -> tuple[Plan, list[Question]]:
    """Plan the columns in order of name, so that their order in the files changes nothing.

    A column that a question is about is left out, so that the others can still be checked.
    """
    if data.dataset:
        return Plan(), []
    plan = Plan(robust=data.scaling == "robust", linked=data.split == "auto")
    _plan_label(plan, reports, data)
    evidence = _collect_evidence(reports)
    names = {key: each.name for key, each in evidence.items()}
    check_names(data, names)
    wanted = feature_keys(data, names, plan.task)
    roles, shares = _assign_roles(evidence, data, measure_sharing)
    sites_with = {key: set(chain(*evidence[key].sites.values())) for key in wanted}
    incomplete = (key for key in wanted if len(sites_with[key]) < len(reports))
    partial = {key: sites_with[key] for key in incomplete if not is_pandas_index(names[key])}
    revisions, questions = _agree_revisions(reports, data)
    questions += paired_columns(partial, names)
    to_fill: list[str] = []
    for key in wanted:
        found = evidence[key]
        declared = setting_for(found.name, data.types, None)
        if plan.task == "regression" and key == column_key(data.label):
            declared, plan.own_past = declared or "number", found.name
        is_ditto = found.type == "category" and found.most("ditto")
        if not declared and (reason := _exclusion_reason(found, roles[key], data)):
            plan.left_out[found.name] = reason
        elif found.any("hindsight") and key not in map(column_key, data.features):
            plan.left_out[found.name] = "hindsight"
        elif question := _type_question(found, roles[key], declared):
            questions.append(question)
        elif not declared and data.noun == "row" and is_ditto:
            to_fill.append(found.name)
        else:
            shared = shares.get(found.name, 0)
            column = _plan_column(found, roles[key], declared, key in partial, shared)
            if data.case and not declared and column.per_step and found.numbers_things:
                column.type, column.parsing = "category", found.parsing("category", False)
            if column.parsing and (revision := revisions.get(column.type)):
                column.parsing = column.parsing.model_copy(update={"revision": revision})
            plan.columns.append(column)
    questions += _fill_down_questions(to_fill, data)
    if data.case and data.time and _may_be_feature(name := names[column_key(data.time[0])], data):
        plan.columns.append(PlannedColumn(name=name, type="elapsed", per_step=True))
    if plan.task == "regression" and data.window.horizon:
        _plan_forecast(plan, data, names, all(each.has_dates for each in reports.values()))
    plan.identifiers = [
        names[key]
        for key, role in roles.items()
        if role in (Role.IDENTIFIER, Role.ROW_IDENTIFIER)
        and not (evidence[key].most("counter") or evidence[key].most("gappy"))
        # Series that begin together number their readings alike, from wherever they were cut.
        and not (data.window.length and evidence[key].most("increasing", "unique"))
    ]
    plan.counters = [names[key] for key in wanted if evidence[key].most("unique", "whole")]
    if plan.linked:
        plan.groups = [names[k] for k in roles if _makes_groups(evidence[k], roles[k], k in wanted)]
        plan.timestamps = [names[key] for key in roles if evidence[key].type == "date"]
    return plan, questions


def _plan_label(plan: Plan, reports: Mapping[str, ColumnReport], data: DataSettings) -> None:
    sites, window = reports.values(), data.window
    plan.task = agree_task({name: each.label_kind for name, each in reports.items()}, data)
    plan.label_keeps_zeros = any(each.label_keeps_zeros for each in sites)
    if window.horizon:
        plan.season = (
            window.season or median_low(each.season for each in sites) or window.length or 1
        )
        plan.learnt_period = join_periods(each.learnt_period for each in sites)
    if plan.task == "classification":
        if len(window.horizons) > 1:
            raise FedGenError("data.window.horizon: classes take one horizon. Make a run for each.")
        return
    profiles = defaultdict(list)
    for name, report in reports.items():
        if report.label:
            profiles[report.label].append(name)
    found = ColumnEvidence(data.label, profiles).parsing("number", is_declared=True)
    plan.label_parsing = Parsing(finds_sentinels=False, unit=found.unit, magnitude=found.magnitude)
    if medians := [each.label_median for each in sites if each.label_median is not None]:
        plan.label_median = median(medians)


def join_periods(periods: Iterable[Period | None]) -> Period | None:
    times = [time for each in periods if each for time in each]
    return (min(times), max(times)) if times else None


def _plan_forecast(plan: Plan, data: DataSettings, names: Mapping[str, str], dated: bool) -> None:
    """Give a forecast the recent readings, all of the label's own, and the time of day."""
    for column in plan.columns:
        if column.per_step and column.type in ("number", "log"):
            is_label = column_key(column.name) == column_key(data.label)
            column.lags = min((data.window.length or 1) - 1, MAX_LABEL_LAGS if is_label else LAGS)
    name = names[column_key(data.time[-1])] if dated else ""
    if dated and _may_be_feature(name, data) and all(each.name != name for each in plan.columns):
        plan.columns.append(PlannedColumn(name=name, type="clock"))


def _may_be_feature(name: str, data: DataSettings) -> bool:
    listed, key = set(map(column_key, data.features)), column_key(name)
    return key not in map(column_key, data.ignore) and (not listed or key in listed)


def is_same_plan(one: Plan, other: Plan) -> bool:
    """Compare plans. Every client compares the same two, so the last equal pair is cached."""
    if one is other or (_last_equal and _last_equal[0] is one and _last_equal[1] is other):
        return True
    if is_equal := one == other:
        _last_equal[:] = one, other
    return is_equal


def column_names(plan: Plan) -> frozenset[str]:
    return _names_of(plan.columns)


@memoise_last
def _names_of(columns: list[PlannedColumn]) -> frozenset[str]:
    return frozenset(each.name for each in columns)


def is_pandas_index(name: str) -> bool:
    """Tell whether this is a row index that pandas saved in a Parquet or Arrow file."""
    return bool(_PANDAS_INDEX.fullmatch(name))


def _rename_question(site: str, wanted: str, found: str) -> Question:
    condition = "If they are the same thing"
    same = Answer(condition=condition, setting="rename", column=found, value=wanted, by_site=True)
    problem = f"it has no column '{wanted}', but has '{found}'. If they differ, use data.ignore."
    return Question(problem=problem, answers=[same], site=site, column=wanted)


def rename_questions(names: dict[str, str], plan: Plan, data: DataSettings) -> Iterator[Question]:
    """Ask where a file lacks a column and has one that the plan does not know: likely a rename."""
    absent = [c.name for c in plan.columns if not c.optional and column_key(c.name) not in names]
    known = set(map(column_key, [*plan.left_out, *(each.name for each in plan.columns)]))
    keys = feature_keys(data.model_copy(update={"features": []}), names, plan.task)
    unknown = [names[key] for key in keys if key not in known and not is_pandas_index(names[key])]
    for wanted in absent[: len(unknown)]:
        unknown.remove(found := closest(wanted, unknown) or unknown[0])
        yield _rename_question("", wanted, found)


def _collect_evidence(reports: Mapping[str, ColumnReport]) -> dict[str, ColumnEvidence]:
    seen: dict[str, dict[ColumnProfile, list[str]]] = defaultdict(lambda: defaultdict(list))
    # The clients of one file mostly have one report.
    for _, alike in groupby(reports, lambda site: reports[site].profiles):
        sites = list(alike)
        counts = Counter(reports[sites[0]].profiles)  # a profile comes once for each file
        for profile, files in counts.items():
            named = sites if files == 1 else [site for site in sites for _ in range(files)]
            seen[column_key(profile.name)][profile] += named
    evidence = {}
    for key in sorted(seen):
        names = Counter[str]()
        for profile, sites in seen[key].items():
            names[profile.name] += len(sites)
        evidence[key] = ColumnEvidence(names.most_common(1)[0][0], seen[key])
    return evidence


def _assign_roles(
    evidence: Mapping[str, ColumnEvidence], data: DataSettings, measure_sharing: MeasureSharing
) -> tuple[dict[str, Role], Mapping[str, float]]:
    """Give every profiled column a role, unless its type is declared. Also return the shares."""
    keys = profiled_keys(data, {key: each.name for key, each in evidence.items()})
    declared = {key for key in map(column_key, data.types) if not evidence[key].names_people}
    inferred = [evidence[key] for key in keys if key not in declared]
    ambiguous = [each for each in inferred if each.may_be_identifier or each.may_be_decimal_codes]
    # Partitioned clients have everything in common.
    names = [] if data.partition.clients else [each.name for each in ambiguous]
    shares = measure_sharing(names) if names else {}
    roles = {key: evidence[key].role(shares.get(evidence[key].name)) for key in keys}
    return roles | {key: Role.FEATURE for key in keys if key in declared}, shares


def _makes_groups(found: ColumnEvidence, role: Role, is_feature: bool) -> bool:
    if any(profile.varies for profile in found.sites):
        return False
    if role == Role.ROW_IDENTIFIER:  # a few people may still come twice
        return not found.most("counter")
    return role == Role.IDENTIFIER or (role == Role.GROUPING_FEATURE and is_feature)


def _exclusion_reason(found: ColumnEvidence, role: Role, data: DataSettings) -> LeftOut | None:
    if column_key(found.name) not in map(column_key, data.features):
        if is_pandas_index(found.name):
            return "index"
        if role in (Role.ROW_IDENTIFIER, Role.IDENTIFIER):
            return "identifier" if role == Role.ROW_IDENTIFIER else "people"
    return found.type if found.type == "empty" or found.type == "unreadable" else None


def _type_question(found: ColumnEvidence, role: Role, declared: str | None) -> Question | None:
    kinds = {"number": "a quantity", "category": "codes or words"}
    if declared == "vector" and not found.has_one_length:
        problem, kinds = "does not hold lists of one length", {"list": "a series"}
    elif declared:
        return None
    elif role in (Role.ROW_IDENTIFIER, Role.IDENTIFIER) and not is_pandas_index(found.name):
        problem = "is in data.features, but looks like an identifier"
    elif found.type is None:
        problem = f"does not hold the same at all sites: {_list_sites(found.by_content.items())}"
        readable = (each for each in found.by_content if each != "unreadable")
        kinds = {each: kinds.get(each, f"a {each}") for each in readable}
    else:
        return None
    return Question(
        problem=f"'{found.name}' {problem}. data.recode can change a site's values, and "
        "data.ignore leaves a column out.",
        answers=[
            Answer(condition=f"If it is {what}", setting="types", column=found.name, value=kind)
            for kind, what in kinds.items()
        ],
        column=found.name,
    )


def _fill_down_questions(names: list[str], data: DataSettings) -> Iterator[Question]:
    if names:
        repeats, missing = "If an empty cell repeats the one above", "If it is missing"
        fill = Answer(condition=repeats, setting="fill-down", value=[*data.fill_down, *names])
        keep = Answer(condition=missing, setting="types", column=names[0], value="category")
        listed = join_limited(list(map(repr, names)), NAMES_SHOWN)
        problem = f"Only the first row of each block has a value in {listed}."
        yield Question(problem=problem, answers=[fill, keep], column=names[0])


def _plan_column(
    found: ColumnEvidence, role: Role, declared: str | None, optional: bool, shared: float
) -> PlannedColumn:
    kind, varies = declared or found.type or "", any(profile.varies for profile in found.sites)
    if not declared and found.may_be_decimal_codes and shared >= MIN_SHARED_CODES:
        kind = "mixed"
    if kind == "mixed" and (varies or role == Role.GROUPING_FEATURE):
        kind = "number"
    if kind == "vector" and not found.has_one_length:
        kind = "list"
    parsing = found.parsing(kind, is_declared=bool(declared))
    values = {"name": found.name, "type": kind, "per_step": varies, "optional": optional}
    return PlannedColumn.model_validate(values | {"parsing": parsing})


def check_names(data: DataSettings, names: Mapping[str, str]) -> None:
    mentioned = {
        "features": data.features,
        "ignore": data.ignore,
        "allow-shift": data.allow_shift,
        "fill-down": data.fill_down,
        "types": list(data.types),
        "missing": [name for name in data.missing if name != EVERY_COLUMN],
        **{setting: list(getattr(data, setting)) for setting in CONVERSIONS},
    }
    for setting, columns in mentioned.items():
        for name in columns:
            if column_key(name) not in names:
                problem = f"data.{setting}: no training site has a column '{name}'."
                raise FedGenError(f"{problem} {suggest(name, names.values())}")


def paired_columns(partial: dict[str, set[str]], names: Mapping[str, str]) -> Iterator[Question]:
    """Ask about pairs of columns that no site has both of, since they are likely one column."""
    unpaired = dict(sorted(partial.items(), key=lambda item: -len(item[1])))
    while unpaired:
        present = unpaired.pop(key := next(iter(unpaired)))
        if others := [names[other] for other in unpaired if not unpaired[other] & present]:
            other = closest(names[key], others) or others[0]
            for site in sorted(unpaired.pop(column_key(other))):
                yield _rename_question(site, names[key], other)


def _agree_revisions(
    reports: Mapping[str, ColumnReport], data: DataSettings
) -> tuple[dict[str, str], list[Question]]:
    """Return the revision of each pretrained encoder, and ask where the sites have several."""
    revisions, questions = {}, []
    for kind, model in (("text", data.text.model), ("image", data.image.model)):
        sites, is_folder = defaultdict(list), Path(model or "").is_absolute()
        for site, report in reports.items():
            # A node may keep a copy of a hub's model in a folder, which has no commit.
            revision = report.revisions.get(kind)
            if revision and revision.startswith(FOLDER_PREFIX) == is_folder:
                sites[revision].append(site)
        if model:
            revisions[kind] = max(sites, default="main")
        if len(sites) > 1:
            listed = _list_sites((each[:12], names) for each, names in sites.items())
            condition = "To load one everywhere"
            pin = Answer(condition=condition, setting=f"{kind}.revision", value=max(sites))
            problem = f"data.{kind}.model is not the same at all sites: {listed}."
            questions.append(Question(problem=problem, answers=[pin]))
    return revisions, questions


def _list_sites(groups: Iterable[tuple[str, list[str]]]) -> str:
    return "; ".join(f"{value} at {join_limited(sites, NAMES_SHOWN)}" for value, sites in groups)
