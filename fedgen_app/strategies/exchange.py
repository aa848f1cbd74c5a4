"""One exchange with the clients: send, wait until the deadline, and keep the sound replies."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from flwr.app import ArrayRecord, Message

from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.contents import BUFFERS, TRAIN
from fedgen_app.wording import some

NAMES_SHOWN = 3


@dataclass
class Answers:
    """Sound replies in client order, and why each other client has none."""

    replies: list[Message] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)


def exchange(grid: ClientGrid, timeout: float, *batches: Sequence[Message]) -> list[Answers]:
    """All the batches travel together. Each gets its own answers."""
    messages = [message for batch in batches for message in batch]
    replies = grid.send_and_receive(messages, timeout=timeout)
    grid.forget_unanswered()
    by_id = {reply.metadata.reply_to_message_id: reply for reply in replies}
    answers = [Answers() for _ in batches]
    for batch, answer in zip(batches, answers, strict=True):
        for message in sorted(batch, key=lambda each: each.metadata.dst_node_id):
            reply = by_id.get(message.metadata.message_id)
            fault = _fault(message, reply) if reply else f"no reply within {timeout:g} s"
            if fault:
                answer.left_out[grid.members[message.metadata.dst_node_id].name] = fault
            elif reply:
                answer.replies.append(reply)
    return answers


def list_reasons(left_out: dict[str, str]) -> str:
    """Clients grouped by what went wrong, short enough to read however many there are."""
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    lines = [f"{some(names, NAMES_SHOWN)}: {reason}" for reason, names in by_reason.items()]
    return some(lines, NAMES_SHOWN, "; ")


def _fault(message: Message, reply: Message) -> str | None:
    if reply.has_error():
        return reply.error.reason or "it failed and gave no reason"
    for record in reply.content.metric_records.values():
        for name, value in record.items():
            if isinstance(value, float) and not math.isfinite(value):
                return f"its {name} is {value}; try a lower training.learning-rate"
    if message.metadata.message_type != TRAIN:
        return None
    for name, sent in message.content.array_records.items():
        returned = reply.content.array_records.get(name, ArrayRecord())
        if fault := array_fault(returned, sent, may_keep_infinities=name == BUFFERS):
            return f"its reply {fault}"
    return None


def array_fault(
    record: ArrayRecord, template: ArrayRecord, may_keep_infinities: bool = False
) -> str | None:
    """How `record` fails to be a finite model of `template`'s shape."""
    if missing := template.keys() - record.keys():
        return f"lacks the array '{min(missing)}'"
    if unknown := record.keys() - template.keys():
        return f"has an unknown array '{min(unknown)}'"
    for name, array in record.items():
        values, shape = array.numpy(), tuple(template[name].shape)
        if values.shape != shape:
            return f"has '{name}' shaped {list(values.shape)}, not {list(shape)}"
        sound = np.isfinite(values)
        if may_keep_infinities:  # an attention mask, say
            sound |= values == template[name].numpy()
        if not sound.all():
            return f"has NaN or infinity in '{name}'"
    return None
