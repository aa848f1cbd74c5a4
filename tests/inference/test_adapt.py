"""A new site's unlabelled rows settle whether a doubtful feature holds there."""

import json
import socket
from functools import cache

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import fedgen_app
from fedgen_app.cli import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.features.categorical import Category
from fedgen_app.datasets.schema import Schema
from fedgen_app.results.adaptation import Adaptation, AdaptedOutputs
from fedgen_app.tasks.classification import Classification
from tests.audit.synthetic import Study, named
from tests.report.reading import Report

QUICK = {"rounds": 2, "evaluation.folds": 0, "evaluation.local-models": False}
KINDS = [("category", 2), ("number", 2), ("category", 4), ("number", 4)]


def cue(study, kind, state, agreement=0.88):
    pointed = {"holds": study.label, "reversed": study.classes - 1 - study.label}
    codes = pointed.get(state, study.generator.permutation(study.label))
    return (
        named(study.codes(agreement, codes)) if kind == "category" else codes + study.noise() * 0.45
    )


def site(kind, classes, state, rows=2000, shares=None):
    study = Study(rows, [shares or [1 / classes] * classes], seed=7)
    return study.frame.drop(columns="site").assign(x=cue(study, kind, state))


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    @cache
    def train(kind, classes):
        folder, study = tmp_path_factory.mktemp("run"), Study(4000, [[1 / classes] * classes] * 4)
        config = study.config(folder, x=cue(study, kind, "holds"))
        return fedgen_app.run(config, QUICK, out=folder / "run")

    return train


def adapt(model, rows, folder):
    """Return the finding, and the accuracies of keeping the cue, dropping it and adapting."""
    adapted = model.adapt(rows.drop(columns="y"), folder / "adapted")
    models = model, fedgen_app.load(model.folder / "without-unverified"), adapted
    scores = [each.evaluate(rows)["accuracy"] for each in models]
    return adapted.summary["adaptation"]["features"]["x"], *scores


@pytest.mark.parametrize(("kind", "classes"), KINDS)
@pytest.mark.parametrize("state", ["holds", "noise", "reversed"])
@pytest.mark.parametrize("is_shifted", [False, True], ids=["same labels", "label shift"])
def test_it_does_as_well_as_the_better_choice(shipped, tmp_path, kind, classes, state, is_shifted):
    shares = {2: [0.75, 0.25], 4: [0.4, 0.15, 0.3, 0.15]}[classes] if is_shifted else None
    rows = site(kind, classes, state, shares=shares)
    finding, kept, dropped, adapted = adapt(shipped(kind, classes), rows, tmp_path)
    assert finding["relation"] == state
    assert adapted >= max(kept, dropped) + (0.04 if state == "reversed" else -0.01)


def test_a_feature_that_is_weaker_here_counts_for_less(shipped, tmp_path):
    study = Study(4000, [[0.5, 0.5]], seed=3)
    rows = study.frame.assign(x=study.category(0.68))
    finding, kept, dropped, adapted = adapt(shipped("category", 2), rows, tmp_path)
    assert finding["strength"] == pytest.approx(0.18 / 0.38, abs=0.1)
    assert adapted >= dropped > kept


def echo(rows):
    return named((rows["a"] + np.random.default_rng(0).normal(0, 0.3, len(rows)) > 0.7) * 1)


UNSAFE = {
    "too-few-rows": lambda: site("category", 2, "holds", rows=80),
    "dependent": lambda: site("category", 2, "noise").assign(x=echo),
    "absent": lambda: site("category", 2, "holds").drop(columns="x"),
}


@pytest.mark.filterwarnings("ignore:.*is absent")
@pytest.mark.parametrize("relation", UNSAFE)
def test_where_the_rows_cannot_tell_it_does_without_the_feature(shipped, tmp_path, relation):
    model, rows = shipped("category", 2), UNSAFE[relation]()
    adapted = model.adapt(rows.drop(columns="y"), tmp_path / "adapted")
    assert adapted.summary["adaptation"]["features"]["x"]["relation"] == relation
    assert "That is the safe choice" in Report(adapted.folder).sections["How it was adapted"]
    dropped = fedgen_app.load(model.folder / "without-unverified")
    pd.testing.assert_frame_equal(adapted.predict(rows), dropped.predict(rows))


