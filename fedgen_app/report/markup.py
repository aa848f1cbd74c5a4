"""HTML from function calls. Every plain string is escaped, so a name cannot become markup."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from markupsafe import Markup, escape

from fedgen_app.common.formatting import escape_controls
from fedgen_app.report.style import STYLE

Content: TypeAlias = "str | Iterable[Content] | None"

LONGEST_NAME, LONGEST_UNBROKEN = 80, 24
NAMES_SHOWN = 6
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def joined(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return escape(escape_controls(content))
    return Markup("".join(map(joined, content or ())))


def tag(name: str, /, *children: Content, **attributes: object) -> Markup:
    """`class_` gives `class`, and `aria_label` gives `aria-label`. Empty ones are left out."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{joined(str(value))}"'
        for key, value in attributes.items()
        if value not in (None, "")
    )
    return Markup(f"<{name}{pairs}>{joined(children)}</{name}>")


def named(name: str) -> Markup:
    """A column, class or site, whose writing direction cannot reorder the text around it."""
    if len(name) <= LONGEST_NAME:
        return tag("bdi", name, class_="short" * (len(name) <= LONGEST_UNBROKEN))
    return tag("bdi", f"{name[: LONGEST_NAME // 2]}…{name[-LONGEST_NAME // 2 :]}", title=name)


def listed(names: Sequence[str], limit: int = NAMES_SHOWN) -> Markup:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return Markup(", ").join(map(named, names[:limit])) + more


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def paragraph(*content: Content) -> Markup:
    return tag("p", content)


def aside(*content: Content) -> Markup:
    return tag("p", content, class_="aside")


def code(text: str) -> Markup:
    return tag("code", text)


def badge(text: str, kind: str = "") -> Markup:
    return " " + tag("span", text, class_=f"badge {kind}")


def bullets(items: Sequence[Content], limit: int = NAMES_SHOWN) -> Content:
    lines = [tag("li", each) for each in items]
    rest = lines[limit:] and folded(f"{len(lines) - limit:,} more", tag("ul", lines[limit:]))
    return [lines and tag("ul", lines[:limit]), rest]


def folded(title: str, *content: Content) -> Markup:
    """Closed, on paper too, so that a long list costs the reader nothing."""
    return tag("details", tag("summary", title), content)


def table(heads: Sequence[Content], rows: Iterable[Sequence[Content]], kind: str = "") -> Markup:
    head = tag("thead", tag("tr", (tag("th", each) for each in heads)))
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", head, tag("tbody", body), class_=kind), class_="scroll")


def figure(title: Content, *content: Content) -> Markup:
    return tag("figure", tag("figcaption", title), content)


def cards(content: Iterable[Content], kind: str = "") -> Markup:
    return tag("div", content, class_=f"cards {kind}")


def answer(question: str, *content: Content) -> Markup:
    return tag("article", tag("h2", question), content)


def page(title: str, lead: Content, answers: Content, sections: dict[str, Content]) -> bytes:
    """Sections go by their headings. An empty one is left out."""
    filled = {head: html for head, each in sections.items() if (html := joined(each))}
    places = {head: head.lower().replace(" ", "-") for head in filled}
    body = [
        tag("header", tag("h1", title), paragraph(lead)),
        tag("section", answers, id="answers"),
        tag("nav", (tag("a", head, href=f"#{places[head]}") for head in filled)),
        (tag("section", tag("h2", head), html, id=places[head]) for head, html in filled.items()),
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="generator" content="fedgen"><link rel="icon" href="data:,">\n'
        f"{tag('title', title)}\n<style>{STYLE}</style></head>\n"
        f"{tag('body', tag('main', body))}</html>\n"
    ).encode(errors="backslashreplace")
