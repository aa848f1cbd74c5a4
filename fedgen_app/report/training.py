"""These parts of a report show the learning curves, and which sites missed which rounds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.config.yaml_text import format_inline
from fedgen_app.report import html
from fedgen_app.report.axes import Axis
from fedgen_app.report.html import Content
from fedgen_app.report.plots import Plot, plot_rounds
from fedgen_app.report.row_plots import plot_timelines
from fedgen_app.report.stored import Record, StoredRun
from fedgen_app.report.tasks import task_report

HEADING = "Who took part"
PRESENT, MISSED, CLIPPED = "present", "missed", "clipped"
STATES = {PRESENT: "Trained", MISSED: "Missed, or left out", CLIPPED: "Update clipped"}
SITES_SHOWN, FAILURES_SHOWN, RANGES_SHOWN = 20, 10, 12


def curves_section(run: StoredRun) -> Iterator[Content]:
    task, metric, curve = task_report(run), run.score_name, run.curve
    tested = "Unseen sites" if run.has_unseen else "Test rows"
    scores = [("Validation", curve("validation", metric)), (tested, curve("test", metric))]
    losses = [("Validation", curve("validation", "loss")), ("Training", curve("train", "loss"))]
    dissimilarity = [("1 if all sites' gradients agree", curve("train", "dissimilarity"))]
    direction = "Lower" if run.metric.lower_is_better else "Higher"
    plots = {
        run.metric.title: plot_rounds(scores, f"{direction} is better", run.metric),
        "Loss": plot_rounds(losses, f"{task.loss_name}: lower is better"),
        "How much the sites differ": plot_rounds(dissimilarity, "Gradient dissimilarity"),
    }
    if not any(plots.values()):
        return
    yield html.p(
        f"Validation is on {run.noun}s that the training sites held out. ",
        delivery_note(run),
        task.curves_note(),
    )
    yield html.cards(html.figure(title, plot) for title, plot in plots.items() if plot)


def delivery_note(run: StoredRun) -> Iterator[Content]:
    best, delivered, start = (run.summary[key] for key in ("best", "delivered_round", "start"))
    if start and (loss := start.get("validation", {}).get("loss")) is not None:
        yield f"Round 0 is the additive model, with a validation loss of {loss:.3f}. "
    if run.settings.deliver == "best" and best and best["round"] == delivered:
        yield f"Round {delivered} has the lowest validation loss, and is the one delivered. "
    elif delivered:
        yield "The last round's model is the one delivered. "
    else:
        yield "Round 0 is the one delivered, as later rounds did worse at held-out sites. "
    if best and best["round"] != delivered:
        yield f"Round {best['round']} validated best, and is in best.safetensors."


def failures_action(run: StoredRun) -> Content:
    if not (reasons := {(name, why) for name, _, _, why in _failures(run)}):
        return None
    names, federation = sorted({name for name, _ in reasons}), run.settings.federation
    lines = {}
    if federation.quorum < 1 and any(record["left_out"] for record in run.rounds):
        lines["To have every round wait for all the sites:"] = "federation.quorum: 1"
    if any(why.startswith("no reply within") for _, why in reasons):
        lines["To wait longer:"] = f"federation.round-timeout: {2 * federation.round_timeout:g}"
    skipped = format_inline([*run.settings.data.skip_clients, *names])
    lines["To go on without:"] = f"data.skip-clients: {skipped}"
    text = f"At some point {pluralize(len(names), 'site')} gave no usable reply: "
    why = ". ", html.link(HEADING, HEADING), " says when and why."
    return html.action("A site was left out", (text, html.names(names), why), lines)


def participation_section(run: StoredRun) -> Iterator[Content]:
    yield _participation_figures(run.rounds)
    rounds: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for name, stage, number, reason in _failures(run):
        rounds[name, stage, reason] += [number] if number else []
    headers = ["Site", "When", "Why it was left out"]
    rows = [
        [html.name(name), f"{stage} {_format_ranges(numbers)}", reason]
        for (name, stage, reason), numbers in rounds.items()
    ]
    yield html.long_table(headers, rows, FAILURES_SHOWN, "failure")


def _participation_figures(rounds: Sequence[Record]) -> Iterator[Content]:
    states: dict[str, list[str]] = defaultdict(lambda: [""] * len(rounds))
    for index, record in enumerate(rounds):
        # The last state wins, since a site that trained may have failed only to validate.
        for state, key in ((MISSED, "left_out"), (PRESENT, "trained"), (CLIPPED, "clipped")):
            for name in record[key]:
                states[name][index] = state
    if not states:
        return
    absent = sum(MISSED in timeline for timeline in states.values())
    yield html.p(pluralize(absent, "site") if absent else "No site", " missed a round.")
    ranked = sorted(states, key=lambda n: (-states[n].count(MISSED), -states[n].count(CLIPPED), n))
    shown = [(html.name(n), states[n], str(states[n].count(MISSED))) for n in ranked[:SITES_SHOWN]]
    drawn = {state for _, timeline, _ in shown for state in timeline}
    note = "On the right: rounds missed. "
    if "" in drawn:
        note += "In a blank round the site was not sampled. "
    if len(ranked) > SITES_SHOWN:
        note += f"Shown: {SITES_SHOWN} of {len(ranked):,} sites, by rounds missed."
    labels = {state: text for state, text in STATES.items() if state in drawn}
    yield html.figure("Who missed which round", plot_timelines(shown, labels), html.aside(note))
    if absent > SITES_SHOWN:
        counts = [column.count(MISSED) for column in zip(*states.values(), strict=True)]
        plot = Plot(Axis.integers(len(counts), "Round"), Axis.from_zero(counts, "Sites", unit=1))
        curve = plot.draw_curves([(STATES[MISSED], [*enumerate(counts, 1)])])
        yield html.figure("How many missed each round", curve)


def _failures(run: StoredRun) -> Iterator[tuple[str, str, int, str]]:
    """Yield the site, stage, round (0 if the stage has none) and reason of each failure."""
    for stage, facts in (("Audit", run.audit), ("Exact fit", run.summary["start"] or {})):
        yield from ((name, stage, 0, why) for name, why in facts.get("left_out", {}).items())
    for record in run.rounds:
        for name, why in record["left_out"].items():
            yield name, "Round", record["round"], why
    for each in run.personal.get("left_out", []):
        stage, _, number = each["stage"].partition(" ")
        role = "Review, " if each["reviewer"] else "Personal "
        yield each["reviewer"] or each["client"], role + stage, int(number or 0), each["reason"]
    yield from ((name, "Test", 0, why) for name, why in run.summary["untested"].items())


def _format_ranges(numbers: list[int]) -> str:
    """Format 2, 3, 4 and 7 as "2-4, 7"."""
    groups = groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    ranges = [[str(number) for _, number in group] for _, group in groups]
    return join_limited([f"{r[0]}-{r[-1]}" if len(r) > 1 else r[0] for r in ranges], RANGES_SHOWN)
