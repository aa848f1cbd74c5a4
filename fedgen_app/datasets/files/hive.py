"""Find the parts of one Parquet table in a folder, as Spark, Hive, Arrow and DuckDB write them."""

import os
import re
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

PARQUET = (".parquet", ".pq")
NULL = "__HIVE_DEFAULT_PARTITION__"
METADATA_NAME = re.compile(
    r"_(SUCCESS|(common_|spark_)?metadata|temporary|delta_log|(started|committed)_\w+)"
)
_PARTITION = re.compile(r"[^.=][^=]*=.*")
_PART = re.compile(r"(part|data)[-_.]\d|[0-9a-f]{8}|\d+[_.]")


def partition_folders(path: Path) -> list[Path]:
    """List the `key=value` folders directly around `path`, from the innermost outwards."""
    parents = Path(os.path.abspath(path)).parents  # noqa: PTH100  (a link keeps its own name)
    return list(takewhile(_is_partition, parents))


def partition_values(file: Path) -> dict[str, str | None]:
    """Return the columns that the folders around a file give to each of its rows."""
    pairs = (folder.name.split("=", 1) for folder in reversed(partition_folders(file)))
    return {unquote(key): None if value == NULL else unquote(value) for key, value in pairs}


def parts_in(folder: Path) -> list[Path]:
    """List the Parquet files in a folder and in its partitions, at any depth."""
    parts = []
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            parts += parts_in(path) if _is_partition(path) else []
        elif _is_parquet(path):
            parts.append(path)
    return parts


def is_in_parts(folder: Path) -> bool:
    """Tell whether the Parquet files under a folder are one table, and not one each."""
    parts = parts_in(folder)
    direct = [part for part in parts if part.parent == folder]
    if not parts or not all(map(is_named_as_part, direct)):
        return False
    has_table_name = _is_partition(folder) or folder.suffix.lower() in PARQUET
    return direct != parts or has_table_name or (folder / "_SUCCESS").exists()


def is_named_as_part(file: Path) -> bool:
    """Tell whether a writer named a file, and not a person, who would say north.parquet."""
    return bool(_PART.match(file.name)) and file.suffix.lower() in ("", *PARQUET)


def _is_partition(folder: Path) -> bool:
    return bool(_PARTITION.fullmatch(folder.name))


def _is_parquet(file: Path) -> bool:
    if file.name.startswith((".", "_")) or not file.is_file():
        return False
    if file.suffix or not is_named_as_part(file):
        return file.suffix.lower() in PARQUET
    with file.open("rb") as stream:  # Hive and Athena write no extension
        return stream.read(4) == b"PAR1"
