import json
import threading

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord

from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.strategy_state import StrategyState
from fedgen_app.strategies.fedavg import FedAvg
from fedgen_app.strategies.lifecycle import hooks_of
from fedgen_app.strategies.registry import build_strategy


def test_attributes_come_back_as_they_were():
    values = {
        "plain": [None, True, 3, 0.1, "text", ["array", "0"]],
        "keyed": {7: (1, {2}), "a": {}},
        "array": np.arange(3, dtype=np.int16),
        "scalar": np.float32(0.1),
        "tensor": torch.ones(2),
        "record": ArrayRecord([np.ones(2)]),
    }
    strategy, fresh = FedAvg(), FedAvg()
    strategy.inner, fresh.inner = FedAvg(), FedAvg()
    vars(strategy.inner).update(values)
    strategy.lock, strategy.network, strategy.function = threading.Lock(), torch.nn.ReLU(), len

    state = StrategyState.of(hooks_of(strategy).state_dict())
    stored = StrategyState(json.loads(json.dumps(state.attributes)), state.arrays, [])
    hooks_of(fresh).load_state_dict(stored.decode())

    assert repr(vars(fresh.inner)) == repr(values)
    assert state.unsaved == ["lock", "network"]


def test_a_checkpoint_before_personalisation_resumes_keeps_its_progress(run):
    finished = run({"strategy": "lgfl", "rounds": 1, "personal.rounds": 1})
    stored = Checkpoint.read(finished.folder.checkpoint)
    strategy = build_strategy(stored.settings)
    strategy.load_state_dict(state := stored.strategy.decode())
    assert strategy.state_dict()["personal"] == state["personal"]
    assert json.loads(state["personal"]).keys() >= {"offers", "panels"}  # the stored spellings


@pytest.mark.parametrize("strategy", ["fedgen", "fedgma"])
def test_a_checkpoint_keeps_nothing_that_the_next_round_works_out(run, strategy):
    state = Checkpoint.read(run({"strategy": strategy, "rounds": 1}).folder.checkpoint).strategy
    assert not state.arrays
    assert state.attributes.keys() <= {"agreement", "rate", "sent", "tokens"}
