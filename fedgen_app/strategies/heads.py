"""These helpers serve strategies that work on the linear layer that gives a network's logits."""

from collections.abc import Iterable

from flwr.app import ArrayRecord, Message

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.errors import FedGenError
from fedgen_app.queries.records import to_record


def head_names(arrays: ArrayRecord) -> list[str]:
    """Return the names of the last matrix and any bias. The nodes check that it is the head."""
    for name in reversed(list(arrays)):
        if name.rpartition(".")[2] == "weight" and len(arrays[name].shape) == 2:
            bias = name.removesuffix("weight") + "bias"
            return [name, bias] if bias in arrays else [name]
    raise FedGenError(
        "This strategy needs a model that ends in a trainable nn.Linear. Add one, or choose "
        "another strategy."
    )


def attach_arrays(messages: Iterable[Message], name: str, arrays: Arrays) -> list[Message]:
    """Send the arrays beside the model. Each client replies with its own under the same names."""
    messages, record = list(messages), to_record(arrays)
    for message in messages:
        message.content[name] = record
    return messages
