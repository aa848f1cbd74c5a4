"""A report's first answer gives the model's score at a new site."""

from collections.abc import Iterator

from fedgen_app.common.formatting import format_score, metric_name, pluralize
from fedgen_app.config.data import TEST_SUFFIX
from fedgen_app.config.yaml_text import format_inline
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.new_site import expected_note
from fedgen_app.report.sites import pooled_score, ranked_sites
from fedgen_app.report.stored import StoredRun

QUESTION = "How good is it at a new site?"
FEW_SITES, NAMES_SHOWN = 5, 2
LARGE_DROP = 0.1


def score_answer(run: StoredRun) -> Content:
    is_measured = run.has_unseen or run.summary["expected_at_new_site"]
    is_sound = is_measured and run.test_score is not None and not run.summary["without_leaks"]
    more = "Sites" if ranked_sites(run) else None
    return html.answer(QUESTION, _paragraphs(run), tone="" if is_sound else html.WARN, more=more)


def unseen_site_action(run: StoredRun) -> Content:
    if run.has_unseen:
        return None
    data, lines = run.settings.data, dict[str, str]()
    if run.has_real_nodes:
        lines["To have a site only test, in its node.toml:"] = "unseen = true"
    elif not data.dataset:
        lines["To test on another site's file:"] = "data.test: NEW-SITE.csv"
    if (len(run.sites) > 2 or data.dataset) and not data.partition.clients:
        name = max(run.sites, default="SITE")
        lines["To hold out one of these:"] = f"data.test-clients: {format_inline([name])}"
        if not (run.is_private or run.has_real_nodes):
            lines["To hold out each in turn:"] = "fedgen compare config.yaml --leave-one-site-out"
    return html.action(
        "No site was unseen", "The test rows come from the sites that the model knows.", lines
    )


def _paragraphs(run: StoredRun) -> Iterator[Content]:
    if (score := run.test_score) is None:
        yield html.lead("Not measured", ": no site shared a score.")
        return
    if not run.has_global_model:
        own_rows = "on their own test rows. No site was unseen"
        scope = "at unseen sites" if run.has_unseen else own_rows
        text = f" is the mean {run.metric.name} of the sites' own models {scope}."
        yield html.lead(run.metric.format(score), text), html.p("There is no global model.")
        return
    tested = [site for site in ranked_sites(run) if site.unseen == run.has_unseen]
    rows = run.count(run.summary.get("test_rows") or sum(site.rows for site in tested))
    metric, count = run.headline_name, run.summary.get("test_sites", len(tested))
    value = format_score(metric, run.summary[f"test_{metric}"])
    if not run.has_unseen:
        yield expected_note(run, leads=True) or html.lead(
            "Not measured", ": every site took part in training. A new site may do much worse."
        )
        yield _without_leaks_note(run)
        text = f"On {rows} that the training sites held out, its {metric_name(metric)} is {value}"
        yield html.p(text, _interval(run), ".")
        return
    scope = f"on {rows} at {pluralize(count, 'site')} that took no part in training"
    if any(f"{name}{TEST_SUFFIX}" in run.summary["clients"] for name in run.sites):
        scope = f"on {rows} in test files, some from training sites. A new site may do worse"
    yield html.lead(value, f" {metric_name(metric)}", _interval(run), f", {scope}.")
    # There is room for only one of these, so the gravest goes first.
    yield _without_leaks_note(run) or _drop_note(run, score) or _range_note(run)
    few = f"With only {pluralize(count, 'unseen site')}, expect the next one to differ."
    yield expected_note(run) or (html.aside(few) if count < FEW_SITES else None)


def _interval(run: StoredRun) -> Content:
    if not (limits := run.summary.get(f"test_{run.headline_name}_interval")):
        return None
    low, high = (format_score(run.headline_name, each) for each in limits)
    return f" (95% interval {low} to {high})"


def _range_note(run: StoredRun) -> Content:
    metric, clients = run.site_metric_name, run.summary["clients"].values()
    scores = [v for e in clients if e["unseen"] and (v := e.get(f"test_{metric}")) is not None]
    if len(scores) < 2:
        return None
    low, high = (format_score(metric, pick(scores)) for pick in (min, max))
    return html.p(f"By site, the {metric_name(metric)} runs from {low} to {high}.")


def _drop_note(run: StoredRun, unseen: float) -> Content:
    training = pooled_score([site for site in ranked_sites(run) if not site.unseen])
    if training is None or training - unseen < LARGE_DROP or not run.metric.in_percent:
        return None
    return html.p(
        f"Its {run.metric.name} is {100 * (training - unseen):.0f} points lower there than at the ",
        "training sites.",
    )


def _without_leaks_note(run: StoredRun) -> Content:
    """Give the headline's second score, of the same kind as its first."""
    if not (without := run.summary["without_leaks"]):
        return None
    metric, score = run.headline_name, without[f"test_{run.headline_name}"]
    if not run.has_unseen and run.summary["expected_at_new_site"]:
        expected = without["expected_at_new_site"] or {"metric": metric, "score": score}
        metric, score = expected["metric"], expected["score"]
    gives = "gives" if len(without["features"]) == 1 else "give"
    return html.p(
        html.strong(format_score(metric, score)),
        (f" {metric_name(metric)} without ", html.names(without["features"], NAMES_SHOWN)),
        f", which {gives} the answer away. Other figures are of the full model.",
    )
