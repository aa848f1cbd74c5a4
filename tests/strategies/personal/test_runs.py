"""Run the personal strategies in a simulation, from the config to predictions."""

import io
from pkgutil import resolve_name
from statistics import fmean

import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import fedgen_app
from fedgen_app.cli import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.notes import unused_notes
from fedgen_app.config.sources import load_settings
from fedgen_app.datasets.sites import Sites
from fedgen_app.inference import export
from fedgen_app.node import dispatch
from fedgen_app.node.runtime import ClientRuntime
from fedgen_app.queries.personal import ADAPT, ENROL, REVIEW, SELECT, TEST_PERSONAL
from fedgen_app.results.folder import RunFolder
from fedgen_app.server.request import RunRequest
from fedgen_app.tasks.class_counts import softmax
from fedgen_app.training.batches import Rows
from fedgen_app.training.trainer import Trainer
from tests.strategies.personal.federation import CUTS, Study, asks, site
from tests.support import EXAMPLES, PROJECT, Runner, execute, tapped_grid
from tests.tables import ANY_SIZE


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("personal"))
    return study({"lgfl.reviewers": 1, "lgfl.beta": 0.1, "data.test-clients": ["b"]})


def accuracy_on(finished, model, client, split):
    settings = load_settings(str(finished.folder.config))
    table = Sites(settings.data, settings.seed).table(client, split, model.schema.plan)
    predicted = model.logits(table.columns).argmax(axis=1)
    return fmean(predicted == model.schema.task.encode_targets(table.labels))


def test_every_score_follows_from_the_stored_models(finished):
    personal = finished.summary["personal"]
    assert personal["clients"].keys() == finished.personal.keys() == {*"acd"}
    for name, scores in personal["clients"].items():
        [reviewer] = personal["reviewers"][name]
        models = finished.personal[name], finished.model
        for model, reported in zip(models, (scores, scores["global"]), strict=True):
            found = {each: accuracy_on(finished, model, each, "test") for each in "abcd"}
            assert reported["own"] == pytest.approx(found.pop(name))
            assert reported["unseen"] == pytest.approx(found.pop("b"))
            assert reported["others"] == pytest.approx(fmean(found.values()))  # reviewer or not
        for key, rows in {"rho": name, "gamma": reviewer}.items():
            expected = accuracy_on(finished, finished.personal[name], rows, "validation")
            assert scores[key] == pytest.approx(expected)
    for key in ("own", "others", "unseen"):
        assert personal[key] == pytest.approx(fmean(e[key] for e in personal["clients"].values()))


@pytest.mark.parametrize("strategy", ["lgfl", "local"])
def test_candidates_are_scored_by_the_chosen_metric_at_the_threshold(study, strategy):
    scoring = {"threshold": 0.9, "personal.metric": "balanced-accuracy"}
    finished = study({"strategy": strategy, **scoring})
    model, settings = finished.personal["d"], load_settings(str(finished.folder.config))
    sites, scores = Sites(settings.data, 0), finished.summary["personal"]["clients"]["d"]
    assert model.threshold == 0.9
    cases = [("rho", "validation", balanced_accuracy_score), ("own", "test", accuracy_score)]
    for key, split, score in cases:
        table, positive = sites.table("d", split, model.schema.plan), model.schema.task.positive
        predicted = softmax(model.logits(table.columns))[:, positive] >= 0.9
        truth = model.schema.task.encode_targets(table.labels) == positive
        assert scores[key] == pytest.approx(score(truth, predicted))


def test_every_key_is_described(finished):
    personal, page = finished.summary["personal"], (PROJECT / "docs/results.md").read_text()
    assert [key for key in [*personal, *personal["clients"]["a"]] if f"`{key}`" not in page] == []
    assert {file.suffix for file in finished.folder.personal.iterdir()} == {".safetensors"}


def test_review_keeps_what_fine_tuning_forgets_and_a_floor_keeps_more(study):
    cases = {"strategy": "finetune"}, {}, {"lgfl.floor": 0.97}
    tuned, reviewed, floored = (study(each).summary["personal"] for each in cases)
    assert tuned["others"] < reviewed["others"] < floored["others"]
    assert reviewed["own"] > reviewed["global"]["own"] + 0.1
    assert floored["others"] > 0.95 * floored["global"]["others"]


