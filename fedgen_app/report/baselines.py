"""These parts of a report set a model beside the baselines that learn nothing."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from fedgen_app.common.normalize import column_key
from fedgen_app.datasets.rows.labels import LabelRule
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.stored import Record, StoredRun
from fedgen_app.tasks.baselines import BASELINES, NAIVE, format_naive, format_unbeaten, unbeaten

HEADERS = {
    "persistence": "Persistence",
    "seasonal_naive": "Seasonal naive",
    "mean": "Training mean",
}
GLOSSARY = {
    "Persistence": "The forecast that the label stays at its latest value.",
    "Seasonal naive forecast": "The forecast that the label repeats its value of a season ago.",
}


def baseline_notes(run: StoredRun) -> Iterator[Content]:
    """Yield the naive forecasts' scores, and say plainly if the model is no better than one."""
    summary, score = run.summary, run.score_name
    found = summary["test_baselines"] or {}
    season = "seasonal_naive" in found and f" A season is {summary['season']:,} readings."
    if lines := " ".join(format_naive(found, score)):
        yield html.p(lines, season or None)
    label = LabelRule.parse(run.settings.data.label).column
    is_blind = NAIVE.keys() & unbeaten(found, score) and column_key(label) not in map(
        column_key, summary["features"]
    )
    advice = " It does not see the past of ", html.name(label), ". List that in data.features."
    for line in format_unbeaten(found, score):
        yield html.p(html.strong(line), advice if is_blind else None)
    horizons = summary.get("test_by_horizon") or {}
    lost = [key for key, each in horizons.items() if unbeaten(each["baselines"], score)]
    if lost and not unbeaten(found, score):
        yield html.p(html.strong(f"At horizon {', '.join(lost)} it does not beat every baseline."))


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
