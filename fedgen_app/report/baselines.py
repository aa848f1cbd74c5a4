"""These parts of a report set a model beside the baselines that learn nothing."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from fedgen_app.common.formatting import join_limited
from fedgen_app.common.normalize import column_key
from fedgen_app.config.yaml_text import format_inline
from fedgen_app.datasets.rows.labels import LabelRule
from fedgen_app.report import html
from fedgen_app.report.html import Content, Verdict
from fedgen_app.report.stored import Record, StoredRun
from fedgen_app.tasks.baselines import BASELINES, NAIVE, format_unbeaten, unbeaten

Row = tuple[Content, str, str]  # what is compared, the baseline's score and the model's

QUESTION = "Does it beat the baseline?"
HEADERS = {
    "persistence": "Persistence",
    "seasonal_naive": "Seasonal naive",
    "mean": "Training mean",
}
GLOSSARY = {
    "Persistence": "The forecast that the label stays at its latest value.",
    "Seasonal naive forecast": "The forecast that the label repeats its value of a season ago.",
}


def naive_rows(run: StoredRun) -> list[Row]:
    """Set each baseline's score beside the model's, on the rows where that baseline exists."""
    name, write = run.metric.name, run.metric.format
    return [
        (f"{HEADERS[key]}, {name}", write(each[run.score_name]), write(each["model"]))
        for key, each in (run.summary["test_baselines"] or {}).items()
    ]


def naive_verdict(run: StoredRun) -> Verdict | None:
    """Say plainly if the model is no better than a naive prediction, at any horizon."""
    if text := " ".join(format_unbeaten(run.summary["test_baselines"], run.score_name)):
        return Verdict("No", text, html.BAD)
    horizons = run.summary.get("test_by_horizon") or {}
    lost = [key for key, each in horizons.items() if unbeaten(each["baselines"], run.score_name)]
    text = f"At horizon {join_limited(lost, html.NAMES_SHOWN)} it does not beat every baseline."
    return Verdict("In part", text, html.WARN) if lost else None


def season_note(run: StoredRun) -> Content:
    has_season = "seasonal_naive" in (run.summary["test_baselines"] or {})
    return f" A season is {run.summary['season']:,} readings." if has_season else None


def baseline_action(run: StoredRun, text: Content) -> Content:
    data, lines = run.settings.data, {"To see which columns it reads:": "fedgen check config.yaml"}
    label = LabelRule.parse(data.label).column
    is_beaten = NAIVE.keys() & unbeaten(run.summary["test_baselines"], run.score_name)
    if is_beaten and column_key(label) not in map(column_key, run.summary["features"]):
        text = text, " It does not see the past of ", html.name(label), "."
        ignored = [each for each in data.ignore if column_key(each) != column_key(label)]
        listed = [*(data.features or run.summary["features"]), label]
        key, names = ("ignore", ignored) if ignored != data.ignore else ("features", listed)
        lines = {"To give it that:": f"data.{key}: {format_inline(names)}"}
    elif data.window.length:
        lines["To give it a longer past:"] = f"data.window.length: {2 * data.window.length}"
    return html.action("A baseline does as well", text, lines)


def baseline_cells(run: StoredRun, baselines: Record | None, names: Sequence[str]) -> list[str]:
    scores = ((baselines or {}).get(name, {}).get(run.score_name) for name in names)
    return list(map(run.metric.format, scores))


def comparison_note(runs: Sequence[StoredRun]) -> Iterator[Content]:
    """Compare the mean over a strategy's runs with each baseline that all of them have."""
    if not runs:
        return
    score, metric = runs[0].score_name, runs[0].metric
    by_run = [run.summary["test_baselines"] or {} for run in runs]
    means = {
        name: {key: fmean(each[name][key] for each in by_run) for key in (score, "model")}
        for name in BASELINES
        if all(name in each for each in by_run)
    }
    lines = [f"{BASELINES[n].capitalize()} gets {metric.format(means[n][score])}. " for n in means]
    yield lines and html.p(lines, map(html.strong, format_unbeaten(means, score)))
