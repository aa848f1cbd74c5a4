"""A tally as named figures, and those figures in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedgen_app.tasks.class_counts import ClassificationCounts

HEADLINES = ("accuracy", "balanced_accuracy", "macro_f1", "auc")
UNSEEN_SITES, OWN_TEST_ROWS = "unseen-sites", "own-test-rows"
# A feature counts as masked when less than this share of it reaches the network.
SUPPRESSED_BELOW = 0.05


def figures(tally: ClassificationCounts, classes: Sequence[str]) -> dict[str, Any]:
    by_class = zip(
        classes,
        tally.actual.tolist(),
        tally.predicted.tolist(),
        tally.correct.tolist(),
        strict=False,
    )
    picked: dict[str, dict[str, int]] = {name: {} for name in classes}
    for place, pick, rows in zip(*(each.tolist() for each in tally.confusion), strict=True):
        if place < len(classes):
            picked[classes[place]][classes[pick]] = rows
    return {
        "rows": int(tally.actual.sum()),
        **{name: getattr(tally, name) for name in HEADLINES},
        "by_class": {
            name: {
                "rows": actual,
                "recall": correct / actual if actual else None,
                "precision": correct / predicted if predicted else None,
                "predicted_as": picked[name],
            }
            for name, actual, predicted, correct in by_class
        },
    }


def beside_accuracy(scores: Mapping[str, Any], prefix: str = "") -> str:
    balanced, f1, auc = (scores[prefix + name] for name in HEADLINES[1:])
    if balanced is None:
        return f"Macro F1 {f1:.3f}. With one class only, balanced accuracy and AUC are undefined"
    area = "undefined" if auc is None else f"{auc:.3f}"
    return f"Balanced accuracy {balanced:.1%}, macro F1 {f1:.3f}, AUC {area}"


def in_words(scores: Mapping[str, Any]) -> Iterator[str]:
    yield f"Accuracy: {scores['accuracy']:.1%} of {scores['rows']:,}"
    yield beside_accuracy(scores)
    for name, each in scores["by_class"].items():
        recall, precision = (
            "-" if each[key] is None else f"{each[key]:.1%}" for key in ("recall", "precision")
        )
        yield f"  {name}: {each['rows']:,} present, recall {recall}, precision {precision}"
