"""Agree how the sites' data is read, and check that it means the same everywhere.

The steps are the same whether the sites answer by message or, before a simulation, in process.
"""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

from fedgen_app.common.errors import FedGenError, ResumableError, suggest, wrap_errors
from fedgen_app.common.formatting import join_limited, list_reasons
from fedgen_app.common.normalize import column_key
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.columns.notices import schema_notices
from fedgen_app.datasets.columns.profiles import ColumnReport
from fedgen_app.datasets.continuation import Continuation
from fedgen_app.datasets.differences.compare import add_missing_shares, build_references, compare
from fedgen_app.datasets.overlap import KEY_BYTES, Sketches, overlap_findings, shared_fractions
from fedgen_app.datasets.plan import Plan, agree_plan
from fedgen_app.datasets.pooling import round_weight
from fedgen_app.datasets.questions import Findings, Question, merge_notices, raise_questions
from fedgen_app.datasets.rows.labels import LabelRule
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.sites import SiteCheck, Sites, too_few_rows
from fedgen_app.datasets.statistics import SiteStatistics, check_consistent
from fedgen_app.tasks.classification import Classification

Reply = TypeVar("Reply")


class SiteQueries(Protocol):
    """Each method gives the replies by site. All but `check` ask the training sites alone."""

    @property
    def unseen(self) -> Collection[str]: ...
    def profile_columns(self) -> Mapping[str, ColumnReport]: ...
    def sketch(self, columns: list[str]) -> Sketches: ...
    def describe(self, plan: Plan) -> "Description": ...
    def check(self, schema: Schema, only_unseen: bool) -> Mapping[str, SiteCheck]: ...


@dataclass(frozen=True)
class Description:
    """Under secure aggregation the sites' own statistics are outlines, and `pooled` is exact."""

    by_site: Mapping[str, SiteStatistics]
    pooled: SiteStatistics | None = None
    unchecked: Collection[str] = ()  # the sites that may not be compared with the others

    @property
    def exact(self) -> Mapping[str, SiteStatistics]:
        return {"all sites together": self.pooled} if self.pooled else self.by_site

    @property
    def comparable(self) -> dict[str, SiteStatistics]:
        return {name: each for name, each in self.by_site.items() if name not in self.unchecked}


@dataclass(frozen=True)
class Inspection:
    schema: Schema
    questions: list[Question]
    notices: list[str]
    warnings: list[str]  # those notices that may explain a bad score


def inspect(
    sites: SiteQueries, settings: Settings, questions: list[Question], earlier: Continuation | None
) -> Inspection:
    """Agree the schema and check the sites, collecting `questions` to ask them all at once."""
    data = settings.data
    try:
        reports = sites.profile_columns() if data.train else {}
        questions += [each for report in reports.values() for each in report.questions]
        plan, new = agree_plan(reports, data, lambda names: shared_fractions(sites.sketch(names)))
        questions += new
        plan = plan.without_codes() if settings.model.name == "linear" else plan
        plan = earlier.extend_plan(plan, data) if earlier else plan
        described = sites.describe(plan)
        findings = {name: each.findings for name, each in described.by_site.items()}
        questions += [each for site in findings.values() for each in site.questions]
        schema = agree_schema(described, plan, settings, earlier)
    except FedGenError as error:
        if not isinstance(error, ResumableError):  # it may only follow from what was asked
            raise_questions(questions, data.allow_shift)
        raise
    statistics = described.comparable
    schema.references = build_references(schema, (statistics or described.exact).values())
    add_missing_shares(schema.references, described.exact.values())
    found = {name: Findings(notices=each.notices) for name, each in findings.items()}
    # Partitioned clients are one site, and the built-in data is known to be sound.
    if (len(statistics) > 1 or earlier) and data.train and not data.partition.clients:
        references = earlier.references_for(schema) if earlier else schema.references
        usual = schema.model_copy(update={"references": references})
        for name, each in statistics.items():
            asked = {question.column for question in each.findings.questions}
            found[name].extend(compare(usual, each, data, name, unused=asked))
    questions += [each for site in found.values() for each in site.questions]
    checks = sites.check(schema, only_unseen=bool(questions))
    questions += [each for site in checks.values() for each in site.findings.questions]
    absent = _absent_subgroups(checks, sites.unseen, reports)
    questions += absent.questions
    found |= {name: checks[name].findings for name in checks if name not in found}
    sketches = {name: each.sketches for name, each in checks.items()}
    overlaps = overlap_findings(sketches, set(sites.unseen), data, len(plan.columns))
    questions += overlaps.questions
    notices = overlaps.notices + merge_notices({name: each.notices for name, each in found.items()})
    warnings = overlaps.warnings + merge_notices(
        {name: each.warnings for name, each in found.items()}
    )
    notices = [*schema_notices(schema, described.exact), *notices, *absent.notices]
    notices += earlier.notices(schema) if earlier else []
    return Inspection(schema, questions, notices, warnings)


