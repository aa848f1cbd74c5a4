"""These tests read the model card, the lines of config, and what a report says left the sites."""

import json
import shutil

import pandas as pd
import pytest

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.keys import is_name
from fedgen_app.config.sources import load_settings
from fedgen_app.config.yaml_text import parse_yaml
from tests.fleet import SECURE
from tests.report import cases
from tests.report.reading import Report
from tests.tables import patients


def test_the_card_describes_the_training_rows(clinics):
    overrides = {"data.test-share": 0, "data.validation-share": 0, "rounds": 1}
    report = Report(clinics(overrides | SECURE).folder.path)
    rows = pd.concat([patients(seed=seed) for seed in range(3)])
    ill = (rows.outcome == "ill").sum()
    assert f"ill: {ill} ({ill / 360:.1%})" in report.part("Data")
    assert "360 rows at 3 sites" in report.part("Data")
    assert "u unseen - 120" in report.part("Sites")
    predictors = report.part("Predictors")
    assert f"{rows.cost.isna().mean():.1%}" in predictors.partition("cost")[2].partition("dose")[0]
    assert f"a: {(rows.ward == 'a').mean():.1%}" in predictors
    assert "patient_id is left out" in predictors
    assert "only as sums over 3 sites or more" in report.answer("left")
    assert "simulation" in report.answer("left")


def test_the_card_has_each_subgroups_scores(made):
    folder = made(cases.survival)
    older = json.loads((folder / "summary.json").read_text())["subgroups"]["groups"]["age >= 65"]
    rows, c_index, (low, high) = (older["yes"][k] for k in ("rows", "c_index", "c_index_interval"))
    expected = f"age >= 65: yes {rows} {c_index:.3f} ({low:.3f} to {high:.3f})"
    assert expected in Report(folder).part("Subgroups")
    assert "data.subgroups: [" in Report(made(cases.outages)).part("Subgroups")


def test_the_author_fills_in_what_a_run_cannot_know(made, tmp_path):
    copy = shutil.copytree(made(cases.outages), tmp_path / "run")
    assert "ethics to fill in" in Report(copy).part("cannot know")
    (copy / "card.yaml").write_text("ethics: <b>Waived</b>\nfunding: No\nprotocol:\n")
    text = Report.rebuilt(copy).part("cannot know")
    assert "ethics <b>Waived</b> funding No protocol to fill in" in text
    for content, message in {"ethic: x": "Did you mean 'ethics'", "[a]": "a text for each"}.items():
        (copy / "card.yaml").write_text(content)
        with pytest.raises(FedGenError, match=message):
            Report.rebuilt(copy)


@pytest.mark.parametrize(
    "case",
    [cases.hostile_leak_adapted, cases.odds_ratios_at_forty_sites, cases.outages, cases.comparison],
)
def test_every_finding_has_lines_that_a_config_takes(made, case):
    report = Report(made(case))
    actions = report.html.split('<article class="action">')[1:]
    assert all('class="line"' in each.partition("</article>")[0] for each in actions)
    lines = [each for each in report.lines if not each.startswith("fedgen ")]
    assert actions
    assert lines
    config = str(min(made(case).rglob("config.yaml"), key=lambda file: len(file.parts)))
    for line in lines:
        assert load_settings(config, parse_yaml(line, "", is_name)) != load_settings(config)
