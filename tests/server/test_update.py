"""`from` starts a run from an earlier one's model, encoding and masks."""

import shutil

import numpy as np
import pandas as pd
import pytest

import fedgen_app
from fedgen_app.cli import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.server.request import RunRequest
from tests.audit.synthetic import Study
from tests.fleet import DEFAULT_MODEL, NOWHERE, SECURE
from tests.inference.sites import labelled, people, risk
from tests.labels import EXAMPLES, example
from tests.report.reading import Report
from tests.support import NO_EXTRAS, PROJECT, Runner, assert_same_model, execute
from tests.tables import patients, write_sites

BRIEF = NO_EXTRAS | {"rounds": 3, "device": "cpu", "fedgen.trust": ["age", "dose"]}


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def sites_of(folder, rows=500, change=lambda frame: frame, truth=risk, names="abcu"):
    frames = {n: labelled(change(people(rows, ord(n))), truth=truth, seed=ord(n)) for n in names}
    return write_sites(folder / "sites", **frames) | {"label": "y", "test-clients": ["u"]}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    return Runner(folder, BRIEF | {"data": sites_of(folder)})()


@pytest.mark.parametrize("name", EXAMPLES)
def test_one_more_round_on_the_same_data_loses_nothing(tmp_path, name):
    run = example(tmp_path, name, rounds=4, **NO_EXTRAS | {"evaluation.folds": 2})
    earlier = run()
    before = files_in(earlier.folder.path)
    updated = run({"from": earlier.folder.path, "rounds": 1})
    old, new, task = earlier.summary, updated.summary, earlier.model.schema.task
    for key in (f"test_{each}" for each in ("rows", task.headline_name, task.score_name)):
        assert new["earlier"][key] == pytest.approx(old[key], rel=1e-5)
    assert new[f"test_{task.headline_name}"] > old[f"test_{task.headline_name}"] - 0.003
    assert new.get("test_interval_coverage", 1) > old.get("test_interval_coverage", 1) - 0.02
    assert new["expected_at_new_site"]
    assert files_in(earlier.folder.path) == before
    assert "On the same" in Report(updated.folder.path).sections["Against the earlier model"]


@pytest.mark.parametrize("network", ["auto", "mlp", "linear"])
def test_new_columns_categories_and_gaps_start_at_no_effect_and_are_learnt(tmp_path, network):
    def grown(frame):
        generator = np.random.default_rng(len(frame) + int(frame.age[0]))
        frame = frame.assign(bmi=generator.normal(25, 4, len(frame)).round(2))
        frame.loc[generator.random(len(frame)) < 0.25, "ward"] = "aa"
        frame.loc[generator.random(len(frame)) < 0.05, "shoe"] = np.nan
        return frame

    def truth(frame):
        return risk(frame) + (frame.bmi - 25) / 3 + 2 * (frame.ward == "aa")

    run = Runner(tmp_path, BRIEF | {"data": sites_of(tmp_path), "model.name": network})
    earlier = run()
    sites_of(tmp_path, 900, grown, truth, "abcdu")
    updated = run({"from": earlier.folder.path, "rounds": 10})
    found, rows = updated.summary["earlier"], pd.read_csv(tmp_path / "sites/u.csv")
    changes = [found[key] for key in ("new_sites", "new_columns", "new_categories", "kept")]
    assert changes == [["d"], ["bmi"], {"ward": ["aa"]}, False]
    with pytest.warns(UserWarning, match="ward"):
        expected = fedgen_app.load(earlier.folder.path).predict(rows)
    carried = fedgen_app.load(updated.folder.earlier).predict(rows)
    pd.testing.assert_frame_equal(carried, expected, atol=1e-5)
    assert updated.summary["test_auc"] > found["test_auc"] + 0.07
    assert fedgen_app.load(updated.folder.path).drift(rows) == {}
    assert Report(updated.folder.path).sections["Against the earlier model"].startswith("Better.")


def test_a_few_new_rows_alone_do_not_make_it_forget(tmp_path):
    run = Runner(tmp_path, BRIEF | {"data": sites_of(tmp_path, 2000)})
    earlier = run()
    few = {name: labelled(people(40, seed), seed=seed) for seed, name in enumerate("abc")}
    write_sites(tmp_path / "sites", **few)
    updated, afresh = run({"from": earlier.folder.path}).summary, run().summary
    assert updated["test_auc"] > earlier.summary["test_auc"] - 0.004 > afresh["test_auc"]
    assert "few or none of its rows are known" in " ".join(updated["notices"])


def test_a_column_that_is_gone_is_named(first, tmp_path):
    data = sites_of(tmp_path, change=lambda frame: frame.drop(columns="shoe"))
    updated = Runner(tmp_path, BRIEF | {"data": data})({"from": first.folder.path})
    assert updated.summary["earlier"]["dropped_columns"] == ["shoe"]
    assert updated.summary["test_auc"] > first.summary["test_auc"] - 0.01
    for name, scores in first.summary["clients"].items():
        assert updated.summary["clients"][name]["test_rows"] == scores["test_rows"]


