"""These parts of the model card describe the data, the sites and the predictors."""

from collections.abc import Iterator
from itertools import compress

from fedgen_app.common.formatting import format_score, metric_title, pluralize
from fedgen_app.common.metrics import format_quantity
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.stored import Record, StoredRun
from fedgen_app.report.tasks import task_report

SITES_SHOWN, PREDICTORS_SHOWN, CLASSES_SHOWN = 20, 30, 8
TYPES = {"log": "number, as a logarithm", "boolean": "yes or no", "mixed": "number or code"}
IMPUTATION = (
    "A missing number is set to the training mean, and flagged by an input of its own if the "
    "column has gaps in training. A missing category is a value of its own, where that is common. "
    "Only rows without a label are left out."
)
NOT_STORED = "This run's release stored no description of them."


def data_facts(run: StoredRun) -> Content:
    data, stored, summary = run.settings.data, run.summary["data"] or {}, run.summary
    trained = sum(not each["unseen"] for each in run.sites.values())
    unseen = len(run.sites) - trained
    tested = pluralize(unseen, "unseen site") if run.has_unseen else "the training sites"
    training, test = stored.get("training_rows"), summary.get("test_rows")
    return html.facts(
        {
            "Outcome": (html.name(data.goal), f" ({summary['task']}). ", _outcome(run, stored)),
            "One example": _example(run),
            "Training": training
            and (
                f"{run.count(training).capitalize()} at {pluralize(trained, 'site')}, for ",
                f"{pluralize(stored['inputs'], 'input')} after encoding.",
            ),
            "Test": test and f"{run.count(test).capitalize()} at {tested}.",
            "Split": _split(run),
            "Rows kept": data.filter and ("Those with ", html.names(data.filter), "."),
            "Weights": data.weight and ("Training rows count by ", html.name(data.weight), "."),
            "Injected": summary["injected"]
            and (html.names(summary["injected"]), ", which the real data does not have."),
        }
    )


def sites_table(run: StoredRun) -> Iterator[Content]:
    task, metric, sites = task_report(run), run.site_metric_name, run.sites

    def row(name: str) -> list[Content]:
        scores, rows = run.summary["clients"].get(name, {}), sites[name]["rows"] or {}
        rows = {"test": scores.get("test_rows")} | rows
        return [
            (html.name(name), html.badge("unseen", "unseen") if sites[name]["unseen"] else None),
            *(f"{rows[k]:,}" if rows.get(k) else "-" for k in ("train", "validation", "test")),
            *task.site_outcome(scores).values(),
            html.estimate(
                metric, scores.get(f"test_{metric}"), scores.get(f"test_{metric}_interval")
            ),
        ]

    headers = ["Site", "Training", "Validation", "Test", *task.site_outcome({})]
    headers.append(f"{metric_title(metric)} (95% interval)")
    ranked = sorted(sites, key=lambda name: not sites[name]["unseen"])
    silent = [n for n in ranked if not (sites[n]["rows"] or n in run.summary["clients"])]
    if rows := [row(name) for name in ranked if name not in silent]:
        yield _table(headers, rows, SITES_SHOWN, "site")
        noun = run.noun
        yield html.aside(
            f"Counts are of {noun}s. Outcomes and scores are of each site's test {noun}s."
        )
    if silent:
        text = "Under differential privacy these sites show neither their size nor a score: "
        yield html.p(text, html.names(silent, SITES_SHOWN), ".")
    if names := [*(run.summary["privacy"] or {}).get("sitting_out", ())]:
        yield html.p("Sat the run out: ", html.names(names), ".")


def predictors(run: StoredRun) -> Iterator[Content]:
    summary = run.summary
    if not summary["data"]:
        names = summary["features"] and (html.names(summary["features"], PREDICTORS_SHOWN), ". ")
        yield html.p(names, NOT_STORED)
        return
    types = {each["type"] for each in summary["data"]["features"].values()}
    masked = {*summary["suppressed"]}
    rows = [
        [
            (html.name(name), html.badge("masked") if name in masked else None),
            TYPES.get(each["type"], each["type"]),
            _distribution(each),
            *(_share(each[key]) for key in ("missing", "most_missing")),
        ]
        for name, each in summary["data"]["features"].items()
    ]
    headers = ["Predictor", "Read as", "Median (quartiles), or shares", "Missing", "At worst site"]
    if run.is_private:
        yield html.p(html.names(summary["features"], PREDICTORS_SHOWN), ".")
        yield html.aside("Under differential privacy no site describes them, or what is missing.")
    else:
        yield _table(headers, rows, PREDICTORS_SHOWN, "predictor")
        yield html.aside(
            f"These describe the training {run.noun}s. Any quartiles are approximate, as they are "
            "pooled from the sites' own.",
            " Among numbers, a word counts as missing." if "mixed" in types else None,
        )
    yield html.p(IMPUTATION)
    left_out = summary["columns_left_out"].items()
    yield html.bullets([(html.name(name), f" is left out: it {why}.") for name, why in left_out])


def _table(headers: list[str], rows: list[list[Content]], limit: int, noun: str) -> Content:
    """Leave out the columns that have nothing to show."""
    filled = [any(cell != "-" for cell in column) for column in zip(*rows, strict=True)]
    kept = [[*compress(row, filled)] for row in rows]
    return html.long_table([*compress(headers, filled)], kept, limit, noun)


def _outcome(run: StoredRun, stored: Record) -> Content:
    if quartiles := stored.get("label_quartiles"):
        what = "the follow-up's" if run.settings.data.duration else "its"
        return f"In training, {what} median (quartiles) is about {_quartiles(quartiles)}."
    if not (classes := stored.get("class_rows")):
        return None
    total, commonest = max(sum(classes.values()), 1), sorted(classes, key=lambda n: -classes[n])
    parts = [(html.name(n), f": {classes[n]:,} ({classes[n] / total:.1%})") for n in commonest]
    return "In training: ", html.joined(parts, CLASSES_SHOWN), "."


def _example(run: StoredRun) -> Content:
    data = run.settings.data
    if length := data.window.length:
        ahead = ", ".join(map(str, data.window.horizons))
        label = f", with the label {ahead} ahead" if data.window.horizon else ""
        return f"A window of {pluralize(length, 'reading')}{label}."
    if data.case:
        events = "The events so far of one " if data.derive else "The events of one "
        return events, html.names(data.case), "."
    return "A row.", data.group and (" Those of one ", html.names(data.group), " belong together.")


def _split(run: StoredRun) -> str:
    data = run.settings.data
    training = 1 - data.validation_share - data.test_share
    how = "by time or group where there is one"
    if run.is_private:
        how = "by a hash of each row or person. Its validation rows train too"
    return (
        f"Each training site split its own data into {training:.0%} for training, "
        f"{data.validation_share:.0%} for validation and {data.test_share:.0%} for testing, {how}."
    )


def _distribution(feature: Record) -> Content:
    if feature["quartiles"] and not feature["shares"]:
        return _quartiles(feature["quartiles"])
    shares = (feature["shares"] or {}).items()
    return html.joined([(html.name(name), f": {_share(share)}") for name, share in shares]) or "-"


def _quartiles(values: list[float]) -> str:
    low, median, high = (format_quantity(float(f"{each:.3g}")) for each in values)
    return f"{median} ({low} to {high})"


def _share(share: float | None) -> str:
    if share is None or 0 < share < 0.001:
        return "-" if share is None else "<0.1%"
    return format_score("", share) if share else "0"
