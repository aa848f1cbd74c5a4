"""Check the cheap candidates, distillation and the comparison of models on few rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import brier_score_loss, roc_auc_score
from torch import nn

import fedgen_app
from fedgen_app.common.migrations import migrate_config
from fedgen_app.config.sources import load_settings
from fedgen_app.datasets.sites import Sites
from fedgen_app.models.state import read_state
from fedgen_app.node.personal.context import PersonalizationContext
from fedgen_app.queries.personal import REVIEW
from fedgen_app.server.request import RunRequest
from fedgen_app.strategies.personalized import personal_method
from fedgen_app.tasks.class_counts import softmax
from fedgen_app.tasks.regression import Regression
from fedgen_app.training.adaptation import diff_state
from fedgen_app.training.batches import Rows
from fedgen_app.training.comparison import RowScores
from fedgen_app.training.distillation import DistilledLoss, mixture_shift, with_teacher
from fedgen_app.training.last_layer import LastLayer, fit_changes
from fedgen_app.training.scoring import Scorer
from tests.examples import EndsInItsHead, Normalised
from tests.report.reading import Report
from tests.strategies.personal.federation import Study, asks, site
from tests.support import NO_EXTRAS, Runner, execute, tapped_grid
from tests.tables import write_sites

QUANTITY = Regression(training_rows=50, mean=0, spread=1, centre=0, scale=1, least_squares=True)


def last_layer(network, inputs=4):
    state = read_state(network)
    scorer = Scorer.of(network, torch.arange(inputs), state)
    return LastLayer.of(scorer, torch.zeros(2, inputs)), state


def test_a_refitted_last_layer_is_the_ridge_regression_of_the_residuals():
    torch.manual_seed(0)
    network, inputs, labels = EndsInItsHead(4, 1), torch.randn(50, 4), torch.randn(50, 2)
    layer, state = last_layer(network)
    design = layer.design(Rows(inputs, labels))
    [change] = fit_changes(QUANTITY, design, np.array([3.0]))
    ridge = Ridge(3 * design.columns.square().mean().item(), fit_intercept=False)
    ridge.fit(design.columns, labels[:, 0] - design.outputs[:, 0])
    changed = layer.changed(state, change)
    assert diff_state(state, changed).keys() == {"head.weight", "head.bias"}
    moved = Scorer.of(network, torch.arange(4), changed).logits(inputs) - design.outputs
    np.testing.assert_allclose(moved[:, 0], ridge.predict(design.columns), atol=0.01)


@pytest.mark.parametrize("network", [Normalised(4, 2), nn.Linear(4, 2, bias=False)], ids=type)
def test_outputs_that_no_bias_shifts_have_no_last_layer(network):
    assert last_layer(network)[0] is None


def test_a_mixture_has_its_share_of_the_sites_classes():
    federation, own = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.9, 1e-12])
    shift = mixture_shift(np.log(own / federation) + 7, [50, 30, 20], 0.25)
    np.testing.assert_allclose(federation * np.exp(shift), [0.4, 0.45, 0.15])


def test_the_distilled_loss_and_its_slope():
    torch.manual_seed(0)
    outputs, teacher = torch.randn(5, 3, requires_grad=True), torch.randn(5, 3)
    labels, offsets = torch.tensor([0, 2, 1, 1, 0]), np.float32([1, 0, -2])
    targets = with_teacher(Rows(outputs, labels), teacher, offsets).targets
    entropy = nn.CrossEntropyLoss(reduction="none")
    expected = entropy(0.8 * outputs + torch.tensor(offsets), labels)
    expected = expected + 2 * entropy(outputs, teacher.softmax(dim=1))
    losses, slopes = DistilledLoss(2, 0.8).loss_and_slope(outputs[:, None], targets)
    torch.testing.assert_close(losses[:, 0], expected)
    torch.testing.assert_close(slopes[:, 0], torch.autograd.grad(expected.sum(), outputs)[0])


def test_a_standard_error_is_paired_and_allows_for_clusters():
    base, gains = np.array([9.0, 1, 5, 3]), np.array([1.0, 1, 3, 3])
    values, strata = np.column_stack([base, base + gains]), np.zeros(4)
    assert RowScores(values, strata).standard_errors(0) == pytest.approx([0, gains.std(ddof=1) / 2])
    assert RowScores(values, strata, np.array([7, 7, 2, 2])).standard_errors(0) == [0, 1]
    assert RowScores(values[2:3], strata[:1]).standard_errors(0) == [0, 3]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study(tmp_path_factory.mktemp("refits"), rounds_only=False)


@pytest.fixture(scope="module")
def finished(study):
    return study({"lgfl.beta": 0.1})


def test_candidates_compete_on_the_brier_score_and_are_tested_by_the_auc(finished):
    personal, model = finished.summary["personal"], finished.personal["a"]
    sites, scores = Sites(load_settings(str(finished.folder.config)).data, 0), personal["clients"]

    def score(metric, client, split):
        table = sites.table(client, split, model.schema.plan)
        labels = model.schema.task.encode_targets(table.labels)
        return metric(labels, softmax(model.logits(table.columns))[:, 1])

    assert personal["selected_by"] == "brier"
    assert scores["a"]["rho"] == pytest.approx(score(brier_score_loss, "a", "validation"), 1e-5)
    reviews = [float(f"{score(brier_score_loss, each, 'validation'):.4g}") for each in "bcd"]
    assert scores["a"]["gamma"] == pytest.approx(np.mean(reviews), 1e-9)
    own = score(roc_auc_score, "a", "test")
    assert scores["a"]["site_metric"]["own"] == pytest.approx(own, abs=0.002)
    assert personal["own"] > personal["global"]["own"] + 0.1


def test_a_run_resumes_among_its_refits(study, finished):
    def interrupt(job, client, outcome):
        if asks(job, REVIEW.name, 2):
            raise KeyboardInterrupt

    request = study.request({"lgfl.beta": 0.1})
    with pytest.raises(KeyboardInterrupt):
        execute(request, tapped_grid(interrupt))
    assert execute(RunRequest.resumed(request.folder.path)).hashes == finished.hashes


def test_distillation_keeps_more_of_what_others_need(study):
    rounds = {"lgfl.refits": [], "lgfl.blends": [], "personal.epochs": 3, "personal.rounds": 1}
    plain, distilled = (study(rounds | {"lgfl.distillation": each}) for each in (0, 1))
    others = [each.summary["personal"]["others"] for each in (plain, distilled)]
    assert others[1] > others[0] + 0.02


def default_model(folder, frames, **settings):
    base = NO_EXTRAS | {"data": write_sites(folder / "sites", **frames), "strategy": "lgfl"}
    return Runner(folder, base | {"rounds": 2, "personal.rounds": 1, "device": "cpu"})(settings)


def quantities(seed, slope, rows=300):
    x, noise = np.random.default_rng(seed).normal(size=(2, rows))
    return pd.DataFrame({"x": x, "outcome": slope * x + 0.3 * noise}).round(3)


def test_the_report_gives_a_site_with_another_rule_its_own_model(tmp_path):
    frames = {name: quantities(ord(name), 1) for name in "abcde"} | {"<z>": quantities(0, -1)}
    rows = pd.concat(frame.assign(site=name) for name, frame in frames.items())
    finished = default_model(tmp_path, {"all": rows}, **{"data.client": "site"})
    odd = finished.summary["personal"]["clients"]["<z>"]
    assert odd["own"] < odd["global"]["own"] / 3  # though the others lose about as much
    assert odd["refit"] in ("alone", "last-layer")
    section = Report(finished.folder.path).sections["Personal models"]
    assert "Which model should each site use?" in section
    assert "<z> Its personal model" in " ".join(section.split())


def test_small_sites_that_are_alike_keep_the_global_model(tmp_path_factory):
    frames = {name: quantities(ord(name), 1, rows=100) for name in "abcdefgh"}
    careful, eager = (
        default_model(tmp_path_factory.mktemp("alike"), frames, **{"lgfl.standard-errors": each})
        for each in (3, 0)
    )
    reasons = [each["reason"] for each in careful.summary["personal"]["clients"].values()]
    assert {*careful.hashes.values()} == {careful.sha256}
    assert "within-noise" in reasons
    assert len({*eager.hashes.values()}) > 2


def test_validation_rows_of_one_class_do_not_judge_a_model_trained_alone(tmp_path):
    frames = {"a": site(0), "b": site(0, seed=1), "flat": site(9, seed=2)}
    finished = default_model(tmp_path, frames, **{"data.allow-shift": ["outcome"]})
    lines = pd.read_json(finished.folder.candidates, lines=True).set_index("client")["candidates"]
    tried = {name: any(each["refit"] == "alone" for each in lines[name]) for name in frames}
    assert tried == {"a": True, "b": True, "flat": False}
    assert finished.summary["personal"]["clients"]["flat"]["site_metric"]["own"] is None


@pytest.mark.parametrize(("start", "is_behind"), [(0.001, False), (0.1, True)])
def test_only_a_shortfall_that_matters_rules_a_candidate_out(
    tmp_path, monkeypatch, start, is_behind
):
    """Alone, every row scores perfectly at home. The reviewers prefer the global model."""

    def validate(run, states, names):
        scores = np.tile(np.linspace(start, 0, 5)[[0, 1, 2, 3, 4, 4][: len(states)]], (9, 1))
        return [RowScores(scores, np.zeros(9))]

    def review(run, states, names):
        return [[0.1 if each is run.start.state else 0.9 for each in states]] * len(names)

    monkeypatch.setattr(PersonalizationContext, "validate", validate)
    monkeypatch.setattr(PersonalizationContext, "review", review)
    finished = default_model(tmp_path, {"a": site(0), "b": site(1)}, lgfl={"refits": ["alone"]})
    reason = finished.summary["personal"]["clients"]["a"]["reason"]
    assert reason == ("better-alone" if is_behind else "no-better")


@pytest.mark.parametrize("refit", ["alone", "last-layer"])
def test_a_refit_cannot_use_a_masked_feature(tmp_path, refit):
    frames = {name: quantities(ord(name), 1).eval("copy = outcome") for name in "ab"}
    only = {"refits": [refit], "blends": [], "beta": 0}
    finished = default_model(tmp_path, frames, lgfl=only, fedgen={"drop": ["copy"]})
    model, rows = fedgen_app.load(finished.folder.path), frames["a"]
    assert finished.hashes["a"] != finished.sha256
    assert model.predict(rows, "a").equals(model.predict(rows.assign(copy=rows.x), "a"))


def test_thresholds_stated_as_accuracies_and_older_configs_keep_their_meaning():
    def method(**settings):
        return personal_method(load_settings("watch", {"strategy": "lgfl"} | settings), True)

    assert (method().metric, method(lgfl={"enough": 0.9}).metric) == ("brier", "accuracy")
    older = method(**migrate_config({"format-version": 3}))
    assert (older.metric, older.rounds, older.distillation) == ("accuracy", 8, 0)
