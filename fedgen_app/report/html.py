"""These functions build HTML. Every plain string is escaped, so a name cannot become markup."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from markupsafe import Markup, escape

from fedgen_app.common.formatting import escape_controls, format_score, pluralize
from fedgen_app.report.style import STYLE

# Empty content renders as nothing, so `items and paragraph(...)` is an optional paragraph.
Content: TypeAlias = "str | Iterable[Content] | None"

MAX_NAME_LENGTH, MAX_UNWRAPPED_LENGTH = 80, 24
NAMES_SHOWN = 6
GOOD, WARN, BAD = "good", "warn", "bad"  # an answer's tones
ACTIONS = "What to do"
SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class Verdict(NamedTuple):
    word: str
    text: Content
    tone: str = ""

    @property
    def lead(self) -> Markup:
        return lead(f"{self.word}.", " ", self.text)


def render(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return escape(escape_controls(content))
    return Markup("".join(map(render, content or ())))


def tag(element: str, /, *children: Content, **attributes: object) -> Markup:
    """Build an element. `class_` becomes `class`, `aria_label` becomes `aria-label`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{render(str(value))}"'
        for key, value in attributes.items()
        if value not in (None, "")
    )
    return Markup(f"<{element}{pairs}>{render(children)}</{element}>")


def name(text: str) -> Markup:
    """Isolate a name from the data, so that its writing direction cannot reorder other text."""
    if len(text) <= MAX_NAME_LENGTH:
        return tag("bdi", text, class_="short" if len(text) <= MAX_UNWRAPPED_LENGTH else None)
    half = MAX_NAME_LENGTH // 2
    return tag("bdi", f"{text[:half]}…{text[-half:]}", title=text)


def names(texts: Sequence[str], limit: int = NAMES_SHOWN) -> Markup:
    return joined([*map(name, texts)], limit)


def joined(items: Sequence[Content], limit: int = NAMES_SHOWN) -> Markup:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return Markup(", ").join(map(render, items[:limit])) + more


def estimate(metric: str, value: float | None, interval: Sequence[float] | None) -> Content:
    """Write a score with its interval. That of a single group has no width, and says nothing."""
    ends = dict.fromkeys(format_score(metric, each) for each in interval or ())
    limits = " to ".join(ends) if len(ends) > 1 else ""
    return format_score(metric, value), limits and (" ", tag("span", f"({limits})", class_="soft"))


def percent(proportion: float | None) -> str:
    return "-" if proportion is None else f"{proportion:.1%}"


def p(*content: Content) -> Markup:
    return tag("p", content)


def aside(*content: Content) -> Markup:
    return tag("p", content, class_="aside")


def strong(text: str, css: str = "") -> Markup:
    return tag("strong", text, class_=css)


def lead(headline: str, *rest: Content) -> Markup:
    """Open an answer with a few large words or a number."""
    return tag("p", strong(headline, "big"), rest)


def line(text: str) -> Markup:
    """Show a line of config or a command, which one click selects."""
    return tag("code", text, class_="line")


def anchor(heading: str) -> str:
    return heading.lower().replace(" ", "-")


def link(text: str, heading: str, css: str = "") -> Markup:
    return tag("a", text, href=f"#{anchor(heading)}", class_=css)


def code(text: str) -> Markup:
    return tag("code", text)


def badge(text: str, css: str = "") -> Markup:
    return " " + tag("span", text, class_=f"badge {css}")


def bullets(items: Sequence[Content], limit: int = NAMES_SHOWN) -> Content:
    """List the items, and collapse those beyond the limit."""
    lines = [tag("li", item) for item in items]
    rest = lines[limit:] and details(f"{len(lines) - limit:,} more", tag("ul", lines[limit:]))
    return lines and tag("ul", lines[:limit]), rest


def details(title: Content, *content: Content) -> Markup:
    """Collapse the content, in print too, so that a long list costs the reader nothing."""
    return tag("details", tag("summary", title), content)


def table(headers: Sequence[Content], rows: Iterable[Sequence[Content]], css: str = "") -> Markup:
    head = tag("thead", tag("tr", (tag("th", header) for header in headers)))
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", head, tag("tbody", body), class_=css), class_="scroll")


def long_table(
    headers: Sequence[Content], rows: Sequence[Sequence[Content]], limit: int, noun: str
) -> Content:
    """Collapse the rows beyond the limit."""
    rest = rows[limit:]
    more = details(pluralize(len(rest), f"more {noun}"), table(headers, rest)) if rest else None
    return (table(headers, rows[:limit]), more) if rows else None


def facts(entries: Mapping[str, Content]) -> Markup:
    """List terms beside their texts, without those that have none."""
    texts = {term: text for term, content in entries.items() if (text := render(content))}
    return tag("dl", ((tag("dt", k), tag("dd", text)) for k, text in texts.items()), class_="facts")


def figure(title: Content, *content: Content) -> Markup:
    return tag("figure", tag("figcaption", title), content)


def cards(content: Iterable[Content], css: str = "") -> Markup:
    return tag("div", content, class_=f"cards {css}")


def answer(question: str, *content: Content, tone: str = "", more: str | None = None) -> Markup:
    """Answer a question on the first screen. `more` is the heading that its details are under."""
    details = more and link(more if more == ACTIONS else "Details", more, "more")
    return tag("article", tag("h2", question), content, details, class_=tone)


def part(heading: str, *content: Content) -> Markup:
    return tag("article", tag("h3", heading), content)


def action(
    finding: str, text: Content, lines: Mapping[str, str], evidence: Content = None
) -> Markup:
    """State a finding, and the line of config or the command for each way to settle it."""
    choices = ((aside(condition), line(each)) for condition, each in lines.items())
    left = tag("div", evidence, p(text))
    return tag("article", tag("h3", finding), left, tag("div", choices), class_="action")


def page(
    title: str,
    subtitle: Content,
    answers: Content,
    actions: Iterable[Content],
    sections: dict[str, Content],
    printed: str = "",
) -> bytes:
    """Return the whole document.

    `sections` is keyed by heading. Empty ones are left out, and the others are folded. On paper,
    the `printed` one is open.
    """
    filled = {head: text for head, content in sections.items() if (text := render(content))}
    findings = [text for each in actions if (text := render(each))]
    how = (
        "Put a line in your config, in place of any with its key, and run again. Run commands in "
        "this report's folder."
    )
    links = [
        findings and link(f"{pluralize(len(findings), 'finding')} to act on", ACTIONS),
        printed and link(printed, printed),
    ]
    # A link opens a fold only if its target lies inside.
    folds = (
        tag(
            "details",
            tag("summary", tag("h2", head)),
            tag("section", text, id=anchor(head)),
            class_="fold printed" if head == printed else "fold",
        )
        for head, text in filled.items()
    )
    body = [
        tag("header", tag("div", tag("h1", title), p(subtitle)), tag("nav", links)),
        tag("section", answers, id="answers"),
        findings and tag("section", tag("h2", ACTIONS), aside(how), findings, id=anchor(ACTIONS)),
        tag("p", "To print the other details, unfold them on screen first.", class_="aside paper"),
        tag("div", folds, id="details"),
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{SECURITY_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="generator" content="fedgen"><link rel="icon" href="data:,">\n'
        f"{tag('title', title)}\n<style>{STYLE}</style></head>\n"
        f"{tag('body', tag('main', body))}</html>\n"
    ).encode(errors="backslashreplace")
