"""These tests read what a run's report says, and check when there is none."""

import json
import shutil

import pandas as pd
import pytest

import fedgen_app
from fedgen_app.cli import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.report import run_page
from tests.report import cases
from tests.report.reading import Report
from tests.support import PROJECT, Finished

STORED = PROJECT / "tests/results"
FINISHED = sorted(str(file.parent.relative_to(STORED)) for file in STORED.rglob("summary.json"))


def test_the_default_runs_report_opens_with_its_answers(default_run):
    report, summary = Report(default_run.folder.path), default_run.summary
    assert len(report.answers) == 6
    assert report.answer("new site").startswith(f"{summary['test_auc']:.3f} AUC (95% interval")
    assert f"on {summary['test_rows']:,} windows at 2 sites" in report.answer("new site")
    assert f"{summary['test_accuracy']:.1%} Balanced accuracy" in report.answer("baseline")
    assert report.answer("decision").startswith("None.")
    assert report.answer("left").startswith("No rows")
    assert report.part("masked").startswith("2 of 8 features")
    for name in summary["injected"]:
        assert f"{name} predicts the label well, but not equally well" in report.part("masked")
    assert report.part("unverified").startswith("None.")
    worst = min(summary["clients"], key=lambda name: summary["clients"][name]["test_accuracy"])
    assert report.part("worst").startswith(f"By accuracy: {worst}")


def test_the_confusion_matrix_is_that_of_the_models_predictions(made):
    folder = made(cases.hostile_names)
    rows = pd.read_parquet(folder.with_suffix(".parquet")).query("site == @cases.SITES[-1]")
    counts = pd.crosstab(rows.outcome, fedgen_app.load(folder).predict(rows).prediction)
    lines = [f"{name} {' '.join(map(str, line))}" for name, line in counts.iterrows()]
    assert " ".join(lines) in Report(folder).sections["Classes"]


def test_an_unverified_feature_is_named_with_what_to_do(made):
    report = Report(made(cases.hostile_names))
    assert f"May not hold at a new site: {cases.LEAK}" in report.answer("decision")
    answer = report.action("unverified")
    assert cases.LEAK in answer
    assert "The model uses it." in answer
    assert f"fedgen.drop: [{cases.LEAK}]" in answer


def test_the_users_own_decisions_are_told_apart_from_the_audits(run):
    overrides = {"fedgen.trust": ["injected-strap"], "fedgen.drop": ["wz"], "rounds": 1}
    finished = run(overrides | {"data.skip-clients": [], "data.window.step": 50})
    answer = Report(finished.folder.path).part("masked")
    assert "wz is named in fedgen.drop" in answer
    assert "keeps in use: injected-strap." in answer


def test_without_an_unseen_site_no_score_passes_for_one(made):
    report = Report(made(cases.five_thousand_features))
    assert report.answer("new site").startswith("Not measured: every site took part in training.")
    assert "stamp 0% Mean of 4,999 in use 100%" in report.sections["Features"]


def test_without_an_audit_nothing_passes_for_verified(made):
    report = Report(made(cases.hundred_classes))
    assert "No audit backs this." in report.part("masked")
    assert report.part("unverified").startswith("All of them")
    assert report.answer("decision").startswith("Not checked.")
    assert "fedgen.guard: true" in report.lines
    assert "of a class that the model never learned" in report.action("unknown")


def test_who_missed_which_round_is_shown_with_the_reason(made):
    report = Report(made(cases.outages))
    assert "1 site gave no usable reply: b" in report.action("left out")
    assert "b Round 2-3 its node is offline" in report.sections["Who took part"]
    assert '<rect x="25%" y="15%" width="50%" height="70%" class="missed">' in report.html


def test_each_clients_chosen_model_is_one_of_its_candidates(run):
    finished = run({"strategy": "lgfl", "personal.rounds": 3, "lgfl.min-rows": 5})
    clients = finished.summary["personal"]["clients"]
    lines = list(map(json.loads, finished.folder.candidates.read_text().splitlines()))
    assert {line["client"] for line in lines} == clients.keys()
    for line in lines:
        chosen = clients[line["client"]]
        candidates = [(each["rho"], each["gamma"]) for each in line["candidates"]]
        assert (chosen["rho"], chosen["gamma"]) in candidates
    assert Report(finished.folder.path).html.count('r="4.5" class="chosen"') == len(clients)


@pytest.mark.parametrize("case", [cases.hostile_names, cases.own_models_only, cases.comparison])
def test_a_rebuild_needs_no_model_and_gives_the_same_page(made, tmp_path, case):
    ignored = shutil.ignore_patterns("*.html", "*.safetensors")
    copy = shutil.copytree(made(case), tmp_path / case.__name__, ignore=ignored)
    assert Report.rebuilt(copy).html == Report(made(case)).html


@pytest.mark.parametrize("name", FINISHED)
def test_a_folder_of_an_earlier_release_gets_a_report(tmp_path, name):
    copy = shutil.copytree(STORED / name, tmp_path / "run")
    accuracy = Finished(copy).summary["test_accuracy"]
    report = Report.rebuilt(copy)
    assert len(report.answers) == 6
    assert f"{accuracy:.1%}" in report.answer("new site") + report.answer("baseline")
    assert f"Accuracy {accuracy:.1%}" in report.part("Discrimination")


def test_resuming_adds_the_confusion_matrix_that_an_earlier_release_did_not_store(tmp_path):
    copy = shutil.copytree(STORED / "guarded", tmp_path / "run")
    assert "'fedgen resume' adds it" in Report.rebuilt(copy).sections["Classes"]
    app(["resume", str(copy)], standalone_mode=False)
    assert "Confusion matrix" in Report(copy).sections["Classes"]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("summary.json", None, "has not finished, so it has no report. Run: fedgen resume"),
        ("summary.json", '{"format_version": 1}', "No report can be made of"),
        ("summary.json", '{"format_version": 99}', "format 99.*Upgrade"),
        ("metrics.jsonl", '{"round": ', "metrics.jsonl is damaged"),
        ("audit.json", "", "audit.json is damaged"),
    ],
)
def test_a_folder_that_cannot_be_read_keeps_its_report(
    default_run, tmp_path, file, content, message
):
    copy = shutil.copytree(default_run.folder.path, tmp_path / "run")
    (copy / file).unlink()
    if content is not None:
        (copy / file).write_text(content)
    with pytest.raises(FedGenError, match=message):
        Report.rebuilt(copy)
    assert Report(copy).html == Report(default_run.folder.path).html


def test_a_page_that_fails_does_not_fail_the_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(run_page, "_page", lambda run: 1 / 0)
    app(["run", "--set", "rounds=1", "--out", str(tmp_path)], standalone_mode=False)
    assert "Note: No report can be made of" in capsys.readouterr().out
    assert Finished(tmp_path).model