def test_a_cause_is_not_taken_for_noise_because_the_others_say_nothing_of_it(tmp_path):
    study = Study(6000)
    cause, others = study.noise(), study.noise(4)
    study.frame[list("abcd")] = others
    study.frame["y"] = (
        3 * cause + 0.35 * others.sum(1) + study.generator.logistic(size=6000) > 0
    ) * 1
    model = fedgen_app.run(study.config(tmp_path, x=cause), QUICK, out=tmp_path / "run")
    adapted = model.adapt(rows := study.frame.assign(x=cause, y=None), tmp_path / "adapted")
    finding = adapted.summary["adaptation"]["features"]["x"]
    assert (finding["relation"], finding["use"]) == ("untestable", "kept")
    pd.testing.assert_frame_equal(adapted.predict(rows), model.predict(rows))


def test_a_masked_feature_comes_back_once_and_one_that_was_dropped_never(tmp_path):
    study, new = Study(6000), Study(2000, [[0.5, 0.5]], seed=5)

    def columns(study, agreement):
        codes = study.codes(agreement)
        return {
            "x": named(codes),
            "copy": named(study.codes(0.97, codes)),
            "z": study.category(0.85),
        }

    config = study.config(tmp_path, **columns(study, study.by_site(0.8, 0.92)))
    model = fedgen_app.run(config, QUICK | {"fedgen.drop": "z"}, out=tmp_path / "run")
    rows = new.frame.assign(**columns(new, 0.1))
    adapted = model.adapt(rows.drop(columns="y"), tmp_path / "adapted")
    assert ({*model.suppressed}, {*adapted.suppressed}) == ({"x", "copy", "z"}, {"copy", "z"})
    assert adapted.evaluate(rows)["accuracy"] > model.evaluate(rows)["accuracy"] + 0.05


@pytest.mark.parametrize("task", ["regression", "survival"])
def test_other_tasks_keep_a_feature_that_holds_and_never_suffer_from_one_that_fails(tmp_path, task):
    def rows(seed, sign):
        study = Study(3000, seed=seed)
        frame, truth = study.frame, study.noise()
        frame[list("abcd")] = truth[:, None] + 1.2 * study.noise(4) + study.noise(1) / 2
        if task == "survival":
            frame["days"], frame["y"] = (
                np.exp(study.noise() / 4 - truth).clip(max=1),
                (truth > 0) * 1,
            )
            truth = 2 * frame["y"] - 1
        else:
            frame["y"] = truth
        frame["x"] = sign * truth + (1 if task == "survival" else 0.7) * study.noise()
        return study

    data = {"duration": "days"} if task == "survival" else {}
    model = fedgen_app.run(rows(0, 1).config(tmp_path, data), QUICK, out=tmp_path / "run")
    dropped, key = fedgen_app.load(model.folder / "without-unverified"), "c_index" if data else "r2"
    for state, sign in {"holds": 1, "noise": 0, "reversed": -1}.items():
        new, allowed = rows(1, sign).frame, {"data.allow-shift": "x"}
        adapted = model.adapt(new.drop(columns="y"), tmp_path / state, overrides=allowed)
        assert adapted.summary["adaptation"]["features"]["x"]["relation"] == state
        *others, own = (e.evaluate(new, overrides=allowed)[key] for e in (model, dropped, adapted))
        assert own >= max(others) + (0.05 if (state, task) == ("reversed", "regression") else -0.01)


@pytest.mark.parametrize("kind", ["category", "number"])
def test_the_adapted_model_is_exported_whole(shipped, tmp_path, kind):
    rows = site(kind, 2, "reversed")
    adapted = shipped(kind, 2).adapt(rows, tmp_path / "adapted")
    session = onnxruntime.InferenceSession(adapted.export())
    [exported] = session.run(None, {"inputs": adapted.encode(rows)})
    np.testing.assert_allclose(exported[:, 1], adapted.predict(rows)["probability_1"], atol=1e-4)


def test_an_empty_cell_of_a_category_says_nothing():
    ward = Category(name="ward", values=["", "a"], mean=[0.1, 0.6], scale=[0.3, 0.5])
    schema = Schema(task=Classification(classes=["no", "yes"]), features=[ward], steps=None)
    layer = AdaptedOutputs(schema, Adaptation(0, {}, {"ward": [[0, 0], [0, 5], [0, 1]]}))
    inputs = schema.prepare({"ward": np.array(["", "a", "unseen"], dtype=object)})[:]
    assert layer(torch.from_numpy(inputs), torch.zeros(3, 2))[:, 1].tolist() == [0, 1, 0]


