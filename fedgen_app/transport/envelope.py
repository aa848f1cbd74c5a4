"""Many messages' contents in one: a JSON manifest and a single array of bytes.

Flower charges by the message and by the array, far more than by the byte.
"""

import json
from collections.abc import Sequence
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict


def pack(header: Any, contents: Sequence[RecordDict]) -> RecordDict:
    """`header` is any JSON value. Bytes that several contents share are stored once."""
    chunks: list[bytes] = []
    places: dict[int, int] = {}

    def place(data: bytes) -> int:
        if id(data) not in places:
            places[id(data)] = len(chunks)
            chunks.append(data)
        return places[id(data)]

    def describe(value: Any) -> Any:
        if isinstance(value, Array):
            return {"chunk": place(value.data), "array": [value.dtype, value.shape, value.stype]}
        if isinstance(value, bytes):
            return {"chunk": place(value)}
        return [describe(item) for item in value] if isinstance(value, list) else value

    described = [
        {
            name: [_kind(record), {key: describe(value) for key, value in record.items()}]
            for name, record in content.items()
        }
        for content in contents
    ]
    manifest = json.dumps([header, described, [len(chunk) for chunk in chunks]])
    payload = b"".join(chunks)
    return RecordDict(
        {
            "manifest": ConfigRecord({"json": manifest}),
            "payload": ArrayRecord({"bytes": Array("uint8", (len(payload),), "raw", payload)}),
        }
    )


def unpack(envelope: RecordDict) -> tuple[Any, list[RecordDict]]:
    header, described, lengths = json.loads(str(envelope.config_records["manifest"]["json"]))
    payload = envelope.array_records["payload"]["bytes"].data
    chunks, offset = [], 0
    for length in lengths:
        chunks.append(payload[offset : offset + length])
        offset += length

    def restore(value: Any) -> Any:
        if not isinstance(value, dict):
            return [restore(item) for item in value] if isinstance(value, list) else value
        if "array" not in value:
            return chunks[value["chunk"]]
        dtype, shape, stype = value["array"]
        return Array(dtype, tuple(shape), stype, chunks[value["chunk"]])

    contents = [
        RecordDict(
            {
                name: _RECORDS[kind]({key: restore(value) for key, value in values.items()})
                for name, (kind, values) in content.items()
            }
        )
        for content in described
    ]
    return header, contents


_RECORDS: dict[str, Any] = {"array": ArrayRecord, "config": ConfigRecord, "metric": MetricRecord}


def _kind(record: object) -> str:
    return next(kind for kind, record_type in _RECORDS.items() if isinstance(record, record_type))
