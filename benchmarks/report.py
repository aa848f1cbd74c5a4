"""What a report costs beside its run, and the README's picture.

PYTHONPATH=. python benchmarks/report.py            # both need chromium on the PATH
PYTHONPATH=. FEDGEN_DATA=DIR python benchmarks/report.py picture
"""

import contextlib
import io
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import yaml
from playwright.sync_api import Page, sync_playwright
from runs import print_table

import fedgen_app
from fedgen_app.report.run_page import write_report
from fedgen_app.results.folder import RunFolder
from tests.report.cases import five_thousand_features, thousand_sites
from tests.report.reading import launch_chromium

PICTURE = Path(__file__).parents[1] / "docs/figures/report.png"
SCREEN = {"width": 1280, "height": 800}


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


def draw_picture(out: Path, page: Page) -> None:
    """Show the first screen for the GUSTO-I trial, with every setting at its default."""
    folder = Path(os.environ["FEDGEN_DATA"], "gusto")
    task = yaml.safe_load((folder / "task.yaml").read_text())
    data = {"train": str(folder / task["file"]), "client": task["site"], "label": task["label"]}
    data |= {"test-clients": task["heldout_sites"], "features": task["features"]}
    fedgen_app.run({"data": data}, out=out)
    page.goto(RunFolder(out).report.as_uri())
    page.add_style_tag(content="#details { display: none } main { padding-bottom: 1px }")
    page.locator("main").screenshot(path=PICTURE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, sync_playwright() as playwright:
        page = launch_chromium(playwright).new_page(viewport=SCREEN, device_scale_factor=1.5)
        if sys.argv[1:] == ["picture"]:
            draw_picture(Path(work, "gusto"), page)
        else:
            cases = [thousand_sites, five_thousand_features, default_run]
            rows = [measure(case, Path(work, case.__name__), page) for case in cases]
            print_table(["Run", "Report, s", "Of the run", "kB", "A4 pages"], rows)
