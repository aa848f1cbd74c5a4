"""These queries train and score the global model, and validate the replies."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from flwr.app import Array, ArrayRecord, MessageType, RecordDict

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.memo import memoise_last
from fedgen_app.common.metrics import metric_of
from fedgen_app.models.state import CLOSED, MASKS, OPEN
from fedgen_app.queries import records, summation
from fedgen_app.queries.arrays import view_of
from fedgen_app.queries.base import Query, Release
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.tasks.base import Task

Record = Mapping[str, Array]

OFFSET = "offset/"  # begins the keys of a model whose outputs a regression adds to
FLOAT32_MAX = float(np.finfo(np.float32).max)


def _validate_update(request: RecordDict, reply: RecordDict, client: ClientInfo) -> str | None:
    models, losses = _expected_update(request)
    if problem := _check_metrics(reply, client, "train", {*models}, losses):
        return problem
    for name, sent in models.items():
        returned = dict(records.record_in(reply, name, ArrayRecord).items())
        problem = check_arrays(returned, sent, is_buffer=name == records.BUFFERS)
        if problem := problem or _check_masks(returned, sent):
            return f"its reply {problem}"
        if name == records.SQUARES and any((view_of(e) < 0).any() for e in returned.values()):
            return "its reply has a negative mean square"
    return None


@memoise_last
def _expected_update(request: RecordDict) -> tuple[dict[str, dict[str, Array]], set[str]]:
    """Return the arrays and the losses that a reply must have. Most clients share a request."""
    reports_loss = records.config_in(request).get(records.REPORT_LOSS)
    models = {name: dict(each.items()) for name, each in records.arrays_in(request).items()}
    return models, {"loss", records.START_LOSS} if reports_loss else {"loss"}


def _validate_scores(
    request: RecordDict, reply: RecordDict, client: ClientInfo, task: Task
) -> str | None:
    return _check_metrics(reply, client, "validation", set(), {"loss", task.score_name})


def _validate_counts(
    splits: tuple[str, ...], request: RecordDict, reply: Arrays, client: ClientInfo, task: Task
) -> str | None:
    if (rows := task.count_rows(reply)) is None:
        return "its counts do not add up"
    return _check_rows(rows, client, *splits)


def _validate_held_out(
    request: RecordDict, reply: Arrays, client: ClientInfo, task: Task
) -> str | None:
    """Accept the validation rows alone too, which are what a forecast is scored on."""
    problem = _validate_counts(HELD_OUT_SPLITS, request, reply, client, task)
    return _validate_counts(("validation",), request, reply, client, task) and problem


def _validate_sums(request: Arrays, reply: Arrays, client: ClientInfo) -> str | None:
    count, width, _ = shape = request["weights"].shape
    expected = dict.fromkeys(["loss", "training", "validation"], (count,)) | {"gradient": shape}
    expected |= {"diagonal": (width,)} if "curvature_at" in request else {}
    expected |= {"gram": (width, width)} if "gram" in request else {}
    if problem := _check_sums(reply, expected):
        return problem
    is_negative = any(reply[key].min() < 0 for key in reply.keys() - {"gradient", "gram"})
    return "its losses or squares are negative" if is_negative else None


def _validate_information(request: Arrays, reply: Arrays, client: ClientInfo) -> str | None:
    square = (request["weights"].size,) * 2
    return _check_sums(reply, {"hessian": square, "scatter": square, "sizes": (2,)})


def _validate_contributions(
    request: RecordDict, reply: Arrays, client: ClientInfo, shapes: Mapping[str, tuple[int, ...]]
) -> str | None:
    if problem := _check_sums(reply, shapes):
        return problem
    is_valid = reply["moments"][0].min() > 0 and reply["rows"].min(initial=0) >= 0
    return None if is_valid else "its counts are impossible"


def _check_sums(reply: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> str | None:
    if {name: values.shape for name, values in reply.items()} != shapes:
        return "its sums are not of the shapes that were asked for"
    if not all(each.dtype.kind == "f" and np.isfinite(each).all() for each in reply.values()):
        return "its sums are not finite numbers"
    return None


_validate_test = partial(_validate_counts, ("test",))

COUNTS = "counts of labels and predictions, histograms of scores and summed errors"

# A strategy sends the first two, and only those.
TRAIN = Query(
    MessageType.TRAIN,
    Release.SUM,
    RecordDict,
    RecordDict,
    _validate_update,
    contents="the model after training here, with its masks, mean squared gradient and loss",
    summation=summation.UPDATES,
)
VALIDATE = Query(
    MessageType.EVALUATE,
    Release.SUM,
    RecordDict,
    RecordDict,
    _validate_scores,
    contents="the model's mean loss and score on the validation rows",
    summation=summation.SCORES,
)
COUNT_VALIDATION: Query[RecordDict, Arrays] = Query(
    "evaluate.counts",
    Release.SUM,
    RecordDict,
    dict,
    partial(_validate_counts, ("validation",)),
    contents=f"for the validation rows: {COUNTS}",
    summation=summation.VALIDATION_COUNTS,
)
TEST: Query[RecordDict, Arrays] = Query(
    "evaluate.test",
    Release.PER_SITE,
    RecordDict,
    dict,
    _validate_test,
    contents=f"for the test rows: {COUNTS}",
    permission="release_scores",
    scores_test_rows=True,
    for_unseen_sites=True,
)
# Sites that may not show their own scores still count in the total.
TEST_TOGETHER = replace(
    TEST,
    name="evaluate.test_together",
    release=Release.SUM,
    summation=summation.TEST_COUNTS,
    permission=None,
    scores_test_rows=False,
)
# A fold's model is scored on these splits of a site that it did not train on.
HELD_OUT_SPLITS: tuple[Literal["train", "validation"], ...] = ("train", "validation")
COUNT_HELD_OUT: Query[RecordDict, Arrays] = Query(
    "evaluate.held_out",
    Release.PER_SITE,
    RecordDict,
    dict,
    _validate_held_out,
    contents=f"for a model that did not train here, on the training and validation rows: {COUNTS}",
    permission="release_scores",
)
TEST_LOCAL = replace(
    TEST,
    name="train.local",
    contents=f"for a model trained here alone, which stays here, on the test rows: {COUNTS}",
    for_unseen_sites=False,
)
REGRESSION_SUMS: Query[Arrays, Arrays] = Query(
    "train.sums",
    Release.SUM,
    dict,
    dict,
    _validate_sums,
    contents="for the exact fit: losses, gradients and products of inputs, summed over the rows",
    summation=summation.FIT,
)
INFORMATION: Query[Arrays, Arrays] = Query(
    "evaluate.information",
    Release.SUM,
    dict,
    dict,
    _validate_information,
    contents="for the coefficients' intervals: products of inputs and of gradients, summed",
    summation=summation.FIT,
)
CONTRIBUTIONS: Query[RecordDict, Arrays] = Query(
    "evaluate.contributions",
    Release.SUM,
    RecordDict,
    dict,
    _validate_contributions,
    contents="for the report: each feature's contributions to the training rows' predictions, "
    "summed over all rows and over each range or value that has min-cell of them",
    summation=summation.CONTRIBUTIONS,
)


def check_arrays(record: Record, template: Record, is_buffer: bool = False) -> str | None:
    """Say how `record` fails to be a finite model of `template`'s shapes and types."""
    if missing := template.keys() - record.keys():
        return f"lacks the array '{min(missing)}'"
    if unknown := record.keys() - template.keys():
        return f"has an unknown array '{min(unknown)}'"
    for name, array in record.items():
        values, shape = view_of(array), tuple(template[name].shape)
        if values.shape != shape:
            return f"has '{name}' shaped {list(values.shape)}, not {list(shape)}"
        # A strategy may send double precision, and get single back.
        sent = template[name].dtype
        if values.dtype not in (sent, "float32" if sent == "float64" else sent):
            return f"has '{name}' as {values.dtype}, not {sent}"
        valid = np.isfinite(values)
        if np.count_nonzero(valid) == valid.size:
            continue
        # A buffer may keep its infinities, as an attention mask does.
        if not (is_buffer and (valid | (values == view_of(template[name]))).all()):
            return f"has NaN or infinity in '{name}'"
    return None


