"""What makes a reply unfit to use. Each check gives the reason, or None.

These catch faults and mistakes. A node that lies within the bounds passes them all.
"""

import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict

from fedgen_app.models.state import CLOSED, MASKS, OPEN
from fedgen_app.queries.arrays import view_of
from fedgen_app.queries.records import (
    BUFFERS,
    METRICS,
    REPORT_LOSS,
    ROUND,
    ROW_COUNT,
    START_LOSS,
    TRAIN,
    VALIDATE,
    arrays_in,
    config_in,
    metrics_in,
    record_in,
    tally_in,
)
from fedgen_app.transport.registry import ClientInfo

# By kind of request: the rows that it is about, and the figures in its reply.
MEASURED = {TRAIN: ("train", {"loss"}), VALIDATE: ("validation", {"loss", "accuracy"})}
LARGEST = float(np.finfo(np.float32).max)


def reply_fault(message: Message, reply: RecordDict, member: ClientInfo) -> str | None:
    asked, kind = message.content, message.metadata.message_type
    if ROUND in asked and (answered := reply[ROUND][ROUND]) != asked[ROUND][ROUND]:
        return f"its reply is to round {answered}, not {asked[ROUND][ROUND]}"  # type: ignore[str-bytes-safe]
    if kind not in MEASURED:
        return None
    models = arrays_in(asked) if kind == TRAIN else {}
    if odd := (reply.keys() - {ROUND}) ^ {*models, METRICS}:
        return f"its reply {'adds' if min(odd) in reply else 'lacks'} the record '{min(odd)}'"
    split, figures = MEASURED[kind]
    if kind == TRAIN and config_in(asked).get(REPORT_LOSS):
        figures = figures | {START_LOSS}
    if fault := _metrics_fault(reply, member, split, figures):
        return fault
    for name, sent in models.items():
        returned = record_in(reply, name, ArrayRecord)
        fault = array_fault(returned, sent, typed=True, may_keep_infinities=name == BUFFERS)
        if fault := fault or _mask_fault(returned, sent):
            return f"its reply {fault}"
    return None


def row_fault(claimed: object, member: ClientInfo, split: str) -> str | None:
    """The count weighs the client's reply, so it must not pass what the client first declared."""
    if isinstance(claimed, int) and 0 < claimed <= member.rows[split]:
        return None
    return f"it claims {claimed} {split} rows, and declared {member.rows[split]}"


def tally_fault(split: str, classes: int, reply: RecordDict, member: ClientInfo) -> str | None:
    tally = tally_in(reply)
    if not tally.adds_up(classes):
        return "its counts do not add up"
    return row_fault(int(tally.actual.sum()), member, split)


def array_fault(
    record: ArrayRecord,
    template: ArrayRecord,
    typed: bool = False,
    may_keep_infinities: bool = False,
) -> str | None:
    """How `record` fails to be a finite model of `template`'s shape."""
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
        if typed and values.dtype not in (sent, "float32" if sent == "float64" else sent):
            return f"has '{name}' as {values.dtype}, not {sent}"
        sound = np.isfinite(values)
        if may_keep_infinities:  # an attention mask, say
            sound |= values == view_of(template[name])
        if not sound.all():
            return f"has NaN or infinity in '{name}'"
    return None


def _metrics_fault(
    reply: RecordDict, member: ClientInfo, split: str, names: set[str]
) -> str | None:
    metrics = metrics_in(reply)
    if odd := metrics.keys() ^ {*names, ROW_COUNT}:
        return f"its figures {'include' if min(odd) in metrics else 'lack'} '{min(odd)}'"
    for name in sorted(names):
        value = float(metrics[name])  # type: ignore[arg-type]
        if not abs(value) <= LARGEST:
            return f"its {name} is {value}; try a lower training.learning-rate"
        if value < 0 or (name == "accuracy" and value > 1):
            return f"its {name} is {value}"
    return row_fault(metrics[ROW_COUNT], member, split)


def _mask_fault(record: ArrayRecord, template: ArrayRecord) -> str | None:
    if MASKS not in template:
        return None
    before = view_of(template[MASKS])
    moved = ((before == OPEN) | (before == CLOSED)) & (view_of(record[MASKS]) != before)
    return "moves a mask that was settled" if moved.any() else None
