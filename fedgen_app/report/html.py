"""These functions build HTML. Every plain string is escaped, so a name cannot become markup."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from markupsafe import Markup, escape

from fedgen_app.common.formatting import escape_controls
from fedgen_app.report.style import STYLE

# Empty content renders as nothing, so `items and paragraph(...)` is an optional paragraph.
Content: TypeAlias = "str | Iterable[Content] | None"

MAX_NAME_LENGTH, MAX_UNWRAPPED_LENGTH = 80, 24
NAMES_SHOWN = 6
SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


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
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return Markup(", ").join(map(name, texts[:limit])) + more


def percent(proportion: float | None) -> str:
    return "-" if proportion is None else f"{proportion:.1%}"


def p(*content: Content) -> Markup:
    return tag("p", content)


def aside(*content: Content) -> Markup:
    return tag("p", content, class_="aside")


def strong(text: str, css: str = "") -> Markup:
    return tag("strong", text, class_=css)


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


def figure(title: Content, *content: Content) -> Markup:
    return tag("figure", tag("figcaption", title), content)


def cards(content: Iterable[Content], css: str = "") -> Markup:
    return tag("div", content, class_=f"cards {css}")


def answer(question: str, *content: Content) -> Markup:
    return tag("article", tag("h2", question), content)


def page(title: str, subtitle: Content, answers: Content, sections: dict[str, Content]) -> bytes:
    """Return the whole document. `sections` is keyed by heading, and empty ones are left out."""
    filled = {head: text for head, content in sections.items() if (text := render(content))}
    ids = {head: head.lower().replace(" ", "-") for head in filled}
    body = [
        tag("header", tag("h1", title), p(subtitle)),
        tag("section", answers, id="answers"),
        tag("nav", (tag("a", head, href=f"#{ids[head]}") for head in filled)),
        (tag("section", tag("h2", head), text, id=ids[head]) for head, text in filled.items()),
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{SECURITY_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="generator" content="fedgen"><link rel="icon" href="data:,">\n'
        f"{tag('title', title)}\n<style>{STYLE}</style></head>\n"
        f"{tag('body', tag('main', body))}</html>\n"
    ).encode(errors="backslashreplace")
