"""Compare FedIIR's and FedSR's local steps with autograd on the papers' own formulas."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import cross_entropy, softplus

from fedgen_app.models import state
from fedgen_app.models.state import CLASS_MEANS, CLASS_SPREADS, SPREAD_BIAS, SPREAD_WEIGHT
from fedgen_app.training.batches import LocalWork, concat_rows
from fedgen_app.training.head import GradientAlignment, Head, SimpleRepresentation
from fedgen_app.training.trainer import TrainConfig
from tests.training.cases import NETWORKS, TASK, make_jobs, train
from tests.training.textbook import shuffled_batches

HEADS = {"mlp": "4", "cnn": "head", "gru": "head"}
PATHS = [(kind, stacking) for kind in HEADS for stacking in ("batched", "lone")]
WORK, RATE, BY_CLASS = LocalWork(batch_size=8), 0.1, [0.5, 2.0, 1.0]


def prepared(kind, sizes):
    torch.manual_seed(0)
    build, time = NETWORKS[kind]
    network = build().double()
    return network, network.get_submodule(HEADS[kind]), make_jobs(sizes, time)


def check(network, kind, stacking, jobs, extras, make_term, loss_of):
    """`loss_of` gets the head, what it reads, the labels, the extra weights and a generator."""
    head = Head(network, f"{HEADS[kind]}.weight", state.to_arrays(extras), jobs[0].rows.inputs[:1])
    config = TrainConfig(TASK, WORK, "sgd", RATE, [make_term(head)], class_weights=BY_CLASS)
    found = train(head.network, stacking, state.read_state(head.network), jobs, config)
    for job, result in zip(jobs, found, strict=True):
        own, read = deepcopy(network), []
        more = {name: each.clone().requires_grad_() for name, each in extras.items()}
        layer, weights = own.get_submodule(HEADS[kind]), dict(own.named_parameters()) | more
        layer.register_forward_pre_hook(lambda _, inputs, read=read: read.append(inputs[0]))
        generator = torch.Generator().manual_seed(job.seed)
        optimizer = torch.optim.SGD(weights.values(), RATE)
        for batch in shuffled_batches(WORK, len(job.rows), job.seed):
            own(job.rows.inputs[batch])
            optimizer.zero_grad()
            loss_of(layer, read[-1], job.rows.targets[batch], more, generator).backward()
            optimizer.step()
        for name, weight in weights.items():
            np.testing.assert_allclose(result.state.weights[name], weight.detach(), atol=1e-12)


def weighted_mean(values, labels):
    return (values * torch.tensor(BY_CLASS).double()[labels]).mean()


@pytest.mark.parametrize(("kind", "stacking"), PATHS)
def test_fediir_penalises_the_head_gradients_distance_from_the_target(kind, stacking):
    network, layer, jobs = prepared(kind, [21, 13, 3])
    target = {f"{HEADS[kind]}.{n}": torch.randn_like(each) for n, each in layer.named_parameters()}

    def loss_of(head, read, labels, *_):
        loss = weighted_mean(cross_entropy(head(read), labels, reduction="none"), labels)
        gradient = torch.autograd.grad(loss, list(head.parameters()), create_graph=True)
        gaps = [(a - b).square().sum() for a, b in zip(gradient, target.values(), strict=True)]
        return loss + 0.7 * sum(gaps)

    check(network, kind, stacking, jobs, {}, lambda h: GradientAlignment(h, 0.7, target), loss_of)


@pytest.mark.parametrize(("kind", "stacking"), PATHS)
def test_fedsr_classifies_a_draw_and_regularises_it(kind, stacking):
    network, layer, jobs = prepared(kind, [24, 16])  # whole batches, which draw alike
    units = layer.in_features
    shapes = {SPREAD_WEIGHT: (units, units), SPREAD_BIAS: (units,)}
    shapes |= dict.fromkeys([CLASS_MEANS, CLASS_SPREADS], (3, units))
    extras = {name: torch.randn(shape).double() for name, shape in shapes.items()}

    def loss_of(head, read, labels, more, generator):
        own = Normal(read, softplus(read @ more[SPREAD_WEIGHT].T + more[SPREAD_BIAS]) + 1e-6)
        prior = Normal(more[CLASS_MEANS][labels], softplus(more[CLASS_SPREADS])[labels] + 1e-6)
        z = read + own.scale * torch.randn(read.shape, generator=generator, dtype=read.dtype)
        losses = cross_entropy(head(z), labels, reduction="none")
        losses = losses + 0.3 * z.norm(dim=1) + 0.02 * kl_divergence(own, prior).sum(dim=1)
        return weighted_mean(losses, labels)

    make_term = partial(SimpleRepresentation, l2=0.3, cmi=0.02)
    check(network, kind, stacking, jobs, extras, make_term, loss_of)


def test_joined_rows_are_those_of_one_table():
    parts = [each.rows for each in make_jobs([3, 1, 5])]
    whole, indices = torch.cat([each.inputs for each in parts]), np.array([8, 0, 3, 3, 4, 2])
    assert torch.equal(concat_rows(parts).inputs[indices], whole[indices])
    assert torch.equal(concat_rows(parts).inputs[2:99], whole[2:])
