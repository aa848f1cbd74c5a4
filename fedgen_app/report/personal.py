"""What each site's personal model gains at home, and gives up at other sites."""

from collections import Counter

from markupsafe import Markup

from fedgen_app.common.formatting import pluralize
from fedgen_app.report.axes import Axis, dot_key, legend, line_key
from fedgen_app.report.markup import (
    Content,
    answer,
    aside,
    cards,
    code,
    figure,
    folded,
    listed,
    named,
    paragraph,
    percent,
    table,
    tag,
)
from fedgen_app.report.plots import Plot, Point
from fedgen_app.report.rows import MOST_ROWS
from fedgen_app.report.stored import Record, StoredRun

CHOICES_SHOWN = 12
PLACES = {
    "own": "At its own site",
    "others": "At other training sites",
    "unseen": "At unseen sites",
}
SHARED_KEY = dot_key("hollow plain"), "The shared model"


def personal_answer(run: StoredRun) -> Markup | None:
    if not (personal := run.personal):
        return None
    clients, shared = personal["clients"], personal["global"]
    rows = [
        [text, percent(personal[place]), *([percent(shared[place])] if shared else [])]
        for place, text in PLACES.items()
        if personal[place] is not None
    ]
    kinds = {0: "the shared model", 1: "a fully adapted model"}
    kept = Counter(kinds.get(each["share"], "a blend of the two") for each in clients.values())
    choices = ", ".join(f"{count:,} kept {kind}" for kind, count in kept.most_common())
    return answer(
        "What do the personal models gain?",
        rows and table(["Mean accuracy", "Personal", *["Shared"] * bool(shared)], rows),
        paragraph(f"Each site adapted the shared model to its own data. Of them, {choices}.")
        if shared and clients
        else None,
        personal["withheld"]
        and aside(
            ("Scores stay private at ", listed(personal["withheld"]), ". A site shows them here "),
            ("by setting ", code("share-scores = true"), " in its node.toml."),
        ),
        personal["unfinished"] and aside("No model yet at ", listed(personal["unfinished"]), "."),
    )


def personal_section(run: StoredRun) -> Content:
    if not (clients := run.personal.get("clients")):
        return None
    floor = run.settings.lgfl.floor
    ranked = sorted(clients, key=lambda name: -_loss_elsewhere(clients[name]))
    choices = [
        _choice(name, clients[name], run.candidates[name], floor)
        for name in ranked
        if run.candidates.get(name) and clients[name]["gamma"] is not None
    ]
    keys = [
        (dot_key("faint", 2.5), "A candidate"),
        SHARED_KEY,
        (dot_key("chosen", 5), "The chosen model"),
    ]
    keys += [(line_key("rule"), "The least allowed (lgfl.floor)")] * bool(floor)
    rest = choices[CHOICES_SHOWN:]
    scores = table(
        [
            "Site",
            "Kept",
            "Own site, shared",
            "Own site, personal",
            "Others, shared",
            "Others, personal",
        ],
        ([named(name), _kept(clients[name]), *_before_and_after(clients[name])] for name in ranked),
    )
    return [
        paragraph(
            "A model that adapts to one site gains there, and forgets some of what the others need."
        ),
        _outcomes(clients),
        choices
        and [
            paragraph(
                "Each site chose among its candidates by their scores on its own validation ",
                f"{run.noun}s, and on those of other sites that reviewed them. Up and to the ",
                "right is better. Those that gave up most come first.",
            ),
            legend(keys),
            cards(choices[:CHOICES_SHOWN], "small"),
        ],
        rest and folded(f"{pluralize(len(rest), 'more site')}", cards(rest, "small")),
        folded("Every site's choice and test accuracy", scores),
    ]


def _outcomes(clients: dict[str, Record]) -> Content:
    ends = {name: point for name, each in clients.items() if (point := _point(each))}
    starts = {name: point for name in ends if (point := _point(clients[name]["global"]))}
    if not ends:
        return None
    plot = _plot(
        [*ends.values(), *starts.values()], "Accuracy at its own site", "Accuracy at other sites"
    )
    is_crowd = len(ends) > MOST_ROWS
    marks: list[Content] = [
        plot.lines(
            ([starts[name], ends[name]] for name in starts), "plain haze" if is_crowd else "plain"
        )
    ]
    if is_crowd:
        marks += [
            plot.dots(starts.values(), "plain fine faint"),
            plot.dots(ends.values(), "s1 fine"),
        ]
        keys = [(dot_key("plain faint", 2), SHARED_KEY[1]), (dot_key("s1", 2), "The chosen model")]
    else:
        marks += [plot.dot(point, "hollow plain", tip=name) for name, point in starts.items()]
        marks += [plot.dot(point, "chosen", 5, name) for name, point in ends.items()]
        keys = [SHARED_KEY, (dot_key("chosen", 5), "The chosen model")]
    numbers = dict(enumerate(ends, 1)) if len(ends) <= CHOICES_SHOWN else {}
    marks += [plot.label(ends[name], str(number)) for number, name in numbers.items()]
    names = [tag("span", f"{number} ", named(name)) for number, name in numbers.items()]
    drawn = plot.framed(marks), legend(keys[not starts :]), tag("div", names, class_="legend")
    title = "Own site against others, on test data: a line for each site"
    return tag("div", figure(title, drawn), class_="tall")


def _choice(name: str, client: Record, candidates: list[Record], floor: float) -> Markup:
    shared, *adapted = points = [(each["rho"], each["gamma"] or 0) for each in candidates]
    least = floor * shared[1]
    plot = _plot(points + [(shared[0], least)] * bool(floor), "Own score", "Reviewers' score")
    marks = [
        plot.level(least) if floor else None,
        plot.dots(adapted, "faint"),
        plot.dot(shared, "hollow plain", 7 if not client["share"] else 4),
        plot.dot((client["rho"], client["gamma"]), "chosen", 4.5),
    ]
    return figure(named(name), plot.framed(marks), aside("Kept ", _kept(client)))


def _plot(points: list[Point], across: str, up: str) -> Plot:
    xs, ys = zip(*points, strict=True)
    return Plot(Axis.of_shares(xs, across), Axis.of_shares(ys, up))


def _point(scores: Record | None) -> Point | None:
    is_known = scores and None not in (scores["own"], scores["others"])
    return (scores["own"], scores["others"]) if scores and is_known else None


def _loss_elsewhere(client: Record) -> float:
    start, end = _point(client["global"]), _point(client)
    return start[1] - end[1] if start and end else 0


def _kept(client: Record) -> str:
    model = f"its round {client['round']}" if client["round"] else "the shared model"
    blend = f"a {client['share']:.0%} blend of " * (0 < client["share"] < 1)
    return blend + model + (f", as {client['note']}" if client["note"] else "")


def _before_and_after(client: Record) -> list[str]:
    models = client["global"] or {}, client
    return [percent(each.get(place)) for place in ("own", "others") for each in models]
