import random

import numpy as np
import pytest
from flwr.app import Array

from fedgen_app.audit import STAGES
from fedgen_app.client_app import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.public.watch import Watch
from fedgen_app.node.train_handler import TrainHandler
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.tasks.class_counts import BINS
from fedgen_app.transport.jobs import unpack_jobs
from fedgen_app.transport.local_grid import LocalGrid
from tests.support import EXAMPLES, assert_same_model, execute, tapped_grid

FLOWER = "flwr.serverapp.strategy"


class Counting(LocalGrid):
    def __init__(self, nodes):
        super().__init__(app, nodes)
        self.pushes = []

    def push_messages(self, messages):
        jobs = [unpack_jobs(message.content)[1] for message in messages]
        self.pushes.append([[job.message_type for job in each] for each in jobs])
        return super().push_messages(messages)


def test_a_round_is_one_message_to_each_node(run):
    grid = Counting(nodes=2)
    run(grid=grid)
    _clients, _statistics, *others, last, counts, test = grid.pushes
    audit, rounds = others[:-3], others[-3:]
    assert audit == [[[f"query.audit_{stage}"]] * 2 for stage in STAGES[1 : len(audit) + 1]]
    assert rounds == [[["train"]] * 2, [["evaluate", "train"]] * 2, [["evaluate", "train"]] * 2]
    assert [last, counts, test] == [[[f"evaluate{kind}"]] * 2 for kind in ("", ".counts", ".test")]


def test_an_unseen_site_is_asked_once_and_only_to_test(run):
    asked = []
    run(grid=tapped_grid(lambda job, client, outcome: asked.append((client, job.message_type))))
    assert [kind for client, kind in asked if client == "subject-08"] == ["evaluate.test"]


def test_nothing_that_a_client_sends_grows_with_its_rows(run):
    def shapes_sent(window_step):
        shapes = []

        def note(job, client, outcome):
            # The last reply holds a histogram and a confusion matrix, less their empty cells.
            sparse = {"cells": 14 * BINS, "sizes": 14 * BINS, "pairs": 56, "pair_sizes": 56}
            for record in outcome.values():
                assert all(record[key].shape <= (sparse[key],) for key in sparse if key in record)
                shapes.extend(
                    value.shape if isinstance(value, Array) else str(value).count(",")
                    for key, value in record.items()
                    if key not in sparse
                )

        # The audit examines more features when it has more rows, up to a bound of its own.
        run({"data.window.step": window_step, "fedgen.guard": False}, tapped_grid(note))
        return shapes

    assert shapes_sent(150) == shapes_sent(30)


def test_test_rows_decide_nothing(run, monkeypatch):
    honest, tables = run(), Watch._split

    def with_wrong_test_rows(self, *arguments):
        split = tables(self, *arguments)
        split["test"].labels[:] = split["test"].labels[::-1].copy()
        split["test"].columns["ax"].values[:] += 100
        return split

    monkeypatch.setattr(Watch, "_split", with_wrong_test_rows)
    altered = run()
    assert (altered.sha256, altered.metrics) == (honest.sha256, honest.metrics)
    assert altered.summary["test_accuracy"] != honest.summary["test_accuracy"]


def test_validation_is_filed_under_the_round_that_made_the_model(run):
    assert run({"rounds": 2}).metrics == run({"rounds": 3}).metrics[:2]


def test_sampling_follows_the_seed_and_not_the_strategy(run):
    def cohorts(**overrides):
        finished = run({"federation.participation": 0.67, "rounds": 6} | overrides)
        return [tuple(record["trained"]) for record in finished.metrics]

    chosen = cohorts()
    assert {len(cohort) for cohort in chosen} == {2}
    assert len(set(chosen)) > 1
    assert cohorts(strategy="fedadam") == chosen
    assert cohorts(seed=1) != chosen


def test_flowers_own_sampling_is_seeded_and_leaves_the_global_generator_alone(run):
    settings = {"strategy": f"{FLOWER}:FedAvg", "strategy-options.fraction-train": 0.4, "rounds": 6}
    first = run(settings)
    random.seed(1234)
    before = random.getstate()
    assert run(settings).sha256 == first.sha256
    assert random.getstate() == before


def test_our_baselines_equal_flowers(run):
    sgd = {"training.optimizer": "sgd", "training.learning-rate": 0.05}
    fedavg = run(sgd | {"strategy": "fedavg"})
    fedprox = run(sgd | {"strategy": "fedprox", "fedprox.mu": 1})
    assert_same_model(fedavg, run(sgd | {"strategy": f"{FLOWER}:FedAvg"}))
    flowers = {"strategy": f"{FLOWER}:FedProx", "strategy-options.proximal-mu": 1.0}
    assert_same_model(fedprox, run(sgd | flowers))
    assert fedprox.sha256 != fedavg.sha256


