"""XES event logs (IEEE 1849): a row per event, with its trace's attributes as `case:` columns."""

from collections.abc import Iterator
from pathlib import Path
from xml.parsers import expat

from fedgen_app.config.data import XES_CASE
from fedgen_app.datasets.files.records import read_records
from fedgen_app.datasets.files.sheet import Request, Sheet
from fedgen_app.datasets.files.text import open_bytes
from fedgen_app.errors import FedGenError
from fedgen_app.wording import counted

Attributes = dict[str, str]
BLOCK = 2**16


def read_xes(file: Path, request: Request) -> Sheet:
    log = _Log()
    try:
        sheet = read_records(str(file), enumerate(log.events(file), start=1), request)
    except expat.ExpatError as error:
        raise FedGenError(f"{file} is not valid XES: {error}. Export it again.") from None
    if log.eventless:
        sheet.notices.append(f"skipped {counted(log.eventless, 'trace')} without events.")
    return sheet


class _Log:
    """Follows the parser. Building a tree first would take twice as long."""

    def __init__(self) -> None:
        self.eventless = 0
        self._traces = 0
        self._open = [""]  # the tags around the parser's place
        self._case: Attributes = {}
        self._events: list[Attributes] = []
        self._finished: list[Attributes] = []

    def events(self, file: Path) -> Iterator[Attributes]:
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._enter, self._leave
        with open_bytes(file) as stream:
            while block := stream.read(BLOCK):
                parser.Parse(block)
                yield from self._finished
                self._finished.clear()
        parser.Parse(b"", True)
        yield from self._finished

    def _enter(self, tag: str, xml: Attributes) -> None:
        tag, parent = tag.rpartition(":")[2], self._open[-1]
        self._open.append(tag)
        if "key" in xml and "value" in xml:
            if parent == "event" and self._events:
                self._events[-1][xml["key"]] = xml["value"]
            elif parent == "trace":
                self._case[f"case:{xml['key']}"] = xml["value"]
        elif tag == "event" and parent == "trace":
            self._events.append({})
        elif tag == "trace":
            self._traces += 1
            self._case = {XES_CASE: f"trace-{self._traces}"}

    def _leave(self, tag: str) -> None:
        if self._open.pop() == "trace":
            self.eventless += not self._events
            self._finished += [self._case | event for event in self._events]
            self._events = []
