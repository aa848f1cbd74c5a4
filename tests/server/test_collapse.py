"""A run survives or reports numbers that stop being finite, and the failure of every client."""

import signal
import sys

import numpy as np
import pytest
from flwr.app import Array

import fedgen_app
from fedgen_app.cli import main
from fedgen_app.common.errors import FedGenError
from fedgen_app.queries.records import ARRAYS, BUFFERS, ROUND
from tests.support import EXAMPLES, execute, tapped_grid
from tests.tables import patients

NORMALISED = {"strategy": "fedadam", "model": f"{EXAMPLES}:Normalised", "model.hidden": None}


def poisoning(clients, record, name, value):
    """Return a grid that sets one number in each of these clients' updates in round 2."""

    def tap(job, client, outcome):
        if job.message_type == "train" and job.content[ROUND][ROUND] == 2 and client in clients:
            values = outcome[record][name].numpy().copy()
            values[0] = value
            outcome[record][name] = Array(values)

    return tapped_grid(tap)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_buffer_that_is_not_finite_is_rejected_by_its_clients_name(clinics, value):
    finished = clinics(NORMALISED, poisoning("b", BUFFERS, "norm.running_var", value))
    reason = "its reply has NaN or infinity in 'norm.running_var'"
    assert [record["left_out"] for record in finished.metrics] == [{}, {"b": reason}, {}, {}]
    assert np.isfinite(finished.model.state.buffers["norm.running_var"]).all()


def test_when_no_update_is_finite_the_last_good_model_still_predicts(clinics):
    request, rows = clinics.request(NORMALISED), patients(seed=7)
    with pytest.raises(FedGenError, match=r"round 2\. a, b, c: its reply has NaN"):
        execute(request, poisoning("abc", ARRAYS, "head.bias", np.nan))
    with pytest.warns(UserWarning, match=r"model of round 1\."):
        answers = fedgen_app.load(request.folder.path).predict(rows)
    good = fedgen_app.load(clinics(NORMALISED | {"rounds": 1, "calibrate": False}).folder.path)
    assert answers.equals(good.predict(rows))


def test_the_command_exits_with_the_clients_error(tmp_path, monkeypatch):
    arguments = ["run", "--set", f"model={EXAMPLES}:FailsInTraining", "--set", "strategy=fedavg"]
    monkeypatch.setattr(sys, "argv", ["fedgen", *arguments, "--out", str(tmp_path / "out")])
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # pytest keeps its own handlers
    # An exit with a text has the code 1.
    with pytest.raises(SystemExit, match=r"^Error: No client .*subject-01.*the model gave up"):
        main()
