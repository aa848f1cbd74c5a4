"""These parts of a report show whether predicted probabilities match what happened."""

from collections.abc import Iterator

import numpy as np

from fedgen_app.common.formatting import format_score
from fedgen_app.report import html
from fedgen_app.report.axes import Axis
from fedgen_app.report.html import Content, Verdict, percent
from fedgen_app.report.plots import Plot
from fedgen_app.report.stored import Record, StoredRun
from fedgen_app.tasks.intervals import Z_95

GOOD_SLOPES = 0.8, 1.25
MAX_ODDS_RATIO = 1.25  # between the mean probability and the frequency
MIN_ROWS = 50  # outside the commonest class, for a verdict
SITES_SHOWN = 12


def calibration_notes(run: StoredRun) -> Iterator[Content]:
    summary = run.summary
    if summary["test_brier"] is None:
        return
    if (predicted := summary["test_mean_predicted"]) is not None:
        observed = summary["test_mean_observed"]
        yield html.p(
            ("The mean probability of class ", html.name(summary["positive_class"])),
            f" is {percent(predicted)}, and its frequency {percent(observed)}.",
        )
    slope = summary["test_calibration_slope"]
    yield html.p(
        None if slope is None else f"The calibration slope is {slope:.2f}, where 1 is ideal. ",
        f"The Brier score is {summary['test_brier']:.3f}, against {_constant_brier(summary):.3f} ",
        "without features.",
    )


def calibration_facts(run: StoredRun) -> dict[str, str]:
    summary = run.summary
    if summary["test_brier"] is None:
        return {}
    facts = {"Calibration slope": _slope(summary)}
    if predicted := summary["test_mean_predicted"]:
        observed = summary["test_mean_observed"]
        facts |= {"Mean predicted": percent(predicted), "Observed": percent(observed)}
        facts["Observed over expected"] = f"{observed / predicted:.2f}"
    return facts | {
        "Brier score": f"{summary['test_brier']:.3f}",
        "Brier score without features": f"{_constant_brier(summary):.3f}",
    }


def _class_shares(summary: Record) -> list[float]:
    return [each["rows"] / summary["test_rows"] for each in summary["test_by_class"].values()]


def _constant_brier(summary: Record) -> float:
    """Return the best Brier score of giving every row the same probabilities."""
    shares = _class_shares(summary)
    return (1 - sum(each**2 for each in shares)) / (2 if len(shares) == 2 else 1)


def calibration_verdict(run: StoredRun) -> Verdict:
    summary = run.summary
    if summary["test_brier"] is None:
        return Verdict("Not measured", "This run stored no figures on that.")
    slope = summary["test_calibration_slope"]
    if slope is None or summary["test_rows"] * (1 - max(_class_shares(summary))) < MIN_ROWS:
        return Verdict("Unclear", "The test rows are too few, or too easy, to tell.", html.WARN)
    mean_error, slope_error = _standard_errors(summary)
    faults: dict[str, bool] = {}  # whether each is beyond sampling error
    if (predicted := summary["test_mean_predicted"]) is not None:
        observed = summary["test_mean_observed"]
        odds = sorted([predicted * (1 - observed), observed * (1 - predicted)])
        if odds[1] > MAX_ODDS_RATIO * odds[0]:
            fault = f"too {'high' if predicted > observed else 'low'} on average"
            faults[fault] = abs(predicted - observed) > Z_95 * mean_error
    if not GOOD_SLOPES[0] <= slope <= GOOD_SLOPES[1]:
        fault = "too extreme" if slope < 1 else "too cautious"
        faults[fault] = abs(slope - 1) > Z_95 * slope_error
    if clear := [fault for fault, is_clear in faults.items() if is_clear]:
        return Verdict("No", f"On {run.scope} they are {' and '.join(clear)}.", html.BAD)
    if faults:
        text = f"They look {' and '.join(faults)}, but within sampling error."
        return Verdict("Unclear", text, html.WARN)
    return Verdict("Yes", f"They are well calibrated on {run.scope}.", html.GOOD)


def _standard_errors(summary: Record) -> tuple[float, float]:
    """Return those of the observed frequency and of the slope, if the probabilities were true."""
    if len(bins := summary["test_reliability"] or ()) < 2:
        return 0, 0
    rows, risks = (np.array([each[key] for each in bins]) for key in ("rows", "predicted"))
    risks = risks.clip(1e-4, 1 - 1e-4)
    information, log_odds = rows * risks * (1 - risks), np.log(risks / (1 - risks))
    spread = information @ (log_odds - np.average(log_odds, weights=information)) ** 2
    design_effect = summary["test_rows"] / (
        summary.get("test_effective_rows") or summary["test_rows"]
    )
    variances = information.sum() / rows.sum() ** 2, 1 / max(spread, 1e-9)
    return tuple(np.sqrt(design_effect * np.array(variances)).tolist())


def calibration_figure(run: StoredRun) -> Content:
    scope = "the unseen sites" if run.has_unseen else "the training sites"
    return run.summary["test_reliability"] and _curve(f"Reliability at {scope}", run.summary)


def calibration_section(run: StoredRun) -> Iterator[Content]:
    summary = run.summary
    if summary["test_brier"] is None:
        return
    positive = summary["positive_class"]
    yield html.p(
        f"Each dot is a bin of test {run.noun}s with similar probabilities",
        (" of ", html.name(positive)) if positive else ", over all classes",
        ". On the dashed line, what was predicted is what happened. ",
        "The model was calibrated without these rows." if summary["calibration"] else None,
    )
    yield html.cards([calibration_figure(run)])
    clients = summary["clients"]
    ranked = sorted(
        clients, key=lambda name: (not clients[name]["unseen"], -clients[name]["test_rows"])
    )
    labels = {
        name: (html.name(name), html.badge("unseen", "unseen") if clients[name]["unseen"] else None)
        for name in ranked
    }
    drawn = [name for name in ranked if clients[name]["test_reliability"]]
    if len(ranked) > 1 and drawn:
        title = "By site" + (f": {SITES_SHOWN} of {len(drawn):,}" if drawn[SITES_SHOWN:] else "")
        curves = (_curve(labels[name], clients[name]) for name in drawn[:SITES_SHOWN])
        yield html.details(title, html.cards(curves, "small"))
    means = ["Mean predicted", "Observed"] if positive else []

    def row(name: str) -> list[Content]:
        client = clients[name]
        shares = [client["test_mean_predicted"], client["test_mean_observed"]] if positive else []
        cells = [f"{client['test_rows']:,}", f"{client['test_brier']:.3f}", _slope(client)]
        return [labels[name], *cells, *(format_score("", each) for each in shares)]

    headers = ["Site", f"{run.noun.title()}s", "Brier score", "Slope", *means]
    yield html.details("Every site's calibration", html.table(headers, map(row, ranked)))


def _slope(scores: Record) -> str:
    return "-" if (slope := scores["test_calibration_slope"]) is None else f"{slope:.2f}"


def _curve(title: Content, scores: Record) -> Content:
    points = [(each["predicted"], each["observed"]) for each in scores["test_reliability"]]
    if not points:
        return None
    values = [0, *(value for point in points for value in point)]
    plot = Plot(Axis.proportions(values, "Predicted"), Axis.proportions(values, "Observed"))
    ideal = plot.lines([[(0, 0), (plot.x.high, plot.x.high)]], "rule")
    marks = plot.draw(ideal, plot.lines([points], "curve"), plot.dots(points))
    note = html.aside(f"Slope {_slope(scores)}, Brier score {scores['test_brier']:.3f}")
    return html.figure(title, marks, note)
