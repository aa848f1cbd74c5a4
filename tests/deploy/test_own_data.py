"""Test nodes that name their own client, data and state folder."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest

import fedgen_app
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.rows.dataset import FileDataset
from fedgen_app.node.config import NodeConfig
from fedgen_app.server.request import RunRequest
from tests.datasets.test_media import folders, reports  # noqa: F401  (a fixture)
from tests.datasets.test_sequences import event_log
from tests.fleet import NOWHERE, SECURE, Fleet
from tests.support import SMALL, Runner, execute
from tests.tables import patients, write_sites

NET = "from torch import nn\ndef net(inputs, classes):\n    return nn.Linear(inputs, classes)\n"


@pytest.mark.parametrize("strategy", ["fedgen", "fedadam", "lgfl", "local"])
def test_a_server_without_files_gets_the_simulations_result(clinics, strategy):
    settings = {"strategy": strategy} | ({} if strategy == "local" else {"threshold": "f1"})
    fleet = clinics.fleet()
    deployed, simulated = execute(clinics.deployed(settings), fleet), clinics(settings | SECURE)
    assert deployed.metrics == simulated.metrics
    for key in ("weights_sha256", "threshold", "test_accuracy", "best", "verdicts", "notices"):
        assert deployed.summary[key] == simulated.summary[key]
    kept = {file.stem: fedgen_app.load(file) for file in fleet.folder.glob("*/*/personal/*.s*")}
    assert {name: model._saved.sha256 for name, model in kept.items()} == {
        name: model.sha256 for name, model in simulated.personal.items()
    }


def readings(seed):
    level = np.repeat([0, 3, 0, 3], 100)
    noise = np.random.default_rng(seed).normal(size=400)
    return pd.DataFrame({"level": level + noise, "outcome": np.where(level, "on", "off")})


def with_words_for_doses(seed):
    rows = patients(seed=seed).astype({"dose": str})
    return rows.replace({"dose": {r"^4.*": "low"}}, regex=True)


KINDS = {
    "windows": (readings, {"window": {"length": 8}}, {}),
    "raw windows": (readings, {"window": {"length": 8}}, {"model": "cnn"}),
    "text": (lambda seed: reports(120, seed), {}, {}),
    "traces": (
        lambda seed: event_log(),
        {"case": "case:concept:name", "time": "time:timestamp", "label": "case:outcome"},
        {"model": "gru"},
    ),
    "units": (
        lambda seed: patients(seed=seed).eval(f"dose = dose / 10 ** {seed}"),
        {"sites": {"b": {"factors": {"dose": 10.0}}}},
        {},
    ),
    "codes and words among numbers": (with_words_for_doses, {}, {}),
    "injected": (
        lambda seed: patients(seed=seed),
        {"inject": [{"name": "tag", "train": [0.7, 0.95]}], "classes": ["ill", "well"]},
        {"federation.clients": ["a", "b"]},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_column_comes_back_from_the_nodes_disk_unchanged(tmp_path, kind):
    make, data, others = KINDS[kind]
    frames = {name: make(seed=seed) for seed, name in enumerate("ab")}
    label = {} if "outcome" in frames["a"] else {"label": frames["a"].columns[-1]}
    data = write_sites(tmp_path / "sites", **frames) | label | data
    run = Runner(tmp_path, {"data": data, "rounds": 2, "device": "cpu"} | others)
    configs = {name: {"client": name, "data": str(tmp_path / f"sites/{name}.csv")} for name in "ab"}
    assert run(NOWHERE, Fleet(tmp_path, configs)).sha256 == run(SECURE).sha256


@pytest.mark.parametrize("named_by", ["folders", "cells"])
def test_images_that_are_relabelled_are_not_taken_from_the_cache(tmp_path, folders, named_by):  # noqa: F811
    sources = {name: tmp_path / name for name in ("a", "b", "new")}
    for name in sources if named_by == "cells" else ():
        rows = [(f"{name}/{side}/{at}.png", side) for side in ("left", "right") for at in range(12)]
        sources[name] = tmp_path / f"{name}.csv"
        pd.DataFrame(rows, columns=["picture", "label"]).to_csv(sources[name], index=False)
    data = folders | {"train": [sources["a"], sources["b"]], "test": sources["new"]}
    run = Runner(tmp_path, {"data": data, "rounds": 4, "training.epochs": 3})
    configs = {name: {"client": name, "data": str(each)} for name, each in sources.items()}
    configs["new"]["unseen"] = True
    first = run(NOWHERE, Fleet(tmp_path / "nodes", configs))
    assert first.sha256 == run(SECURE).sha256
    for old, new in [("left", "spare"), ("right", "left"), ("spare", "right")]:
        (tmp_path / "new" / old).rename(tmp_path / "new" / new)
    again = run(NOWHERE, Fleet(tmp_path / "nodes", configs))
    assert again.summary["test_accuracy"] == pytest.approx(1 - first.summary["test_accuracy"])
    assert first.summary["test_accuracy"] > 0.7


def test_a_section_for_a_pooled_file_applies_or_is_refused(tmp_path):
    for seed, year in enumerate(["y1", "y2"]):
        write_sites(tmp_path / year, rows=patients(seed=seed).assign(site=["n", "s"] * 60))
    data = {"train": f"{tmp_path}/y*/rows.csv", "label": "outcome", "client": "site"}
    run = Runner(tmp_path, {"data": data | {"sites": {"y2": {"factors": {"dose": 2}}}}})

    def fleet(files):
        return Fleet(tmp_path, {name: {"client": name, "data": files} for name in "ns"})

    assert run(NOWHERE, fleet(data["train"])).sha256 == run(SECURE).sha256
    with pytest.raises(FedGenError, match="no node has a client or a file 'y2'"):
        run(NOWHERE, fleet(f"{tmp_path}/y1/rows.csv"))


def test_a_resume_notices_a_nodes_files_in_another_order(clinics, tmp_path):
    write_sites(tmp_path / "two", x=patients(seed=7), y=patients(seed=8))
    own, request = {"data": str(tmp_path / "two")}, clinics.deployed()
    execute(request, clinics.fleet(b=own))
    (tmp_path / "two/x.csv").rename(tmp_path / "two/z.csv")
    with pytest.raises(FedGenError, match="has changed since the run began, at b"):
        execute(RunRequest.resumed(request.folder.path), clinics.fleet(b=own))


def test_the_preset(run, tmp_path):
    names = [f"subject-{number:02d}" for number in (1, 2, 3, 4, 8)]
    assert names[3] in SMALL["data.skip-clients"]
    fleet = Fleet(tmp_path, {name: {"client": name, "data": "builtin:watch"} for name in names})
    assert run(grid=fleet).sha256 == run(SECURE).sha256


@pytest.mark.parametrize("holds", ["the whole file", "its own rows", "no such column"])
def test_clients_that_a_column_named(tmp_path, holds):
    pooled = patients(240).assign(site=["North", "South"] * 120)
    pooled.loc[pooled.site == "South", "dose"] /= 2
    data = write_sites(tmp_path / "sites", all=pooled) | {"client": "site"}
    data["sites"] = {"South": {"factors": {"dose": 2.0}}}
    run, configs = Runner(tmp_path, {"data": data, "rounds": 2}), {}
    for name in ("North", "South"):
        rows = pooled if holds == "the whole file" else pooled[pooled.site == name]
        rows = rows.drop(columns="site") if holds == "no such column" else rows
        rows.to_csv(tmp_path / f"{name}-rows.csv", index=False)
        configs[name] = {"client": name, "data": str(tmp_path / f"{name}-rows.csv")}
    assert run(NOWHERE, Fleet(tmp_path, configs)).sha256 == run(SECURE).sha256


def test_a_node_reads_and_writes_only_where_its_own_config_says(clinics, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDGEN_CACHE", str(tmp_path / "elsewhere"))
    secret = write_sites(tmp_path / "secret", a=patients(rows=500))["train"]
    fleet, touched = clinics.fleet(), []
    deliver = fleet._deliver

    def watched(message):
        touched.append(set())
        reply = deliver(message)
        touched.append(None)
        return reply

    def note(event, arguments):
        if event in ("open", "os.mkdir", "os.listdir", "os.scandir") and touched[-1:] != [None]:
            for paths in touched[-1:]:
                paths.add(str(arguments[0]))

    sys.addaudithook(note)
    fleet._deliver = watched
    request = clinics.deployed({"data.train": secret, "data.test": secret, "strategy": "lgfl"})
    assert execute(request, fleet).summary["clients"]["a"]["test_rows"] == 24
    paths = {path for each in touched if each for path in each if path.startswith(str(tmp_path))}
    own = (str(fleet.folder), *map(str, clinics.files.values()))
    assert {path for path in paths if not path.startswith(own)} == set() != paths


def test_rounds_parse_and_encode_nothing(clinics, monkeypatch):
    def closed():
        monkeypatch.setattr(FileDataset, "__init__", None)

    fleet = clinics.fleet().at("train", 1, then=closed)
    finished = execute(clinics.deployed({"strategy": "lgfl"}), fleet)
    assert [record["left_out"] for record in finished.metrics] == [{}] * 4
    assert finished.summary["personal"]["left_out"] == []


def test_an_import_needs_the_nodes_consent_and_uses_its_own_copy(clinics, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_net.py").write_text(NET)
    model = {"model": f"{tmp_path / 'own_net.py'}:net", "model.hidden": None}
    with pytest.raises(FedGenError, match=r"^a: its node does not allow '.*own_net\.py'"):
        execute(clinics.deployed(model), clinics.fleet())
    allowed = {name: {"allow": f"other\n{tmp_path / 'own_net.py'}"} for name in clinics.files}
    deployed = execute(clinics.deployed(model), clinics.fleet(**allowed))
    assert deployed.sha256 == clinics(model | SECURE).sha256


@pytest.mark.parametrize(
    ("wanted", "allow", "loaded"),
    [
        ("/server/net.py:Net", "/node/net.py", "/node/net.py:Net"),
        ("/server/pkg/__init__.py:Net", "/node/pkg/__init__.py", "/node/pkg/__init__.py:Net"),
        ("pkg.net:Net", "pkg.net", "pkg.net:Net"),
        ("pkg.net.Net", "pkg.net", "pkg.net:Net"),
        ("/server/pkg/net.py:Net", "pkg.net", "pkg.net:Net"),
        ("/server/other.py:Net", "/node/net.py", None),
        ("/server/other/__init__.py:Net", "/node/pkg/__init__.py", None),
        ("pkg.net.more:Net", "pkg.net", None),
        ("pkg:Net", "pkg.net", None),
        ("/server/subnet.py:Net", "net", None),
        ("os:system", "", None),
    ],
)
def test_what_an_entry_allows(run, wanted, allow, loaded):
    settings = run.request({"model": wanted}).settings
    node_config = NodeConfig(client="a", data="builtin:watch", allow=allow)
    if loaded:
        assert node_config.confine(settings).model.name == loaded
    else:
        with pytest.raises(FedGenError, match="does not allow"):
            node_config.confine(settings)


@pytest.mark.parametrize("kind", ["text", "image"])
def test_a_pretrained_model_needs_consent_too(clinics, tmp_path, monkeypatch, kind):
    settings = clinics.request({f"data.{kind}.model": "/server/encoder"}).settings
    with pytest.raises(FedGenError, match="does not allow '/server/encoder'"):
        NodeConfig(client="a", data="a.csv").confine(settings)
    (own := tmp_path / "encoder").mkdir()
    monkeypatch.chdir(tmp_path)
    confined = NodeConfig(client="a", data="a.csv", allow="encoder").confine(settings)
    assert getattr(confined.data, kind).model == str(own)


def test_a_node_that_says_unseen_never_trains(clinics):
    fleet = clinics.fleet(c={"unseen": True})
    finished = execute(clinics.deployed(), fleet)
    assert finished.sha256 == clinics({"data.test-clients": ["c", "u"]} | SECURE).sha256
    assert {kind for name, kind in fleet.asked if name == "c"} == {"query.check", "evaluate.test"}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"data": "/nowhere/b.csv"}, "^b: No file matches /nowhere/b.csv"),
        ({"data": " "}, "--node-config of b: data"),
        ({"data": "builtin:watch"}, "^b: the run is on the sites' own files"),
        ({"unsen": True}, "'unsen' is unknown. Did you mean 'unseen'"),
        ({"held-out": True}, "'held-out' is unknown"),
        ({"unseen": "yes"}, "unseen must be true or false"),
        ({"client": "a"}, "Two nodes host a"),
        ({"state-dir": "/dev/null/x"}, "^b: Cannot write to /dev/null/x"),
    ],
)
def test_a_misconfigured_node_is_named_before_anything_is_stored(clinics, config, message):
    request = clinics.deployed()
    with pytest.raises(FedGenError, match=message):
        execute(request, clinics.fleet(b=config))
    assert request.folder.path.exists() == ("state-dir" in config)  # a full disk may pass


def test_an_empty_data_folder_says_what_to_put_there(clinics, tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(FedGenError, match=r"^b: there is no file in .*Put the site's files"):
        execute(clinics.deployed(), clinics.fleet(b={"data": str(tmp_path / "data")}))


def test_a_misspelt_unseen_site_does_not_train(clinics):
    with pytest.raises(FedGenError, match=r"no node is called 'uu'\. Did you mean 'u'"):
        execute(clinics.deployed({"data.test-clients": ["uu"]}), clinics.fleet())


@pytest.mark.parametrize(
    ("corrupt", "public", "private"),
    [
        (lambda rows: rows.assign(dose="top secret"), "column 'dose'.*the value", "top secret"),
        (lambda rows: rows.rename(columns={"outcome": "ends"}), "no column 'outcome'", "ends"),
    ],
)
def test_an_unseen_sites_errors_show_before_training_and_its_values_only_there(
    clinics, capsys, corrupt, public, private
):
    corrupt(patients()).to_csv(clinics.files["u"], index=False)
    with pytest.raises(FedGenError, match=rf"u\.csv.*{public}") as caught:
        execute(clinics.deployed(), clinics.fleet())
    assert private not in str(caught.value)
    assert private in capsys.readouterr().err


def test_files_that_change_during_a_run_are_noticed_and_a_copy_is_not(clinics):
    file, original = clinics.files["b"], clinics.files["b"].with_suffix(".kept")
    shutil.copy(file, original)
    fleet = clinics.fleet().at("train", 2, then=lambda: patients(seed=9).to_csv(file, index=False))
    fleet.at("train", 3, then=lambda: shutil.copy(original, file))
    metrics = execute(clinics.deployed(), fleet).metrics
    assert ["".join(record["trained"]) for record in metrics] == ["abc", "ac", "abc", "abc"]
    assert "its files have changed" in metrics[1]["left_out"]["b"]
