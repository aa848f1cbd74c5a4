"""These small networks, clients and configs serve the tests of training."""

import numpy as np
import torch
from torch import nn

from fedgen_app.models.networks import CNN, GRU, MLP, ImageCNN
from fedgen_app.models.state import ModelState, read_state
from fedgen_app.tasks.classification import Classification
from fedgen_app.training.batches import Rows
from fedgen_app.training.masks import MaskRule
from fedgen_app.training.objectives import L1, InvariancePenalty, Proximal
from fedgen_app.training.trainer import ClientJob, TrainConfig, Trainer
from tests.examples import Awkward, Normalised

TASK = Classification(classes=["a", "b", "c"])
FEATURE_OF = torch.tensor([0, 0, 1, 2, 2])
AS_PRINTED = MaskRule(alpha=10, beta=0.1, delta=0.9, warm_up=0.25, rate=1, normalise=False)
NORMALISED = MaskRule(alpha=0.8, beta=0.1, delta=0.9, warm_up=0.25, rate=0.7, normalise=True)
OBJECTIVES = {
    "fedavg": {},
    "fedprox": {"mu": 0.3},
    "l1": {"l1": 0.01},
    "first-layer-l1": {"first_l1": 0.01},
    "penalty": {"penalty": 1.0},
    "fedgen-as-printed": {"l1": 0.001, "penalty": 1.0, "rule": AS_PRINTED},
    "fedgen": {"l1": 0.001, "penalty": 1.0, "rule": NORMALISED},
    "weighted-classes": {"by_class": [0.5, 2.0, 1.0], "penalty": 1.0},
}
ALIASES = {f"chain.{layer}.{kind}" for layer in (0, 3) for kind in ("weight", "bias")}
NETWORKS = {
    "mlp": (lambda: MLP(5, 3, (7, 6)), ()),
    "no-bias": (lambda: nn.Sequential(nn.Linear(5, 4, False), nn.Tanh(), nn.Linear(4, 3)), ()),
    "cnn": (lambda: CNN(5, 3, (4, 4)), (9,)),
    "image-cnn": (lambda: ImageCNN(5, 3, (4, 3)), (5, 5)),
    "gru": (lambda: GRU(5, 3, (4, 2)), (6,)),
    "awkward": (lambda: Awkward(5, 3), ()),
    "batchnorm": (lambda: Normalised(5, 3), ()),
}
# Each kind of network, with each kind of stack that can train it.
PATHS = [
    ("mlp", "fused"),
    *((kind, "batched") for kind in ("mlp", "no-bias", "cnn", "image-cnn", "gru")),
    *((kind, "lone") for kind in NETWORKS),
]


def make_jobs(sizes, time=(), dtype=torch.float64):
    return [
        ClientJob(Rows(torch.randn(size, *time, 5, dtype=dtype), torch.randint(3, (size,))), seed)
        for seed, size in enumerate(sizes)
    ]


def make_config(parts, work, optimizer="adam", first="0.weight"):
    builders = {"mu": Proximal, "l1": L1, "penalty": InvariancePenalty}
    builders["first_l1"] = lambda strength: L1(strength, first)
    terms = [builders[name](value) for name, value in parts.items() if name in builders]
    return TrainConfig(TASK, work, optimizer, 0.01, terms, parts.get("rule"), parts.get("by_class"))


def make_state(network, parts):
    state = read_state(network)
    return ModelState(state.weights, state.buffers, np.ones(3) if "rule" in parts else None)


def train(network, stacking, start, jobs, config, feature_of=FEATURE_OF):
    results = dict(Trainer(network, feature_of, stacking).train(start, jobs, config))
    return [results[index] for index in range(len(jobs))]
