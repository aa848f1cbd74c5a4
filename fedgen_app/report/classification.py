"""This module holds all that reports and comparisons say about classes and their metrics."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from fedgen_app.common.formatting import format_score, metric_title, pluralize
from fedgen_app.config.yaml_text import format_inline
from fedgen_app.report import baselines, calibration, html
from fedgen_app.report.axes import Axis
from fedgen_app.report.html import Content, Verdict, percent
from fedgen_app.report.plots import Plot
from fedgen_app.report.stored import Record, StoredRun
from fedgen_app.report.task_report import Ranked, TaskReport

MIN_GAIN = 0.05  # over the majority-class baseline
LOW_RECALL = 1 / 3
MIN_SITE_ROWS, MIN_SITE_GAP = 50, 0.1  # to warn of a site's accuracy above its balanced accuracy
MIN_REVERSAL = 0.02  # to warn that balanced accuracy ranks another strategy first
MAX_MATRIX_CLASSES = 16
MAX_NAMED_COLUMNS = 4  # with more, a column is headed by its class's number
ERRORS_SHOWN = 10


class ClassificationReport(TaskReport):
    section_title = "Classes"
    loss_name = "Cross-entropy"
    linear_model = "Logistic regression"
    discrimination_metrics = ("auc", "accuracy", "balanced_accuracy", "macro_f1")
    site_columns = {"balanced_accuracy": "Balanced accuracy", "auc": "AUC"}
    comparison_columns = {"balanced_accuracy": "Balanced", "auc": "AUC"}
    glossary = {
        "Majority-class baseline": "A model that always predicts the most frequent class.",
        "Recall, precision": "Of a class's rows, and of its predictions, the share that is right.",
        "Balanced accuracy": "The mean recall over classes, so a rare class counts like any other.",
        TaskReport.feature_metric: "That of a classifier that sees only that feature.",
        "Unrelated to other features": "Within a class, the other features explain little of this "
        "one's variance. A shortcut is often like that, and a true cause can be.",
        "AUC": "The probability that a row of a class scores higher for that class than a row of "
        "another class does. Guessing gets 0.5.",
        "Brier score": "The mean squared error of the probabilities. Lower is better.",
        "Calibration slope": "Below 1 the probabilities are too extreme, and above 1 too cautious.",
        "Macro F1": "From 0 to 1. It is high only if every class has high recall and precision.",
    }

    def __init__(self, run: StoredRun) -> None:
        super().__init__(run)
        self.by_class: dict[str, Record] = run.summary["test_by_class"] or {}
        self.rows = {name: each["rows"] for name, each in self.by_class.items() if each["rows"]}

    def baseline_verdict(self) -> Verdict:
        """Compare by both accuracies: with a rare class, a useful model may lose on the plain."""
        if not self.rows:
            accuracy = f"Its accuracy is {percent(self.run.test_score)}, but this run stored no "
            return Verdict("Not measured", f"{accuracy}counts by class.")
        commonest = html.name(max(self.rows, key=self.rows.__getitem__))
        majority = "always predicting the majority class, ", commonest
        if len(self.rows) == 1:
            return Verdict(
                "Unclear",
                ("The test rows have one class, so nothing beats ", majority, "."),
                html.WARN,
            )
        if verdict := baselines.naive_verdict(self.run):
            return verdict
        accuracy, balanced = self.summary["test_accuracy"], self.summary["test_balanced_accuracy"]
        if max(accuracy - self._baseline(), balanced - 1 / len(self.rows)) >= MIN_GAIN:
            return Verdict("Yes", ("It beats ", majority, "."), html.GOOD)
        lowest_auc, _ = self.summary["test_auc_interval"] or (0, 0)
        if lowest_auc >= 0.5 + MIN_GAIN:  # as with any good model of a rare event
            text = "Its probabilities say more than its predicted classes, which hardly beat "
            return Verdict("In AUC", (text, majority, "."), html.GOOD)
        return Verdict("No", ("It is little or no better than ", majority, "."), html.BAD)

    def baseline_rows(self) -> list[baselines.Row]:
        if not self.rows:
            return []
        guesses = {
            "auc": 0.5,
            "accuracy": self._baseline(),
            "balanced_accuracy": 1 / len(self.rows),
        }
        rows: list[baselines.Row] = [
            (metric_title(key), format_score(key, guess), format_score(key, score))
            for key, guess in guesses.items()
            if (score := self.summary[f"test_{key}"]) is not None
        ]
        return rows + baselines.naive_rows(self.run)

    def actions(self) -> Iterator[Content]:
        yield from super().actions()
        if self.by_class and (unknown := self._unknown_rows()):
            classes = format_inline([*self.by_class, "CLASS"])
            yield html.action(
                "A class is unknown to the model",
                f"{unknown:,} of the test {self.run.noun}s are of a class that the model never "
                "learned, and count as wrong.",
                {"If it is too rare at each site to be named:": f"data.classes: {classes}"},
            )
        settings = self.run.settings
        if len(self.rows) < 2 or settings.training.class_weights or settings.threshold:
            return
        name = min(self.rows, key=lambda name: self.by_class[name]["recall"])
        is_rare = self.rows[name] < self.summary["test_rows"] / len(self.rows)
        if is_rare and self.by_class[name]["recall"] < LOW_RECALL:
            lines = {"To weigh every class alike:": "training.class-weights: balanced"}
            if name == self.summary["positive_class"]:
                lines = {"To find about 80% of them:": "threshold: {sensitivity: 0.8}"} | lines
            cost = " Finding more costs false positives."
            yield html.action("A rare class is mostly missed", (self._lowest_recall(), cost), lines)

    def output(self) -> Content:
        rule = self._threshold_note() or "It predicts the likeliest class, after any class weights."
        return "A probability for each class. ", rule

    def rates(self) -> dict[str, str]:
        if (positive := self.summary.get("positive_class")) not in self.by_class:
            return {}
        [other] = (each for name, each in self.by_class.items() if name != positive)
        own = self.by_class[positive]
        return {
            "Sensitivity": percent(own["recall"]),
            "Specificity": percent(other["recall"]),
            "Positive predictive value": percent(own["precision"]),
            "Negative predictive value": percent(other["precision"]),
        }

    def site_outcome(self, scores: Record) -> dict[str, str]:
        is_binary = self.summary.get("positive_class") is not None
        return {"With the outcome": percent(scores.get("test_mean_observed"))} if is_binary else {}

    def subgroup_cells(self, scores: Record) -> dict[str, str]:
        headers = {"accuracy": "Accuracy"}
        if self.summary["positive_class"] is not None:
            headers = {"mean_predicted": "Mean predicted", "mean_observed": "Observed"}
            headers |= {"sensitivity": "Sensitivity", "specificity": "Specificity"}
        cells = {header: percent(scores[key]) for key, header in headers.items()}
        return cells | {"Brier score": f"{scores['brier']:.3f}"}

    def calibration_verdict(self) -> Verdict:
        return calibration.calibration_verdict(self.run)

    def calibration_notes(self) -> Content:
        return calibration.calibration_notes(self.run)

    def calibration_facts(self) -> dict[str, str]:
        return calibration.calibration_facts(self.run)

    def calibration_figure(self) -> Content:
        return calibration.calibration_figure(self.run)

    def calibration_section(self) -> Content:
        return calibration.calibration_section(self.run)

    def curves_note(self) -> Content:
        if self.summary["threshold"] is None:
            return None
        return " The curves are without the threshold, so the scores above may differ from them."

    def sites_note(self, ranked: Sequence[str]) -> Content:
        """Name a site whose accuracy hides a rare class. `ranked` lists sites, worst first."""
        clients, scores = self.summary["clients"], {}
        for name in ranked if self.run.has_global_model else []:
            client = clients[name]
            balanced = client["test_balanced_accuracy"]
            if client["test_rows"] >= MIN_SITE_ROWS and balanced is not None:
                scores[name] = balanced
        if not scores:
            return None
        worst = min(scores, key=scores.__getitem__)
        if worst == ranked[0] or clients[worst]["test_accuracy"] - scores[worst] < MIN_SITE_GAP:
            return None
        score = f", at {percent(scores[worst])}."
        return html.p("By balanced accuracy, the worst is ", html.name(worst), score)

    @classmethod
    def ranking_note(cls, runs: Sequence[StoredRun], ranked: Ranked) -> Content:
        return cls._rare_class_note(runs, ranked), baselines.comparison_note(runs)

    @classmethod
    def _rare_class_note(cls, runs: Sequence[StoredRun], ranked: Ranked) -> Content:
        """Warn if a comparison's leader wins by ignoring a rare class."""
        majorities = [report._baseline() for report in map(cls, runs) if report.rows]
        if not majorities or not ranked[0][1]["balanced_accuracy"]:
            return None
        baseline = f"The majority-class baseline gets {percent(fmean(majorities))}. "
        balanced = [(metrics["balanced_accuracy"], label) for label, metrics in ranked]
        means = [(fmean(seeds), label) for seeds, label in balanced if seeds]
        leader, (best, label) = means[0][0], max(means, key=lambda each: each[0])
        if best - leader < MIN_REVERSAL:
            return html.p(baseline)
        return html.p(
            (baseline, html.strong("By balanced accuracy, the order changes: ")),
            (label, f" gets {percent(best)}, against {percent(leader)}. "),
            "If a rare class matters most, go by that.",
        )

    def section(self) -> Iterator[Content]:
        """Yield the other test metrics, the confusion matrix and the per-class table."""
        if not self.by_class:
            return
        auc, balanced = self.summary["test_auc"], self.summary["test_balanced_accuracy"]
        yield html.p(
            f"These metrics are on {self.run.scope}. ",
            "Those are all of one class, so balanced accuracy and AUC are undefined. "
            if balanced is None
            else f"Balanced accuracy is {percent(balanced)}. ",
            f"Macro F1 is {self.summary['test_macro_f1']:.3f}",
            "." if auc is None else f", and AUC {auc:.3f}.",
        )
        notes = [
            self._lowest_recall(),
            " ",
            self._threshold_note(),
            baselines.season_note(self.run),
        ]
        yield html.p(notes)
        is_large = len(self.by_class) > MAX_MATRIX_CLASSES
        if all("predicted_as" in each for each in self.by_class.values()):
            yield self._confusion_plot() if is_large else self._confusion_table()
        else:
            yield html.aside("This run stored no confusion matrix. 'fedgen resume' adds it.")
        if unknown := self._unknown_rows():
            note = "of a class that the model never learned."
            yield html.aside(f"Not shown, and counted as wrong: {unknown:,} {note}")
        rows = (
            [label, f"{each['rows']:,}", percent(each["recall"]), percent(each["precision"])]
            for label, each in zip(self._labels(), self.by_class.values(), strict=True)
        )
        table = html.table(["Class", f"{self.run.noun.title()}s", "Recall", "Precision"], rows)
        yield html.details("Every class", table) if is_large else table

    def _unknown_rows(self) -> int:
        return self.summary["test_rows"] - sum(self.rows.values())

    def _baseline(self) -> float:
        return max(self.rows.values()) / self.summary["test_rows"]

    def _lowest_recall(self) -> Content:
        name = min(self.rows, key=lambda name: self.by_class[name]["recall"], default=None)
        if name is None or len(self.rows) == 1 or (recall := self.by_class[name]["recall"]) == 1:
            return None
        found = f"finds {recall:.0%} of those {pluralize(self.rows[name], self.run.noun)}."
        return "Recall is lowest for class ", html.name(name), f": the model {found}"

    def _threshold_note(self) -> Content:
        if (threshold := self.summary["threshold"]) is None:
            return None
        rule = f" from a probability of {threshold:.3g}, its threshold."
        return "It predicts ", html.name(self.summary["positive_class"]), rule

    def _labels(self) -> list[tuple[str, Content]]:
        """Return each class's number, which is empty if there are few classes, and its name."""
        is_numbered = len(self.by_class) > MAX_NAMED_COLUMNS
        numbered = enumerate(self.by_class, 1)
        return [(f"{number} " if is_numbered else "", html.name(name)) for number, name in numbered]

    def _confusion_table(self) -> Content:
        def cell(row: Record, predicted: str) -> Content:
            count = row["predicted_as"].get(predicted, 0)
            share = count / max(row["rows"], 1)
            # Middle shades suit neither black nor white text, so the scale skips them.
            css, shade = ("cell dark", 0.7 + 0.3 * share) if share > 0.5 else ("cell", share)
            return html.tag("span", f"{count:,}", class_=css, style=f"--share:{shade:.2f}")

        headers = ["True ↓ Predicted →", *(number or name for number, name in self._labels())]
        rows = (
            [label, *(cell(row, predicted) for predicted in self.by_class)]
            for label, row in zip(self._labels(), self.by_class.values(), strict=True)
        )
        note = f"Counts of {self.run.noun}s, shaded by their share of the true class."
        caption = html.aside(note, " Those on the diagonal are right.")
        return html.figure("Confusion matrix", html.table(headers, rows, "matrix"), caption)

    def _confusion_plot(self) -> Iterator[Content]:
        """Yield the matrix as dots, for too many classes to name, and the most frequent errors."""
        numbers = {name: number for number, name in enumerate(self.by_class, 1)}
        cells = [
            (true, predicted, count, count / row["rows"])
            for true, row in self.by_class.items()
            for predicted, count in row["predicted_as"].items()
        ]
        points = {(numbers[predicted], numbers[true]): share for true, predicted, _, share in cells}
        y = Axis.integers(len(numbers), "True class, by its number in the list below")
        plot = Plot(replace(y, title="Predicted class"), replace(y, low=y.high, high=y.low))
        matrix = plot.draw(
            plot.dots((point for point, share in points.items() if low < share <= high), css)
            for css, low, high in [("fine haze", 0, 0.1), ("faint", 0.1, 0.5), ("", 0.5, 1)]
        )
        note = "The darkest dots hold over half of their true class, the palest a tenth or less."
        figure = html.figure("Confusion matrix", matrix, html.aside(note))
        yield html.tag("div", figure, class_="tall")
        errors = sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])
        headers = ["True class", "Predicted", f"{self.run.noun.title()}s", "Of the true class"]
        rows = [
            [html.name(true), html.name(predicted), f"{count:,}", percent(share)]
            for true, predicted, count, share in errors[:ERRORS_SHOWN]
        ]
        yield rows and html.figure("The most frequent errors", html.table(headers, rows))
