"""This handler sums the features' contributions over a sample of a client's training rows."""

from collections.abc import Iterator

import numpy as np
import torch
from flwr.app import Context, RecordDict

from fedgen_app.builders.effect_bins import EffectBins
from fedgen_app.builders.network import initial_network
from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.node.base import Node, Requests, by_request
from fedgen_app.queries.records import model_in
from fedgen_app.training.attribution import Explainer
from fedgen_app.training.batches import Rows
from fedgen_app.training.scoring import Scorer

# A site's sample is its share of the first, but at least the second.
ROWS_IN_ALL, ROWS_AT_A_SITE = 4000, 250
MAX_NUMBERS = 2**21  # in the samples of all the sites, as a wide row costs more
STEPS = 8  # are enough for means over many rows


def contributions(node: Node, _: Context, requests: Requests[RecordDict]) -> Iterator[Arrays]:
    schema, bins = node.schema, EffectBins(node.schema)
    network = initial_network(node.settings.model, schema, node.settings.seed)
    affordable = MAX_NUMBERS // int(np.prod(schema.row_shape)) // (len(bins.classes) or 1)
    share = min(ROWS_IN_ALL, affordable) / max(schema.task.training_rows, 1)
    least = max(min(ROWS_AT_A_SITE, affordable // 8), 8 * node.min_cell)
    overlap = node.settings.data.window.overlap  # windows that share readings count as one
    for request, clients in by_request(requests):
        scorer = Scorer.of(network, torch.tensor(schema.feature_of), model_in(request)[1])
        explainer = Explainer(scorer, schema.task, max_steps=STEPS)
        for client in clients:
            rows = node.runtime.rows.of(client, "train")
            count = min(len(rows), max(least, round(share * len(rows))))
            sample = np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))
            people = sample // overlap if rows.people is None else rows.people[sample]
            sums = _sums(explainer, bins, rows, sample, np.unique_inverse(people)[1], node.min_cell)
            yield {name: each * (len(rows) / count) for name, each in sums.items()}


def _sums(
    explainer: Explainer, bins: EffectBins, rows: Rows, sample: Array, people: Array, min_cell: int
) -> Arrays:
    task, inputs = explainer.task, rows.inputs[sample].cpu()
    latest = rows.targets[sample, -1].cpu().numpy() if task.reads_latest else None
    classes = [np.full(len(sample), each) for each in range(len(bins.classes))] or [
        task.explained_classes(explainer.scorer.logits(inputs).numpy(), None)
    ]
    found = np.stack(
        [explainer.explain(inputs, each, latest).contributions for each in classes], -1
    )
    sums = {name: np.zeros(shape) for name, shape in bins.shapes.items()}
    sums["moments"][:] = [(found**order).sum(axis=0) for order in range(3)]
    last_step = inputs.reshape(len(sample), -1, inputs.shape[-1])[:, -1].numpy()
    for each in bins.features:
        own, binning = last_step[:, each.inputs], each.binning
        codes = binning.codes(own)
        is_shown = _in_shown_cells(codes, people, min_cell)
        cells = each.cells.start + codes[is_shown]
        np.add.at(sums["rows"], cells, 1)
        np.add.at(sums["contributions"], cells, found[is_shown, each.feature])
        if binning.number is not None:
            np.add.at(sums["values"], cells, own[is_shown, binning.number])
    return sums


def _in_shown_cells(codes: Array, people: Array, min_cell: int) -> Array:
    """Flag the rows of large cells. The totals give the rest away, so it must be large too."""
    counts = np.bincount(np.unique(codes * len(codes) + people) // len(codes))
    is_shown = (counts >= min_cell)[codes]
    if is_shown.any() and 0 < len(np.unique(people[~is_shown])) < min_cell:
        is_shown &= codes != np.where(counts >= min_cell, counts, np.inf).argmin()
    return is_shown
