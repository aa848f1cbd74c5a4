import numpy as np
import pytest
import torch
from torch import nn

from fedgen_app.models.state import ModelState, read_state
from fedgen_app.training.batches import Rows
from fedgen_app.training.layers import stacked_forward
from fedgen_app.training.scoring import Scorer
from tests.examples import Awkward
from tests.training.cases import FEATURE_OF, NETWORKS, TASK, make_jobs, make_state


def test_an_unknown_class_scores_as_wrong():
    network = nn.Linear(2, 2, bias=False)
    scorer = Scorer.of(network, torch.arange(2), ModelState({"weight": np.eye(2, dtype="f")}, {}))
    inputs = torch.tensor([[np.log(3), 0]] * 4, dtype=torch.float32)
    clients = [Rows(inputs, torch.tensor([0, 0, 1, -1])), Rows(inputs[:1], torch.tensor([-1]))]
    [pool] = scorer.score(clients, pooled=True)
    (_, loss, accuracy), unknown = pool.means(TASK)
    assert (accuracy, unknown) == (0.5, (1, 0, 0))
    assert loss == pytest.approx((2 * np.log(4 / 3) + np.log(4)) / 3)


@pytest.mark.parametrize("kind", ["mlp", "cnn", "image-cnn", "gru"])
def test_clients_scored_together_score_as_they_do_alone(kind):
    build, time = NETWORKS[kind]
    network = build().double()
    clients = [each.rows for each in make_jobs([1, 600, 500, 3, 2500, 1008, 9, 40], time)]
    scorer = Scorer.of(network, FEATURE_OF, make_state(network, {"rule"}))
    pools = list(scorer.score(clients, pooled=True))
    assert [len(pool.starts) for pool in pools] == [2, 2, 1, 1, 2]
    found = [each for p in pools for each in zip(p.by_client(), p.means(TASK), strict=True)]
    for rows, ((logits, labels), (count, loss, accuracy)) in zip(clients, found, strict=True):
        expected = network(rows.inputs * torch.ones(()).double().sigmoid()).detach()
        np.testing.assert_allclose(logits, expected, atol=1e-12)
        assert labels.tolist() == rows.targets.tolist()
        assert loss == pytest.approx(nn.functional.cross_entropy(expected, rows.targets))
        assert (count, accuracy) == (len(rows), np.mean(logits.argmax(axis=1) == labels))


@pytest.mark.parametrize("count", [1, 3])
def test_models_scored_together_score_as_they_do_alone(count):
    networks = [NETWORKS["mlp"][0]().double() for _ in range(count)]
    states = [make_state(each, {"rule"}) for each in networks]
    clients = [each.rows for each in make_jobs([1, 30, 1500])]
    together = Scorer.of_stack(stacked_forward(networks[0]), FEATURE_OF, states)
    logits = np.concatenate([pool.logits for pool in together.score(clients, pooled=True)])
    inputs = torch.cat([each.inputs for each in clients])
    for index, state in enumerate(states):
        alone = Scorer.of(networks[0], FEATURE_OF, state).logits(inputs)
        np.testing.assert_allclose(logits[:, index], alone, atol=1e-12)


def test_a_network_that_may_mix_rows_sees_one_clients_and_no_others():
    network, seen = nn.Linear(5, 3).double(), []
    network.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    clients = [each.rows for each in make_jobs([3, 5])]
    list(Scorer.of(network, FEATURE_OF, read_state(network)).score(clients, pooled=False))
    assert seen == [3, 5]


def test_scoring_does_not_let_a_network_change_the_rows():
    network, inputs = Awkward(5, 3), torch.zeros(4, 5)
    Scorer.of(network, FEATURE_OF, read_state(network)).logits(inputs)
    assert not inputs.any()
