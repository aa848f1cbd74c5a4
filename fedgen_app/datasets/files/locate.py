"""Expand a config's paths and patterns into sources, and name each source's site."""

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePath

from fedgen_app.common.errors import FedGenError, closest
from fedgen_app.config.data import HUB, PUBLIC
from fedgen_app.datasets.files.hive import METADATA_NAME, is_in_parts, is_named_as_part, parts_in

COMPRESSED = (".gz", ".bz2", ".xz")
TABLES = (".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson", ".json", ".xlsx", ".xlsm", ".xes")
PLAIN_TEXT = (".txt", ".data", ".dat", ".tab")
NETPBM = (".ppm", ".pgm")
IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".jfif", *NETPBM)
DATASET_FILES = ("state.json", "dataset_dict.json")  # that `save_to_disk` writes


def suffix_of(path: str | Path) -> str:
    return PurePath(_strip(PurePath(path).name, COMPRESSED)).suffix.lower()


def is_dataset(source: str) -> bool:
    """Tell whether a source is one that Hugging Face `datasets` reads."""
    folder = Path(source.partition("?")[0])
    return source.startswith(HUB) or any((folder / each).is_file() for each in DATASET_FILES)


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
    """Expand patterns. `split` is the split of a data set to take, unless its address names one."""
    found = _merge_parts([source for pattern in patterns for source in _expand(pattern)])
    return list(dict.fromkeys(_with_split(source, split) for source in found))


def skipped_files(patterns: Sequence[str], sources: Collection[str]) -> list[str]:
    """List the files in the named folders that could be tables, but are not sources."""
    folders = [Path(each) for each in patterns if Path(each).is_dir() and each not in sources]
    names = filter(_is_visible, (file.name for each in folders for file in sorted(each.iterdir())))
    return [name for name in names if suffix_of(name) in (*PLAIN_TEXT, ".xls", ".ods")]


def site_aliases(source: str) -> list[str]:
    """List the names that `name_sites` may have given this source, the most specific first."""
    [stem], parent = name_sites([source]), Path(source).absolute().parent.name
    return [f"{parent}-{stem}", stem, parent]


def name_sites(sources: Sequence[str]) -> list[str]:
    """Name each site after its file's stem or, if stems repeat, after what differs in the paths."""
    paths = [PurePath(each.partition("?")[0] if is_dataset(each) else each) for each in sources]
    stems = [_strip(_strip(path.name, COMPRESSED), TABLES + PLAIN_TEXT) for path in paths]
    parents = [path.parent.name for path in paths]
    candidates = [
        stems,
        parents if len(set(stems)) == 1 else stems,
        [f"{parent}-{stem}" for parent, stem in zip(parents, stems, strict=True)],
        [path.name for path in paths],
    ]
    return next((names for names in candidates if len(set(names)) == len(names)), list(sources))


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
        match = closest(PurePath(rest).parts[0], nearby)
        hint = f"Did you mean '{match}'?" if match else "In a config, paths start from its folder."
        raise FedGenError(f"No file matches {pattern}. {hint}")
    return [os.path.normpath(source) for match in matches for source in _sources_in(match)]


def _sources_in(path: Path) -> list[Path]:
    """Return a folder's tables, or the folder if it is one: in parts, a data set or images."""
    if not path.is_dir() or is_dataset(str(path)) or is_one_table(path):
        return [path]
    return _tables_in(path) or [path]


def _tables_in(folder: Path) -> list[Path]:
    files = [each for each in sorted(folder.iterdir()) if each.is_file() and _is_visible(each.name)]
    return [file for file in files if suffix_of(file) in TABLES]


def _merge_parts(sources: list[str]) -> list[str]:
    """Replace a table's parts with their folder if all are in `sources`: a part is not a site."""
    paths = set(map(Path, sources))
    folders = {path.parent if is_named_as_part(path) and path.is_file() else path for path in paths}
    table_of: dict[Path, str] = {}
    for folder in sorted(filter(is_one_table, folders), reverse=True):  # the outermost comes last
        parts = parts_in(folder)
        if folder in paths or paths.issuperset(parts):
            inside = {each for part in parts for each in (part, *part.parents) if each in paths}
            table_of |= {each: str(folder) for each in inside if each.is_relative_to(folder)}
    return [table_of.get(Path(source), source) for source in sources]


def _with_split(source: str, split: str) -> str:
    folder = Path(source.partition("?")[0])
    has_splits = source.startswith(HUB) or (folder / "dataset_dict.json").is_file()
    if not has_splits or "split=" in source:
        return source
    return f"{source}{'&' if '?' in source else '?'}split={split}"


def _is_data(match: PurePath) -> bool:
    return _is_visible(match.name) and not any(map(METADATA_NAME.fullmatch, match.parts))


def _is_visible(name: str) -> bool:
    """Tell whether a file is the user's own. Excel's lock files start with `~$`."""
    return not name.startswith((".", "~$", "__MACOSX")) and name not in ("Thumbs.db", "desktop.ini")


def _strip(name: str, suffixes: tuple[str, ...]) -> str:
    return PurePath(name).stem if PurePath(name).suffix.lower() in suffixes else name
