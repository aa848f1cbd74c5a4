"""Choose the reader for a source."""

import gc
import os
from pathlib import Path

import pyarrow as pa

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import pluralize
from fedgen_app.datasets.files import columnar
from fedgen_app.datasets.files.delimited import read_delimited
from fedgen_app.datasets.files.extra_rows import without_extra_rows
from fedgen_app.datasets.files.hive import PARQUET, parts_in
from fedgen_app.datasets.files.locate import IMAGES, images_in, is_dataset, is_one_table, suffix_of
from fedgen_app.datasets.files.records import read_json
from fedgen_app.datasets.files.sheet import ReadRequest, Sheet
from fedgen_app.datasets.files.xes import read_xes

FORMATS = "CSV, TSV, Parquet, JSON Lines, xlsx or XES"
REFUSED = (".xls", ".ods", ".numbers", ".zip", ".pkl", ".pickle", ".npy", ".sav", ".dta", ".pdf")


def read_source(source: str, request: ReadRequest) -> Sheet:
    was_enabled = gc.isenabled()
    gc.disable()  # rows are millions of lists in no cycle, and searching them doubles the time
    try:
        return without_extra_rows(_read(source, request), request)
    except FedGenError:
        raise
    except MemoryError:
        raise FedGenError(f"{source} does not fit in memory. Split it, or shorten it.") from None
    except Exception as error:  # each library has its own, and a damaged file may raise any
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        fix = "Check the name and the network" if is_dataset(source) else "Check that it is intact"
        raise FedGenError(f"Cannot read {source}: {reason.rstrip('.')}. {fix}.") from error
    finally:
        if was_enabled:
            gc.enable()


def _read(source: str, request: ReadRequest) -> Sheet:
    file, suffix = Path(source), suffix_of(source)
    if is_dataset(source):
        return columnar.read_dataset(source, request)
    if is_one_table(file):
        return columnar.read_parts(file, parts_in(file), request)
    if file.is_dir() or suffix in IMAGES:
        return _read_images(file, request)
    if not file.is_file() and file.exists():
        raise FedGenError(f"{source} is not an ordinary file. Save its contents to one.")
    with file.open("rb") as stream:
        magic = stream.read(4)
    if suffix in REFUSED or magic == b"\xd0\xcf\x11\xe0":  # old Excel, or a protected workbook
        raise FedGenError(f"{source} is in a format that fedgen does not read. Save as {FORMATS}.")
    if magic == b"PAR1" or suffix in PARQUET:
        return columnar.read_parquet(file, request)
    if magic == b"PK\x03\x04":
        from fedgen_app.datasets.files.workbook import read_workbook

        return read_workbook(file, request)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return read_json(file, request)
    return read_xes(file, request) if suffix == ".xes" else read_delimited(file, request)


def _read_images(path: Path, request: ReadRequest) -> Sheet:
    """Read images as a table, in which the folder that holds an image names its class."""
    files = list(images_in(path)) if path.is_dir() else [path]
    if not files:
        raise FedGenError(f"{path} holds no images and no tables ({FORMATS}). Name other files.")
    columns = {"image": [os.path.abspath(file) for file in files]}  # noqa: PTH100
    classes = [None if path in (file, file.parent) else file.parent.name for file in files]
    labels = {request.label or "label": classes} if any(classes) else {}
    sheet = columnar.read_table(str(path), pa.table(columns | labels), request)
    if (others := sum(file.is_file() for file in path.rglob("[!.]*")) - len(files)) > 0:
        sheet.notices.append(f"skipped {pluralize(others, 'file')} without an image's extension.")
    return sheet
