"""Build a training site's column report: its columns' profiles, and questions on its label."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from fedgen_app.common.arrays import Indices
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.normalize import name_key, setting_for, zeros_matter
from fedgen_app.datasets.cells.profile import profile_column
from fedgen_app.datasets.cells.sentinels import distinct_values, find_sentinels, is_common_number
from fedgen_app.datasets.columns.hindsight import Hindsight
from fedgen_app.datasets.columns.label_kinds import kind_of_numbers
from fedgen_app.datasets.columns.parsing import AS_WRITTEN, LENIENT
from fedgen_app.datasets.columns.profiles import ColumnProfile, ColumnReport
from fedgen_app.datasets.columns.roles import feature_keys, profiled_keys
from fedgen_app.datasets.encoders.revisions import current_revision
from fedgen_app.datasets.features.robust import quantiles
from fedgen_app.datasets.questions import Answer, Question
from fedgen_app.datasets.rows.forecasts import usual_season
from fedgen_app.datasets.rows.labels import COMPARISONS, LabelRule
from fedgen_app.datasets.rows.learnt_period import learnt_period
from fedgen_app.datasets.rows.records import Records
from fedgen_app.datasets.rows.site_file import SiteFile
from fedgen_app.datasets.rows.timeline import Timeline
from fedgen_app.tasks.class_labels import check_discrete

MAY_VARY = ("number", "date", "boolean", "category", "text")
MIN_MISSING_LABEL_CODE = 77
MIN_PEOPLE = 5


def client_report(timeline: Timeline, files: list[ColumnReport]) -> ColumnReport:
    """Join the reports of a client's files, and mark the columns that vary within a recording."""
    profiles = [each for report in files for each in report.profiles]
    if timeline.data.client:
        profiles = [
            _restrict_to_client(each, timeline.records) if each.content == "category" else each
            for each in profiles
        ]
    if timeline.data.noun == "row" and len(files) == 1 and profiles == files[0].profiles:
        return files[0]  # which its clients share, so that it is encoded and parsed once
    if timeline.data.noun != "row":
        profiles = [
            replace(each, varies=each.content in MAY_VARY and timeline.varies(each.name))
            for each in profiles
        ]
    if timeline.data.derive or timeline.data.prefix:
        is_late = Hindsight(timeline, profiles).shows_in
        profiles = [
            replace(each, traits=each.traits | {"hindsight"}) if is_late(each) else each
            for each in profiles
        ]
    kinds = {each.label_kind for each in files}
    has_dates = bool(timeline.data.window.horizon) and timeline.has_dates
    return ColumnReport(
        profiles=profiles,
        label_keeps_zeros=any(each.label_keeps_zeros for each in files),
        label_kind="quantity" if "quantity" in kinds else max(kinds),
        label=files[0].label,
        label_median=files[0].label_median,
        has_dates=has_dates,
        season=usual_season(timeline.interval) if has_dates and timeline.interval else 0,
        learnt_period=learnt_period(timeline) if has_dates else None,
        revisions=files[0].revisions,
        questions=[each for report in files for each in report.questions],
    )


def _restrict_to_client(profile: ColumnProfile, records: Records) -> ColumnProfile:
    """Drop the trait `many` if this client of a pooled file has few values, such as its wards."""
    if "many" not in profile.traits:
        return profile
    are_few = len(np.unique(records.read(profile.name, "hash"))) < MIN_PEOPLE
    return replace(profile, traits=profile.traits - {"many"}) if are_few else profile


def file_report(file: SiteFile) -> ColumnReport:
    """Profile the whole file except held-out clients' rows, so that small clients agree."""
    sheet, data = file.sheet, file.data
    rows: Indices | slice = slice(None)
    if data.client and file.has(data.client) and (data.test_clients or data.skip_clients):
        keys, codes = Records.of(file).identify([data.client], "data.client")
        excluded = set(map(name_key, [*data.test_clients, *data.skip_clients]))
        rows = np.flatnonzero(np.array([key not in excluded for key in keys])[codes])
    report = _label_report(file, rows)
    profiled, features = set(profiled_keys(data, sheet.names)), set(feature_keys(data, sheet.names))
    profiles = []
    for key, name in sheet.names.items():
        profile = ColumnProfile(name)
        if key in profiled:
            profile = profile_column(file.column(name), rows, data.min_count)
        if profile.content == "image" and key in features:
            from fedgen_app.datasets.cells.images import intensity_range  # it brings Pillow

            span = intensity_range(file.column(name), np.arange(len(sheet))[rows], data.min_count)
            profile = replace(profile, span=span)
        profiles.append(profile)
    is_numeric = data.given_task in ("regression", "survival") or report.label_kind != "classes"
    return ColumnReport(
        **report.model_dump(exclude_unset=True),
        profiles=profiles,
        revisions=_revisions(file),
        questions=label_questions(file, is_numeric),
    )


