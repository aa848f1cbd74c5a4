"""This part of a report tells each site which model to use, and why."""

from collections.abc import Iterator

from fedgen_app.common.metrics import Metric, metric_of
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.stored import Record, StoredRun

SITES_SHOWN = 25
SLIGHT = 0.01  # of the global model's score
REFITS = {
    "alone": "the model trained on its rows alone",
    "intercept": "its own intercept",
    "last-layer": "its own last layer",
}
REASONS = {
    "no-better": "No candidate scored better.",
    "within-noise": "A candidate scored better, but by no more than chance could explain.",
    "floor": "The candidates that scored better lost more at other sites than lgfl.floor allows.",
    "better-alone": "On its own rows, the global model is clearly worse than training alone.",
}


def advice_table(run: StoredRun) -> Iterator[Content]:
    if not run.personal["global"]:
        return
    metric = selection_metric(run)
    rows = [
        [html.name(name), _model(client), _why(client, run.candidates.get(name), metric)]
        for name, client in run.personal["clients"].items()
    ]
    yield html.tag("h3", "Which model should each site use?")
    yield html.p(
        f"Each site chose by the {metric.name} on validation {run.noun}s, where ",
        f"{'lower' if metric.lower_is_better else 'higher'} is better. ",
        html.code("fedgen predict DIR FILE --client SITE"),
        " uses its choice. A site that did not train uses the global model.",
    )
    yield html.long_table(["Site", "Use", "Why"], rows, SITES_SHOWN, "site")


def selection_metric(run: StoredRun) -> Metric:
    return metric_of(run.personal["selected_by"] or run.score_name)


def describe_choice(client: Record) -> str:
    if not client["round"]:
        return "the global model"
    model = REFITS.get(client["refit"], f"its round {client['round']}")
    return f"a {client['share']:.0%} blend of {model}" if client["share"] < 1 else model


def _model(client: Record) -> Content:
    if not client["round"]:
        return "The global model"
    return html.strong("Its personal model"), f": {describe_choice(client)}"


def _why(client: Record, candidates: list[Record] | None, metric: Metric) -> str:
    if client["note"]:
        return f"It could not compare models, as {client['note']}."
    reason = REASONS.get(client["reason"], "")
    if not (client["round"] and candidates):
        return reason

    def against(key: str) -> str:
        return f"{metric.format(client[key])} against {metric.format(candidates[0][key])}"

    reviewed = "" if client["gamma"] is None else f", and {against('gamma')} at its reviewers"
    scores = f"It scores {against('rho')} for the global model here{reviewed}."
    start = candidates[0]
    pairs = [(client[key], start[key]) for key in ("rho", "gamma") if client[key] is not None]
    if all(abs(own - shared) < SLIGHT * shared for own, shared in pairs):
        scores += " The global model would do nearly as well."
    return f"{reason} {scores}".lstrip()