def test_a_mask_stays_though_the_new_rows_hide_the_shortcut_until_it_is_trusted(tmp_path):
    study, later = Study(), Study(seed=1)
    config = study.config(tmp_path, x=study.category(study.by_site(0.7, 0.95)))
    earlier = fedgen_app.run(config, NO_EXTRAS | {"rounds": 1}, out=tmp_path / "earlier")
    config, brief = later.config(tmp_path, x=later.category(0.9)), NO_EXTRAS | {"rounds": 2}
    kept = fedgen_app.run(config, brief, out=tmp_path / "kept", start_from=earlier)
    assert earlier.suppressed == kept.suppressed == ["x"]
    assert "The earlier run masked it" in Report(kept.folder).text
    ignored = brief | {"data.ignore": "x"}
    without = fedgen_app.run(config, ignored, out=tmp_path / "without", start_from=kept)
    back = fedgen_app.run(config, brief, out=tmp_path / "back", start_from=without)
    assert back.suppressed == ["x"]
    trust = brief | {"fedgen.trust": "x"}
    opened = fedgen_app.run(config, trust, out=tmp_path / "opened", start_from=kept.folder)
    assert opened.suppressed == []
    assert opened.summary["test_auc"] > kept.summary["test_auc"] + 0.05


def test_rows_that_a_partition_deals_anew_are_not_tested_on(tmp_path):
    labelled(people(900)).to_csv(file := tmp_path / "rows.csv", index=False)
    run = Runner(tmp_path, BRIEF | {"data": {"train": str(file), "label": "y"}})
    earlier = run({"data.partition.clients": 3}).folder.path
    with pytest.raises(FedGenError, match="surely did not train on"):
        run({"data.partition.clients": 5, "from": earlier})


def test_the_model_without_leaks_goes_on_too(tmp_path):
    study = Study(1600)
    config = study.config(tmp_path, died=np.where(study.label, 5 + study.noise(), np.nan))
    settings = NO_EXTRAS | {"evaluation.reduced-models": True, "model.name": "mlp", "rounds": 8}
    earlier = fedgen_app.run(config, settings, out=tmp_path / "earlier")
    idle = settings | {"rounds": 1, "training.learning-rate": 1e-6}
    updated = fedgen_app.run(config, idle, out=tmp_path / "updated", start_from=earlier)
    before, after = (each.summary["without_leaks"]["test_auc"] for each in (earlier, updated))
    assert after == before > 0.8


REFUSED = {
    "no output for the class 'gone'": (
        lambda f: f.assign(y=f.y.mask(f.index % 5 == 0, "gone")),
        {},
    ),
    "model.name was wide-deep": (lambda f: f, {"model.name": "mlp"}),
    "data.label was y": (lambda f: f, {"data.label": "ward"}),
    "trained at a, which therefore cannot be": (lambda f: f, {"data.test-clients": ["a"]}),
    "in the earlier run.*data.sites.a.factors.height: 100": (
        lambda f: f.assign(height=f.height / 100),
        {},
    ),
    "cannot start from an earlier model": (lambda f: f, {"privacy.epsilon": 3}),
    "local has no global model": (lambda f: f, {"strategy": "local"}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_the_earlier_model_cannot_take_is_refused_by_name(first, tmp_path, message):
    change, overrides = REFUSED[message]
    data = sites_of(tmp_path)
    write_sites(
        tmp_path / "sites",
        **{f.stem: change(pd.read_csv(f)) for f in (tmp_path / "sites").iterdir()},
    )
    with pytest.raises(FedGenError, match=f"(?s){message}"):
        fedgen_app.run(
            {"data": data}, BRIEF | overrides, out=tmp_path / "out", start_from=first.folder.path
        )
    assert not (tmp_path / "out").exists()


def test_the_command_takes_the_earlier_config_and_stays_out_of_its_folder(first, tmp_path, capsys):
    command = ["run", "--from", str(first.folder.path), "--set", "rounds=1", "--out"]
    with pytest.raises(FedGenError, match="inside the earlier run"):
        app([*command, str(first.folder.path / "next")], standalone_mode=False)
    app([*command, str(tmp_path / "next")], standalone_mode=False)
    score = f"{first.summary['test_auc']:.3f}"
    assert f"The earlier model has {score} on the same rows." in capsys.readouterr().out


def test_real_nodes_update_as_a_simulation_does_and_resume_without_the_earlier_folder(clinics):
    settings, fleet = DEFAULT_MODEL | NO_EXTRAS | SECURE, clinics.fleet()
    real, simulated = execute(clinics.deployed(settings), fleet), clinics(settings)
    for seed, name in enumerate("abc"):
        more = pd.concat([patients(80, seed + 20), patients(seed=seed)])
        more.to_csv(clinics.files[name], index=False)
    expected = clinics(settings | {"from": simulated.folder.path})
    assert expected.summary["clients"].keys() == {*"abcu"}

    def interrupt():
        raise KeyboardInterrupt

    request = clinics.deployed(settings | {"from": real.folder.path} | NOWHERE)
    with pytest.raises(KeyboardInterrupt):
        execute(request, clinics.restarted(fleet).at("train", 3, then=interrupt))
    shutil.rmtree(real.folder.path)
    resumed = execute(RunRequest.resumed(request.folder.path), clinics.restarted(fleet))
    assert_same_model(resumed, expected, atol=1e-3)
    ours, theirs = (each.summary["earlier"]["clients"] for each in (resumed, expected))
    assert {n: e["test_rows"] for n, e in ours.items()} == {
        n: e["test_rows"] for n, e in theirs.items()
    }


def test_a_released_runs_folder_can_be_updated(tmp_path):
    stored = PROJECT / "tests/results/a97ce03"
    shutil.copytree(stored / "finished", earlier := tmp_path / "earlier")
    changes = {"data.train": str(stored / "rows.csv"), "strategy": "fedgen", "rounds": 1}
    updated = fedgen_app.run(
        earlier / "config.yaml", changes, out=tmp_path / "new", start_from=earlier
    )
    before = fedgen_app.load(earlier).summary
    for key in ("test_rows", "test_accuracy"):
        assert updated.summary["earlier"][key] == before[key]
    assert SavedModel.read(updated.folder / "model.safetensors").schema.plan.earlier
