"""The audit works as part of a run, and as a command."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedgen_app
from fedgen_app.cli import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import load_settings
from fedgen_app.config.yaml_text import format_yaml
from fedgen_app.datasets.public.watch import _read
from fedgen_app.queries.audit import AUDIT
from fedgen_app.queries.records import ROUND
from fedgen_app.server.request import RunRequest
from tests.audit.synthetic import Study, audit, masked, with_verdict
from tests.support import EXAMPLES, Finished, assert_same_model, execute, tapped_grid

SHORTCUTS = ["injected-watch-model", "injected-strap"]
PAPER = {"fedgen.guard": False}
FORMAT_1 = Path(__file__).parents[1] / "results" / "format-1"


@pytest.mark.parametrize("model", ["mlp", "cnn", "gru"])
def test_with_nothing_to_mask_the_run_is_fedavgs(run, model):
    clean = {"data.inject": [], "model": model}
    guarded, plain = run(clean), run(clean | {"strategy": "fedavg"})
    assert set(guarded.summary["gates"].values()) == {1}
    for name, weights in plain.model.state.weights.items():
        np.testing.assert_array_equal(guarded.model.state.weights[name], weights)


@pytest.mark.parametrize("model", ["mlp", "cnn", "gru"])
def test_a_masked_column_cannot_affect_the_result(run, model):
    guarded = run({"fedgen.drop": SHORTCUTS, "model": model})
    oracle = run({"data.inject": [], "strategy": "fedavg", "model": model})
    for name, weights in oracle.model.state.weights.items():
        own = guarded.model.state.weights[name]
        if own.shape != weights.shape:
            own, unused = np.split(own, [weights.shape[1]], axis=1)
            assert not unused.any()
        np.testing.assert_allclose(own, weights, atol=1e-4)


@pytest.mark.parametrize("guard", [True, False])
def test_trust_and_drop_hold_in_every_round(run, guard):
    overrides = {"fedgen.trust": SHORTCUTS, "fedgen.drop": "AX", "fedgen.unverified": "mask"}
    finished = run(overrides | {"fedgen.guard": guard, "fedgen.mask-rate": 50})
    for record in finished.metrics:
        assert [record["gates"][name] for name in [*SHORTCUTS, "ax"]] == [1, 1, 0]
    assert bool(finished.summary["verdicts"]) == finished.folder.audit.exists() == guard


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"fedgen.trust": "injected-stra"}, "Did you mean 'injected-strap'"),
        ({"fedgen.drop": "label"}, "fedgen.drop: there is no feature 'label'"),
        ({"fedgen.drop": "ax", "fedgen.trust": "AX"}, "in both trust and drop"),
        ({"fedgen.drop": ["ax", "ay", "az", "wx", "wy", "wz", *SHORTCUTS]}, "every feature"),
        ({"fedgen.unverified": "drop"}, "fedgen.unverified"),
    ],
)
def test_an_impossible_override_is_refused_before_anything_is_written(run, overrides, message):
    with pytest.raises(FedGenError, match=re.escape(message)):
        run(overrides)
    assert not list(run.parent.iterdir())


def test_the_papers_rule_moves_masks_and_the_guard_says_that_it_does_not(run, capsys):
    assert 0 < min(run(PAPER).metrics[0]["gates"].values()) < 1
    assert set(run({"fedgen.alpha": 2}).metrics[0]["gates"].values()) <= {0, 1}
    assert "fedgen.alpha is unused" in capsys.readouterr().out


def test_a_penalty_that_is_asked_for_applies_under_the_guard(run):
    assert run({"fedgen.penalty": 1}).sha256 != run().sha256 == run({"fedgen.penalty": 0}).sha256


def test_a_subclass_is_guarded_by_its_own_options(run):
    options = {"drop": ["wz"], "trust": SHORTCUTS}
    finished = run({"strategy": "fedgen_app.strategies:FedGen", "strategy-options": options})
    assert finished.summary["suppressed"] == ["wz"]


def test_a_network_that_insists_on_its_inputs_is_masked_all_the_same(run):
    finished = run({"model": f"{EXAMPLES}:fixed_width", "fedgen.drop": SHORTCUTS})
    assert finished.summary["suppressed"] == SHORTCUTS


def test_a_config_stored_before_the_guard_repeats_its_run(tmp_path):
    repeated = fedgen_app.run(FORMAT_1 / "config.yaml", out=tmp_path)
    assert not load_settings(str(tmp_path / "config.yaml")).fedgen.guard
    assert repeated.summary["gates"] == pytest.approx(Finished(FORMAT_1).summary["gates"], abs=1e-3)


@pytest.mark.parametrize("settings", [{}, PAPER], ids=["guard", "paper"])
def test_a_resumed_run_keeps_its_masks_and_is_not_audited_again(run, settings):
    asked = []

    def interrupt(job, client, outcome):
        if job.message_type == "train" and job.content[ROUND][ROUND] == 2:
            raise KeyboardInterrupt

    request = run.request(settings)
    with pytest.raises(KeyboardInterrupt):
        execute(request, tapped_grid(interrupt))
    grid = tapped_grid(lambda job, client, outcome: asked.append(job.message_type))
    resumed, whole = execute(RunRequest.resumed(request.folder.path), grid), run(settings)
    assert_same_model(resumed, whole)
    assert resumed.summary["verdicts"] == whole.summary["verdicts"]
    assert not [kind for kind in asked if kind.startswith("query.audit")]


@pytest.mark.parametrize("stage", ["profile", "scatter", "trial"])
def test_a_site_that_fails_is_left_out_of_the_audit_and_all_failing_ends_the_run(run, stage):
    def failing(*names):
        kind = AUDIT[stage].name
        return tapped_grid(lambda job, at, _: job.message_type == kind and at in names and "down")

    report = json.loads(run(grid=failing("subject-02")).folder.audit.read_text())
    assert report["left_out"] == {"subject-02": "down"}
    with pytest.raises(FedGenError, match=r"No client could be audited.*down"):
        run(grid=failing("subject-01", "subject-02", "subject-03"))
    assert not (run.parent / "run-2").exists()


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_three_channels_of_the_watch_raise_no_alarm(tmp_path, model):
    data = _read()
    takes = enumerate(zip(data["X"], data["y"], data["subject"], strict=True))
    pd.concat(
        pd.DataFrame(readings[:, :3], columns=["ax", "ay", "az"]).assign(y=y, site=site, take=take)
        for take, (readings, y, site) in takes
        if site < 9
    ).to_parquet(tmp_path / "watch.parquet", index=False)
    section = {"label": "y", "client": "site", "recording": "take", "window": {"length": 100}}
    features = audit({"data": section | {"train": str(tmp_path / "watch.parquet")}, "model": model})
    assert with_verdict(features, "ordinary") == {"ax", "ay", "az"}


def test_a_shortcut_is_masked_from_round_one_with_a_tenth_of_a_hundred_clients(tmp_path):
    study = Study(10_000, ((0.5, 0.5),) * 100)
    config = study.config(tmp_path, x=study.category(study.by_site(0.8, 0.9)))
    fedgen_app.run(config, {"federation.participation": 0.1, "rounds": 3}, out=tmp_path / "out")
    for record in Finished(tmp_path / "out").metrics:
        assert record["gates"] == {"a": 1, "b": 1, "c": 1, "d": 1, "x": 0}


def test_the_command_prints_what_a_run_stores_and_needs_no_torch(tmp_path, default_run):
    code = (
        "import sys; from fedgen_app.cli import app; "
        "app(['audit', '--json'], standalone_mode=False); assert 'torch' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    printed, stored = json.loads(output), json.loads(default_run.folder.audit.read_text())
    assert masked(printed["features"]) == set(SHORTCUTS)
    one, other = ([f["evidence"] for f in each["features"].values()] for each in (printed, stored))
    assert one == other
    assert not list(tmp_path.iterdir())


def test_the_command_explains_doubts_and_keeps_a_name_harmless(tmp_path, capsys):
    study = Study()
    config = study.config(tmp_path, **{"odd\x1b[2J": study.category(0.85)})
    (tmp_path / "my.yaml").write_text(format_yaml(config))
    app(["audit", str(tmp_path / "my.yaml")], standalone_mode=False)
    output = " ".join(capsys.readouterr().out.split())
    assert "0 shortcuts, 1 unverified, 4 ordinary" in output
    assert "Unverified, and in use: odd\\x1b[2J" in output
    for evidence in ("By site: ", "could go undetected", "Masking it takes"):
        assert evidence in output


def test_a_damaged_audit_is_named(tmp_path, default_run):
    folder = shutil.copytree(default_run.folder.path, tmp_path / "copy")
    (folder / "audit.json").write_text("{")
    with pytest.raises(FedGenError, match=r"audit\.json is damaged"):
        execute(RunRequest.resumed(folder))
