"""`fedgen init` drafts a commented config for some files, with its guesses marked."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fedgen_app.cli.draft_times import series_time
from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.formatting import pluralize
from fedgen_app.common.normalize import column_key
from fedgen_app.config.data import HUB, PUBLIC, XES_CASE, XES_TIME, ReadSettings
from fedgen_app.config.yaml_text import format_inline
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.cells.profile import profile_column
from fedgen_app.datasets.columns.evidence import ColumnEvidence, Role
from fedgen_app.datasets.files.grid import NoHeaderError
from fedgen_app.datasets.files.locate import find_sources, name_sites
from fedgen_app.datasets.files.read import read_source
from fedgen_app.datasets.files.sheet import ReadRequest, Sheet
from fedgen_app.datasets.plan import LEFT_OUT, is_pandas_index
from fedgen_app.datasets.rows.labels import LabelRule

COLUMNS_SHOWN = 100
GUESS = "A GUESS: check it"
DISCRETE = ("bits", "boolean", "codes", "category")
# These guesses are written as the type `number`, each with a comment.
NUMBER_COMMENTS = {
    "bits": "",
    "codes": "  # few values: is it a category?",
    "mixed": "  # with words or codes: as it stands, it is a category too",
}
_LABEL = re.compile(r"(^|[ :])(label|target|class|outcome|diagnosis|y)$")
_CLIENT = re.compile(
    r"(site|client|hospital|station|cent(er|re)|clinic|subject|device)( id| name)?$"
)


def draft_config(patterns: Sequence[str], label: str | None, folder: Path) -> str:
    """Return the config's text, with paths relative to `folder`, where it will be saved."""
    sources = find_sources(patterns, "train")
    reading, sheet = _read_sheet(sources[0], label)
    guesses = {name: _guess(name, Column(sheet, name, reading)) for name in sheet.names.values()}
    if label:
        _check_label(LabelRule.parse(label, sheet.names), sheet)
    comment = "the column to predict, or a test such as 'score > 3'" if label else GUESS
    is_timed_log = not label and XES_CASE in guesses and XES_TIME in guesses
    label = label or ("" if is_timed_log else _likely_label(guesses))

    def count_distinct(name: str) -> int:
        return len(Column(sheet, name, reading).distinct[0])

    site = next((name for name in guesses if name != label and _names_sites(name)), None)
    # Of the identifiers that repeat, the one with the most values names the people.
    repeated = [name for name in guesses if guesses[name] == "people" and name not in (label, site)]
    shown = [name for name in list(guesses)[:COLUMNS_SHOWN] if name != label]
    header = _line("header", False, "or name them, as in 'columns: [age, sex]'")
    lines = [
        "# Drafted by 'fedgen init'. Try it with 'fedgen check', then 'fedgen run'.",
        "data:",
        _line("train", _relative_paths(patterns, folder), pluralize(len(sources), "file")),
        _line("label", label, comment) if label else _line("derive", "remaining-time", GUESS),
        *([header] if reading.header is False else []),
        *_client_lines(sources, site, is_constant=site is not None and count_distinct(site) == 1),
        *(
            _log_lines(guesses, has_label=bool(label))
            if XES_CASE in guesses
            else _optional_lines(sheet, guesses, max(repeated, key=count_distinct, default=None))
        ),
        "",
        "  # How the first file reads. To change a type, uncomment this line and that one.",
        "  # types:",
        *(_type_line(name, guesses[name]) for name in shown),
        "",
        "# FedGen masks the features that prove to be shortcuts; 'fedgen audit' shows why.",
        "strategy: fedgen",
        "# model: linear  # a plain regression, with its coefficients",
        "# For a rare class:",
        "# threshold: {sensitivity: 0.9}  # chosen on validation rows",
    ]
    return "\n".join(lines) + "\n"


def _guess(name: str, cells: Column) -> str:
    """Return a type, a reason for leaving out, or `bits` or `codes` for a few whole numbers."""
    column = ColumnEvidence(name, {profile_column(cells, slice(None), 1): [""]})
    if is_pandas_index(name):
        return "index"
    if (role := column.role(shared=None)) in (Role.ROW_IDENTIFIER, Role.IDENTIFIER):
        return "identifier" if role == Role.ROW_IDENTIFIER else "people"
    if column.type == "number" and column.most("whole") and column.most("few"):
        return "bits" if column.most("binary") else "codes"
    return column.type or "category"


