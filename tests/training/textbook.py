"""Train one client's round in the obvious way, sharing no arithmetic with the product."""

import copy
import math

import numpy as np
import torch
from torch.nn.functional import cross_entropy


def train_one(network, job, work, optimizer, feature_of, first, parts, rate=0.01):
    network = copy.deepcopy(network).train()
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    received = [weight.detach().clone() for weight in weights]
    optimizer = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[optimizer](weights, lr=rate)
    first, rule = network.get_parameter(first), parts.get("rule")
    masks = torch.ones(int(feature_of.max()) + 1, dtype=first.dtype)
    mean, variance = torch.zeros_like(first), torch.zeros_like(first)
    batches, losses = shuffled_batches(work, len(job.rows), job.seed), []
    by_class = torch.tensor(parts.get("by_class", [1, 1, 1]), dtype=first.dtype)

    torch.manual_seed(job.seed)
    for number, batch in enumerate(batches, 1):
        inputs, labels = job.rows.inputs[batch], job.rows.targets[batch]
        logits = network(inputs * masks.sigmoid()[feature_of] if rule else inputs)
        loss = mean_loss(logits, labels, by_class)
        losses.append(loss.item())
        for weight, start in zip(weights, received, strict=True):
            loss = loss + parts.get("mu", 0) / 2 * (weight - start).square().sum()
            loss = loss + parts.get("l1", 0) * weight.abs().sum()
        loss = loss + parts.get("first_l1", 0) * first.abs().sum()
        if "penalty" in parts and len(batch) > 1:
            halves = [slope(logits[half::2], labels[half::2], by_class) for half in (0, 1)]
            loss = loss + parts["penalty"] * halves[0] * halves[1]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if not rule:
            continue
        old_mean, now = mean, first.detach()
        mean = rule.beta * now + (1 - rule.beta) * old_mean
        variance = rule.delta * variance + (1 - rule.delta) * (now - old_mean) ** 2
        if number > rule.warm_up * len(batches):
            each = torch.stack([variance[:, feature_of == f].mean() for f in range(len(masks))])
            each = each / each.mean() if rule.normalise else each
            masks = masks + rule.rate * (each.mean() - rule.alpha * each)
    return network.state_dict(), masks, sum(losses) / len(losses)


def shuffled_batches(work, rows, seed):
    generator, batches = np.random.default_rng(seed), []
    per_epoch = math.ceil(rows / work.batch_size)
    steps = work.steps or work.epochs * per_epoch
    while len(batches) < steps:
        batches += np.array_split(generator.permutation(rows), per_epoch)
    return batches[:steps]


def mean_loss(logits, labels, by_class):
    return cross_entropy(logits, labels, by_class, reduction="none").mean()


def slope(logits, labels, by_class):
    scale = torch.ones((), dtype=logits.dtype, requires_grad=True)
    loss = mean_loss(logits * scale, labels, by_class)
    return torch.autograd.grad(loss, scale, create_graph=True)[0]
