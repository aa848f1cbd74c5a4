"""These tests read what a comparison's report says."""

import re
import shutil

import pandas as pd

from fedgen_app.cli import app
from tests.report import cases
from tests.report.reading import Report


def test_the_leader_is_that_of_the_table_and_each_run_has_its_own_report(made):
    folder = made(cases.comparison)
    means = pd.read_csv(folder / "runs.csv").groupby("strategy").accuracy.mean()
    report = Report(folder)
    assert report.answer("best").startswith(f"{means.max():.1%} accuracy, with {means.idxmax()}.")
    assert "In 2 of 2 runs of fedgen, and 2 of 2 runs of lgfl" in report.answer("masked")
    assert "free to use any shortcut: fedavg." in report.answer("masked")
    assert cases.LEAK in report.answer("unverified")
    assert f"fedgen.drop: [{cases.LEAK}]" in report.lines
    links = set(re.findall(r'href="(runs/.*?)"', report.html))
    assert [(folder / link).is_file() for link in links] == [True] * 6


def test_the_oracle_cannot_win_and_one_seed_proves_nothing(tmp_path):
    options = ["--strategies", "fedavg,fedprox,oracle", "--seeds", "1", "--set", "fedprox.mu=5"]
    app(["compare", *options, "--set", "rounds=4", "--out", str(tmp_path)], standalone_mode=False)
    scores = pd.read_csv(tmp_path / "runs.csv").set_index("strategy").accuracy
    assert scores.idxmax() == "oracle"
    answer = Report(tmp_path).answer("best")
    assert f"accuracy, with {scores.drop('oracle').idxmax()}." in answer
    assert "one seed cannot show whether that is significant" in answer
    assert f"oracle gets {scores['oracle']:.1%}. It is a reference" in answer


def test_a_site_that_was_left_out_in_turn_counts_only_as_unseen(made):
    report = Report(made(cases.sweep_by_site))
    assert report.answer("worst").count("unseen") == 3
    assert "Training site" not in report.sections["Sites"]


def test_runs_that_did_not_finish_are_named(made, tmp_path):
    copy = shutil.copytree(made(cases.comparison), tmp_path / "copy")
    summaries = sorted(copy.glob("runs/*/summary.json"))
    summaries.pop(0).unlink()
    assert "The results lack 1 run: fedavg (seed 0)." in Report.rebuilt(copy).action("not finish")
    for file in summaries:
        file.unlink()
    assert Report.rebuilt(copy).answer("best") == "Not measured: no strategy has a score."
