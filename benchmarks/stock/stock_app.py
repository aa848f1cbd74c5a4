"""FedAvg as a Flower user writes it: the stock strategy, a state dict, and `torch.optim`.

Its nodes are handed their rows already encoded, so it parses nothing.
"""

import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

server = ServerApp()
client = ClientApp()


def network(context: Context, message: Message | None = None) -> nn.Module:
    inputs, classes = (context.run_config[key] for key in ("inputs", "classes"))
    layers = nn.Linear(inputs, 50), nn.ReLU(), nn.Linear(50, 50), nn.ReLU(), nn.Linear(50, classes)
    model = nn.Sequential(*layers)
    if message:
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return model


@cache
def read(file: Path) -> tuple[torch.Tensor, torch.Tensor]:
    with np.load(file) as stored:
        return torch.from_numpy(stored["inputs"]), torch.from_numpy(stored["labels"])


def rows(context: Context, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    """A real node's are in its own folder, and a simulated one's in `folder`, by number."""
    folder = context.run_config["folder"]
    own = Path(folder, str(context.node_config["partition-id"])) if folder else Path()
    return read(own / f"{split}.npz")


def accuracy(model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor) -> float:
    with torch.no_grad():
        return (model(inputs).argmax(dim=1) == labels).float().mean().item()


@server.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    strategy = FedAvg(
        min_train_nodes=config["nodes"],
        min_available_nodes=config["nodes"],
    )
    model = network(context)
    if config["folder"]:
        with np.load(Path(config["folder"], "start.npz")) as stored:
            model.load_state_dict({name: torch.from_numpy(stored[name]) for name in stored})
    result = strategy.start(
        grid,
        ArrayRecord(model.state_dict()),
        config["rounds"],
        evaluate_fn=lambda number, arrays: (
            print(f"Round {number}/ ended at {time.time()}", flush=True) if number else None
        ),
    )
    if config["folder"]:
        model.load_state_dict(result.arrays.to_torch_state_dict())
        print(f"Accuracy {accuracy(model, *read(Path(config['folder'], 'test.npz')))}", flush=True)


@client.train()
def train(message: Message, context: Context) -> Message:
    model, (inputs, labels) = network(context, message), rows(context, "train")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    steps, count = context.run_config["steps"], len(labels)
    for picks in torch.randint(count, (steps, 32)) if steps else torch.randperm(count).split(32):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs[picks]), labels[picks])
        loss.backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(labels), "loss": loss.item()})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, (inputs, labels) = network(context, message), rows(context, "validation")
    metrics = MetricRecord(
        {"num-examples": len(labels), "accuracy": accuracy(model, inputs, labels)}
    )
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
