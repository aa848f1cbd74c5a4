from functools import cache

import pytest

import fedgen_app
from tests.inference.sites import TASKS, labelled, people
from tests.support import NO_EXTRAS


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Return a function that trains a model of `people` once for each task and network."""

    @cache
    def train(task="binary", model="auto"):
        folder, rows = tmp_path_factory.mktemp("trained"), labelled(people(3000), task)
        rows.assign(site=rows.index % 3).to_parquet(folder / "rows.parquet")
        data = {"train": str(folder / "rows.parquet"), "client": "site", "label": "y"} | TASKS[task]
        settings = NO_EXTRAS | {"evaluation.importance": True, "rounds": 4, "deliver": "last"}
        settings |= {"model.name": model, "fedgen.drop": "shoe", "device": "cpu"}
        settings |= {"fedgen.trust": ["age", "dose", "ward"]}
        return fedgen_app.run({"data": data}, settings, out=folder / "run")

    return train
