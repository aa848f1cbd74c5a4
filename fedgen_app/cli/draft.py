"""`fedgen init`: a commented config for some files, with its guesses marked."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.formatting import pluralize
from fedgen_app.common.normalize import column_key
from fedgen_app.config.data import HUB, PUBLIC, XES_CASE, XES_TIME, Reading
from fedgen_app.config.yaml_text import format_inline
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.cells.profile import profile_column
from fedgen_app.datasets.column_types import ColumnEvidence, Role
from fedgen_app.datasets.files.grid import NoHeaderError
from fedgen_app.datasets.files.locate import find_sources, name_sites
from fedgen_app.datasets.files.read import read_source
from fedgen_app.datasets.files.sheet import Request, Sheet
from fedgen_app.datasets.labels import LabelRule
from fedgen_app.datasets.plan import LEFT_OUT, is_pandas_index

COLUMNS_SHOWN = 100
DISCRETE = ("bits", "boolean", "codes", "category")
WORDING = {
    "bits": "number",
    "codes": "number (few values: is it a category?)",
    "mixed": "number (with words or codes: as it stands, it is a category too)",
}
_LABEL = re.compile(r"(^|[ :])(label|target|class|outcome|diagnosis|y)$")
_CLIENT = re.compile(
    r"(site|client|hospital|station|cent(er|re)|clinic|subject|device)( id| name)?$"
)


def draft_config(patterns: Sequence[str], label: str | None, folder: Path) -> str:
    """Paths are written as seen from `folder`, where the config will be."""
    sources = find_sources(patterns, "train")
    reading, sheet = _first_sheet(sources[0], label)
    columns = {
        name: ColumnEvidence(
            name, {profile_column(Column(sheet, name, reading), slice(None), 1): [""]}
        )
        for name in sheet.names.values()
    }
    guesses = {name: _guess(each) for name, each in columns.items()}
    if label:
        _check_label(LabelRule.parse(label, sheet.names), sheet)
    chosen = label or _likely_label(guesses)
    remark = (
        "the column to predict, or a test such as 'score > 3'" if label else "A GUESS: check it"
    )
    site = next(
        (name for name in guesses if name != chosen and _CLIENT.match(column_key(name))), None
    )
    is_constant = bool(site) and len(Column(sheet, site or "", reading).distinct[0]) == 1
    # A row's own number is no group. Of several that repeat, the finest names the people.
    repeated = [
        name for name in guesses if guesses[name] == "people" and name not in (chosen, site)
    ]
    people = max(
        repeated, key=lambda name: len(Column(sheet, name, reading).distinct[0]), default=None
    )
    lines = [
        "# Drafted by 'fedgen init'. Try it with 'fedgen check', then 'fedgen run'.",
        "data:",
        _line("train", _paths(patterns, folder), pluralize(len(sources), "file")),
        _line("label", chosen, remark),
        *[_line("header", False, "or name them, as in 'columns: [age, sex]'")]
        * (reading.header is False),
        *_client_lines(sources, site, is_constant),
        *_optional_lines(guesses, people),
        "",
        "  # How the first file reads. To change a type, uncomment this line and that one.",
        "  # types:",
        *(
            _type_line(name, guess)
            for name, guess in list(guesses.items())[:COLUMNS_SHOWN]
            if name != chosen
        ),
        "",
        "# FedGen masks the features that prove to be shortcuts; 'fedgen audit' shows why.",
        "strategy: fedgen",
        "rounds: 10",
        "# For a rare class:",
        "# training: {class-weights: balanced}",
        "# threshold: f1  # chosen on validation rows",
    ]
    return "\n".join(lines) + "\n"


def _guess(column: ColumnEvidence) -> str:
    """Return a type, a reason for leaving out, or `bits` or `codes` for a few whole numbers."""
    if is_pandas_index(column.name):
        return "index"
    if (role := column.role(shared=None)) in (Role.ROW_IDENTIFIER, Role.IDENTIFIER):
        return "identifier" if role == Role.ROW_IDENTIFIER else "people"
    if column.type == "number" and column.most("whole") and column.most("few"):
        return "bits" if column.most("binary") else "codes"
    return column.type or "category"


def _first_sheet(source: str, label: str | None) -> tuple[Reading, Sheet]:
    name = LabelRule.parse(label).column if label else ""
    try:
        return Reading(), read_source(source, Request(Reading(), name))
    except NoHeaderError:
        return Reading(header=False), read_source(source, Request(Reading(header=False), name))


def _check_label(rule: LabelRule, sheet: Sheet) -> None:
    rule.check()
    if column_key(rule.column) not in sheet.names:
        choices = suggest(rule.column, sheet.names.values())
        raise FedGenError(f"{sheet.source} has no column '{rule.column}'. {choices}")


def _likely_label(guesses: dict[str, str]) -> str:
    named = [name for name in guesses if _LABEL.search(column_key(name))]
    discrete = [
        name
        for name in guesses
        if guesses[name] in DISCRETE and not _CLIENT.match(column_key(name))
    ]
    return (named or discrete or list(guesses))[-1]


def _paths(patterns: Sequence[str], folder: Path) -> str | list[str]:
    """A shell has often expanded a pattern already. It is put back if it means the same files."""
    first = Path(patterns[0])
    if len(patterns) > 1 and first.is_file():
        suffixes = first.suffixes[-2:] if first.suffix == ".gz" else [first.suffix]
        glob = str(first.with_name("*" + "".join(suffixes)))
        if sorted(find_sources([glob], "train")) == sorted(find_sources(patterns, "train")):
            patterns = [glob]
    paths = [
        each if each.startswith((HUB, PUBLIC)) else Path(os.path.relpath(each, folder)).as_posix()
        for each in patterns
    ]
    return paths[0] if len(paths) == 1 else paths


def _client_lines(sources: Sequence[str], named: str | None, is_constant: bool) -> Iterator[str]:
    if len(sources) > 1:
        if named and is_constant:
            yield _line("ignore", [named], "it only names the site")
        yield _line(
            "# test-clients", name_sites(sources)[-1:], "hold sites out, to test at ones never seen"
        )
    elif named:
        yield _line("client", named, "A GUESS: a client for each of its values")
    else:
        yield _line("# client", "site", "a column that tells each row's site; or else:")
        yield _line("partition", {"clients": 3}, "made-up clients, as there is only one file")
    yield _line("# test", "new-site.csv", "files from sites that take no part in training")


def _optional_lines(guesses: dict[str, str], people: str | None) -> Iterator[str]:
    if XES_CASE in guesses:
        yield _line("case", XES_CASE, "each trace is one example")
        if XES_TIME in guesses:
            yield _line("time", XES_TIME, "orders a trace's events")
        yield _line("# prefix", 10, "predict from a case's first events alone")
        yield _line(
            "# features", ["concept:name"], "leave out whatever is known only at a case's end"
        )
        return
    time = next((name for name in guesses if guesses[name] == "date"), "time")
    if people:
        yield _line(
            "# group", people, "keeps one person's rows in one split; runs find this one unasked"
        )
    else:
        yield _line(
            "# group", "COLUMN", "if one person has several rows: it keeps them in one split"
        )
    yield _line("# time", time, "test on each site's latest rows")
    yield _line("# window", {"length": 24, "step": 12}, "cut a series of readings into windows")


def _type_line(name: str, guess: str) -> str:
    if guess in LEFT_OUT:
        return f"  #   # {format_inline(name)} is left out: it {LEFT_OUT[guess]}"
    kind, _, remark = WORDING.get(guess, guess).partition(" ")
    return f"  #   {format_inline(name)}: {kind}{f'  # {remark[1:-1]}' if remark else ''}"


def _line(key: str, value: Any, comment: str) -> str:
    return f"  {key}: {format_inline(value)}  # {comment}"
