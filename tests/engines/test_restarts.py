"""A real node starts a new process for each message, so nothing may live only in its memory."""

import pytest

from tests.strategies.personal.federation import Edge, Study
from tests.support import EXAMPLES

NORMALISED = {"model": f"{EXAMPLES}:Normalised", "model.hidden": None}
BRIEF = NORMALISED | {"rounds": 2, "training.steps": 4, "personal.rounds": 2, "personal.epochs": 1}


def test_learnt_masks_and_batchnorms_variances_outlast_a_restart(tmp_path):
    study = Study(tmp_path)
    # At this alpha masks only rise, by as much each round, so one that was reset would stand still.
    settings = BRIEF | {"strategy": "fedgen", "fedgen.guard": False, "fedgen.alpha": 0}
    restarted = study(settings, Edge(tmp_path).grid)
    assert restarted.sha256 == study(settings).sha256
    first, second = (record["gates"] for record in restarted.metrics)
    assert all(second[name] > first[name] for name in first)


@pytest.mark.parametrize("strategy", ["finetune", "ditto", "local"])
def test_personal_models_outlast_a_restart(tmp_path, strategy):
    study, edge = Study(tmp_path), Edge(tmp_path)
    settings = BRIEF | {"strategy": strategy}
    study(settings, edge.grid)
    undisturbed = {name: model.sha256 for name, model in study(settings).personal.items()}
    assert {name: edge.model(name).sha256 for name in "abcd"} == undisturbed
    assert len({*undisturbed.values()}) > 1
