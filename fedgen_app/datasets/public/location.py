"""Locate a public data set's files: under `FEDGEN_DATA`, or else in the cache."""

import inspect
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.config.data import PUBLIC
from fedgen_app.datasets.cache import cached_folder
from fedgen_app.datasets.fingerprint import fingerprint, stat_files
from fedgen_app.datasets.public import images, water
from fedgen_app.datasets.public.catalogue import CATALOGUE


class Derived(NamedTuple):
    """A derived data set is a cached folder, made from one file of a data set in the catalogue."""

    source: str
    file: str
    make: Callable[[Path, Path], None]


DERIVED = {
    "water": Derived("gecco2018_water", water.READINGS, water.cut_examples),
    "cifar10-cut": Derived("cifar10", images.TRAIN, images.cut_cifar10),
    "cifar100-vectors": Derived("cifar100", images.TRAIN, images.embed_cifar100),
    "fairface-vectors": Derived("fairface", images.TRAIN, images.embed_fairface),
}


def local_pattern(address: str) -> str:
    name, _, rest = address.removeprefix(PUBLIC).partition("/")
    return str(_folder(name) / rest)


def credit_for(address: str) -> str:
    name = address.removeprefix(PUBLIC).partition("/")[0]
    name = DERIVED[name].source if name in DERIVED else name
    return f"{name} is by {CATALOGUE[name].credit}. Licence: {CATALOGUE[name].licence}."


def _folder(name: str) -> Path:
    if derived := DERIVED.get(name):
        source = _folder(derived.source) / derived.file
        version = fingerprint(stat_files([str(source), inspect.getfile(derived.make)]))
        return cached_folder(f"{name}-{version[:12]}", partial(derived.make, source))
    if name not in CATALOGUE:
        raise FedGenError(f"There is no {PUBLIC}{name}. {suggest(name, [*CATALOGUE, *DERIVED])}")
    if not (root := os.environ.get("FEDGEN_DATA")):
        from fedgen_app.datasets.public.download import download  # it imports httpx

        return cached_folder(name, partial(download, name))
    if not (folder := Path(root).expanduser().absolute() / name).is_dir():
        raise FedGenError(
            f"FEDGEN_DATA is set, and there is no folder {folder}. Put the data there, or unset "
            "FEDGEN_DATA to download it."
        )
    return folder
