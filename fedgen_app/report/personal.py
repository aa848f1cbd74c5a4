"""These parts of a report show what personal models gain at their site, and lose at others."""

from collections.abc import Iterator
from dataclasses import replace

from fedgen_app.common.formatting import pluralize
from fedgen_app.common.metrics import Metric, metric_of
from fedgen_app.report import html
from fedgen_app.report.advice import advice_table, describe_choice, selection_metric
from fedgen_app.report.axes import Axis, legend, legend_dot, legend_line
from fedgen_app.report.html import Content
from fedgen_app.report.plots import Plot, Point
from fedgen_app.report.row_plots import MAX_ROWS
from fedgen_app.report.stored import Record, StoredRun

HEADING = "Personal models"
SITES_SHOWN = 12
MAX_LABEL_LENGTH = 4  # of tick labels that fit side by side in a small plot
SCOPES = {
    "own": "At its own site",
    "others": "At other training sites",
    "unseen": "At unseen sites",
}
GLOBAL, CHOSEN = "The global model", "The chosen model"
MODEL_KEYS = [(legend_dot("hollow plain"), GLOBAL), (legend_dot("chosen", 5), CHOSEN)]


def choice_note(run: StoredRun) -> Content:
    if not (run.personal.get("global") and (clients := run.personal["clients"].values())):
        return None
    own = sum(client["round"] > 0 for client in clients)
    count = f"Of {pluralize(len(clients), 'site')}, {own:,} should use "
    rest = f" and {len(clients) - own:,} the global one."
    return html.p(count, html.link("a personal model", HEADING), rest)


def personal_part(run: StoredRun) -> Content:
    return run.personal and html.part("What do the personal models gain?", _summarize(run))


def _summarize(run: StoredRun) -> Iterator[Content]:
    personal = run.personal
    for metric, scores in _by_metric(run, personal):
        models = {"Personal": scores} | ({"Global": scores["global"]} if scores["global"] else {})
        rows = [
            [text, *(metric.format(each[scope]) for each in models.values())]
            for scope, text in SCOPES.items()
            if scores[scope] is not None
        ]
        yield rows and html.table([f"Mean {metric.name}", *models], rows)
    yield choice_note(run)
    if withheld := personal["withheld"]:
        yield html.aside(
            ("Scores stay private at ", html.names(withheld), ". A site shows them here "),
            ("by setting ", html.code("share-scores = true"), " in its node.toml."),
        )
    if unfinished := personal["unfinished"]:
        yield html.aside("No model yet at ", html.names(unfinished), ".")


def personal_section(run: StoredRun) -> Iterator[Content]:
    if not (clients := run.personal.get("clients")):
        return
    yield advice_table(run)
    yield html.p(
        "A model that adapts to one site gains there, and forgets some of what others need."
    )
    # With many classes, what a site gains shows in its accuracy and hardly in its AUC.
    lead = -1 if len(run.summary.get("classes") or ()) > 2 else 0
    shown = {name: _by_metric(run, client)[lead][1] for name, client in clients.items()}
    figure = _trade_off_figure(shown, _by_metric(run, run.personal)[lead][0])
    yield figure or _trade_off_figure(clients, run.metric)
    floor, metric = run.settings.lgfl.floor, selection_metric(run)
    ranked = sorted(clients, key=lambda name: -run.metric.merit(_drop_at_others(clients[name])))
    figures = [
        _candidates_figure(name, clients[name], run.candidates[name], floor, metric)
        for name in ranked
        if run.candidates.get(name) and clients[name]["gamma"] is not None
    ]
    if figures:
        yield html.p(
            "Each site chose among its candidates by their scores on its own validation ",
            f"{run.noun}s, and on those of other sites that reviewed them. ",
            "Down and to the left" if metric.lower_is_better else "Up and to the right",
            " is better. Those that gave up most come first.",
        )
        floor_key = [(legend_line("rule"), "The worst allowed (lgfl.floor)")] if floor else []
        yield legend([(legend_dot("faint", 2.5), "A candidate"), *MODEL_KEYS, *floor_key])
        yield html.cards(figures[:SITES_SHOWN], "small")
    if more := figures[SITES_SHOWN:]:
        yield html.details(pluralize(len(more), "more site"), html.cards(more, "small"))
    scores = ["Own site, global", "Own site, personal", "Others, global", "Others, personal"]
    by_site = [_by_metric(run, clients[name]) for name in ranked]
    for column in zip(*by_site, strict=True):
        rows = (_row(name, own, by) for name, (by, own) in zip(ranked, column, strict=True))
        title = f"Every site's test {column[0][0].name}"
        yield html.details(title, html.table(["Site", *scores], rows))


