"""A score that would mislead on its own comes with a warning."""

import json

import numpy as np
import pytest

import fedgen_app
from fedgen_app.cli import app
from tests.report.cases import config_for, made_up
from tests.report.reading import Report
from tests.support import NO_EXTRAS
from tests.tables import patients, three_sites, write_sites

VERDICT, ADVICE = "little or no better than always", "training.class-weights: balanced"


def reported(frame, out, **settings):
    fedgen_app.run(config_for(frame, out, ["d"], **settings), out=out)
    return Report(out)


def compared(frame, out, *options, unseen=("d",), **settings):
    config = config_for(frame, out, unseen, **settings)
    app(["compare", config, "--seeds", "1", *options, "--out", str(out)], standalone_mode=False)
    return Report(out)


def with_a_rare_class():
    frame = made_up(list("abcd"), 2000).drop(columns="stamp")
    return frame[(frame.outcome == "well") | (np.arange(len(frame)) % 12 == 0)]


def shifted_at_d():
    frame = made_up(list("abcd"), 300)
    frame.loc[frame.site == "d", "x0"] += 5
    return frame


def test_a_training_sites_test_file_is_not_called_a_new_site(tmp_path):
    later = write_sites(tmp_path / "later", a=patients(seed=7))["train"]
    data = three_sites(tmp_path / "sites") | {"test": later}
    fedgen_app.run({"data": data, "rounds": 1} | NO_EXTRAS, out=tmp_path / "out")
    answer = Report(tmp_path / "out").answer("new site")
    assert "some from training sites" in answer
    assert "took no part" not in answer


def test_a_model_that_finds_a_rare_class_is_not_taken_for_the_baseline(tmp_path):
    frame, balanced = with_a_rare_class(), {"class-weights": "balanced", "learning-rate": 0.03}
    baseline = (frame.query("site == 'd'").outcome == "well").mean()
    idle = reported(frame, tmp_path / "idle")
    assert "the majority class, well. Baseline Model AUC 0.500" in idle.answer("baseline")
    assert f"Accuracy {baseline:.1%}" in idle.answer("baseline")
    assert "Its probabilities say more than its predicted classes" in idle.answer("baseline")
    assert ADVICE in idle.action("rare class")
    noise = frame.assign(outcome=np.random.default_rng(0).permutation(frame.outcome))
    useless = reported(noise, tmp_path / "noise")
    assert VERDICT in useless.answer("baseline")
    assert VERDICT in useless.action("baseline")

    useful = reported(frame, tmp_path / "useful", training=balanced)
    summary = json.loads((tmp_path / "useful/summary.json").read_text())
    assert summary["test_accuracy"] < baseline
    assert useful.answer("baseline").startswith("Yes.")
    balanced_row = f"Balanced accuracy 50.0% {summary['test_balanced_accuracy']:.1%}"
    assert balanced_row in useful.answer("baseline")
    assert ADVICE not in useful.text


def test_a_site_that_scores_well_by_its_classes_alone_is_named(tmp_path):
    frame = made_up(list("abcd"), 1000).drop(columns="stamp")
    rare = (frame.site == "d") & (frame.outcome == "ill")
    frame = frame[~rare | (np.arange(len(frame)) % 20 == 0)].assign(
        x0=lambda rows: rows.x0.where(rows.site != "d", 3),
        x1=lambda rows: rows.x1.where(rows.site != "d", 3),
    )
    answer = reported(frame, tmp_path / "out").part("worst")
    assert not answer.startswith("d ")
    assert "By balanced accuracy, the worst is d, at 50.0%." in answer


def test_a_site_with_one_class_has_no_balanced_accuracy(tmp_path, capsys):
    frame = made_up(list("abcd"), 300).drop(columns="stamp")
    frame = frame.query("site != 'd' or outcome == 'well'")
    answer = reported(frame, tmp_path / "out").part("worst")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["test_balanced_accuracy"] is None
    assert summary["clients"]["d"]["test_balanced_accuracy"] is None
    assert summary["clients"]["a"]["test_balanced_accuracy"] > 0.5
    assert "undefined, as all rows are of one class" in capsys.readouterr().out
    assert "the worst is d" not in answer


def test_a_comparison_says_when_ignoring_the_rare_class_wins(tmp_path):
    sweep = ["--strategies", "fedavg", "--sweep", "training.class-weights=null,balanced"]
    frame = with_a_rare_class()
    answer = compared(frame, tmp_path / "out", *sweep).answer("best")
    assert "accuracy, with fedavg, training.class-weights null." in answer
    baseline = (frame[frame.site == "d"].outcome == "well").mean()
    assert f"majority-class baseline gets {baseline:.1%}" in answer
    assert "the order changes: fedavg, training.class-weights balanced gets" in answer


def test_a_lead_that_rests_on_a_shortcut_is_called_so(tmp_path):
    options = ["--strategies", "fedavg,fedgen", "--leave-one-site-out"]
    report = compared(made_up(list("abcd"), 400), tmp_path / "out", *options, unseen=())
    assert "That lead may not last. fedavg is free to use stamp," in report.answer("best")
    assert "order changes" not in report.answer("best")


def test_a_shift_at_an_unseen_site_is_among_the_answers(tmp_path):
    expected = "d: distribution shift: 'x0'"
    report = reported(shifted_at_d(), tmp_path / "run")
    assert expected in report.action("as you meant")
    assert "Looks different at some site: x0" in report.answer("decision")
    assert "data.ignore: [x0]" in report.lines
    app(["resume", str(tmp_path / "run")], standalone_mode=False)
    assert Report(tmp_path / "run").text.count(expected) == 1
    report = compared(shifted_at_d(), tmp_path / "both", "--strategies", "fedavg")
    assert expected in report.action("as you meant")


def test_a_threshold_is_named(tmp_path):
    report = reported(made_up(list("abcd"), 100), tmp_path / "out", threshold=0.7)
    assert "from a probability of 0.7," in report.part("Method")
    assert "without the threshold" in report.sections["Learning curves"]
    assert not [question for question in report.actions if "as you meant" in question]


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("erm", "It pooled all training sites' rows"),
        ("local", "At the unseen sites those models get"),
    ],
)
def test_a_baseline_does_not_pass_for_a_federated_model(tmp_path, strategy, expected):
    report = reported(made_up(list("abcd"), 100), tmp_path / "out", strategy=strategy)
    assert expected in report.text
    assert "federated" not in report.text


def test_a_dropped_feature_needs_no_decision_but_stays_in_strategies_without_masks(tmp_path):
    frame = made_up(list("abcd"), 400)
    flips = np.random.default_rng(1).random(len(frame)) < 0.1
    frame["leak"] = np.where((frame.outcome == "ill") ^ flips, "p", "q")
    options = ["--strategies", "fedavg,fedgen"]
    report = compared(frame, tmp_path / "out", *options, fedgen={"drop": ["leak"]})
    assert "leak: it is masked, and so harmless" in report.answer("unverified")
    assert not [finding for finding in report.actions if "unverified" in finding]
    assert "That includes leak, since fedgen.drop needs masks" in report.answer("masked")
    [own] = (Report(each.parent) for each in tmp_path.glob("out/runs/*/audit.json"))
    assert "stamp is a shortcut" in own.part("masked")
