import pytest

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import load_settings, parse_assignments
from fedgen_app.config.yaml_text import format_yaml


@pytest.fixture
def load(tmp_path):
    def write(text, *assignments):
        (tmp_path / "my.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(str(tmp_path / "my.yaml"), parse_assignments(assignments))

    return write


def test_five_lines_owe_nothing_to_the_preset(load, tmp_path):
    settings = load("data:\n  train: sites/*.csv\n  test: new.csv\n  label: outcome\n  client: x\n")
    assert settings.data.train == [f"{tmp_path}/sites/*.csv"]
    assert settings.data.test == [f"{tmp_path}/new.csv"]
    assert settings.data.inject == []
    assert settings.data.window.length is None
    assert settings.training.steps is None
    assert load_settings("watch", {"data.train": "a.csv"}).data.dataset is None


def test_names_stay_as_written(load):
    text = """
data:
  train: a.csv
  label: No
  columns: [on, 007, 1.50, 2024-01-01]
  test-clients: 1
  missing: {PM2.5: [-999, 0]}
  sites: {01: {rename: {1: yes}, factors: {PM2.5: 1e3}}}
training: {class-weights: {yes: 2}}
"""
    settings = load(text, "data.types.PM2.5=log", "data.sites.01.factors.a.b=2", "data.ignore=[no]")
    data = settings.data
    assert data.label == "No"
    assert data.columns == ["on", "007", "1.50", "2024-01-01"]
    assert data.test_clients == ["1"]
    assert data.missing == {"PM2.5": ["-999", "0"]}
    assert data.types == {"PM2.5": "log"}
    assert data.ignore == ["no"]
    assert data.sites["01"].rename == {"1": "yes"}
    assert data.sites["01"].factors == {"PM2.5": 1000, "a.b": 2}
    assert settings.training.class_weights == {"yes": 2}
    assert load(format_yaml(settings.model_dump())) == settings


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_as_windows_saves_it(load, encoding):
    text = "data:\r\n\u00a0\u00a0train: sites\\a.csv\r\n  label:\u00a0état\r\n"
    data = load(text.encode(encoding)).data
    assert (data.label, data.train[0][-11:]) == ("état", "sites/a.csv")


@pytest.mark.parametrize("content", ["label: 診断、結果".encode("shift-jis"), bytes(range(256))])
def test_a_configs_encoding_is_never_guessed(load, content):
    with pytest.raises(FedGenError, match="Save it as UTF-8"):
        load(content)


def test_the_built_in_data_keeps_its_window_defaults(load):
    window = load("data: {dataset: watch, window: {length: 20}}").data.window
    assert (window.length, window.step) == (20, 50)


BOMB = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data:\n  train: *.csv", "line 2.*starts with . in quotes"),
        ("data: {label: y}", "label is for your own files"),
        ("data: {train: a, client: c, partition: {clients: 2}}", "not both"),
        ("data: {train: a, partition: {method: dirichlet}}", "number of clients"),
        ("data: {train: a, window: {step: 2}}", "needs a length"),
        ("data: {train: a, test-share: 0.9}", "leave some rows"),
        ("data: {train: a, test-share: 0}", "give data.test"),
        ("data: {train: a, types: {x: numbr}}", "Did you mean 'number'"),
        ("data: {train: a, sites: {b: {factor: {x: 2}}}}", "Did you mean 'factors'"),
        ("data: {train: a, encoding: klingon}", "unknown"),
        ("threshold: 2", "between 0 and 1"),
        ("training: {class-weights: equal}", "give balanced"),
        ("a: " + "[" * 5000, "levels deep"),
        ("a: &a [*a]", "levels deep"),
        (BOMB, "over 200,000 values"),
        ("#" * 2_000_001, "bytes"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_config_is_refused_with_its_fix(load, text, message):
    with pytest.raises(FedGenError, match=message):
        load(text)
