"""These handlers give sums that one row or person moves by at most 1. `release` adds the noise."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from flwr.app import Context

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.private.histograms import Reader, count_bins, count_letters, row_shares
from fedgen_app.datasets.private.plans import FITTED_SPLITS, is_private
from fedgen_app.datasets.table import Split
from fedgen_app.models.state import CALIBRATION, MASKS
from fedgen_app.node.base import Node, Requests
from fedgen_app.queries.base import Empty
from fedgen_app.queries.private import SUMS, ColumnNames, NoisyRequest
from fedgen_app.tasks.numeric import as_tensor
from fedgen_app.tasks.private_scores import private_scores
from fedgen_app.training.private_fit import Whitening, clipped_gradient, clipped_gram

LARGEST = 1e30  # of any number that the server sends, so that no row can overflow


class _Design(NamedTuple):
    columns: Array  # with the intercept's last
    targets: Array
    people: Array | None

    @property
    def shares(self) -> Array:
        return row_shares(self.people, len(self.columns))


def header(node: Node, _: Context, requests: Requests[Empty]) -> Iterator[ColumnNames]:
    for client, _request in requests:
        yield ColumnNames(names=node.sites.column_names(client))


def histograms(node: Node, _: Context, requests: Requests[NoisyRequest]) -> Iterator[Arrays]:
    for client, request in requests:
        yield {SUMS: count_bins(_readers(node, client), request.histograms)}


def letters(node: Node, _: Context, requests: Requests[NoisyRequest]) -> Iterator[Arrays]:
    for client, request in requests:
        tables = (each.table for each in _readers(node, client))
        yield {SUMS: count_letters(tables, request.buckets, node.settings.data)}


def gram(node: Node, _: Context, requests: Requests[NoisyRequest]) -> Iterator[Arrays]:
    for client, request in requests:
        design = _design(node, client, FITTED_SPLITS, _arrays(request))
        yield {SUMS: clipped_gram(design.columns, design.shares, request.bound)}


def gradient(node: Node, _: Context, requests: Requests[NoisyRequest]) -> Iterator[Arrays]:
    task = node.schema.task
    for client, request in requests:
        arrays = _arrays(request)
        columns, targets, people = _design(node, client, FITTED_SPLITS, arrays)
        outputs, known = as_tensor(columns @ arrays["weights"])[:, None], task.is_known(targets)
        slopes = task.loss_and_slope(outputs, outputs.new_tensor(targets))[1][:, 0].numpy()
        slopes = (
            np.nan_to_num(slopes[:, : task.sloped_outputs]).clip(-LARGEST, LARGEST) * known[:, None]
        )
        whitened = Whitening(arrays["directions"], arrays["factors"])(columns)
        yield {SUMS: clipped_gradient(whitened, slopes, people, request.bound).ravel()}


def _scores(
    splits: Sequence[Split], node: Node, _: Context, requests: Requests[NoisyRequest]
) -> Iterator[Arrays]:
    scores = private_scores(node.schema.task)
    for client, request in requests:
        arrays = _arrays(request)
        design, (scale, shift) = _design(node, client, splits, arrays), arrays[CALIBRATION]
        if node.schema.task.has_classes and scale.shape != (
            node.schema.task.outputs,
        ):  # or the reply's length would follow the rows
            raise FedGenError("the request's model does not fit the task")
        outputs = design.columns @ arrays["weights"]
        outputs = np.pad(outputs, [(0, 0), (0, len(scale) - outputs.shape[1])]) * scale + shift
        edges = np.sort(arrays["edges"])
        yield {SUMS: scores.terms(outputs, design.targets, design.shares, edges, request.threshold)}


fitted_scores, test_scores = partial(_scores, FITTED_SPLITS), partial(_scores, ("test",))


def _readers(node: Node, client: str) -> list[Reader]:
    tables = (partial(node.sites.table, client, split) for split in FITTED_SPLITS)
    return [Reader(each, node.settings.data) for each in tables]


def _arrays(request: NoisyRequest) -> Arrays:
    arrays = request.arrays
    if not all((np.abs(each, dtype=np.float64) <= LARGEST).all() for each in arrays.values()):
        raise FedGenError("the request's numbers are not finite")
    return arrays


def _design(node: Node, client: str, splits: Sequence[Split], arrays: Arrays) -> _Design:
    """Encode the rows. Whatever the schema says, each row's columns are finite and its own."""
    import torch

    if not is_private(node.schema.plan):
        raise FedGenError("the run's schema would let one row affect how others are read")
    to_columns, schema = node.runtime.regression(arrays.get(MASKS)).design, node.schema
    width = to_columns(torch.zeros(1, *schema.row_shape, device=node.runtime.device)).shape[1]
    columns, targets, people = [np.zeros((0, width))], [], []
    for split in (each for each in splits if node.row_counts(client)[each]):
        prepared, by_row = node.encode(client, split)
        inputs = torch.from_numpy(np.nan_to_num(prepared[:])).to(node.runtime.device)
        columns.append(np.nan_to_num(to_columns(inputs).cpu().numpy()))
        targets.append(by_row["targets"])
        people += [by_row["people"]] if node.settings.data.group else []
    rows = np.pad(np.vstack(columns), [(0, 0), (0, 1)], constant_values=1)
    if not targets:  # as an error, that would show through the noise
        labels = np.zeros(
            (0, 1 + bool(node.settings.data.duration)), object if schema.task.has_classes else float
        )
        targets = [schema.task.encode_targets(labels[:, 0] if schema.task.has_classes else labels)]
    return _Design(rows, np.concatenate(targets), np.concatenate(people) if people else None)
