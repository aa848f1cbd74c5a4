"""From the paths and patterns in a config to sources, each with the name of its site."""

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePath

from fedgen_app.common.errors import FedGenError, nearest
from fedgen_app.config.data import HUB, PUBLIC
from fedgen_app.datasets.files.hive import BOOKKEEPING, is_in_parts, is_named_as_part, parts_in

COMPRESSED = (".gz", ".bz2", ".xz")
TABLES = (".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson", ".json", ".xlsx", ".xlsm", ".xes")
PLAIN_TEXT = (".txt", ".data", ".dat", ".tab")
IMAGES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".jfif",
    ".ppm",
    ".pgm",
)
SAVED_DATASET_MARKERS = ("state.json", "dataset_dict.json")


def suffix_of(path: str | Path) -> str:
    return PurePath(_without(PurePath(path).name, COMPRESSED)).suffix.lower()


def is_dataset(source: str) -> bool:
    """Whether Hugging Face `datasets` reads it."""
    folder = Path(source.partition("?")[0])
    return source.startswith(HUB) or any(
        (folder / each).is_file() for each in SAVED_DATASET_MARKERS
    )


def is_one_table(path: Path) -> bool:
    """Tell whether `path` is a folder that holds the parts of one Parquet table, and no other."""
    if not (path.is_dir() and is_in_parts(path)):
        return False
    others = set(_tables_in(path)) - set(parts_in(path))
    return all(file.name.startswith("_") for file in others)


def images_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(filter(_is_visible, folders))
        images = [name for name in files if _is_visible(name) and suffix_of(name) in IMAGES]
        yield from (Path(parent, name) for name in sorted(images))


def find_sources(patterns: Sequence[str], split: str) -> list[str]:
    """`split` is the part to take of a data set that has several, unless its address says."""
    found = _whole_tables([source for pattern in patterns for source in _expand(pattern)])
    return list(dict.fromkeys(_with_split(source, split) for source in found))


def passed_over(patterns: Sequence[str], sources: Collection[str]) -> list[str]:
    """The files that could be tables in the folders that were named, but are no sources."""
    folders = [Path(each) for each in patterns if Path(each).is_dir() and each not in sources]
    files = [
        file for folder in folders for file in sorted(folder.iterdir()) if _is_visible(file.name)
    ]
    return [file.name for file in files if suffix_of(file) in (*PLAIN_TEXT, ".xls", ".ods")]


def site_names(source: str) -> list[str]:
    """What `name_sites` may have called this source, the most telling first."""
    [stem], parent = name_sites([source]), Path(source).absolute().parent.name
    return [f"{parent}-{stem}", stem, parent]


def name_sites(sources: Sequence[str]) -> list[str]:
    """Each file's name without its extension, or where those repeat, what differs in the paths."""
    paths = [PurePath(each.partition("?")[0] if is_dataset(each) else each) for each in sources]
    stems = [_without(_without(path.name, COMPRESSED), TABLES + PLAIN_TEXT) for path in paths]
    parents = [path.parent.name for path in paths]
    attempts = [
        stems,
        parents if len(set(stems)) == 1 else stems,
        [f"{parent}-{stem}" for parent, stem in zip(parents, stems, strict=True)],
        [path.name for path in paths],
    ]
    return next((names for names in attempts if len(set(names)) == len(names)), list(sources))


def _expand(pattern: str) -> list[str]:
    if pattern.startswith(PUBLIC):
        from fedgen_app.datasets.public.location import local_pattern

        pattern = local_pattern(pattern)
    if is_dataset(pattern):
        return [pattern]
    path = Path(pattern)
    # Only the part that does not exist is a pattern: a real folder's name may hold brackets.
    root = next(each for each in [path, *path.parents] if os.path.lexists(each))
    rest = str(path.relative_to(root))
    matches = [path]
    if root != path:
        found = glob.glob(rest, root_dir=root, recursive=True)  # noqa: PTH207  (skips hidden files)
        matches = [root / each for each in sorted(found) if _is_data(PurePath(each))]
    if not matches:
        nearby = os.listdir(root) if root.is_dir() else []  # noqa: PTH208
        match = nearest(PurePath(rest).parts[0], nearby)
        raise FedGenError(
            f"No file matches {pattern}. "
            + (f"Did you mean '{match}'?" if match else "In a config, paths start from its folder.")
        )
    return [os.path.normpath(source) for match in matches for source in _inside(match)]


def _inside(path: Path) -> list[Path]:
    """A folder stands for the tables in it, or else is one: in parts, a data set or images."""
    if not path.is_dir() or is_dataset(str(path)) or is_one_table(path):
        return [path]
    return _tables_in(path) or [path]


def _tables_in(folder: Path) -> list[Path]:
    files = [each for each in sorted(folder.iterdir()) if each.is_file() and _is_visible(each.name)]
    return [file for file in files if suffix_of(file) in TABLES]


def _whole_tables(sources: list[str]) -> list[str]:
    """Put a folder in place of its parts where all are among `sources`, since a part is no site."""
    paths = set(map(Path, sources))
    folders = {path.parent if is_named_as_part(path) and path.is_file() else path for path in paths}
    whole: dict[Path, str] = {}
    for folder in sorted(filter(is_one_table, folders), reverse=True):  # the outermost comes last
        parts = parts_in(folder)
        if folder in paths or paths.issuperset(parts):
            inside = {each for part in parts for each in (part, *part.parents) if each in paths}
            whole |= {each: str(folder) for each in inside if each.is_relative_to(folder)}
    return [whole.get(Path(source), source) for source in sources]


def _with_split(source: str, split: str) -> str:
    folder = Path(source.partition("?")[0])
    has_splits = source.startswith(HUB) or (folder / "dataset_dict.json").is_file()
    if not has_splits or "split=" in source:
        return source
    return f"{source}{'&' if '?' in source else '?'}split={split}"


def _is_data(match: PurePath) -> bool:
    return _is_visible(match.name) and not any(map(BOOKKEEPING.fullmatch, match.parts))


def _is_visible(name: str) -> bool:
    """Excel's lock files start with `~$`."""
    return not name.startswith((".", "~$", "__MACOSX")) and name not in ("Thumbs.db", "desktop.ini")


def _without(name: str, suffixes: tuple[str, ...]) -> str:
    return PurePath(name).stem if PurePath(name).suffix.lower() in suffixes else name