@pytest.mark.parametrize("base", ["fedgen", "fedyogi", f"{EXAMPLES}:FromScratch"])
def test_the_global_model_is_the_base_strategys_own(study, base):
    reviewed = study({"lgfl.base": base, "lgfl.election": "least-similar", "personal.rounds": 1})
    assert reviewed.sha256 == study({"strategy": base}).sha256


@pytest.mark.parametrize("participation", [1.0, 0.75])
def test_elected_reviewers_are_the_least_alike(study, participation):
    election = {"election": "least-similar", "reviewers": 2}
    finished = study({"lgfl": election, "rounds": 8, "federation.participation": participation})
    reviewers = finished.summary["personal"]["reviewers"]
    assert ["".join(sorted(reviewers[name])) for name in "abcd"] == ["cd", "cd", "ab", "ab"]


@pytest.mark.parametrize(("election", "size"), [("random", 10), ("least-similar", 5)])
def test_reviewers_are_as_many_as_in_the_paper_and_the_load_is_even(tmp_path, election, size):
    study = Study(tmp_path, {f"s{n:02}": site(n / 10, rows=100, seed=n) for n in range(14)})
    finished = study({"lgfl.election": election, "rounds": 1, "personal.rounds": 1})
    reviewers = finished.summary["personal"]["reviewers"].values()
    assert {len(assigned) for assigned in reviewers} == {size}
    load = pd.Series([name for assigned in reviewers for name in assigned]).value_counts()
    assert load.max() <= 1.2 * size


@pytest.mark.parametrize("names", ["a", "ad", "acd"])
def test_tiny_federations_work(tmp_path, capsys, names):
    finished = Study(tmp_path, {name: site(CUTS[name], seed=ord(name)) for name in names})()
    clients = finished.summary["personal"]["clients"]
    assert [len(each["compared_on"]) for each in clients.values()] == [len(names) - 1] * len(names)
    assert ("keeping the global model: a" in capsys.readouterr().out) == (names == "a")


def test_a_satisfied_client_stops_and_troubles_no_reviewer_again(study):
    reviews = []
    grid = tapped_grid(lambda job, who, _: reviews.append(who) if asks(job, REVIEW.name) else None)
    personal = study({"lgfl.enough": 0.5, "personal.rounds": 50}, grid).summary["personal"]
    assert {each["rounds_adapted"] for each in personal["clients"].values()} == {1}
    assert sorted(reviews) == [*"abcd"]


def test_clients_run_out_of_patience_each_in_its_own_time(study):
    clients = study({"lgfl.patience": 2, "personal.rounds": 30}).summary["personal"]["clients"]
    assert {each["rounds_adapted"] - each["round"] for each in clients.values()} == {2}
    assert len({each["round"] for each in clients.values()}) > 1


def test_a_nodes_clients_adapt_as_one_stack(study, monkeypatch):
    sizes, train = [], Trainer._train_stack
    monkeypatch.setattr(Trainer, "_train_stack", lambda *a: sizes.append(len(a[2])) or train(*a))
    study()
    assert sizes == [4] * 6


def test_test_rows_choose_nothing(study, monkeypatch):
    honest, build = study(), ClientRuntime.__init__

    def with_flipped_tests(self, *arguments):
        build(self, *arguments)
        for name in "abcd":
            rows = self.rows.of(name, "test")
            self.rows._rows[name, "test"] = Rows(rows.inputs, 1 - rows.targets)

    monkeypatch.setattr(ClientRuntime, "__init__", with_flipped_tests)
    flipped = study()
    assert flipped.hashes == honest.hashes
    own, flipped_own = (each.summary["personal"]["own"] for each in (honest, flipped))
    assert flipped_own == pytest.approx(1 - own)


