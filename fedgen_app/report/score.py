"""A report's first answer gives the model's test score, in plain words."""

from fedgen_app.common.formatting import format_score, metric_name, pluralize
from fedgen_app.report.html import Content, answer, aside, code, p, strong
from fedgen_app.report.leaks import without_leaks_note
from fedgen_app.report.new_site import expected_note
from fedgen_app.report.privacy import is_private
from fedgen_app.report.sites import pooled_score, ranked_sites
from fedgen_app.report.stored import StoredRun
from fedgen_app.report.tasks import task_report

QUESTION = "How well does it do at sites it never saw?"
FEW_SITES = 5
LARGE_DROP = 0.1
HOW_TO_MEASURE = aside(
    "To measure it, give data.test, or run this in the report's folder: ",
    code("fedgen compare config.yaml --leave-one-site-out"),
)


def score_answer(run: StoredRun) -> Content:
    if (score := run.test_score) is None:
        return answer(QUESTION, p("Not measured: no site shared a score."))
    if not run.has_global_model:
        own_rows = "on their own test rows. No site was unseen"
        scope = "at unseen sites" if run.has_unseen else own_rows
        text = f" is the mean {run.metric.name} of the sites' own models {scope}. "
        return answer(
            QUESTION, p(strong(run.metric.format(score), "big"), text, "There is no global model.")
        )
    sites, notes = ranked_sites(run), task_report(run).score_notes()
    tested = [site for site in sites if site.unseen == run.has_unseen]
    rows = pluralize(run.summary.get("test_rows") or sum(site.rows for site in tested), run.noun)
    if is_private(run):
        rows = (
            f"about {run.summary['test_rows']:,} {'people' if run.settings.data.group else 'rows'}"
        )
    count = run.summary.get("test_sites", len(tested))
    metric = run.headline_name
    value = format_score(metric, run.summary[f"test_{metric}"])
    if not run.has_unseen:
        text = f"On {rows} that the training sites held out, its {metric_name(metric)} is {value}"
        result = p(text, _interval(run), ". ")
        if run.summary["expected_at_new_site"]:
            return answer(
                QUESTION, expected_note(run, leads=True), without_leaks_note(run), result, notes
            )
        warning = p(strong("Not measured: every site took part in training."))
        risk = p("A new site may do much worse.")
        return answer(
            QUESTION, warning, result, without_leaks_note(run), notes, risk, HOW_TO_MEASURE
        )
    scope = f"on {rows} at {pluralize(count, 'site')} that took no part in training"
    few = f"With only {pluralize(count, 'unseen site')}, expect the next one to differ."
    return answer(
        QUESTION,
        p(strong(value, "big"), f" {metric_name(metric)}", _interval(run), f", {scope}."),
        without_leaks_note(run),
        notes,
        _training_sites_note(run, score, pooled_score([s for s in sites if not s.unseen])),
        expected_note(run) or (aside(few) if count < FEW_SITES else None),
    )


def _interval(run: StoredRun) -> Content:
    if not (limits := run.summary.get(f"test_{run.headline_name}_interval")):
        return None
    low, high = (format_score(run.headline_name, each) for each in limits)
    over = run.summary.get(f"test_{run.headline_name}_interval_over", "rows")
    return f" (95% interval {low} to {high}, over {f'{run.noun}s' if over == 'rows' else over})"


def _training_sites_note(run: StoredRun, unseen: float, training: float | None) -> Content:
    if training is None:
        return None
    drop = training - unseen
    loss = (
        f", so it loses {100 * drop:.0f} points away from them"
        if drop >= LARGE_DROP and run.metric.in_percent
        else ""
    )
    return p(f"At the training sites its {run.metric.name} is {run.metric.format(training)}{loss}.")