@pytest.mark.parametrize(
    ("strategy", "key", "value"),
    [
        ("fedavgm", "server-momentum", 0.1),
        ("fedadam", "eta", 0.5),
        ("fedyogi", "tau", 0.5),
        ("fedtrimmedavg", "beta", 0.4),
    ],
)
def test_flowers_strategies_take_their_settings(run, strategy, key, value):
    changed = run({"strategy": strategy, f"{strategy}.{key}": value})
    assert changed.sha256 != run({"strategy": strategy}).sha256


def test_a_strategys_own_metrics_are_recorded(run):
    [record] = run({"strategy": f"{EXAMPLES}:FromScratch", "rounds": 1}).metrics
    assert (record["train"]["models"], record["validation"]) == (3, {})


def test_a_strategy_may_hold_its_own_exchange_and_return_no_model(run, capsys):
    settings = {"strategy": f"{EXAMPLES}:Curious", "model": f"{EXAMPLES}:Normalised", "rounds": 1}
    [record] = run(settings | {"fedprox.mu": 1}).metrics
    assert (record["train"]["answered"], record["trained"]) == (3, [])
    output = capsys.readouterr().out
    assert "left the model unchanged" in output
    assert "the fedprox section is unused" in output


def test_a_wrapped_strategy_does_not_wait_for_a_second_client(run):
    federation = {"participation": 0.01, "connect-timeout": 0.5}
    finished = run({"strategy": f"{EXAMPLES}:clipped_by_the_server", "federation": federation})
    assert [len(record["trained"]) for record in finished.metrics] == [1, 1, 1]


def test_a_round_ends_at_its_deadline(run):
    class Stalling(LocalGrid):
        def push_messages(self, messages):
            ids = super().push_messages(messages)
            for message in messages:
                jobs = [(job.message_type, job.clients) for job in unpack_jobs(message.content)[1]]
                if ("train", ["subject-02"]) in jobs:
                    self.pull_messages([message.metadata.message_id])  # this reply never arrives
            return ids

    finished = run({"federation.round-timeout": 0.05}, Stalling(app, nodes=2))
    assert finished.metrics[0]["left_out"] == {"subject-02": "no reply within 0.05 s"}
    assert finished.metrics[-1]["trained"] == ["subject-01", "subject-03"]


def test_one_clients_exception_does_not_fail_its_stack(run, monkeypatch):
    train = TrainHandler.jobs

    def failing(self):
        if "subject-03" in self.clients:
            raise MemoryError("no room")
        return train(self)

    monkeypatch.setattr(TrainHandler, "jobs", failing)
    [record] = run({"rounds": 1}).metrics
    assert record["trained"] == ["subject-01", "subject-02"]
    assert record["left_out"]["subject-03"].startswith("MemoryError: no room")


def test_total_failure_names_the_clients_and_their_error(run):
    with pytest.raises(FedGenError, match=r"round 1\. subject-01, .*the model gave up"):
        run({"model": f"{EXAMPLES}:FailsInTraining"})


def test_divergence_suggests_a_lower_rate(run):
    with pytest.raises(FedGenError, match=r"lower training\.learning-rate"):
        run({"training.optimizer": "sgd", "training.learning-rate": 1e12})


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"failed in round 2: ZeroDivisionError: oops \(.*examples\.py, line"),
        ("nan", r"has NaN or infinity in '0\.bias'"),
        ("drop", r"lacks the array '0\.bias'"),
    ],
)
def test_a_faulty_strategy_is_named_and_the_last_good_model_survives(run, fault, message):
    request = run.request({"strategy": f"{EXAMPLES}:Faulty", "strategy-options.fault": fault})
    with pytest.raises(FedGenError, match=message):
        execute(request)
    kept = Checkpoint.read(request.folder.checkpoint).state.weights
    good = run({"strategy": "fedavg", "rounds": 1}).model.state.weights
    np.testing.assert_array_equal(kept["0.bias"], good["0.bias"])


@pytest.mark.parametrize(
    ("strategy", "options", "message"),
    [
        (f"{EXAMPLES}:Faulty", {"fault": "stranger"}, "node 999, which is not in this round"),
        (f"{EXAMPLES}:Faulty", {"fault": "wait"}, "keeps waiting for more than the 3 clients"),
        (f"{EXAMPLES}:Faulty", {"falt": 1}, "Did you mean 'fault'"),
        (f"{EXAMPLES}:clipped_by_clients", {}, "clients do not clip"),
        (f"{EXAMPLES}:FromScratch", {"any": 1}, "It takes none"),
        ("pathlib:Path", {}, "must be a subclass of"),
        (f"{FLOWER}:Strategy", {}, "Cannot build the strategy"),
    ],
)
def test_a_strategy_that_cannot_work_is_refused(run, strategy, options, message):
    with pytest.raises(FedGenError, match=message):
        run({"strategy": strategy, "strategy-options": options, "federation.connect-timeout": 0.2})
