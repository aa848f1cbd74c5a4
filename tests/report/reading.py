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
    spaced = re.sub(r"(?s)<style>.*?</style>|</(p|h\d|li|t[dh]|div)>", " ", str(markup))
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())


class Report:
    """A report has the text of its `answers` by question, and of its `sections` by heading."""

    def __init__(self, folder):
        self.html = (folder / "report.html").read_text("utf-8")
        self.text = words(self.html)
        self.answers = dict(self._headed("article"))
        self.sections = dict(self._headed("section"))

    @classmethod
    def rebuilt(cls, folder):
        app(["report", str(folder)], standalone_mode=False)
        return cls(folder)

    def answer(self, word):
        [text] = [text for question, text in self.answers.items() if word in question]
        return text

    def _headed(self, tag):
        found = re.findall(rf"<{tag}[^>]*><h2>(.*?)</h2>(.*?)</{tag}>", self.html, re.DOTALL)
        return [(head, words(body)) for head, body in found]
