"""Parse a file once per machine, for Ray's workers and a SuperNode's process per message."""

import json
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from fedgen_app.datasets.cache import cached_file
from fedgen_app.datasets.files.read import read_source
from fedgen_app.datasets.files.sheet import ReadRequest, Sheet

# Raise this whenever a reader gives another Sheet for the same file.
CACHE_VERSION = 4


class SheetCache:
    def __init__(self) -> None:
        self._entries: list[Path] = []

    def read(self, source: str, request: ReadRequest) -> Sheet:
        # A data set keeps its own cache, and a folder is only listed.
        if not Path(source).is_file():
            return read_source(source, request)
        status = Path(source).stat()
        stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        key = repr([CACHE_VERSION, source, *stamp, request])
        entry = cached_file(
            "parsed", key, lambda file: _write(read_source(source, request), file), days_kept=1
        )
        self._entries.append(entry)
        table = pa.ipc.open_file(pa.memory_map(str(entry))).read_all()
        metadata = json.loads(table.schema.metadata[b"sheet"])
        return Sheet(source, table.remove_column(0), table.column(0).to_numpy(), **metadata)

    def clear(self) -> None:
        """Delete the entries: they are copies of the user's rows, and must not outlast the run."""
        for entry in self._entries:
            with suppress(OSError):
                entry.unlink()


def _write(sheet: Sheet, file: Path) -> None:
    metadata = {key: getattr(sheet, key) for key in ("marks", "defaults_to_point", "notices")}
    table = sheet.table.add_column(0, "", pa.array(sheet.rows))
    table = table.replace_schema_metadata({"sheet": json.dumps(metadata)})
    with pa.ipc.new_file(str(file), table.schema) as writer:
        writer.write_table(table)
