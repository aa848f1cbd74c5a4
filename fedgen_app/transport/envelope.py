"""An envelope packs many messages' contents into a JSON manifest and a single string of bytes.

Flower's cost grows with the number of messages and arrays, far more than with their bytes.
"""

import json
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict

KINDS: dict[str, Any] = {"array": ArrayRecord, "config": ConfigRecord, "metric": MetricRecord}
MAX_INLINE = 4 * 2**20  # an array takes three more requests on each hop, but Flower cuts it up


def pack(header: Any, contents: Sequence[RecordDict]) -> RecordDict:
    """Pack the contents with `header`, any JSON value. Shared bytes are stored once."""
    chunks: list[bytes] = []
    indices: dict[int, int] = {}

    def store(data: bytes) -> int:
        if id(data) not in indices:
            indices[id(data)] = len(chunks)
            chunks.append(data)
        return indices[id(data)]

    def describe(value: Any) -> Any:
        if isinstance(value, Array):
            return {"chunk": store(value.data), "array": [value.dtype, value.shape, value.stype]}
        if isinstance(value, bytes):
            return {"chunk": store(value)}
        return [describe(item) for item in value] if isinstance(value, list) else value

    described = [
        {
            name: [_kind(record), {key: describe(value) for key, value in record.items()}]
            for name, record in content.items()
        }
        for content in contents
    ]
    manifest = json.dumps([header, described, [len(chunk) for chunk in chunks]])
    if len(data := b"".join(chunks)) <= MAX_INLINE:
        return RecordDict({"manifest": ConfigRecord({"json": manifest, "bytes": data})})
    payload = ArrayRecord({"bytes": Array("uint8", (len(data),), "raw", data)})
    return RecordDict({"manifest": ConfigRecord({"json": manifest}), "payload": payload})


def payload_of(envelope: RecordDict) -> bytes:
    """Return the envelope's bytes, whether they travel in its manifest or as an array."""
    inline: Any = envelope.config_records["manifest"].get("bytes")
    return envelope.array_records["payload"]["bytes"].data if inline is None else inline


def unpack(envelope: RecordDict) -> tuple[Any, list[RecordDict]]:
    header, described, lengths = json.loads(str(envelope.config_records["manifest"]["json"]))
    payload = payload_of(envelope)
    chunks = [payload[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]

    def restore(value: Any) -> Any:
        if not isinstance(value, dict):
            return [restore(item) for item in value] if isinstance(value, list) else value
        if "array" not in value:
            return chunks[value["chunk"]]
        dtype, shape, stype = value["array"]
        return Array(dtype, tuple(shape), stype, chunks[value["chunk"]])

    def record(kind: str, values: dict[str, Any]) -> Any:
        return KINDS[kind]({key: restore(value) for key, value in values.items()})

    contents = [{name: record(*each) for name, each in content.items()} for content in described]
    return header, list(map(RecordDict, contents))


def _kind(record: object) -> str:
    return next(kind for kind, record_type in KINDS.items() if isinstance(record, record_type))
