import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from fedgen_app.tasks.class_counts import softmax
from fedgen_app.tasks.classification import Classification
from fedgen_app.training import regression_sums
from fedgen_app.training.batches import Rows
from fedgen_app.training.pooled_fit import AS_A_START, EXACT, SiteRows, deal_folds, fit_pooled
from fedgen_app.training.regression_sums import RegressionSums


def drawn(rows=600, classes=2, inputs=6):
    generator = np.random.default_rng(0)
    values = generator.normal(size=(rows, inputs)) + generator.normal(size=(rows, 1)) + 1
    logits = values[:, :classes] - values[:, [-1]] * np.arange(classes) / 2
    return values, (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)


def as_rows(values, labels, clusters=None):
    return Rows(torch.tensor(values), torch.tensor(labels), clusters)


def sums_for(classes, class_weights=None):
    return RegressionSums(
        Classification(classes=list("abcd"[:classes])), lambda x: x, class_weights
    )


class Sites:
    """Three sites, sorted by label so that none resembles the pool."""

    def __init__(self, values, labels, class_weights=None, validation=None):
        parts = np.array_split(np.argsort(labels, kind="stable"), 3)
        self.rows = {
            name: as_rows(values[at], labels[at]) for name, at in zip("abc", parts, strict=True)
        }
        self.start, self.validation = np.zeros((values.shape[1] + 1, labels.max() + 1)), validation
        self.sums, self.replies, self.gone_after = sums_for(labels.max() + 1, class_weights), [], {}

    def ask(self, requests):
        present = [n for n in requests if len(self.replies) < self.gone_after.get(n, np.inf)]
        self.replies.append(
            {n: self.sums.at(requests[n], self.rows[n], self.validation) for n in present}
        )
        return self.replies[-1]

    def fit(self, penalty, precision=EXACT, **options):
        sizes = {
            n: SiteRows(len(each), len(self.validation or ())) for n, each in self.rows.items()
        }
        return fit_pooled(self.ask, sizes, self.start, penalty, precision, **options)


def probabilities(fit, values):
    return softmax(values @ fit.weights[:-1] + fit.weights[-1])


def reference(values, labels, penalty, **options):
    model = LogisticRegression(C=1 / penalty, solver="newton-cg", tol=1e-12, **options)
    return model.fit(values, labels).predict_proba(values)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("penalty", [1e-7, 30])
@pytest.mark.parametrize("gram_rows", [0, 200])
def test_it_equals_the_pooled_fit_with_or_without_hessians(classes, penalty, gram_rows):
    values, labels = drawn(classes=classes)
    sites = Sites(values, labels)
    fit = sites.fit(penalty, gram_rows=gram_rows)
    assert fit.converged
    assert any("gram" in each["a"] for each in sites.replies) == (gram_rows == 0)
    np.testing.assert_allclose(
        probabilities(fit, values), reference(values, labels, penalty), atol=1e-5
    )


def test_with_two_classes_it_is_as_quick_as_newtons_method():
    assert Sites(*drawn()).fit(1e-7).exchanges <= 8


def test_class_weights_equal_scikit_learns():
    values, labels = drawn()
    fit, expected = (
        Sites(values, labels, [0.5, 3]).fit(2),
        reference(values, labels, 2, class_weight={0: 0.5, 1: 3}),
    )
    np.testing.assert_allclose(probabilities(fit, values), expected, atol=1e-5)


def test_if_a_site_goes_it_fits_the_rest():
    sites = Sites(*drawn())
    sites.gone_after["b"] = 3
    values, labels = (
        np.vstack([sites.rows[n].inputs for n in "ac"]),
        np.hstack([sites.rows[n].targets for n in "ac"]),
    )
    np.testing.assert_allclose(
        probabilities(sites.fit(1), values), reference(values, labels, 1), atol=1e-5
    )


def test_classes_that_separate_give_finite_weights():
    values = np.linspace(-1, 1, 60)[:, None]
    fit = Sites(values, (values[:, 0] > 0) * 1).fit(1e-7)
    np.testing.assert_allclose(probabilities(fit, values)[:, 1], values[:, 0] > 0, atol=0.01)


def test_the_penalty_is_strong_for_noise_and_weak_for_a_clear_signal():
    values = np.random.default_rng(0).normal(size=(900, 20))
    chosen = []
    for labels in (np.arange(900) % 2, (values[:, 0] > values[:, 1]) * 1):
        sites = Sites(values[:600], labels[:600], validation=as_rows(values[600:], labels[600:]))
        sites.rows = {n: as_rows(values[at:600:3], labels[at:600:3]) for at, n in enumerate("abc")}
        fit = sites.fit(None, AS_A_START)
        expected = reference(values[:600], labels[:600], fit.penalty)
        np.testing.assert_allclose(probabilities(fit, values[:600]), expected, atol=0.05)
        chosen.append(fit.penalty)
    assert chosen[0] >= 512
    assert chosen[1] <= 0.5


def test_folds_are_even_in_rows():
    sizes = {"a": 50, "b": 10, "c": 20, "d": 30, "e": 40}
    assert deal_folds(sizes, 3) == [["a"], ["e", "b"], ["d", "c"]]
    assert deal_folds({"a": 1, "b": 2}, 3) == [["b"], ["a"]]


def test_the_information_is_autograds_even_if_chunks_cut_through_clusters(monkeypatch):
    monkeypatch.setattr(regression_sums, "NUMBERS_AT_ONCE", 7 * 4)
    (values, labels), generator = drawn(40, classes=3, inputs=3), np.random.default_rng(1)
    clusters, weights = generator.integers(6, size=40) * 3, generator.normal(size=(4, 3))
    found = sums_for(3, [1, 2, 0.5]).information(weights, as_rows(values, labels, clusters))

    def loss(flat, rows=slice(None)):
        logits = torch.tensor(values[rows]) @ flat.view(4, 3)[:-1] + flat[-3:]
        by_class = torch.tensor([1, 2, 0.5]).double()
        return torch.nn.functional.cross_entropy(
            logits, torch.tensor(labels[rows]), by_class, reduction="sum"
        )

    flat = torch.tensor(weights).flatten()
    np.testing.assert_allclose(
        found["hessian"], torch.autograd.functional.hessian(loss, flat), atol=1e-9
    )
    gradients = np.array(
        [torch.func.grad(loss)(flat, clusters == each).numpy() for each in set(clusters)]
    )
    np.testing.assert_allclose(found["scatter"], gradients.T @ gradients, atol=1e-9)
    assert found["sizes"].tolist() == [40, 6]
