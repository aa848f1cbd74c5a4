"""These tests run `fedgen compare` on a user's own files."""

import csv
import json
import signal
import subprocess
from statistics import fmean, stdev
from xml.etree import ElementTree

import psutil
import pytest

import fedgen_app
from fedgen_app.cli import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.yaml_text import format_yaml
from fedgen_app.server import console
from tests.support import EXAMPLES, FEDGEN, NO_EXTRAS, Finished
from tests.tables import patients, three_sites


class Study:
    def __init__(self, folder):
        self.folder, self.config, self.out = folder, folder / "my.yaml", folder / "out"
        self.write()

    def write(self, **data):
        data = three_sites(self.folder / "sites") | {"inject": [{"name": "ink"}]} | data
        self.config.write_text(
            format_yaml({"data": data, "rounds": 3, "device": "cpu"} | NO_EXTRAS)
        )

    def arguments(self, *more):
        return ["compare", str(self.config), "--out", str(self.out), *more]

    def compare(self, *more):
        app(self.arguments(*more), standalone_mode=False)

    def read(self, name):
        with (self.out / f"{name}.csv").open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def runs(self):
        return [(each, Finished(self.out / each["folder"])) for each in self.read("runs")]


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def test_a_strategy_scores_the_same_alone_and_the_table_sums_its_runs_up(study, capsys):
    methods = {
        "fedsr": {"strategy": "fedsr"},
        "oracle": {"strategy": "fedavg", "data.inject": []},
        "fedgen-paper": {"fedgen.guard": False},
    }
    sweep = ["--sweep", "data.label-noise=0.2,0"]
    study.compare("--strategies", ",".join(methods), "--seeds", "2", "--set", "seed=4", *sweep)
    printed, rows = capsys.readouterr().out, study.read("table")
    assert [(row["data.label-noise"], row["strategy"]) for row in rows] == [
        (noise, name) for noise in ("0.2", "0") for name in methods
    ]
    hashes = []
    for number, row in enumerate(rows):
        overrides = methods[row["strategy"]] | {"data.label-noise": float(row["data.label-noise"])}
        alone = [
            fedgen_app.run(
                study.config, overrides | {"seed": seed}, out=study.folder / f"{number}{seed}"
            )
            for seed in (4, 5)
        ]
        hashes += [each.summary["weights_sha256"] for each in alone]
        scores = [each.summary["test_accuracy"] for each in alone]
        assert float(row["accuracy_mean"]) == fmean(scores)
        assert float(row["accuracy_sd"]) == stdev(scores)
        cell = f"{100 * fmean(scores):.1f} ± {100 * stdev(scores):.1f}"
        assert cell in printed
        assert f"| {row['strategy']} | 2 | {cell} |" in (study.out / "table.md").read_text("utf-8")
    assert [run.sha256 for _, run in study.runs()] == hashes
    assert "own test rows" in printed
    assert (study.out / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_it_resumes_and_grows_without_repeating_a_run_until_the_data_changes(study, monkeypatch):
    def count(number, *_):
        rounds.append(number)
        if len(rounds) == 5:
            raise KeyboardInterrupt

    rounds = []
    monkeypatch.setattr(console, "show_round", count)
    assert app(study.arguments("--seeds", "1"), standalone_mode=False) == 130
    app(["resume", str(study.out)], standalone_mode=False)
    assert rounds == [1, 2, 3] * 2
    study.compare("--seeds", "2")
    assert (len(rounds), len(study.runs())) == (12, 4)
    patients(seed=9).to_csv(study.folder / "sites" / "b.csv", index=False)
    study.compare("--seeds", "1")
    assert len(rounds) == 18


def test_a_change_to_the_data_on_the_way_stops_it_and_leaves_no_false_run(study, monkeypatch):
    def edit(*_):
        patients(seed=9).to_csv(study.folder / "sites" / "b.csv", index=False)

    monkeypatch.setattr(console, "show_round", edit)
    with pytest.raises(FedGenError, match="changed during the comparison"):
        study.compare("--seeds", "1")
    assert list(study.out.glob("runs/*")) == []


def test_a_run_is_made_again_for_a_neighbours_code_but_not_for_anothers_setting(study):
    (study.folder / "compared_net.py").write_text("from torch.nn import Linear as Net\n")
    more = ["--strategies", "fedavg", "--seeds", "1", "--sweep", "fedprox.mu=1,2"]
    for count in (1, 2):
        (study.folder / "knobs.py").write_text(f"WIDTH = {count}\n")
        study.compare(*more, "--set", f"model={study.folder}/compared_net.py:Net")
        assert len(list(study.out.glob("runs/*"))) == count


def test_each_site_is_left_out_in_turn_and_the_unseen_ones_stay_unseen(study):
    patients(seed=7).to_csv(study.folder / "sites" / "d.csv", index=False)
    patients(seed=8).to_csv(study.folder / "sites" / "new.csv", index=False)
    study.write(test="sites/new.csv", sites={"new": {"missing": "x"}}, **{"test-clients": "d"})
    study.compare("--strategies", "fedavg", "--seeds", "2", "--leave-one-site-out")
    by_seed = {"0": [], "1": []}
    for line, run in study.runs():
        roles = {name: each["unseen"] for name, each in run.summary["clients"].items()}
        assert roles == {name: name == line["held out"] for name in "abc"}
        by_seed[line["seed"]].append(run.summary["test_accuracy"])
    rows, means = study.read("table"), list(map(fmean, by_seed.values()))
    assert [row["held out"] for row in rows] == ["a", "b", "c", "(mean)"]
    assert float(rows[3]["accuracy_mean"]) == fmean(means)
    assert float(rows[3]["accuracy_sd"]) == stdev(means)


def test_a_run_that_fails_is_named_and_costs_the_others_nothing(study):
    sweep = f"model=mlp,{EXAMPLES}:FailsInTraining"
    with pytest.raises(FedGenError, match=r"lacks 1 run.*FailsInTraining, seed 0\).*gave up"):
        study.compare("--strategies", "fedavg", "--seeds", "1", "--sweep", sweep)
    outcomes = [(row["failed"], bool(row["accuracy_mean"])) for row in study.read("table")]
    assert outcomes == [("0", True), ("1", False)]
    assert "| 0 of 1 | - |" in (study.out / "table.md").read_text("utf-8")


def test_personal_models_get_columns_of_their_own(study):
    study.compare("--strategies", "fedavg,local", "--seeds", "1")
    fedavg, local = study.read("table")
    assert fedavg["personal_own_mean"] == ""
    assert float(local["personal_own_mean"]) == study.runs()[1][1].summary["personal"]["own"]


def test_names_stay_text(study):
    names = ["=1+1", "<b>$x^$|*東*", "_c"]
    frame = patients(360).assign(site=names * 120)
    frame.to_csv(study.folder / "all.csv", index=False)
    study.write(train="all.csv", client="site")
    study.compare("--strategies", "fedavg", "--seeds", "1", "--leave-one-site-out")
    assert "'=1+1" in [row["held out"] for row in study.read("table")]
    assert r"| \<b\>\$x^\$\|\*東\* | fedavg |" in (study.out / "table.md").read_text("utf-8")
    assert {*names} <= {*ElementTree.parse(study.out / "figure.svg").getroot().itertext()}


def test_a_sweep_takes_lists_and_several_keys(study):
    sweeps = ["--sweep", "model.hidden=[4, 4],[3]", "--sweep", "data.ignore=ward,[cost, seen]"]
    study.compare("--strategies", "fedavg", "--seeds", "1", *sweeps)
    plan = json.loads((study.out / "comparison.json").read_text())["runs"]
    assert [(r["settings"]["model"]["hidden"], r["settings"]["data"]["ignore"]) for r in plan] == [
        (hidden, ignored) for hidden in ([4, 4], [3]) for ignored in (["ward"], ["cost", "seen"])
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--strategies", "fedavg,orakle"], "Did you mean 'oracle'"),
        (["--strategies", "fedavg,absent:Mine"], "no module 'absent'"),
        (["--strategies", ","], "Name the strategies"),
        (["--set", "strategy=fedavg"], "Name the strategies"),
        (["--sweep", "rounds"], "KEY=VALUE,VALUE"),
        (["--sweep", "rounds=[1,2"], "KEY=VALUE,VALUE"),
        (["--sweep", "round=1,2"], "Did you mean 'rounds'"),
        (["--sweep", "rounds=1,many"], "whole number"),
        (["--strategies", "fedgen-paper", "--sweep", "fedgen.guard=true,false"], "fixes fedgen"),
        (["--strategies", "afl", "--set", "aggregation.method=median"], "would cancel"),
        (["--sweep", "seed=1,2"], "already varies"),
        (["--set", "data.label=outcom"], "no column 'outcom'"),
        (["--leave-one-site-out", "--set", "data.skip-clients=[a,b]"], "two training sites"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(study, arguments, message):
    with pytest.raises(FedGenError, match=message):
        study.compare(*arguments)
    assert not study.out.exists()


def test_a_damaged_summary_is_named_with_its_fix(study):
    study.compare("--strategies", "fedavg", "--seeds", "1")
    next(study.out.glob("runs/*/summary.json")).write_text("{")
    with pytest.raises(FedGenError, match=r"(?s)summary\.json is damaged.*delete that file"):
        study.compare("--strategies", "fedavg", "--seeds", "1")


def test_another_folder_is_not_written_into(study):
    study.out = study.folder / "sites"
    with pytest.raises(FedGenError, match="is not empty"):
        study.compare()


def test_workers_end_with_a_killed_parent_and_agree_with_one_process(study):
    command = [FEDGEN, *study.arguments("--seeds", "3", "--set", "rounds=12", "--jobs", "2")]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("1/6"))
        workers = process.children()
        process.send_signal(signal.SIGKILL)
        assert "6/6" not in process.stdout.read()  # which ends once no worker holds it open
    assert len(workers) >= 2
    app(["resume", str(study.out)], standalone_mode=False)
    together = [run.sha256 for _, run in study.runs()]
    study.out = study.folder / "alone"
    study.compare("--seeds", "3", "--set", "rounds=12")
    assert [run.sha256 for _, run in study.runs()] == together
