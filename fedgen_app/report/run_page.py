"""A run's report: the answers first, and then the pictures behind them."""

import shlex
from collections.abc import Callable
from pathlib import Path

from fedgen_app.common.errors import FedGenError, ResumableError, wrap_errors
from fedgen_app.common.formatting import pluralize, print_lines
from fedgen_app.config.settings import Settings
from fedgen_app.report import (
    accuracy,
    classes,
    features,
    notes,
    personal,
    sites,
    training,
    verdicts,
)
from fedgen_app.report.markup import Content, code, named, page, tag
from fedgen_app.report.stored import StoredRun
from fedgen_app.results.folder import RunFolder, write_atomic

UNREADABLE = "No report can be made of {}. If a file there was edited, restore it"
WORDS = {
    "Site": "One holder of data, also called a client.",
    "Unseen site": "One that took no part in training, and only tests the finished model.",
    "Round": "One stretch of training. In a federation, the sites' results are then combined.",
    "Shortcut": (
        "A feature that predicts the label at the training sites for a reason that will not hold "
        "at the next one, such as a device's model or a local habit of filling in a form."
    ),
    "Audit": "A comparison of each feature between the training sites, made before training.",
    "Mask": "A switch in front of each feature, which can hide it from the model.",
    "Stands apart": (
        "Said of a feature that, within one class, is unrelated to the others: they cannot "
        "foretell it. A leak is often like that, and a true cause can be."
    ),
    "AUC": (
        "The chance that a row of a class scores higher for that class than another row does. "
        "Guessing gets 0.5."
    ),
    "Macro F1": "From 0 to 1. It is high only if every class is mostly found, and rightly named.",
}
# By strategy, for those that federate nothing: the page's title, and what it must say.
UNFEDERATED = {
    "erm": ("A centralised model", " It pooled all training sites' rows, as a yardstick."),
    "local": ("Separate models", " Each site trained alone, as a yardstick."),
}


def write_report(folder: RunFolder) -> None:
    if not folder.summary.exists():
        command = shlex.join(["fedgen", "resume", str(folder.path)])
        raise FedGenError(f"This run has not finished, so it has no report. Run: {command}")
    with wrap_errors(UNREADABLE.format(folder.path)):
        html = _page(StoredRun(folder))
    write_atomic(folder.report, html)


def announcing(report: Path, write: Callable[[], None]) -> None:
    """The work is done and stored by now, so a page that cannot be made does not undo it."""
    try:
        write()
    except ResumableError:
        raise
    except FedGenError as error:
        print_lines(f"Note: {error}")
    else:
        print_lines(f"Report: {report}")


def glossary(more: dict[str, str]) -> Content:
    words = WORDS | more
    return tag("dl", ((tag("dt", word), tag("dd", text)) for word, text in words.items()))


def task_of(settings: Settings) -> str:
    data = settings.data
    return f"the {data.dataset} data" if data.dataset else f"predicting {data.label}"


def _page(run: StoredRun) -> bytes:
    answers = [
        accuracy.accuracy_answer(run),
        verdicts.masked_answer(run),
        verdicts.unverified_answer(run),
        sites.sites_answer(run),
        personal.personal_answer(run),
        notes.notes_answer(run),
        training.faults_answer(run),
    ]
    sections = {
        "Features": [features.evidence_section(run), features.masks_figure(run)],
        "Learning curves": training.curves_section(run),
        "Sites": sites.sites_section(run),
        "Classes": classes.classes_section(run),
        "Personal models": personal.personal_section(run),
        "Who took part": training.attendance_section(run),
        "Notes on the data": notes.notes_section(run),
        "Words used here": glossary({}),
    }
    kind, caveat = UNFEDERATED.get(run.settings.strategy, ("A federated model", ""))
    return page(f"{kind} for {task_of(run.settings)}", [_lead(run), caveat], answers, sections)


def _lead(run: StoredRun) -> Content:
    settings, rounds = run.settings, pluralize(run.summary["rounds_completed"], "round")
    strategies = dict.fromkeys(filter(None, [settings.global_strategy, settings.strategy]))
    return [
        ("Run ", named(run.folder.path.name), ": "),
        (" and ".join(strategies), f", {rounds}, seed {settings.seed}. "),
        ("Test data chose nothing. Every setting is in ", code("config.yaml"), "."),
    ]
