"""Where a public data set's files are: under `FEDGEN_DATA`, or else in the cache."""

import os
from functools import partial
from pathlib import Path

from fedgen_app.config.data import PUBLIC
from fedgen_app.datasets.cache import cached_folder
from fedgen_app.datasets.fingerprint import fingerprint, stamps_of
from fedgen_app.datasets.public import water
from fedgen_app.datasets.public.catalogue import CATALOGUE
from fedgen_app.errors import FedGenError, suggest

WATER, WATER_READINGS = "water", "gecco2018_water"  # the first is cut from the second


def local_pattern(address: str) -> str:
    name, _, rest = address.removeprefix(PUBLIC).partition("/")
    return str(_folder(name) / rest)


def credit_for(address: str) -> str:
    name = address.removeprefix(PUBLIC).partition("/")[0]
    name = WATER_READINGS if name == WATER else name
    return f"{name} is by {CATALOGUE[name].credit}. Licence: {CATALOGUE[name].licence}."


def _folder(name: str) -> Path:
    if name == WATER:
        readings = _folder(WATER_READINGS) / water.READINGS
        version = fingerprint(stamps_of([str(readings), water.__file__]))
        return cached_folder(f"{WATER}-{version[:12]}", partial(water.cut_examples, readings))
    if name not in CATALOGUE:
        raise FedGenError(f"There is no {PUBLIC}{name}. {suggest(name, [*CATALOGUE, WATER])}")
    if not (own := os.environ.get("FEDGEN_DATA")):
        from fedgen_app.datasets.public.download import download  # it brings httpx

        return cached_folder(name, partial(download, name))
    if not (folder := Path(own).expanduser().absolute() / name).is_dir():
        raise FedGenError(
            f"FEDGEN_DATA is set, and there is no folder {folder}. Put the data there, or unset "
            "FEDGEN_DATA to download it."
        )
    return folder