def _by_metric(run: StoredRun, scores: Record) -> list[tuple[Metric, Record]]:
    """Return the scores by the task's metric for single sites, and then by its score."""
    ranking = run.site_metric_name != run.score_name and run.personal["site_metric"]
    first = [(metric_of(run.site_metric_name), scores["site_metric"])] if ranking else []
    return [*first, (run.metric, scores)]


def _row(name: str, client: Record, metric: Metric) -> list[Content]:
    models = client["global"] or {}, client
    scores = (metric.format(model.get(scope)) for scope in ("own", "others") for model in models)
    return [html.name(name), *scores]


def _trade_off_figure(clients: dict[str, Record], metric: Metric) -> Content:
    """Draw a line for each site, from the global model's test scores to its personal model's."""
    ends = {name: point for name, client in clients.items() if (point := _point(client))}
    starts = {name: point for name in ends if (point := _point(clients[name]["global"]))}
    if not ends:
        return None
    points = [*ends.values(), *starts.values()]
    plot = _plot(
        points, f"{metric.title} at its own site", f"{metric.title} at other sites", metric
    )
    lines = [[starts[name], ends[name]] for name in starts]
    if len(ends) > MAX_ROWS:
        marks = [plot.lines(lines, "plain haze"), plot.dots(starts.values(), "plain fine faint")]
        marks += [plot.dots(ends.values(), "s1 fine")]
        keys = [(legend_dot("plain faint", 2), GLOBAL), (legend_dot("s1", 2), CHOSEN)]
    else:
        marks, keys = [plot.lines(lines, "plain")], MODEL_KEYS
        marks += [plot.dot(point, "hollow plain", tooltip=name) for name, point in starts.items()]
        marks += [plot.dot(point, "chosen", 5, name) for name, point in ends.items()]
    numbered = list(enumerate(ends, 1)) if len(ends) <= SITES_SHOWN else []
    marks += [plot.label(ends[name], str(number)) for number, name in numbered]
    names = [html.tag("span", f"{number} ", html.name(name)) for number, name in numbered]
    legends = legend(keys if starts else keys[1:]), html.tag("div", names, class_="legend")
    title = "Own site against others, on test data: a line for each site"
    return html.tag("div", html.figure(title, plot.draw(marks), legends), class_="tall")


def _candidates_figure(
    name: str, client: Record, candidates: list[Record], floor: float, metric: Metric
) -> Content:
    start, *adapted = points = [(each["rho"], each["gamma"] or 0) for each in candidates]
    minimum = start[1] / floor if floor and metric.lower_is_better else floor * start[1]
    if floor:
        points.append((start[0], minimum))
    plot = _plot(points, "Own score", "Reviewers' score", metric)
    drawn = plot.draw(
        plot.hline(minimum) if floor else None,
        plot.dots(adapted, "faint"),
        plot.dot(start, "hollow plain", 4 if client["share"] else 7),  # or the chosen one hides it
        plot.dot((client["rho"], client["gamma"]), "chosen", 4.5),
    )
    return html.figure(html.name(name), drawn, html.aside("Kept ", describe_choice(client)))


def _plot(points: list[Point], x_title: str, y_title: str, metric: Metric) -> Plot:
    xs, ys = zip(*points, strict=True)
    across = Axis.of_metric(xs, x_title, metric)
    if max(map(len, across.ticks.values())) > MAX_LABEL_LENGTH:
        across = replace(across, ticks=dict([*across.ticks.items()][::2]))
    return Plot(across, Axis.of_metric(ys, y_title, metric))


def _point(scores: Record | None) -> Point | None:
    if not scores or None in (scores["own"], scores["others"]):
        return None
    return scores["own"], scores["others"]


def _drop_at_others(client: Record) -> float:
    start, end = _point(client["global"]), _point(client)
    return start[1] - end[1] if start and end else 0
