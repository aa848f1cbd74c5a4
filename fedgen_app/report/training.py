"""How training went: the learning curves, and who missed which round."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from markupsafe import Markup

from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.report.axes import Axis
from fedgen_app.report.markup import (
    Content,
    answer,
    aside,
    cards,
    figure,
    folded,
    listed,
    named,
    paragraph,
    table,
    tag,
)
from fedgen_app.report.plots import Plot, over_rounds
from fedgen_app.report.rows import strips
from fedgen_app.report.stored import Record, StoredRun

PRESENT, MISSED, CLIPPED = "present", "missed", "clipped"
STATES = {PRESENT: "Trained", MISSED: "Missed, or left out", CLIPPED: "Update cut down"}
SITES_SHOWN, FAULTS_SHOWN, SPANS_SHOWN = 20, 10, 12


def curves_section(run: StoredRun) -> Content:
    tested = "Unseen sites" if run.has_unseen else "Test rows"
    accuracy = [
        ("Validation", run.curve("validation", "accuracy")),
        (tested, run.curve("test", "accuracy")),
    ]
    loss = [
        ("Validation", run.curve("validation", "loss")),
        ("Training", run.curve("train", "loss")),
    ]
    apart = [("1 if all sites pull the same way", run.curve("train", "dissimilarity"))]
    plots = {
        "Accuracy": over_rounds(accuracy, "Higher is better", shares=True),
        "Loss": over_rounds(loss, "Cross-entropy: lower is better", shares=False),
        "How much the sites differ": over_rounds(apart, "Gradient dissimilarity", shares=False),
    }
    if not any(plots.values()):
        return None
    best = run.summary.get("best")
    return [
        paragraph(
            f"Validation is on {run.noun}s that the training sites kept aside. It rewards ",
            "shortcuts, so the last round's model is the one delivered. ",
            f"Round {best['round']} validated best, and is in best.safetensors."
            if best and best["round"] < run.summary["rounds_completed"]
            else None,
            " The curves are without the threshold, so the figures above may differ from them."
            if run.summary.get("threshold") is not None
            else None,
        ),
        cards(figure(title, plot) for title, plot in plots.items() if plot),
    ]


def faults_answer(run: StoredRun) -> Markup | None:
    """Only if there is something to say."""
    names = list(dict.fromkeys(name for name, *_ in _faults(run)))
    where = tag("a", "Who took part", href="#who-took-part")
    said = [f"At some point {pluralize(len(names), 'site')} gave no usable answer: ", listed(names)]
    return (
        answer("Did anything go wrong?", paragraph(said, ". See ", where, ".")) if names else None
    )


def attendance_section(run: StoredRun) -> Content:
    reasons: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for name, stage, number, reason in _faults(run):
        reasons[name, stage, reason] += [number] if number else []
    rows = [
        [named(name), f"{stage} {_spans(at)}", why] for (name, stage, why), at in reasons.items()
    ]
    heads, rest = ["Site", "When", "Why it was left out"], rows[FAULTS_SHOWN:]
    return [
        _attendance(run.rounds),
        rows and table(heads, rows[:FAULTS_SHOWN]),
        rest and folded(f"{len(rest):,} more", table(heads, rest)),
    ]


def _attendance(rounds: Sequence[Record]) -> Content:
    states: dict[str, list[str]] = defaultdict(lambda: [""] * len(rounds))
    for at, record in enumerate(rounds):
        # In this order, since a site that trained may have failed only to validate.
        for state, key in ((MISSED, "left_out"), (PRESENT, "trained"), (CLIPPED, "clipped")):
            for name in record.get(key, []):
                states[name][at] = state
    if not states:
        return None
    ranked = sorted(states, key=lambda n: (-states[n].count(MISSED), -states[n].count(CLIPPED), n))
    missing = sum(MISSED in each for each in states.values())
    shown = [(named(n), states[n], str(states[n].count(MISSED))) for n in ranked[:SITES_SHOWN]]
    present = {state for _, each, _ in shown for state in each}
    notes = [
        "On the right: rounds missed. ",
        "In a blank round the site was not asked. " * ("" in present),
        f"Shown: {SITES_SHOWN} of {len(ranked):,} sites, by rounds missed."
        * (len(ranked) > SITES_SHOWN),
    ]
    keys = {state: text for state, text in STATES.items() if state in present}
    return [
        paragraph(
            f"{pluralize(missing, 'site')} missed a round."
            if missing
            else "No site missed a round."
        ),
        figure("Who missed which round", strips(shown, keys), aside(notes)),
        _missing_by_round(list(states.values())) if missing > SITES_SHOWN else None,
    ]


def _missing_by_round(states: list[list[str]]) -> Markup:
    counts = [each.count(MISSED) for each in zip(*states, strict=True)]
    plot = Plot(Axis.counting(len(counts), "Round"), Axis.from_zero(counts, "Sites", unit=1))
    return figure(
        "How many missed each round", plot.curves([(STATES[MISSED], [*enumerate(counts, 1)])])
    )


def _faults(run: StoredRun) -> Iterator[tuple[str, str, int, str]]:
    """Who, at which stage, in which of its rounds if it has any, and why."""
    yield from ((name, "Audit", 0, why) for name, why in run.audit.get("left_out", {}).items())
    for record in run.rounds:
        yield from (
            (name, "Round", record["round"], why) for name, why in record["left_out"].items()
        )
    for each in run.personal.get("left_out", []):
        stage, _, number = each["stage"].partition(" ")
        role = "Review, " if each["reviewer"] else "Personal "
        yield each["reviewer"] or each["client"], role + stage, int(number or 0), each["reason"]
    yield from ((name, "Test", 0, why) for name, why in run.summary["untested"].items())


def _spans(numbers: list[int]) -> str:
    """As in 2-4, 7."""
    runs = groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    spans = [[str(number) for _, number in alike] for _, alike in runs]
    return join_limited(
        ["-".join(dict.fromkeys([each[0], each[-1]])) for each in spans], SPANS_SHOWN
    )
