"""Convert a publisher's downloads into the files that the presets read."""

import csv
import gzip
import io
import re
import tarfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

Files = Mapping[str, bytes]

CHANNELS = [f"{kind}_{axis}" for kind in ("body_acc", "body_gyro", "total_acc") for axis in "xyz"]
STATIONS = 12
CIFAR_IMAGE = (3, 32, 32)  # a plane for each colour


def write_unchanged(files: Files, folder: Path) -> None:
    for name, content in files.items():
        (folder / name).write_bytes(content)


def write_gzipped(files: Files, folder: Path) -> None:
    for name, content in files.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(content, 1, mtime=0))


def write_event_logs(files: Files, folder: Path) -> None:
    for name, content in files.items():
        if not content.rstrip().endswith(b"</log>"):
            raise ValueError(f"{name} is not a whole XES log")
    write_gzipped(files, folder)


def write_sst2(files: Files, folder: Path) -> None:
    members = _unzip(files)
    for source, split in {"train": "train", "dev": "validation"}.items():
        rows = [line.split("\t") for line in members[f"{source}.tsv"].decode().split("\n") if line]
        texts, labels = [text for text, _ in rows[1:]], [int(label) for _, label in rows[1:]]
        _write({"idx": list(range(len(texts))), "sentence": texts, "label": labels}, folder, split)


def write_ag_news(files: Files, folder: Path) -> None:
    for split in ("train", "test"):
        rows = list(csv.reader(io.StringIO(files[f"{split}.csv"].decode())))
        texts = [f"{title} {description}" for _, title, description in rows]
        _write({"text": texts, "label": [int(label) - 1 for label, _, _ in rows]}, folder, split)


def write_har(files: Files, folder: Path) -> None:
    members = _unzip(files)

    def read(name: str, dtype: type) -> Any:
        return np.loadtxt(io.BytesIO(members[f"{name}.txt"]), dtype)

    for split in ("train", "test"):
        columns = {"subject": read(f"subject_{split}", int), "label": read(f"y_{split}", int)}
        columns |= {name: list(read(f"{name}_{split}", np.float32)) for name in CHANNELS}
        _write(columns, folder, split)


def write_air_stations(files: Files, folder: Path) -> None:
    members = _unzip(files)
    names = [name for name in members if re.fullmatch(r"PRSA_Data_[\w-]+\.csv", name)]
    if len(names) != STATIONS:
        raise ValueError(f"it holds {len(names)} stations, not {STATIONS}")
    write_gzipped({name: members[name] for name in names}, folder)


def write_cifar10(files: Files, folder: Path) -> None:
    members = _untar(files)
    train = b"".join(members[f"data_batch_{number}.bin"] for number in range(1, 6))
    for split, content in {"train": train, "test": members["test_batch.bin"]}.items():
        _write(_cifar_columns(content, ["label"]), folder, split)


def write_cifar100(files: Files, folder: Path) -> None:
    members, labels = _untar(files), ["coarse_label", "fine_label"]
    for split in ("train", "test"):
        _write(_cifar_columns(members[f"{split}.bin"], labels), folder, split)


def _cifar_columns(content: bytes, labels: Sequence[str]) -> dict[str, Any]:
    """Parse CIFAR's records, each of which is a byte for each label and then the image."""
    layout = [*((name, np.uint8) for name in labels), ("img", np.uint8, CIFAR_IMAGE)]
    records = np.frombuffer(content, np.dtype(layout))
    images = [{"bytes": _as_png(planes.transpose(1, 2, 0))} for planes in records["img"]]
    return {"img": images} | {name: records[name].astype(np.int64) for name in labels}


def _as_png(pixels: np.ndarray) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "png", compress_level=1)
    return content.getvalue()


def _untar(files: Files) -> dict[str, bytes]:
    """Return the members of one tar archive by base name, as `_unzip` does."""
    [content] = files.values()
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {
            PurePosixPath(each.name).name: stream.read()
            for each in archive
            if (stream := archive.extractfile(each))
        }


def _unzip(archives: Files) -> dict[str, bytes]:
    """Return the members by base name, at any depth. No path from an archive reaches the disk."""
    found: dict[str, bytes] = {}
    for content in archives.values():
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = [each for each in archive.namelist() if not each.startswith("__MACOSX")]
            found |= {PurePosixPath(each).name: archive.read(each) for each in names}
    inner = {name: content for name, content in found.items() if name.endswith(".zip")}
    return found | (_unzip(inner) if inner else {})


def _write(columns: Mapping[str, Any], folder: Path, split: str) -> None:
    pq.write_table(pa.table(columns), folder / f"{split}.parquet")
