"""A run's report gives six short answers, then what to do, and folds the details below."""

import shlex
from collections.abc import Callable
from pathlib import Path

from fedgen_app.common.errors import FedGenError, ResumableError, wrap_errors
from fedgen_app.common.formatting import pluralize, print_lines
from fedgen_app.config.settings import Settings
from fedgen_app.report import (
    adaptation,
    baselines,
    coefficients,
    columns,
    features,
    gains,
    html,
    importance,
    model_card,
    new_site,
    notices,
    personal,
    privacy,
    score,
    sites,
    training,
    update,
    verdicts,
)
from fedgen_app.report.stored import StoredRun
from fedgen_app.report.tasks import task_report
from fedgen_app.results.folder import RunFolder, write_atomic

UNREADABLE = "No report can be made of {}. If a file there was edited, restore it"
GLOSSARY = {
    "Site": "One holder of data, also called a client.",
    "Unseen site": "One that took no part in training, and only tests the finished model.",
    "Round": "One stretch of training. In a federation, the sites' updates are then aggregated.",
    "Global model": "The one model that all training sites train together.",
    "Shortcut": "A feature that predicts the label at the training sites for a reason that will "
    "not hold at the next one, such as a device's model or a local habit of filling in a form.",
    "Leak": "A column that gives the answer away, often because it is filled in afterwards.",
    "Audit": "A comparison of each feature between the training sites, made before training.",
    "Mask": "A gate in front of each feature, which can hide it from the model.",
}
# The strategies that federate nothing have their own title and caveat.
UNFEDERATED = {
    "erm": ("A centralised model", " It pooled all training sites' rows, as a baseline."),
    "local": ("Separate models", " Each site trained alone, as a baseline."),
}


def write_report(folder: RunFolder) -> None:
    if not folder.summary.exists():
        command = shlex.join(["fedgen", "resume", str(folder.path)])
        raise FedGenError(f"This run has not finished, so it has no report. Run: {command}")
    with wrap_errors(UNREADABLE.format(folder.path)):
        page = _page(StoredRun(folder))
    write_atomic(folder.report, page)


def write_and_announce(report: Path, write: Callable[[], None]) -> None:
    """Write a report and print its path. The results are stored by now, so a failure is a note."""
    try:
        write()
    except ResumableError:
        raise
    except FedGenError as error:
        print_lines(f"Note: {error}")
    else:
        print_lines(f"Report: {report}")


def glossary(extra: dict[str, str]) -> html.Content:
    terms = (GLOSSARY | extra).items()
    return html.tag("dl", ((html.tag("dt", term), html.tag("dd", text)) for term, text in terms))


def describe_goal(settings: Settings) -> str:
    data = settings.data
    return f"the {data.dataset} data" if data.dataset else f"predicting {data.goal}"


def _page(run: StoredRun) -> bytes:
    settings, task = run.settings, task_report(run)
    answers = [
        score.score_answer(run),
        task.baseline_answer(),
        task.calibration_answer(),
        columns.columns_answer(run),
        gains.gains_answer(run),
        privacy.privacy_answer(run),
    ]
    actions = [
        *columns.column_actions(run),
        notices.warnings_action(run),
        *task.actions(),
        gains.gains_action(run),
        score.unseen_site_action(run),
        training.failures_action(run),
        privacy.privacy_action(run),
    ]
    sections: dict[str, html.Content] = {
        adaptation.HEADING: adaptation.adaptation_section(run),
        update.HEADING: update.update_section(run),
        model_card.HEADING: model_card.model_card(run),
        "Sites": [sites.worst_sites_part(run), sites.sites_section(run)],
        new_site.HEADING: new_site.new_site_section(run),
        task.section_title: task.section(),
        task.calibration_title: task.calibration_section(),
        columns.HEADING: [
            (verdicts.masked_part(run), verdicts.unverified_part(run)),
            (features.evidence_section(run), features.masks_figure(run)),
        ],
        "What the model relies on": importance.importance_section(run),
        coefficients.effect_of(run).heading: coefficients.coefficients_section(run),
        gains.HEADING: gains.gains_section(run),
        personal.HEADING: [personal.personal_part(run), personal.personal_section(run)],
        privacy.HEADING: privacy.privacy_section(run),
        "Learning curves": training.curves_section(run),
        training.HEADING: training.participation_section(run),
        "Notes on the data": notices.notices_section(run),
        "Glossary": glossary(
            task.glossary | (baselines.GLOSSARY if settings.data.window.horizon else {})
        ),
    }
    model, caveat = UNFEDERATED.get(settings.strategy, ("A federated model", ""))
    strategies = dict.fromkeys(filter(None, [settings.global_strategy, settings.strategy]))
    rounds = run.summary["rounds_completed"]
    length = pluralize(rounds, "round") if rounds else "a linear model"
    subtitle = [
        ("Run ", html.name(run.folder.path.name), f": {' and '.join(strategies)}, "),
        f"{length}, seed {settings.seed}. ",
        ("Test data chose nothing.", caveat),
        (adaptation.adaptation_note(run), update.update_note(run)),
    ]
    title = f"{model} for {describe_goal(settings)}"
    return html.page(title, subtitle, answers, actions, sections, model_card.HEADING)
