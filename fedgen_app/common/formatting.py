"""Format counts, lists, tables and notices for people to read."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from fedgen_app.common.metrics import metric_of

NOTICES_SHOWN, REASONS_SHOWN = 15, 3
WIDEST_COLUMN = 32
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def metric_name(key: str) -> str:
    return metric_of(key).name


def metric_title(key: str) -> str:
    return metric_of(key).title


def format_score(key: str, score: float | None) -> str:
    return metric_of(key).format(score)


def join_limited(items: Sequence[str], limit: int, separator: str = ", ") -> str:
    """Join the first `limit` items, and say how many more there are."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return separator.join(items[:limit]) + more


def list_reasons(by_client: Mapping[str, str]) -> str:
    """List clients grouped by reason, in a text that stays short however many there are."""
    clients = defaultdict(list)
    for name, reason in by_client.items():
        clients[reason].append(name)
    lines = [f"{join_limited(names, REASONS_SHOWN)}: {reason}" for reason, names in clients.items()]
    return join_limited(lines, REASONS_SHOWN, "; ")


def format_table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Return indented lines with aligned columns. A very long cell shifts the rest of its row."""
    widths = [min(max(map(len, column)), WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    return ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def escape_controls(text: str) -> str:
    """Escape control characters, so that a name from a user's file cannot control the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def print_lines(*lines: str) -> None:
    print(escape_controls("\n".join(lines)), flush=True)


def show_notices(notices: Sequence[str]) -> None:
    for notice in notices[:NOTICES_SHOWN]:
        print_lines(f"Note: {notice}")
    if len(notices) > NOTICES_SHOWN:
        print_lines(f"Note: 'fedgen check' lists {len(notices) - NOTICES_SHOWN:,} more of these.")


def warn(notice: str) -> None:
    """Print a notice to standard error, for a command whose standard output is data."""
    print(escape_controls(f"Note: {notice}"), file=sys.stderr)
