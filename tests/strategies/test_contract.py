"""Every strategy must pass these tests, which take their names from STRATEGY_NAMES."""

import numpy as np
import pytest

from fedgen_app.builders.network import initial_state
from fedgen_app.client_app import app
from fedgen_app.config.names import STRATEGY_NAMES
from fedgen_app.queries.personal import ADAPT
from fedgen_app.queries.records import ROUND
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.server.request import RunRequest
from fedgen_app.transport.local_grid import LocalGrid
from tests.fleet import DEFAULT_MODEL
from tests.strategies.personal.federation import asks
from tests.support import EXAMPLES, SMALL, Runner, assert_same_model, execute, tapped_grid

IMPORTED = [f"{EXAMPLES}:FromScratch", "flwr.serverapp.strategy:FedAvg"]
BRIEF = {"data.window.length": 20}  # which is quicker to summarise


@pytest.fixture(params=[*STRATEGY_NAMES, "unguarded", *IMPORTED])
def chosen(request):
    if request.param == "unguarded":
        return {"fedgen.guard": False}
    # Its similarities are state, which must outlast an interruption.
    lgfl = {"election": "least-similar", "reviewers": 1, "min-rows": 1}
    return {"strategy": request.param, "personal.rounds": 2, "lgfl": lgfl}


@pytest.fixture
def federated(chosen):
    if chosen.get("strategy") == "local":
        pytest.skip("it has no global model")
    return chosen


@pytest.fixture
def run(tmp_path):
    return Runner(tmp_path, SMALL | BRIEF)


def awkward_model(chosen):
    needs_head = chosen.get("strategy") in ("fediir", "fedsr")
    return f"{EXAMPLES}:{'EndsInItsHead' if needs_head else 'Normalised'}"


class Backwards(LocalGrid):
    def get_node_ids(self):
        return super().get_node_ids()[::-1]

    def pull_messages(self, message_ids):
        return super().pull_messages(list(message_ids)[-1:])


def test_it_learns(tmp_path, chosen):
    run = Runner(tmp_path)
    finished = run(chosen | {"data.inject": [], "rounds": 6, "training.steps": 15})
    # Chance is 1 in 7.
    assert finished.summary["test_accuracy"] > (0.5 if finished.model else 0.35)
    for model in finished.models.values():
        assert all(values.dtype == np.float32 for values in model.state.learned.values())


def test_a_seed_fixes_the_result_whatever_the_order_of_replies(run, chosen):
    first = run(chosen, LocalGrid(app, nodes=3))
    assert run(chosen, Backwards(app, nodes=3)).hashes == first.hashes
    assert run(chosen | {"seed": 1}).hashes != first.hashes


def test_hosting_changes_nothing(run, chosen):
    on_one_node = run(chosen)
    for nodes in (2, 4, 7):  # there are four clients
        assert_same_model(run(chosen, LocalGrid(app, nodes)), on_one_node)


def test_one_client_a_round_is_enough(run, federated):
    finished = run(federated | {"federation.participation": 0.01})
    assert [len(record["trained"]) for record in finished.metrics] == [1, 1, 1]


def test_buffers_follow_the_policy(run, federated):
    finished = run(federated | {"model": awkward_model(federated)})
    model, buffers = finished.model, finished.model.state.buffers
    initial = initial_state(model.settings, model.schema, seed=0).buffers
    steps = np.array(18 * (3 if federated.get("strategy") == "erm" else 1))
    np.testing.assert_array_equal(buffers["norm.num_batches_tracked"], steps, strict=True)
    assert (buffers["norm.running_var"] > 0).all()
    assert (buffers["norm.running_mean"] != 0).all()
    for name in ("frozen.weight", "floor", "used"):
        np.testing.assert_array_equal(buffers[name], initial[name], strict=True)


def test_a_resumed_run_equals_an_uninterrupted_one(run, chosen):
    def interrupt(job, client, outcome):
        is_third = job.message_type == "train" and job.content[ROUND][ROUND] == 3
        if is_third or asks(job, ADAPT.name, 3):
            raise KeyboardInterrupt

    settings = chosen | {"rounds": 4, "federation.participation": 0.7}
    settings["model"] = awkward_model(chosen)
    request = run.request(settings)
    with pytest.raises(KeyboardInterrupt):
        execute(request, tapped_grid(interrupt))
    assert Checkpoint.read(request.folder.checkpoint).strategy.unsaved == []
    resumed, whole = execute(RunRequest.resumed(request.folder.path)), run(settings)
    assert resumed.hashes == whole.hashes
    assert resumed.summary.get("personal") == whole.summary.get("personal")
    assert resumed.metrics == whole.metrics


def test_with_the_default_model_and_folds_it_learns_and_resumes_exactly(clinics, chosen):
    def interrupt(job, client, outcome):
        if (job.message_type == "train" and job.content[ROUND][ROUND] == 2) or asks(
            job, ADAPT.name, 2
        ):
            raise KeyboardInterrupt

    settings = DEFAULT_MODEL | {"rounds": 2, "model.penalty": 8, "model.hidden": None} | chosen
    settings |= {
        "training.steps": 15,
        "training.learning-rate": 0.01,
        "evaluation.local-models": False,
    }
    request = clinics.request(settings)
    with pytest.raises(KeyboardInterrupt):
        execute(request, tapped_grid(interrupt))
    resumed, whole = execute(RunRequest.resumed(request.folder.path)), clinics(settings)
    assert (resumed.hashes, resumed.metrics) == (whole.hashes, whole.metrics)
    expected = whole.summary["expected_at_new_site"]
    assert resumed.summary["expected_at_new_site"] == expected
    if whole.model:
        assert whole.summary["test_auc"] > 0.9
        # Without the guard there is no exact start, and a fold has only these two rounds.
        assert expected["score"] > (0.9 if request.settings.fedgen.guard else 0.8)
    else:
        assert whole.summary["test_accuracy"] > 0.8
