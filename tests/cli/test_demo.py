import json
import shlex

import pandas as pd
import pytest

from fedgen_app.cli import app, demo
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import load_settings
from fedgen_app.datasets.public import flights
from fedgen_app.inference.model import Model


def test_the_smallest_of_ten_airlines_is_held_out_and_no_flight_is_used_twice(monkeypatch):
    monkeypatch.setitem(flights.COLUMNS, "month", "month")
    halves = flights.flights_by_airline()
    assert (len(halves), next(iter(halves))) == (10, "united-air-lines")
    name, (early, late) = halves.popitem()
    assert (name, len(early), len(late)) == ("virgin-america", 2319, 2797)
    for first, second in [(early, late), *halves.values()]:
        assert (set(first["month"]), set(second["month"])) == ({*range(1, 7)}, {*range(7, 13)})
        assert first.index.is_unique


def test_the_demo_shows_what_the_commands_that_it_prints_produce(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(flights, "AIRLINES", 3)
    monkeypatch.setattr(flights, "MAX_ROWS", 400)
    out = tmp_path / "it's a demo"
    app(["demo", "--out", str(out)], standalone_mode=False)
    lines = capsys.readouterr().out.splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("$ ")]
    assert commands[0] == ["cd", str(out)]
    run, predict, adapt, before, after = (each[1:] for each in commands[2:])
    assert lines[-1] == f"Report: {out / 'run/report.html'}"
    assert (out / "run/report.html").exists()

    settings = load_settings(str(out / run[1]))
    assert settings == load_settings(str(out / "run/config.yaml"))
    assert settings.model_fields_set <= {"data", "format_version"}
    assert predict[2] == before[2] == after[2] != adapt[2]
    assert [*settings.data.test] == [str(out / after[2])]

    scores = [Model(out / each[1]).evaluate(str(out / each[2])) for each in (before, after)]
    assert scores[1]["adapted"]
    assert scores[1]["brier"] == json.loads((out / after[-1]).read_text())["brier"]
    [brier] = [line for line in lines if line.startswith("  Brier score")]
    assert brier.split()[-2:] == [f"{each['brier']:.4f}" for each in scores]

    riskiest = pd.read_csv(out / predict[-1]).nlargest(1, "probability_True").iloc[0]
    start = next(index for index, line in enumerate(lines) if line.startswith("The highest risk"))
    name, *_, shown = lines[start + 1].split()
    assert f"{riskiest['probability_True']:.0%}" in lines[start]
    assert float(shown) == pytest.approx(riskiest[f"contribution_{name}"], abs=0.005)
    assert abs(float(shown)) == round(riskiest.filter(like="contribution_").abs().max(), 2)


def test_the_demo_overwrites_nothing(tmp_path):
    (tmp_path / demo.CONFIG).write_text("mine")
    with pytest.raises(FedGenError, match="not empty"):
        app(["demo", "--out", str(tmp_path)], standalone_mode=False)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