def _label_report(file: SiteFile, rows: Indices | slice) -> ColumnReport:
    """Judge the label at its site, before any of its values could leave as the name of a class."""
    data, found = file.data, dict[str, Any](label_kind="classes")
    rule, task = LabelRule.parse(data.label, file.sheet.names), data.given_task
    if data.derive == "remaining-time":
        return ColumnReport()
    classes = Counter(file.labels[rows].tolist())
    del classes[""]
    if data.derive == "ever" and not rule.operator:
        raise FedGenError(f'derive: ever needs a condition, as in "label: {data.label} == Reject".')
    if task == "regression" and rule.operator:
        raise FedGenError(f"'{data.label}' is a yes or a no, and no quantity. Remove data.task.")
    if task != "classification" and (data.duration or not rule.operator):
        file.require(name := data.duration or data.label, "data.duration")
        profile = profile_column(column := file.column(name), rows, data.min_count)
        found["label"] = ColumnProfile(
            name, "number", unit=profile.unit, magnitude=profile.magnitude
        )
        is_code = profile.traits & {"padded", "lettered"}
        if task or (profile.content == "number" and not is_code):
            values = file.read(column.name, "number", LENIENT)[rows]
            values = np.sort(values[~np.isnan(values)])
            is_declared = setting_for(name, data.types, None) in ("number", "log")
            is_quantity = task or (is_declared and len(classes) > 2)
            found["label_kind"] = "quantity" if is_quantity else kind_of_numbers(values)
            if data.inject and (edges := quantiles(values[None], data.min_count)[0]):
                found["label_median"] = edges[len(edges) // 2]
    if found["label_kind"] == "classes":
        check_discrete(classes, file.sheet.source, data)
        found["label_keeps_zeros"] = zeros_matter(classes)
    return ColumnReport(**found)


def label_questions(file: SiteFile, is_numeric: bool) -> list[Question]:
    """Ask about a sentinel in the label. It may as well be meant, as in `days == 999`."""
    data = file.data
    rule = (
        LabelRule(data.duration) if data.duration else LabelRule.parse(data.label, file.sheet.names)
    )
    if data.derive == "remaining-time":
        return []
    if is_numeric:
        values = file.read(rule.column, "number", LENIENT)
    elif rule.bound is not None:
        values = file.read(rule.column, "number", AS_WRITTEN)
    else:
        labels = file.cached("label counts", lambda: Counter(file.labels.tolist()))
        numbers = [each for each in labels.keys() - data.classes if each.lstrip("-").isdecimal()]
        if not numbers:
            return []
        values = np.repeat(list(map(float, numbers)), [labels[each] for each in numbers])
    distinct, counts = distinct_values(values)
    codes = list(filter(is_common_number, find_sentinels(distinct, counts)))
    if rule.bound is None:
        codes = [each for each in codes if abs(each) >= MIN_MISSING_LABEL_CODE or each < -1]
    elif len({*COMPARISONS[rule.operator](np.setdiff1d(distinct, codes), rule.bound).tolist()}) < 2:
        codes = []
    if not (codes and file.column(rule.column).has_sentinels):
        return []
    shown = [f"{each:.12g}" for each in codes]
    answers = [
        Answer(condition=condition, setting="missing", column=rule.column, value=value)
        for condition, value in (("If that means no label", shown), ("If it is a real value", []))
    ]
    problem = (
        f"{file.sheet.source}: the label '{rule.column}' has {', '.join(shown)}, far from its "
        "other values."
    )
    return [Question(problem=problem, answers=answers, column=rule.column, is_located=True)]


def _revisions(file: SiteFile) -> dict[str, str]:
    return {
        kind: current_revision(encoder.model, encoder.revision, f"data.{kind}.model")
        for kind in ("text", "image")
        if (encoder := getattr(file.data, kind)).model
    }
