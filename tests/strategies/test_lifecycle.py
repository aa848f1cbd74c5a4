"""The experiment calls any strategy's hooks, also through wrappers, and names no strategy."""

import json

import numpy as np
import pytest

from fedgen_app.common.errors import FedGenError
from fedgen_app.models.state import CLOSED, OPEN
from fedgen_app.server.request import RunRequest
from fedgen_app.strategies import FedAvg
from fedgen_app.strategies.lifecycle import Lifecycle
from tests.support import execute


class Hooked(FedAvg, Lifecycle):
    stop_in = None

    def __init__(self):
        self.rounds = 0

    def initialize(self, federation, model):
        federation.write("hooked.json", {"features": federation.features.names})
        masks = np.full(len(federation.features.names), OPEN, dtype=np.float32)
        masks[0] = CLOSED
        return federation.initial_model(masks)

    def aggregate_train(self, server_round, replies):
        if server_round == self.stop_in:
            raise KeyboardInterrupt
        self.rounds += 1
        return super().aggregate_train(server_round, replies)

    def finalize(self, federation, model):
        return {"aggregated": self.rounds}

    def state_dict(self):
        return {"count": self.rounds}

    def load_state_dict(self, state):
        self.rounds = state["count"]


class WithAHelper(FedAvg):
    def initialize(self):
        raise AssertionError("it is no hook")


@pytest.mark.parametrize("key", ["strategy", "finetune.base"])
def test_hooks_set_the_start_add_to_the_summary_and_outlast_a_resume(run, monkeypatch, key):
    wrapped = {"strategy": "finetune", "aggregation.method": "median", "personal.rounds": 1}
    request = run.request(wrapped | {key: f"{__name__}:Hooked"})
    with monkeypatch.context() as patch:
        patch.setattr(Hooked, "stop_in", 3)
        with pytest.raises(KeyboardInterrupt):
            execute(request)
    summary = execute(RunRequest.resumed(request.folder.path)).summary
    features = json.loads((request.folder.path / "hooked.json").read_text())["features"]
    assert (summary["aggregated"], summary["suppressed"]) == (3, features[:1])


def test_a_method_that_only_shares_a_hooks_name_is_not_called(run):
    summary = run({"strategy": f"{__name__}:WithAHelper", "rounds": 1}).summary
    assert summary["rounds_completed"] == 1


@pytest.mark.parametrize("hook", ["initialize", "finalize"])
def test_a_failing_hook_is_named_without_a_traceback(run, monkeypatch, hook):
    monkeypatch.setattr(Hooked, hook, lambda *_: 1 / 0)
    with pytest.raises(FedGenError, match=f"Hooked failed in {hook}: ZeroDivisionError"):
        run({"strategy": f"{__name__}:Hooked", "rounds": 1})
