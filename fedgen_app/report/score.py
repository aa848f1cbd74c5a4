"""A report's first answer gives the model's test score, in plain words."""

from fedgen_app.common.formatting import pluralize
from fedgen_app.report.html import Content, answer, aside, code, p, percent, strong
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
    metric, headline = run.score_name, strong(percent(score), "big")
    if not run.has_global_model:
        own_rows = "on their own test rows. No site was unseen"
        scope = "at unseen sites" if run.has_unseen else own_rows
        text = f" is the mean {metric} of the sites' own models {scope}. There is no global model."
        return answer(QUESTION, p(headline, text))
    sites, notes = ranked_sites(run), task_report(run).score_notes()
    tested = [site for site in sites if site.unseen == run.has_unseen]
    rows = pluralize(sum(site.rows for site in tested), run.noun)
    if not run.has_unseen:
        warning = p(strong("Not measured: every site took part in training."))
        text = f"Its {metric} is {percent(score)} on {rows} that those sites held out. "
        result = p(text, "A new site may do much worse.")
        return answer(QUESTION, warning, result, notes, HOW_TO_MEASURE)
    scope = f"on {rows} at {pluralize(len(tested), 'site')} that took no part in training"
    few = f"With only {pluralize(len(tested), 'unseen site')}, expect the next one to differ."
    return answer(
        QUESTION,
        (p(headline, f" {metric}, {scope}."), notes),
        _training_sites_note(score, pooled_score([site for site in sites if not site.unseen])),
        aside(few) if len(tested) < FEW_SITES else None,
    )


def _training_sites_note(unseen: float, training: float | None) -> Content:
    if training is None:
        return None
    drop = training - unseen
    loss = f", so it loses {100 * drop:.0f} points away from them" if drop >= LARGE_DROP else ""
    return p(f"At the training sites it gets {percent(training)}{loss}.")