def _absent_subgroups(
    checks: Mapping[str, SiteCheck], unseen: Collection[str], reports: Mapping[str, ColumnReport]
) -> Findings:
    """Ask about a subgroup's column that no tested site has, and note one that only some lack."""
    tested, found = [name for name in checks if name in unseen or not unseen], Findings()
    for entry in dict.fromkeys(each for name in tested for each in checks[name].absent_subgroups):
        column = LabelRule.parse(entry).column
        lacking = [name for name in tested if entry in checks[name].absent_subgroups]
        problem = f"data.subgroups: there is no column '{column}' at {join_limited(lacking, 4)}."
        if lacking != tested:
            found.notices.append(f"{problem} The other sites give the results by it.")
            continue
        names = {each.name: None for report in reports.values() for each in report.profiles}
        is_known = column_key(column) in map(column_key, names)
        fix = "Remove it, as the test rows are there." if is_known else suggest(column, names)
        found.questions.append(Question(problem=f"{problem} {fix}", is_located=True))
    return found


def agree_schema(
    described: Description, plan: Plan, settings: Settings, earlier: Continuation | None = None
) -> Schema:
    check_consistent(described.by_site)
    with wrap_errors("The sites' statistics do not fit together"):
        schema = Schema.agree([*described.exact.values()], plan, settings.data, settings.model)
    schema = earlier.extend_schema(schema, settings.data) if earlier else schema
    if schema.weights:
        highest = max(each.weight or 0 for each in described.by_site.values())
        schema.weights = schema.weights[0], round_weight(highest)
    if settings.calibrate and isinstance(schema.task, Classification):
        schema.task.decide_by(settings.training.class_weights)
    return schema


def inspect_sites(
    sites: Sites, settings: Settings, strict: bool = True, earlier: Continuation | None = None
) -> Inspection:
    """Inspect files that are on this machine, where a question may quote their cells."""
    local = _InProcessQueries(sites, settings)
    local.leave_out_tiny_sites()
    found = inspect(local, settings, local.questions, earlier)
    if strict:
        raise_questions(found.questions, settings.data.allow_shift)
    if local.sitting_out:
        found.notices.insert(0, sitting_out_notice(local.sitting_out))
    return found


def sitting_out_notice(reasons: Mapping[str, str]) -> str:
    return (
        f"Left out {list_reasons(reasons)}. In a simulation, privacy.policy sets that limit; on a "
        "real node, its own config does too."
    )


@dataclass
class _InProcessQueries:
    """A site whose files cannot be read adds a question, and is asked nothing more."""

    sites: Sites
    settings: Settings
    questions: list[Question] = field(default_factory=list)
    key: bytes = field(default_factory=lambda: os.urandom(KEY_BYTES))
    failed: set[str] = field(default_factory=set)
    sitting_out: dict[str, str] = field(default_factory=dict)

    @property
    def unseen(self) -> list[str]:
        return list(filter(self.sites.is_held_out, self.sites.names))

    def leave_out_tiny_sites(self) -> None:
        def why(name: str) -> str | None:
            counts = self.sites.row_counts(name)
            return too_few_rows(counts, self.sites.is_held_out(name), self.settings)

        reasons = self._query(self.sites.names, why, required=0)
        self.sitting_out = {name: each for name, each in reasons.items() if each}
        self.failed |= self.sitting_out.keys()
        if self.sitting_out.keys() >= {*self.sites.training}:
            raise FedGenError(
                f"Every training site sits out. {sitting_out_notice(self.sitting_out)}"
            )

    def profile_columns(self) -> dict[str, ColumnReport]:
        return self._query(self.sites.training, self.sites.profile_columns)

    def sketch(self, columns: list[str]) -> Sketches:
        sketch = partial(self.sites.sketch, columns=columns, key=self.key)
        return self._query(self.sites.training, sketch)

    def describe(self, plan: Plan) -> Description:
        raw = self.settings.model.raw_windows
        describe = partial(self.sites.statistics, plan=plan, raw_windows=raw)
        return Description(self._query(self.sites.training, describe))

    def check(self, schema: Schema, only_unseen: bool) -> dict[str, SiteCheck]:
        names = self.unseen if only_unseen else self.sites.names
        return self._query(names, lambda name: self.sites.check(name, schema, self.key), required=0)

    def _query(
        self, names: list[str], query: Callable[[str], Reply], required: int = 1
    ) -> dict[str, Reply]:
        replies = {}
        for name in (each for each in names if each not in self.failed):
            try:
                replies[name] = query(name)
            except ResumableError:
                raise
            except FedGenError as error:
                self.questions.append(Question.from_error(error))
                self.failed.add(name)
        if len(replies) < required:
            raise_questions(self.questions, self.settings.data.allow_shift)
        return replies