def _check_metrics(
    reply: RecordDict, client: ClientInfo, split: str, models: set[str], names: set[str]
) -> str | None:
    if diff := reply.keys() ^ {*models, records.METRICS}:
        return f"its reply {'adds' if min(diff) in reply else 'lacks'} the record '{min(diff)}'"
    metrics = records.metrics_in(reply)
    if diff := metrics.keys() ^ {*names, records.ROW_COUNT}:
        return f"its metrics {'include' if min(diff) in metrics else 'lack'} '{min(diff)}'"
    for name in sorted(names):
        value = float(metrics[name])  # type: ignore[arg-type]
        if not abs(value) <= FLOAT32_MAX:
            return f"its {name} is {value}; try a lower training.learning-rate"
        if value < 0 or (name not in ("loss", records.START_LOSS) and value > metric_of(name).high):
            return f"its {name} is {value}"
    return _check_rows(metrics[records.ROW_COUNT], client, split)


def _check_rows(claimed: object, client: ClientInfo, *splits: str) -> str | None:
    """Hold the count to what the client first declared, because it weighs the client's reply."""
    declared = sum(client.rows[split] for split in splits)
    if isinstance(claimed, int) and 0 < claimed <= declared:
        return None
    return f"it claims {claimed} {' and '.join(splits)} rows, and declared {declared}"


def _check_masks(record: Record, template: Record) -> str | None:
    if MASKS not in template:
        return None
    before = view_of(template[MASKS])
    moved = ((before == OPEN) | (before == CLOSED)) & (view_of(record[MASKS]) != before)
    return "changes a frozen feature mask" if moved.any() else None
