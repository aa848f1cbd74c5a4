"""What a report costs beside its run, and the README's picture.

PYTHONPATH=. python benchmarks/report.py    # needs chromium on the PATH
"""

import contextlib
import io
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page, sync_playwright
from runs import print_table

import fedgen_app
from fedgen_app.report.run_page import write_report
from fedgen_app.results.folder import RunFolder
from tests.report.cases import five_thousand_features, thousand_sites
from tests.report.reading import launch_chromium

PICTURE = Path(__file__).parents[1] / "docs/figures/report.png"
# The score, the masks, and the evidence behind those.
EXCERPT = """
header, nav, article:nth-child(2), article:nth-child(n + 4), .aside, details,
section:not(#answers, #features), #features > :not(.cards) { display: none }
main { padding: 0 1rem } #answers { margin-bottom: 0 }
"""


def default_run(out: Path) -> None:
    fedgen_app.run("watch", out=out)


def measure(case: Callable[[Path], None], out: Path, page: Page) -> list[object]:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        case(out)
    ran = time.perf_counter()
    write_report(folder := RunFolder(out))
    seconds = time.perf_counter() - ran
    page.goto(folder.report.as_uri())
    pages = len(re.findall(rb"/Type /Page\b", page.pdf(format="A4")))
    share, size = seconds / (ran - start), folder.report.stat().st_size
    return [case.__name__, f"{seconds:.2f}", f"{share:.1%}", round(size / 1000), pages]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, sync_playwright() as playwright:
        view = {"width": 1000, "height": 400}
        page = launch_chromium(playwright).new_page(viewport=view, device_scale_factor=1.5)
        cases = [thousand_sites, five_thousand_features, default_run]
        rows = [measure(case, Path(work, case.__name__), page) for case in cases]
        page.add_style_tag(content=EXCERPT)
        page.screenshot(path=PICTURE, full_page=True)
    print_table(["Run", "Report, s", "Of the run", "kB", "A4 pages"], rows)
