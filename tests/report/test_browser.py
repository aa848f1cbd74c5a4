"""These tests open reports offline in headless Chromium: on a desktop, a phone and paper."""

import re
import shutil

import pytest
from playwright.sync_api import sync_playwright
from scipy.stats import binomtest

from tests.report import cases
from tests.report.reading import CHROMIUM, launch_chromium

PHONE, DESKTOP = 360, 1200
LAPTOP = {"width": 1280, "height": 720}
MAX_PAGES, MAX_PAGES_FOLDED = 9, 6

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")

OFF_THE_PAGE = """() => [...document.querySelectorAll("main *")]
  .filter(each => !each.closest(".scroll") && each.checkVisibility())
  .filter(each => { const box = each.getBoundingClientRect();
    return box.width && (box.left < 0 || box.right > innerWidth) })
  .map(each => each.outerHTML.slice(0, 80))"""
SMALLEST_FONT = """() => Math.min(...[...document.querySelectorAll("main *")].map(each =>
  parseFloat(getComputedStyle(each).fontSize) * (each.matches("text") && each.getCTM()?.a || 1)))"""
TICKS_THAT_TOUCH = """() => [...document.querySelectorAll("text[text-anchor]")].flatMap(each => {
  const next = each.nextElementSibling;
  if (!next?.matches("text[text-anchor]")) return [];
  const [a, b] = [each, next].map(text => text.getBoundingClientRect());
  return a.right > b.left && b.right > a.left && a.bottom > b.top && b.bottom > a.top
    ? [each.textContent] : [] })"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a copy away from its folder, without the security policy that would hide a bug."""
    context = browser.new_context(offline=True, bypass_csp=True)
    events = []

    def open_report(folder):
        page = context.new_page()
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        shutil.copy(folder / "report.html", tmp_path)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    context.close()
    assert set(events) == {(tmp_path / "report.html").as_uri()}


@pytest.mark.parametrize("case", cases.CASES)
def test_a_report_is_readable_on_any_screen_and_on_paper(made, visit, case):
    page = visit(made(case))
    assert page.locator("h2").first.inner_text().endswith(("a new site?", "never saw?"))
    page.set_viewport_size(LAPTOP)
    answers = page.locator("#answers").bounding_box()
    assert answers["y"] + answers["height"] <= LAPTOP["height"]
    assert 2 <= count_pages(page) <= MAX_PAGES_FOLDED
    # The folds apart from the model card have a limit of their own.
    page.evaluate("document.querySelectorAll('.fold').forEach(each => each.open = true)")
    hiding = page.add_style_tag(content=".printed { display: none }")
    assert count_pages(page) <= MAX_PAGES + (case is cases.hostile_names)
    hiding.evaluate("each => each.remove()")
    for width in (DESKTOP, PHONE):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(OFF_THE_PAGE) == []
        assert page.evaluate(TICKS_THAT_TOUCH) == []
        assert page.evaluate(SMALLEST_FONT) >= 9.5
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    anchors = page.eval_on_selector_all("a[href^='#']", "all => all.map(each => each.hash)")
    assert {page.locator(anchor).count() for anchor in anchors} == {1}


@pytest.mark.parametrize("case", [cases.hostile_names, cases.comparison])
def test_names_stay_text(made, visit, case):
    page = visit(made(case))
    names = page.eval_on_selector_all("bdi", "all => all.map(e => e.title || e.textContent)")
    assert {cases.SCRIPT, cases.LEAK, *cases.SITES, *cases.CLASSES} <= set(names)
    assert page.locator("script, img, [onload], [onerror]").count() == 0
    assert page.locator("h1").count() == 1
    assert "hacked" not in page.title()


def test_an_error_bar_is_drawn_where_the_axis_says(made, visit):
    folder = made(cases.outages)
    (page := visit(folder)).locator("article", has_text="a new site?").locator(".more").click()
    figure = page.locator("#sites figure", has_text="Each site's accuracy")
    ticks = {
        float(each.text_content().rstrip("%")): centre(each)
        for each in figure.locator("text").all()
    }
    low, high = min(ticks), max(ticks)
    row = figure.locator(".row:has(.unseen)")
    bar = row.locator("line.bar").bounding_box()
    drawn = [
        low + (high - low) * (x - ticks[low]) / (ticks[high] - ticks[low])
        for x in (bar["x"], centre(row.locator("circle")), bar["x"] + bar["width"])
    ]
    score = float(row.locator("span").last.inner_text().rstrip("%"))
    interval = binomtest(round(score * 1.2), 120).proportion_ci(method="wilson")
    assert drawn == pytest.approx([100 * interval.low, score, 100 * interval.high], abs=0.3)


def count_pages(page):
    return len(re.findall(rb"/Type /Page\b", page.pdf(format="A4")))


def centre(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2
