"""These helpers write small files to test with, and show how they are read."""

import re
from itertools import chain, product

import numpy as np
import pandas as pd
import pytest
import yaml

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.data import ReadSettings
from fedgen_app.config.sources import load_settings
from fedgen_app.config.yaml_text import parse_yaml
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.files.read import read_source
from fedgen_app.datasets.files.sheet import ReadRequest
from fedgen_app.datasets.inspection import inspect_sites
from fedgen_app.datasets.sites import Sites

ANY_SIZE = {"privacy.policy": {"min-rows": 1, "min-cell": 1}}


def patients(rows=120, seed=0):
    """Return patients whose `outcome` follows from `dose` and `ward` together."""
    generator = np.random.default_rng(seed)
    dose, ward = generator.normal(50, 10, rows).round(2), generator.choice(["a", "b", "ç"], rows)
    days = pd.to_timedelta(generator.integers(0, 900, rows), "D")
    cost = np.where(np.arange(rows) % 9, generator.normal(3000, 900, rows).round(1), np.nan)
    return pd.DataFrame(
        {
            "patient_id": np.arange(rows) + 1000 * seed,
            "dose": dose,
            "cost": cost,
            "ward": ward,
            "smoker": generator.choice(["yes", "no"], rows),
            "seen": (pd.Timestamp("2022-01-01") + days).strftime("%Y-%m-%d"),
            "outcome": np.where(dose + 12 * (ward == "a") > 54, "ill", "well"),
        }
    )


def write_sites(folder, **frames):
    """Write a CSV file per frame, and return the `data` section that reads them."""
    folder.mkdir(exist_ok=True)
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return {"train": str(folder / "*.csv"), "label": "outcome"}


def three_sites(folder):
    return write_sites(folder, **{name: patients(seed=seed) for seed, name in enumerate("abc")})


def questions_about(data, **others):
    """Return the text of the error that lists the data's questions."""
    with pytest.raises(FedGenError) as caught:
        Read(data, **others)
    return str(caught.value)


def answered(data, questions):
    """Return the `data` section with each question's first answer pasted into it."""
    lines = re.findall(r"^\d+\. .*(?:\n   \S.*)+\n +(.*)(?:\n   and:\n +(.*))?", questions, re.M)
    pasted = "\n".join([yaml.safe_dump({"data": data}), *chain(*lines)])
    settings = load_settings(parse_yaml(pasted, "config.yaml"))
    return settings.data.model_dump(mode="json", exclude_defaults=True)


def column_of(file, name="x", **reading):
    reading = ReadSettings.model_validate(reading)
    return Column(read_source(str(file), ReadRequest(reading, expected=[name])), name, reading)


class Read:
    """This reads some data as a run would, short of training."""

    def __init__(self, data, **others):
        settings = load_settings({"data": data, **others}, ANY_SIZE if "min-count" in data else {})
        self.sites = Sites(settings.data, settings.seed)
        found = inspect_sites(self.sites, settings)
        self.schema, raw = found.schema, settings.model.raw_windows
        self.statistics = {
            name: self.sites.statistics(name, self.schema.plan, raw) for name in self.sites.names
        }
        self.types = {column.name: column.type for column in self.schema.plan.columns}
        of_rows = [notice for name in self.sites.names for notice in self.sites.notices(name)]
        self.notices = "\n".join([*of_rows, *found.notices])

    def table(self, client=None, split="train"):
        return self.sites.table(client or self.sites.names[0], split, self.schema.plan)

    def encoded(self):
        """Return every input and label of every client, as one array."""
        rows = []
        for name, split in product(self.sites.names, ("train", "test")):
            if len(table := self.table(name, split)):
                inputs = self.schema.prepare(table.columns)[:]
                targets = self.schema.task.encode_targets(table.labels)
                rows.append(np.column_stack([inputs, targets]))
        return np.concatenate(rows)
