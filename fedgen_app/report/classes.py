"""Scores class by class, and the confusion matrix."""

from dataclasses import replace

from markupsafe import Markup

from fedgen_app.report.axes import Axis
from fedgen_app.report.markup import (
    Content,
    aside,
    figure,
    folded,
    named,
    paragraph,
    percent,
    table,
    tag,
)
from fedgen_app.report.plots import Plot
from fedgen_app.report.stored import Record, StoredRun

LARGEST_MATRIX = 16  # classes
NAMED_COLUMNS = 4  # with more, a column has only its class's number
MISTAKES_SHOWN = 10


def classes_section(run: StoredRun) -> Content:
    if not (by_class := run.summary.get("test_by_class")):
        return None
    place = "the unseen sites'" if run.has_unseen else "the training sites' test"
    unknown, is_numbered = run.of_unknown_classes, len(by_class) > NAMED_COLUMNS
    scores = table(
        ["Class", f"{run.noun.title()}s", "Found (recall)", "Right when named (precision)"],
        (
            [
                (f"{at} " * is_numbered, named(name)),
                f"{each['rows']:,}",
                percent(each["recall"]),
                percent(each["precision"]),
            ]
            for at, (name, each) in enumerate(by_class.items(), 1)
        ),
    )
    auc, balanced = run.summary["test_auc"], run.summary["test_balanced_accuracy"]
    return [
        paragraph(
            f"Of {place} {run.noun}s. ",
            "They are all of one class, so balanced accuracy and AUC are undefined. "
            if balanced is None
            else f"With every class counted alike, accuracy is {percent(balanced)}. ",
            f"Macro F1 is {run.summary['test_macro_f1']:.3f}",
            "." if auc is None else f", and AUC {auc:.3f}.",
        ),
        _confusion(by_class, run.noun),
        aside(f"Not shown, and counted as wrong: {unknown:,} of a class that the model lacks.")
        if unknown
        else None,
        scores if len(by_class) <= LARGEST_MATRIX else folded("Every class", scores),
    ]


def _confusion(by_class: dict[str, Record], noun: str) -> Content:
    if not all("predicted_as" in each for each in by_class.values()):
        return aside("This run stored no confusion matrix. 'fedgen resume' adds it.")
    if len(by_class) > LARGEST_MATRIX:
        return _map_of_mistakes(by_class, noun)
    is_numbered = len(by_class) > NAMED_COLUMNS
    numbers = {name: f"{at} " * is_numbered for at, name in enumerate(by_class, 1)}

    def cell(row: Record, pick: str) -> Markup:
        count = row["predicted_as"].get(pick, 0)
        share = count / max(row["rows"], 1)
        # Middle shades suit neither black nor white type, so the scale skips them.
        kind, shade = ("cell dark", 0.7 + 0.3 * share) if share > 0.5 else ("cell", share)
        return tag("span", f"{count:,}", class_=kind, style=f"--share:{shade:.2f}")

    matrix = table(
        ["True ↓ Predicted →", *(numbers[name] or named(name) for name in by_class)],
        (
            [[numbers[name], named(name)], *(cell(row, pick) for pick in by_class)]
            for name, row in by_class.items()
        ),
        "matrix",
    )
    about = f"Counts of {noun}s, shaded by their share of a line. Those on the diagonal are right."
    return figure("Confusion matrix", matrix, aside(about))


def _map_of_mistakes(by_class: dict[str, Record], noun: str) -> Content:
    """For too many classes to name."""
    places = {name: at for at, name in enumerate(by_class, 1)}
    pairs = [
        (count, count / row["rows"], name, pick)
        for name, row in by_class.items()
        for pick, count in row["predicted_as"].items()
    ]
    size = len(places)
    up = Axis.counting(size, "True class, by its number in the list below")
    plot = Plot(Axis.counting(size, "Predicted class"), replace(up, low=up.high, high=up.low))
    marks = [
        plot.dots(((places[p], places[n]) for _, share, n, p in pairs if low < share <= high), kind)
        for kind, low, high in [("fine haze", 0, 0.1), ("faint", 0.1, 0.5), ("", 0.5, 1)]
    ]
    mistakes = sorted((each for each in pairs if each[2] != each[3]), key=lambda each: -each[0])
    commonest = table(
        ["True class", "Taken for", f"{noun.title()}s", "Of the true class"],
        (
            [named(name), named(pick), f"{count:,}", percent(share)]
            for count, share, name, pick in mistakes[:MISTAKES_SHOWN]
        ),
    )
    about = "The darkest dots hold over half of their true class, and the palest a tenth or less."
    return [
        tag("div", figure("Confusion matrix", plot.framed(marks), aside(about)), class_="tall"),
        mistakes and figure("The commonest mistakes", commonest),
    ]