@pytest.mark.parametrize(
    "exchange",
    [(ENROL.name,), (ADAPT.name, 2), (REVIEW.name, 3), (SELECT.name,), (TEST_PERSONAL.name,)],
    ids=str,
)
def test_a_run_resumes_from_any_exchange(study, exchange):
    def interrupt(job, client, outcome):
        if asks(job, *exchange):
            raise KeyboardInterrupt

    request, whole = study.request(), study()
    with pytest.raises(KeyboardInterrupt):
        execute(request, tapped_grid(interrupt, nodes=3))
    for _ in range(2):  # the second time it has finished already
        resumed = execute(RunRequest.resumed(request.folder.path))
        assert resumed.hashes == whole.hashes
        assert resumed.summary["personal"] == whole.summary["personal"]
        assert resumed.metrics == whole.metrics


def test_a_resumed_run_remakes_a_model_that_is_gone(study, capsys):
    first = study()
    first.folder.personal_model("c").unlink()
    resumed = execute(RunRequest.resumed(first.folder.path))
    assert "personalisation begins again" in capsys.readouterr().out
    assert resumed.hashes == first.hashes
    assert resumed.summary["personal"] == first.summary["personal"]


@pytest.mark.parametrize("exchange", [ENROL.name, SELECT.name])
def test_a_failed_client_is_named_and_finishes_on_resuming(study, capsys, monkeypatch, exchange):
    def failing(node, context, requests):
        if "a" in dict(requests):
            raise OSError("disk full")
        return serve(node, context, requests)

    handler = f"fedgen_app.node.{dispatch.HANDLERS[dispatch.QUERIES[exchange]]}"
    serve, request = resolve_name(handler), study.request()
    with monkeypatch.context() as patch:
        patch.setattr(handler.replace(":", "."), failing)
        assert execute(request).summary["personal"]["unfinished"] == ["a"]
    assert "No personal model yet at a." in capsys.readouterr().out
    assert execute(RunRequest.resumed(request.folder.path)).hashes == study().hashes


def test_a_run_resumes_with_a_renamed_site_and_without_an_unseen_one(study, tmp_path):
    for name in ("u1", "u2"):
        site(0, seed=5).to_csv(tmp_path / f"{name}.csv", index=False)
    folder = study({"data.test": str(tmp_path / "u*.csv"), "personal.rounds": 1}).folder.path
    (tmp_path / "u2.csv").unlink()
    assert execute(RunRequest.resumed(folder)).summary["personal"]["left_out"] == []
    (tmp_path / "sites/d.csv").rename(tmp_path / "sites/e.csv")
    assert execute(RunRequest.resumed(folder)).summary["personal"]["clients"].keys() == {*"abce"}


def test_a_client_without_validation_rows_shows_its_weights_to_nobody(tmp_path):
    frames = {"a": site(0), "b": site(0, seed=1), "tiny": site(0, rows=3)}
    personal = Study(tmp_path, frames)(ANY_SIZE).summary["personal"]
    assert personal["reviewers"] == {"a": ["b"], "b": ["a"], "tiny": []}
    assert personal["clients"]["tiny"]["note"] == "it has no validation rows"


@pytest.mark.parametrize(
    ("settings", "unused"),
    [
        ({"strategy": "finetune", "lgfl.floor": 0.9, "finetune.layers": "head"}, "lgfl.floor"),
        ({"strategy": "lgfl", "ditto.lambda": 1, "personal.rounds": 1}, "ditto.lambda"),
        ({"strategy": "lgfl", "finetune": {"base": "fedavg", "layers": "head"}}, "finetune.base"),
        ({"strategy": "local", "personal": {"rounds": 1, "metric": "accuracy"}}, "personal.rounds"),
        ({"lgfl.floor": 0.9}, "lgfl.floor"),
    ],
)
def test_a_setting_without_effect_is_pointed_out(settings, unused):
    [note] = unused_notes(load_settings("watch", settings))
    assert note.endswith(f"does not use {unused}.")


def test_each_personal_model_is_exported_beside_its_own_file(finished, monkeypatch):
    written = []
    monkeypatch.setattr(export, "export_onnx", lambda model, *_: written.append(model.sha256))
    folder = finished.folder
    files = [
        fedgen_app.load(folder.path).export(client="a"),
        fedgen_app.load(folder.personal_model("c")).export(),
        fedgen_app.load(folder.path).export(),
    ]
    expected = "personal/a.onnx", "personal/c.onnx", "model.onnx"
    assert files == [folder.path / name for name in expected]
    assert written == [finished.hashes[name] for name in ("a", "c", None)]


