"""Contributions add up to the model's output, and are Captum's integrated gradients."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import IntegratedGradients, LayerIntegratedGradients
from scipy.special import logit

import fedgen_app
from fedgen_app.builders.effect_bins import EffectBins
from fedgen_app.cli import app
from fedgen_app.models.networks import CNN, GRU
from fedgen_app.node.contribution_handler import _in_shown_cells
from fedgen_app.results.adaptation import Adaptation, binning_for
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.tasks.classification import Classification
from fedgen_app.training.attribution import Explainer
from fedgen_app.training.scoring import Scorer
from tests.inference.sites import TASKS, people
from tests.labels import example, example_data
from tests.report.reading import Report
from tests.support import NO_EXTRAS

NEW = people(40, seed=1)


def contributions(frame):
    return frame.filter(regex="^contribution_").rename(columns=lambda name: name.split("_", 1)[1])


def output_of(frame):
    if "risk" in frame:
        return np.log(frame["risk"])
    if "lower" in frame:
        return frame["prediction"]
    logs = np.log(frame.filter(regex="^probability_").to_numpy(float))
    return (
        logit(frame["probability_raised"])
        if logs.shape[1] == 2
        else 1.5 * (logs.max(1) - logs.mean(1))
    )


def assert_adds_up(frame):
    total = contributions(frame).sum(axis=1) + frame["base_value"]
    np.testing.assert_allclose(total, frame["model_output"], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(total, output_of(frame), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_contributions_add_up_and_a_masked_feature_has_none(trained, task):
    model = trained(task)
    frame = model.predict(NEW, explain=True)
    assert_adds_up(frame)
    sizes = contributions(frame).abs().mean()
    assert list(sizes.index) == model.features
    assert sizes["age"] > sizes["dose"] > sizes["height"] > sizes["shoe"] == 0
    pd.testing.assert_frame_equal(frame[[*model.predict(NEW)]], model.predict(NEW))


def test_a_forecast_starts_from_each_windows_latest_value(tmp_path):
    run = example(tmp_path, "forecast", rounds=1)(NO_EXTRAS | {"evaluation.importance": True})
    rows = pd.read_csv(example_data("forecast")["train"])[:300]
    frame = fedgen_app.load(run.folder.path).predict(rows, explain=True)
    assert_adds_up(frame)
    assert frame["base_value"].nunique() > 100
    assert "by its last value" in Report(run.folder.path).sections["What the model relies on"]


def test_the_linear_models_are_its_coefficients_times_the_distance_from_the_mean(trained):
    model = trained("binary", "linear")
    found = contributions(model.predict(NEW, explain=True))
    terms = {
        each["feature"]: each["coefficient"] for each in model.summary["coefficients"]["terms"]
    }
    for feature in SavedModel.read(model.folder / "model.safetensors").schema.features[:2]:
        expected = terms[feature.name] * (NEW[feature.name] - feature.mean[0])
        np.testing.assert_allclose(found[feature.name], expected, atol=1e-5)


@pytest.mark.parametrize("network", ["auto", "mlp"])
def test_they_are_captums(trained, network):
    model = trained("binary", network)
    saved = SavedModel.read(model.folder / "model.safetensors")
    layers, inputs = saved.scorer.network, saved.scorer.gated(torch.from_numpy(model.encode(NEW)))
    scale = 1 if saved.state.calibration is None else saved.state.calibration[0, 0]
    positive, feature_of = saved.schema.task.positive, np.array(saved.schema.feature_of)

    def log_odds(values):
        return (layers(values)[:, positive] - layers(values)[:, 1 - positive]) * float(scale)

    if network == "auto":
        method = LayerIntegratedGradients(layers, layers.basis)
        by_class = [method.attribute(inputs, target=each, n_steps=500) for each in (0, 1)]
        by_column = (by_class[positive] - by_class[1 - positive]) * float(scale)
        feature_of = feature_of[layers.basis.sources]
    else:
        by_column = IntegratedGradients(log_odds).attribute(inputs, n_steps=500)
    expected = by_column.detach().numpy() @ np.eye(len(model.features))[feature_of]
    found = contributions(model.predict(NEW, explain=True))
    np.testing.assert_allclose(found, expected, atol=0.01 * np.abs(expected).max())


@pytest.mark.parametrize("kind", [CNN, GRU])
def test_a_sequences_are_captums_summed_over_time(kind):
    torch.manual_seed(0)
    network, inputs = kind(3, 2).eval(), 3 * torch.randn(9, 16, 3)
    scorer, task = Scorer(network, torch.tensor([0, 1, 1]), None), Classification(classes=[*"ab"])
    found = Explainer(scorer, task).explain(inputs, np.ones(9, int), None).contributions
    method = IntegratedGradients(lambda values: network(values).diff()[:, 0])
    expected = method.attribute(inputs, n_steps=300).sum(dim=1).numpy() @ np.eye(2)[[0, 1, 1]]
    np.testing.assert_allclose(found, expected, atol=0.04 * np.abs(expected).max())


def test_a_feature_that_adapting_put_back_gets_its_tables_share(trained, tmp_path):
    saved = SavedModel.read(trained().folder / "model.safetensors")
    table = np.outer(np.linspace(0, 3, binning_for(saved.schema, "shoe").count), [0, 1])
    adaptation = Adaptation(1, {}, {"shoe": table.tolist()}, scale=0.5)
    replace(saved, adaptation=adaptation).write(tmp_path / "m")
    before, after = (
        fedgen_app.load(each).predict(NEW, explain=True)
        for each in (trained().folder, tmp_path / "m")
    )
    assert_adds_up(after)
    np.testing.assert_allclose(after.contribution_age, before.contribution_age / 2, atol=0.01)
    assert abs(np.corrcoef(after.contribution_shoe, NEW.shoe)[0, 1]) > 0.99


def test_the_command_prints_them(trained, tmp_path, capsys):
    NEW.to_csv(file := tmp_path / "new.csv", index=False)
    folder = trained().folder
    capsys.readouterr()
    app(["predict", str(folder), str(file), "--explain"], standalone_mode=False)
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    expected = trained().predict(NEW, explain=True)
    pd.testing.assert_frame_equal(printed, expected, check_dtype=False, atol=1e-6)


def test_the_report_shows_the_true_effects(trained):
    model = trained("regression")
    importance = model.summary["importance"]
    expected = {"age": 12.5, "dose": 5, "ward": 9 * (2 / 9) ** 0.5, "height": 0, "shoe": 0}
    assert list(importance["features"]) == list(expected)
    assert importance["features"] == pytest.approx(expected, abs=0.7)
    ages, wards = (importance["shapes"][name]["bins"] for name in ("age", "ward"))
    line = np.polyfit([e["value"] for e in ages], [e["contribution"][0] for e in ages], 1)
    assert line[0] == pytest.approx(1.25, abs=0.08)
    by_ward = {each["value"]: each["contribution"][0] for each in wards}
    assert by_ward["a"] - by_ward["<c>"] == pytest.approx(9, abs=0.7)
    assert sum(each["rows"] for each in wards) == pytest.approx(2100, abs=3)
    report = Report(model.folder)
    assert "<c>" in report.sections["What the model relies on"]
    assert "<c>" not in report.html


def test_each_of_several_classes_has_its_curve(trained):
    model = trained("classes")
    importance = model.summary["importance"]
    youngest, *_, oldest = (e["contribution"] for e in importance["shapes"]["age"]["bins"])
    assert [importance["classes"][np.argmax(e)] for e in (youngest, oldest)] == ["low", "severe"]
    schema = SavedModel.read(model.folder / "model.safetensors").schema
    many = schema.model_copy(update={"task": Classification(classes=[*"abcdefghi"])})
    assert EffectBins(many).shapes["contributions"] == (0, 1)


@pytest.mark.parametrize(
    ("sizes", "shown"), [([9, 5, 6], [0, 1, 2]), ([9, 6, 1], [0]), ([9, 3, 3], [0]), ([4, 4], [])]
)
def test_no_small_cell_leaves_a_site_nor_follows_from_the_total(sizes, shown):
    codes = np.repeat(range(len(sizes)), sizes)
    assert sorted({*codes[_in_shown_cells(codes, np.arange(len(codes)), 5)]}) == shown
    assert not _in_shown_cells(codes, np.arange(len(codes)) % 4, 5).any()
