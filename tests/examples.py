"""These models and strategies are written as a user might write them."""

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower
from torch import nn
from torch.utils.checkpoint import checkpoint

from fedgen_app.strategies.fedavg import FedAvg


class Normalised(nn.Module):
    """It has BatchNorm, dropout, a frozen layer, a scalar weight and buffers of several types."""

    def __init__(self, inputs, classes, layer_width=12):
        super().__init__()
        self.first = nn.Linear(inputs, layer_width)
        self.norm = nn.BatchNorm1d(layer_width)
        self.dropout = nn.Dropout(0.1)
        self.frozen = nn.Linear(layer_width, layer_width).requires_grad_(False)
        self.head = nn.Linear(layer_width, classes)
        self.temperature = nn.Parameter(torch.tensor(1.0))
        self.register_buffer("floor", torch.tensor([-torch.inf]))
        self.register_buffer("used", torch.ones(layer_width, dtype=torch.bool))

    def forward(self, inputs):
        hidden = self.dropout(self.norm(self.first(inputs)).relu()) * self.used
        return torch.maximum(self.head(hidden + self.frozen(hidden)) * self.temperature, self.floor)


class EndsInItsHead(Normalised):
    def forward(self, inputs):
        hidden = self.dropout(self.norm(self.first(inputs)).relu()) * self.used
        return self.head((hidden + self.frozen(hidden)) * self.temperature)


class Awkward(nn.Module):
    """It aliases, recomputes and clamps weights, changes its input, and keeps an unsaved count."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1, inputs))
        self.first, self.head = nn.Linear(inputs, 6), nn.Linear(6, classes)
        self.chain = nn.Sequential(self.first, nn.Tanh(), *[nn.Linear(6, 6)] * 2)
        self.listed = [self.scale]
        self.register_buffer("calls", torch.zeros(()), persistent=False)

    def forward(self, inputs):
        inputs += 1
        self.head.weight.data = torch.renorm(self.head.weight.data, 2, 0, maxnorm=0.25)
        hidden = self.chain(inputs * self.listed[0])
        if not self.training:
            return self.head(hidden)
        self.calls = self.calls + 1
        return checkpoint(self.head, hidden, use_reentrant=True) / self.calls


class FailsInTraining(nn.Linear):
    def forward(self, inputs):
        if self.training:
            raise RuntimeError("the model gave up")
        return super().forward(inputs)


def one_output(inputs, classes):
    return nn.Linear(inputs, 1)


def wrong_width(inputs, classes):
    return nn.Linear(inputs + 1, classes)


def nothing_to_train(inputs, classes):
    return nn.Linear(inputs, classes).requires_grad_(False)


def half_precision_buffer(inputs, classes):
    network = nn.Linear(inputs, classes)
    network.register_buffer("table", torch.zeros(2, dtype=torch.bfloat16))
    return network


def not_a_network(inputs, classes):
    return 3


class FromScratch(flower.Strategy):
    """It uses its own record names, weighs clients equally, and never validates."""

    def configure_train(self, server_round, arrays, config, grid):
        for node in grid.get_node_ids():
            yield Message(RecordDict({"model": ArrayRecord(dict(arrays))}), node, "train")

    def aggregate_train(self, server_round, replies):
        models = [reply.content["model"] for reply in replies]
        means = {name: np.mean([each[name].numpy() for each in models], 0) for name in models[0]}
        arrays = ArrayRecord({name: Array(np.asarray(mean)) for name, mean in means.items()})
        return arrays, MetricRecord({"models": len(models)})

    def configure_evaluate(self, server_round, arrays, config, grid):
        return []

    def aggregate_evaluate(self, server_round, replies):
        return None

    def summary(self):
        pass


def clipped_by_clients():
    return flower.DifferentialPrivacyClientSideFixedClipping(flower.FedAvg(), 0.1, 1.0, 3)


def clipped_by_the_server():
    return flower.DifferentialPrivacyServerSideFixedClipping(flower.FedAvg(), 0.0, 1.0, 1)


class Curious(FedAvg):
    """It holds an exchange of its own, and never returns a model."""

    def configure_train(self, server_round, arrays, config, grid):
        replies = grid.send_and_receive(self.configure_evaluate(0, arrays, config, grid))
        self.answered = sum(reply.has_content() for reply in replies)
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        return None, MetricRecord({"answered": self.answered})


class Faulty(FedAvg):
    def __init__(self, fault="raise"):
        self.fault = fault

    def configure_train(self, server_round, arrays, config, grid):
        if self.fault == "stranger":
            return [Message(RecordDict({"arrays": arrays}), 999, "train")]
        while self.fault == "wait" and len(grid.get_node_ids()) < 100:
            pass
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        if server_round == 1:
            return arrays, metrics
        if self.fault == "raise":
            raise ZeroDivisionError("oops")
        if self.fault == "nan":
            arrays["0.bias"] = Array(arrays["0.bias"].numpy() * np.nan)
        if self.fault == "drop":
            del arrays["0.bias"]
        return arrays, metrics


def fixed_width(inputs, classes):
    """Ignore `inputs`, and expect the watch's 72 summaries and two one-hot shortcuts."""
    return nn.Linear(86, classes)