def test_a_lack_of_reviewers_is_pointed_out_before_training(study, capsys):
    study({"lgfl.min-rows": 31, "rounds": 1})
    assert "0 of 4 sites have the 31 validation rows" in capsys.readouterr().out.split("Round 1")[0]


def test_predict_and_evaluate_use_the_clients_model(finished, tmp_path, capsys):
    site(CUTS["a"], seed=9).to_csv(file := tmp_path / "new.csv", index=False)

    def predictions(*options):
        app(["predict", str(finished.folder.path), str(file), *options], standalone_mode=False)
        output = capsys.readouterr()
        return pd.read_csv(io.StringIO(output.out))["prediction"], output.err

    (own, _), (shared, _) = predictions("--client", "a"), predictions()
    truth, model = pd.read_csv(file)["outcome"], fedgen_app.load(finished.folder.path)
    assert model.evaluate(file, "a")["accuracy"] == fmean(own == truth)
    assert fmean(own == truth) > fmean(shared == truth) + 0.1
    from_file = fedgen_app.load(finished.folder.personal_model("a"))
    assert from_file.predict(file)["prediction"].equals(own)
    unseen, notice = predictions("--client", "b")
    assert unseen.equals(shared)
    assert "no personal model of b" in notice
    with pytest.raises(FedGenError, match="knows no client 'z'"):
        predictions("--client", "z")


def test_local_training_sends_no_weights_and_names_no_global_model(study):
    kinds = set()
    grid = tapped_grid(lambda job, *_: kinds.add(job.message_type))
    finished = study({"strategy": "local"}, grid)
    assert not kinds & {"train", "evaluate", REVIEW.name}
    summary, model = finished.summary, fedgen_app.load(finished.folder.path)
    assert (summary["weights_sha256"], summary["personal"]["global"]) == (None, None)
    assert summary["test_accuracy"] == summary["personal"]["own"] > 0.9
    assert summary.keys() == study().summary.keys()
    assert model.evaluate(study.frames["d"], "d")["accuracy"] > 0.9
    with pytest.raises(FedGenError, match=r"only personal models. .* --client: a, b, c, d"):
        model.predict(study.frames["d"])


def test_any_name_gets_its_own_file_inside_the_folder(tmp_path):
    names = ["../../up", "Nörd/Süd", "=cmd()", "work", "x" * 300]
    rows = pd.concat(site(0, rows=100, seed=n).assign(site=name) for n, name in enumerate(names))
    finished = Study(tmp_path, {"all": rows})({"data.client": "site", "personal.rounds": 1})
    assert len(finished.personal) == len(finished.summary["personal"]["clients"]) == len(names)
    assert len({RunFolder(tmp_path).personal_model(name).name.lower() for name in "aA"}) == 2


def test_diverging_clients_are_reported_and_the_global_model_is_kept(study):
    request = study.request({"personal.learning-rate": 1e30})
    with pytest.raises(FedGenError, match=r"No client could adapt.*lower learning-rate"):
        execute(request)
    assert fedgen_app.load(request.folder.path).classes == ["high", "low"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lgfl.base": "finetune"}, "the base trains the global one"),
        ({"finetune.base": "fedavgg"}, "Did you mean 'fedavg'"),
        ({"lgfl.alpha": 0, "lgfl.beta": 0}, "both 0"),
        ({"lgfl.floor": 90}, "lgfl.floor cannot be 90"),
        ({"lgfl.rounds": 5}, "Did you mean 'personal.rounds'"),
        ({"data.validation-share": 0}, "Raise data.validation-share"),
        ({"strategy": "local", "threshold": "f1"}, "no global model"),
    ],
)
def test_bad_settings_are_refused_at_once(tmp_path, settings, message):
    with pytest.raises(FedGenError, match=message):
        Runner(tmp_path, {"strategy": "lgfl", "data.train": "a.csv"}).request(settings)
