"""FedAvg as a Flower user writes it: the stock strategy, a state dict, and `torch.optim`.

Its nodes are handed their rows already encoded, so it parses nothing.
"""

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


def rows(split: str) -> tuple[torch.Tensor, torch.Tensor]:
    with np.load(f"{split}.npz") as stored:
        return torch.from_numpy(stored["inputs"]), torch.from_numpy(stored["labels"])


@server.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    strategy = FedAvg(
        fraction_evaluate=float(config["validate"]),
        min_train_nodes=config["nodes"],
        min_available_nodes=config["nodes"],
    )
    strategy.start(
        grid,
        ArrayRecord(network(context).state_dict()),
        config["rounds"],
        evaluate_fn=lambda number, arrays: (
            print(f"Round {number}/", flush=True) if number else None
        ),
    )


@client.train()
def train(message: Message, context: Context) -> Message:
    model, (inputs, labels) = network(context, message), rows("train")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for picks in torch.randint(len(labels), (context.run_config["steps"], 32)):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs[picks]), labels[picks])
        loss.backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(labels), "loss": loss.item()})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, (inputs, labels) = network(context, message), rows("validation")
    with torch.no_grad():
        accuracy = (model(inputs).argmax(dim=1) == labels).float().mean().item()
    metrics = MetricRecord({"num-examples": len(labels), "accuracy": accuracy})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
