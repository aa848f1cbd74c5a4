"""A new process works without a network. Starting one is slow, so the tests share it."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from fedgen_app.config.names import STRATEGY_NAMES
from tests.fleet import Clinics
from tests.support import PROJECT, Finished
from tests.tables import patients

CASES = {name: {"strategy": name} for name in STRATEGY_NAMES}
CASES["unguarded"] = {"fedgen.guard": False}
UNSEEN = patients(seed=3)  # the rows of the clinic `u`
PROGRAM = """
import json, pathlib, sys
import fedgen_app

def answers(folder):
    model = fedgen_app.load(folder)
    client = "a" if any(model.folder.glob("personal/*.safetensors")) else None
    return [model.predict(file, client).to_dict("list") for file in ("new.csv", "costly.csv")]

pathlib.Path("answers.json").write_text(json.dumps([answers(each) for each in sys.argv[1:]]))
fedgen_app.run("watch", {"rounds": 1}, out="preset")
fedgen_app.run({"data": {"train": "new.csv", "label": "outcome"}, "rounds": 1}, out="own")
"""


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """Return the folder in which the process worked, and the runs that it was given."""
    folder = tmp_path_factory.mktemp("fresh")
    clinics, brief = Clinics(folder), {"rounds": 1, "personal.rounds": 1, "fedgen.drop": ["cost"]}
    runs = {name: clinics(brief | case) for name, case in CASES.items()}
    shutil.rmtree(folder / "sites")
    UNSEEN.to_csv(folder / "new.csv", index=False)
    UNSEEN.assign(cost=UNSEEN.cost + 2000).to_csv(folder / "costly.csv", index=False)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(PROJECT / "tests/engines/guard"), str(PROJECT)]),
        "GUARD_LOG": str(folder / "addresses.log"),
        "FEDGEN_CACHE": str(folder / "cache"),  # empty, so that no earlier download can help
    }
    environment.pop("FEDGEN_DATA", None)
    command = [sys.executable, "-c", PROGRAM, *(run.folder.path for run in runs.values())]
    subprocess.run(command, cwd=folder, env=environment, check=True)
    return folder, runs


def test_every_strategys_model_predicts_with_its_masks_and_encoding(fresh):
    folder, runs = fresh
    answers = json.loads((folder / "answers.json").read_text())
    for (name, run), (new, costly) in zip(runs.items(), answers, strict=True):
        is_masked = name in ("fedgen", "unguarded", "lgfl", "finetune", "ditto")
        assert (new == costly) == is_masked, name
        if not run.personal:
            accuracy = (UNSEEN.outcome == new["prediction"]).mean()
            assert accuracy == pytest.approx(run.summary["test_accuracy"]), name


def test_the_default_preset_and_a_csv_need_no_network(fresh):
    folder, _ = fresh
    assert Finished(folder / "preset").model
    assert Finished(folder / "own").model
    # The guard notes each CSV file too, which shows that it was watching.
    lines = (folder / "addresses.log").read_text().splitlines()
    assert {line.split()[0] for line in lines} == {"opened"}