def test_the_command_sends_nothing_and_leaves_the_run_alone(shipped, tmp_path, capsys, monkeypatch):
    run, rows = shipped("category", 2).folder, site("category", 2, "reversed")
    assert "fedgen adapt" in Report(run).action("unverified")
    before = {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    monkeypatch.setattr(socket, "socket", None)
    for name, frame in {"with": rows, "without": rows.drop(columns="y")}.items():
        frame.to_csv(file := tmp_path / f"{name}.csv", index=False)
        app(["adapt", str(run), str(file), "--out", str(tmp_path / name)], standalone_mode=False)
    assert "'x' is reversed here" in capsys.readouterr().out
    assert before == {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    one, other = (
        json.loads((tmp_path / e / "summary.json").read_text()) for e in ("with", "without")
    )
    assert one["adaptation"]["features"] == other["adaptation"]["features"]
    assert (one["adaptation"]["labels"]["rows"], other["adaptation"]["labels"]) == (2000, None)
    assert one["test_auc"] == json.loads(before[run / "summary.json"])["test_auc"]
    assert "of the model as shipped" in Report(tmp_path / "with").text
    app(["evaluate", str(tmp_path / "with"), str(tmp_path / "with.csv")], standalone_mode=False)
    assert "of the adapted model" in capsys.readouterr().out


def test_it_overwrites_nothing_and_adapts_only_once(shipped, tmp_path):
    model, rows = shipped("category", 2), site("category", 2, "noise")
    adapted = model.adapt(rows, tmp_path / "adapted")
    refused = {
        "is not empty": lambda: model.adapt(rows, adapted.folder),
        "inside the run's folder": lambda: model.adapt(rows, model.folder / "here"),
        "adapted already": lambda: adapted.adapt(rows, tmp_path / "again"),
        "no run to resume": lambda: app(["resume", str(adapted.folder)], standalone_mode=False),
        "lacks 'a'": lambda: model.adapt(rows.drop(columns="a"), tmp_path / "again"),
    }
    for message, attempt in refused.items():
        with pytest.raises(FedGenError, match=message):
            attempt()
    assert not (tmp_path / "again").exists()


def test_where_every_feature_is_unverified_the_strongest_are_still_judged(tmp_path):
    def study_of(seed, state):
        study = Study(seed=seed)
        study.frame[list("abcd")] = 1.5 * study.label[:, None] + study.noise(4)
        study.frame["x"] = cue(study, "category", state, 0.92)
        return study

    model = fedgen_app.run(study_of(0, "holds").config(tmp_path), QUICK, out=tmp_path / "run")
    assert set(model.summary["verdicts"].values()) == {"unverified"}
    finding, kept, dropped, adapted = adapt(model, study_of(1, "reversed").frame, tmp_path)
    assert finding["relation"] == "reversed"
    assert adapted > max(kept, dropped) + 0.04


@pytest.mark.parametrize("kind", ["category", "number"])
@pytest.mark.parametrize("state", ["holds", "noise", "reversed"])
def test_a_site_where_the_outcome_is_ten_times_rarer(shipped, tmp_path, kind, state):
    rows = site(kind, 2, state, shares=[0.95, 0.05])
    if state == "noise":  # with the values' shares of training
        rows["x"] = site(kind, 2, state)["x"]
    _, kept, dropped, adapted = adapt(shipped(kind, 2), rows, tmp_path)
    assert adapted >= max(kept, dropped) - 0.01


@pytest.mark.parametrize("change", [{"strategy": "fedavg"}, {"evaluation.reduced-models": False}])
def test_a_model_that_cannot_be_adapted_does_not_pass_for_one_without_doubts(tmp_path, change):
    study = Study(1000)
    config = study.config(tmp_path, x=study.category(0.88))
    model = fedgen_app.run(config, QUICK | change, out=tmp_path / "run")
    with pytest.raises(FedGenError, match="no record of its doubtful features"):
        model.adapt(site("category", 2, "reversed").drop(columns="y"), tmp_path / "adapted")
