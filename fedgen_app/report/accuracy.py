"""How well the model does, beside a fixed answer, in plain words."""

from collections.abc import Iterator

from markupsafe import Markup

from fedgen_app.common.formatting import pluralize
from fedgen_app.report.markup import (
    Content,
    answer,
    aside,
    code,
    named,
    paragraph,
    percent,
    tag,
)
from fedgen_app.report.sites import pooled, sites_of
from fedgen_app.report.stored import StoredRun

QUESTION = "How well does it do at sites it never saw?"
FEW_SITES = 5
LARGE_DROP = 0.1
SLIGHT_GAIN = 0.05  # over a fixed answer
UNEVEN = 0.15  # by which the commonest class exceeds an even share
MOSTLY_MISSED = 1 / 3
UNMEASURED = [
    "To measure it, give data.test, or run this in the report's folder: ",
    code("fedgen compare config.yaml --leave-one-site-out"),
]
FOR_A_RARE_CLASS = [
    " To find more of a rare class, at the cost of false alarms, set ",
    code("training.class-weights: balanced"),
    ".",
]


def accuracy_answer(run: StoredRun) -> Markup:
    accuracy, sites = run.summary["test_accuracy"], sites_of(run)
    big = tag("strong", percent(accuracy), class_="big")
    if accuracy is None:
        return answer(QUESTION, paragraph("Not measured: no site shared a score."))
    if not run.summary["weights_sha256"]:
        place = (
            "at unseen sites" if run.has_unseen else "on their own test rows. No site was unseen"
        )
        alone = f" is the mean accuracy of the sites' own models {place}. There is no shared model."
        return answer(QUESTION, paragraph(big, alone))
    tested = [each for each in sites if each.unseen == run.has_unseen]
    rows = pluralize(sum(each.rows for each in tested), run.noun)
    if not run.has_unseen:
        return answer(
            QUESTION,
            paragraph(tag("strong", "Not measured: every site took part in training.")),
            paragraph(
                f"It is right on {percent(accuracy)} of {rows} that those sites kept aside. ",
                "A new site may do much worse.",
            ),
            _classes_in_words(run),
            aside(UNMEASURED),
        )
    where = f" right, on {rows} at {pluralize(len(tested), 'site')} that took no part in training."
    few = f"With only {pluralize(len(tested), 'unseen site')}, expect the next one to differ."
    return answer(
        QUESTION,
        paragraph(big, where),
        _classes_in_words(run),
        paragraph(_at_home(accuracy, pooled([each for each in sites if not each.unseen]))),
        aside(few) if len(tested) < FEW_SITES else None,
    )


def _at_home(unseen: float, home: float | None) -> str:
    if home is None:
        return ""
    drop = f", so it loses {100 * (home - unseen):.0f} points away from them"
    return f"At the training sites it gets {percent(home)}{drop * (home - unseen >= LARGE_DROP)}."


def _classes_in_words(run: StoredRun) -> Content:
    if not (present := run.tested_classes):
        return None
    unknown = run.of_unknown_classes
    strange = f"{unknown:,} are of a class that the model never learned, and count as wrong. "
    return [
        paragraph(strange * bool(unknown), _beside_a_fixed_answer(run)),
        _weakest(run) if len(present) > 1 else None,
        _threshold(run),
    ]


def _beside_a_fixed_answer(run: StoredRun) -> Iterator[Content]:
    """With a rare class, a useful model may well be right less often than a fixed answer."""
    present, balanced = run.tested_classes, run.summary["test_balanced_accuracy"]
    commonest = max(present, key=lambda name: present[name]["rows"])
    fixed, even = run.fixed_answer, 1 / len(present)
    yield "Always answering ", named(commonest), f" would get {percent(fixed)}. "
    if len(present) > 1 and (fixed >= even + UNEVEN or run.summary["test_accuracy"] <= fixed):
        yield f"With every class counted alike, that gets {percent(even)} and the model "
        yield f"{percent(balanced)}. "
    if even < 1 and max(run.summary["test_accuracy"] - fixed, balanced - even) < SLIGHT_GAIN:
        yield tag("strong", "So the model is little or no better than a fixed answer.")


def _weakest(run: StoredRun) -> Content:
    present, settings = run.tested_classes, run.settings
    name = min(present, key=lambda name: present[name]["recall"])
    recall, rows = present[name]["recall"], present[name]["rows"]
    found = f"finds {recall:.0%} of those {pluralize(rows, run.noun)}."
    is_missed, is_rare = recall < MOSTLY_MISSED, rows < run.summary["test_rows"] / len(present)
    is_untried = not (settings.training.class_weights or settings.threshold)
    if recall == 1:
        return None
    return paragraph(
        ("The model is weakest on ", named(name), ", and "),
        tag("strong", found) if is_missed else found,
        FOR_A_RARE_CLASS if is_missed and is_rare and is_untried else None,
    )


def _threshold(run: StoredRun) -> Content:
    if (threshold := run.summary.get("threshold")) is None:
        return None
    positive = named(run.summary["positive_class"])
    return aside("It answers ", positive, f" from a probability of {threshold:.3g}, its threshold.")
