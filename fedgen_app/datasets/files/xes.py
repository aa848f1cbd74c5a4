"""Read XES logs (IEEE 1849) as a row per event, with its trace's attributes as `case:` columns."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.parsers import expat

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.common.normalize import name_key, normalize_text
from fedgen_app.config.data import XES_CASE, XES_TIME
from fedgen_app.datasets.files.records import read_records
from fedgen_app.datasets.files.sheet import ReadRequest, Sheet
from fedgen_app.datasets.files.text import open_bytes

Attributes = dict[str, str]
Element = tuple[str, Attributes, list[Any]]  # its tag, its XML attributes and its children

BLOCK_BYTES = 2**16
PREFIXES = {"trace": "case:", "event": ""}
# Writers must give every global attribute a value, and most make one up. The dates are the Unix
# epoch in any time zone.
_PLACEHOLDER = re.compile(
    r"|__invalid__|unknown|default|string|(1970-01-01|1969-12-31)([t ].*)?", re.IGNORECASE
)


def read_xes(file: Path, request: ReadRequest) -> Sheet:
    """Read a log, which may be compressed, as a table of its events."""
    log = _Log()
    try:
        sheet = read_records(str(file), enumerate(log.events(file), start=1), request)
    except expat.ExpatError as error:
        raise FedGenError(f"{file} is not valid XES: {error}. Export it again.") from None
    sheet.notices.extend(log.notices())
    return sheet


class _Log:
    """A log turns traces into rows, and counts what the notices report."""

    def __init__(self) -> None:
        self._defaults: dict[str, Attributes] = {scope: {} for scope in PREFIXES}
        self._defaulted: Counter[str] = Counter()
        self._names: Counter[str] = Counter()
        self._traces = self._eventless = self._renamed = self._traceless = 0

    def events(self, file: Path) -> Iterator[Attributes]:
        for tag, xml, children in _top_elements(file):
            if tag == "trace":
                yield from self._rows(children)
            elif tag == "event":
                self._traceless += 1
            elif tag == "global" and (scope := xml.get("scope", "event")) in PREFIXES:
                self._defaults[scope] |= _usable_defaults(children, PREFIXES[scope])

    def notices(self) -> Iterator[str]:
        if self._eventless:
            yield f"skipped {pluralize(self._eventless, 'trace')} without events."
        if self._traceless:
            yield f"skipped {pluralize(self._traceless, 'event')} outside any trace."
        if self._renamed:
            yield (
                f"has {pluralize(self._renamed, 'trace')} with the name of an earlier one. Each is "
                "a case of its own, with a number after its name."
            )
        if self._defaulted:
            filled = [f"'{name}' ({count:,})" for name, count in self._defaulted.items()]
            yield f"took the log's global default for missing values of {join_limited(filled, 6)}."

    def _rows(self, trace: list[Element]) -> list[Attributes]:
        self._traces += 1
        events = [self._values(children, "event") for tag, _, children in trace if tag == "event"]
        if not events:
            self._eventless += 1
            return []
        case = self._values(trace, "trace")
        given = normalize_text(case.get(XES_CASE) or events[0].get(XES_CASE, ""))
        name = {XES_CASE: self._unique(given or f"trace-{self._traces}")}
        return [{**name, **case, **event, **name} for event in events]

    def _values(self, elements: list[Element], scope: str) -> Attributes:
        values = _cells(elements, PREFIXES[scope])
        for name, default in self._defaults[scope].items():
            if name not in values:
                values[name] = default
                self._defaulted[name] += 1
        return values

    def _unique(self, given: str) -> str:
        """Return a name that no earlier trace has, since rows are joined into cases by name."""
        name = given
        while self._names[name_key(name)]:
            self._names[name_key(given)] += 1
            name = f"{given} ({self._names[name_key(given)]})"
        self._names[name_key(name)] = 1
        self._renamed += name != given
        return name


def _top_elements(file: Path) -> Iterator[Element]:
    """Yield the children of the root one by one, so that the whole tree is never in memory."""
    finished: list[Element] = []
    stack: list[Element] = []

    def enter(tag: str, xml: Attributes) -> None:
        stack.append((tag.rpartition(":")[2], xml, []))

    def leave(_: str) -> None:
        element = stack.pop()
        (stack[-1][2] if len(stack) > 1 else finished).append(element)

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = enter, leave
    with open_bytes(file) as stream:
        while block := stream.read(BLOCK_BYTES):
            parser.Parse(block)
            yield from finished
            finished.clear()
    parser.Parse(b"", True)
    yield from finished


def _usable_defaults(elements: list[Element], prefix: str) -> Attributes:
    """Leave out placeholders, and defaults that would merge cases or put events out of order."""
    return {
        name: value
        for name, value in _cells(elements, prefix).items()
        if name not in (XES_CASE, XES_TIME)
        and not _PLACEHOLDER.fullmatch(value.strip())
        and value != name.rpartition(":")[2]  # as in org:resource="resource"
    }


def _cells(elements: list[Element], prefix: str) -> Attributes:
    """Convert attributes to cells. Nested ones get dotted names, and a list is a JSON array."""
    cells = {}
    for element in elements:
        _, xml, children = element
        if "key" not in xml:
            continue
        if children or "value" not in xml:
            for name, value in _nested(element, prefix + xml["key"]):
                is_list = isinstance(value, list)
                cells[name] = json.dumps(value, ensure_ascii=False) if is_list else value
        else:  # this is the usual case, which needs no generator
            cells[prefix + xml["key"]] = xml["value"]
    return cells


def _nested(attribute: Element, name: str) -> Iterator[tuple[str, Any]]:
    """Yield the value or the list of values of an attribute, and of each one inside it."""
    tag, xml, children = attribute
    if tag == "list":
        # IEEE 1849 wraps the items in <values>, and XES 2.0 does not.
        wrapped = [inner for child, _, inner in children if child == "values"]
        items, children = (wrapped[0], children) if wrapped else (children, [])
        lists: dict[str, list[str]] = {}
        for item in items:
            for part, value in _nested(item, name):
                lists.setdefault(part, []).extend(value if isinstance(value, list) else [value])
        yield from lists.items()
    elif tag != "container" and "value" in xml:
        yield name, xml["value"]
    for child in children:
        if "key" in child[1]:
            yield from _nested(child, f"{name}.{child[1]['key']}")
