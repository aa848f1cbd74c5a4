"""For strategies that work on a network's head: the linear layer that gives its logits."""

from collections.abc import Iterable

from flwr.app import ArrayRecord, Message

from fedgen_app.common.errors import FedGenError
from fedgen_app.models.state import Arrays
from fedgen_app.queries.records import to_record


def head_in(arrays: ArrayRecord) -> list[str]:
    """The last matrix's name, and its bias's if it has one. The nodes check that it is the head."""
    for name in reversed(list(arrays)):
        if name.rpartition(".")[2] == "weight" and len(arrays[name].shape) == 2:
            bias = name.removesuffix("weight") + "bias"
            return [name, bias] if bias in arrays else [name]
    raise FedGenError(
        "This strategy needs a model that ends in a trainable nn.Linear. Add one, or choose "
        "another strategy."
    )


def enclose(messages: Iterable[Message], name: str, arrays: Arrays) -> list[Message]:
    """Beside the model. Each client replies with its own arrays under the same names."""
    messages, record = list(messages), to_record(arrays)
    for message in messages:
        message.content[name] = record
    return messages
