"""Whatever README.md here names as evidence exists."""

import re

from tests.support import PROJECT

PAGE = (PROJECT / "tests/README.md").read_text("utf-8")


def named_in(text):
    return re.findall(r"`((?:tests|benchmarks)/[^`\s]+)[^`]*`", text)


def exists(name):
    path, _, test = name.partition("::")
    file = PROJECT / path
    if path.startswith("benchmarks/"):
        return file.is_file()
    return file.is_file() and f"\ndef {test}(" in file.read_text("utf-8")


def test_every_test_and_benchmark_on_the_page_exists():
    assert [name for name in named_in(PAGE) if not exists(name)] == []


def test_every_guarantee_names_its_evidence():
    _heads, *rows = re.findall(r"^\| .*", PAGE, re.MULTILINE)
    assert rows
    assert [row for row in rows if not named_in(row)] == []
