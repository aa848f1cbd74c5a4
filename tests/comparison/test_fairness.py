"""A comparison must be fair, and say what it tested."""

import importlib
from functools import reduce
from xml.etree import ElementTree

import pytest

from fedgen_app.config.sources import load_settings
from tests.comparison.test_command import Study
from tests.support import PROJECT


@pytest.mark.parametrize(
    ("unseen", "place"), [(["c"], "at unseen sites"), ([], "on the training sites' own test rows")]
)
def test_the_table_and_the_figure_say_what_was_tested_and_where(tmp_path, unseen, place):
    study = Study(tmp_path)
    study.write(**{"test-clients": unseen})
    study.compare("--strategies", "fedavg", "--seeds", "1")
    figure = "".join(ElementTree.parse(study.out / "figure.svg").getroot().itertext())
    for text in ((study.out / "table.md").read_text("utf-8"), figure):
        assert place in text
        assert "the lowest validation loss" in text.lower()


def test_the_papers_methods_get_as_many_tries_and_the_presets_keep_to_them(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT / "benchmarks")
    tuning = importlib.import_module("paper_tuning")
    assert tuning.STRENGTHS.keys() >= {"fedgen-paper", "fedprox"}
    assert tuning.STRENGTHS.keys() >= importlib.import_module("paper_runs").RIVALS.keys()
    assert len({len(values) for _, values in tuning.STRENGTHS.values()}) == 1
    for preset in tuning.PRESETS:
        settings = load_settings(preset)
        for key, values in tuning.STRENGTHS.values():
            assert reduce(getattr, key.split("."), settings) in values, (preset, key)