def _read_sheet(source: str, label: str | None) -> tuple[ReadSettings, Sheet]:
    name = LabelRule.parse(label).column if label else ""
    try:
        return ReadSettings(), read_source(source, ReadRequest(ReadSettings(), name))
    except NoHeaderError:
        return ReadSettings(header=False), read_source(
            source, ReadRequest(ReadSettings(header=False), name)
        )


def _check_label(rule: LabelRule, sheet: Sheet) -> None:
    rule.check()
    if column_key(rule.column) not in sheet.names:
        choices = suggest(rule.column, sheet.names.values())
        raise FedGenError(f"{sheet.source} has no column '{rule.column}'. {choices}")


def _names_sites(column: str) -> bool:
    return bool(_CLIENT.match(column_key(column)))


def _likely_label(guesses: dict[str, str]) -> str:
    named = [name for name in guesses if _LABEL.search(column_key(name))]
    discrete = [name for name in guesses if guesses[name] in DISCRETE and not _names_sites(name)]
    return (named or discrete or list(guesses))[-1]


def _relative_paths(patterns: Sequence[str], folder: Path) -> str | list[str]:
    """Return the paths from `folder`. Restore a glob that a shell expanded, if it is equivalent."""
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


def _client_lines(sources: Sequence[str], site: str | None, is_constant: bool) -> Iterator[str]:
    """Yield the lines that define the clients. `site` is the column that seems to name them."""
    if len(sources) > 1:
        if is_constant:
            yield _line("ignore", [site], "it only names the site")
        last = name_sites(sources)[-1:]
        yield _line("# test-clients", last, "hold sites out, to test at ones never seen")
    elif site:
        yield _line("client", site, "A GUESS: a client for each of its values")
    else:
        yield _line("# client", "site", "a column that gives each row's site; or else:")
        yield _line("partition", {"clients": 3}, "simulated clients, as there is only one file")
    yield _line("# test", "new-site.csv", "files from sites that take no part in training")


def _log_lines(guesses: dict[str, str], has_label: bool) -> Iterator[str]:
    yield _line("case", XES_CASE, "each trace is one example")
    if XES_TIME in guesses:
        yield _line("time", XES_TIME, "orders a trace's events")
    if has_label:
        yield _line("# derive", "remaining-time", "or next, or ever: a label from later events")
    else:
        yield _line("# label", "COLUMN", "for derive: next or ever, or without derive")
    yield _line("# prefix", 10, "predict from a case's first events alone")


def _optional_lines(sheet: Sheet, guesses: dict[str, str], group: str | None) -> Iterator[str]:
    if series := series_time(sheet, guesses):
        names, season = series
        window = {"length": season or 12, "horizon": [1, season] if season else 1}
        yield _line("# time", names if names[1:] else names[0], "the rows follow at a regular step")
        yield _line("# window", window, "with time, forecasts so many readings ahead")
        yield _line("# recording", "COLUMN", "names each series, if a site has several")
        return
    time = next((name for name in guesses if guesses[name] == "date"), None)
    if group:
        yield _line("# group", group, "keeps one person's rows in one split; runs detect this one")
    else:
        yield _line("# group", "COLUMN", "keeps a person's rows in one split, if there are several")
    yield _line("# duration", "COLUMN", "for survival; the label then says if the event was seen")
    yield _line("# time", time or "COLUMN", "test on each site's latest rows")
    yield _line("# window", {"length": 24}, "cut into windows; add horizon to forecast")
    if time:
        yield _line("# case", group or "COLUMN", "with time, if the rows are the events of cases")
        yield _line("# derive", "remaining-time", "or next, or ever: a label from later events")


def _type_line(name: str, guess: str) -> str:
    if guess in LEFT_OUT:
        return f"  #   # {format_inline(name)} is left out: it {LEFT_OUT[guess]}"
    kind = "number" if guess in NUMBER_COMMENTS else guess
    return f"  #   {format_inline(name)}: {kind}{NUMBER_COMMENTS.get(guess, '')}"


def _line(key: str, value: Any, comment: str) -> str:
    return f"  {key}: {format_inline(value)}  # {comment}"
