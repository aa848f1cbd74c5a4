"""These helpers read a report's text, or open it in a browser."""

import html
import re
import shutil

from fedgen_app.cli import app

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def launch_chromium(playwright):
    return playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


def words(markup):
    spaced = re.sub(r"(?s)<style>.*?</style>|</(p|h\d|li|[dt][dht]|div)>", " ", str(markup))
    spaced = re.sub(r'(<code class="line">.*?</code>)', r"\1 ", spaced)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())


class Report:
    """A report has the text of its answers, actions, sections and their parts, by heading."""

    def __init__(self, folder):
        self.html = (folder / "report.html").read_text("utf-8")
        self.text = words(self.html)
        self.answers = self._headed(r"<article[^>]*><h2>(.*?)</h2>(.*?)</article>")
        self.actions = self._headed(r'<article class="action"><h3>(.*?)</h3>(.*?)</article>')
        self.parts = self._headed(r"<article><h3>(.*?)</h3>(.*?)</article>")
        self.sections = self._headed(r"<summary><h2>(.*?)</h2></summary>(.*?)</section>")
        lines = re.findall(r'<code class="line">(.*?)</code>', self.html, re.DOTALL)
        self.lines = list(map(html.unescape, lines))

    @classmethod
    def rebuilt(cls, folder):
        app(["report", str(folder)], standalone_mode=False)
        return cls(folder)

    def answer(self, word):
        return _only(self.answers, word)

    def action(self, word):
        return _only(self.actions, word)

    def part(self, word):
        return _only(self.parts, word)

    def _headed(self, pattern):
        return {head: words(body) for head, body in re.findall(pattern, self.html, re.DOTALL)}


def _only(texts, word):
    [text] = [text for heading, text in texts.items() if word in heading]
    return text
