import re
import tomllib

import pytest

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import load_settings, parse_assignments
from fedgen_app.config.yaml_text import format_yaml
from fedgen_app.server.request import declared_keys, read_run_config
from tests.support import PROJECT

PYPROJECT = tomllib.loads((PROJECT / "pyproject.toml").read_text())
RUN_CONFIG = PYPROJECT["tool"]["flwr"]["app"]["config"]


def with_set(*assignments):
    return load_settings("watch", parse_assignments(assignments))


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "my.yaml").write_bytes(text.encode(encoding))
        return str(tmp_path / "my.yaml")

    return write


def test_a_config_without_data_builds_on_the_default_preset(config):
    file = config("strategy: fedavg\nrounds: 4\ntraining: {batch-size: 8}")
    settings = load_settings(file, {"rounds": 2})
    assert (settings.strategy, settings.rounds) == ("fedavg", 2)
    assert (settings.training.batch_size, settings.training.steps) == (8, 20)
    assert len(settings.data.inject) == 2


def test_a_config_that_names_its_data_stands_alone(config):
    settings = load_settings(config("data: {dataset: watch}"))
    assert (settings.data.inject, settings.data.test_clients) == ([], [])
    assert settings.training.steps is None


def test_keys_may_be_dotted_at_any_depth_and_sections_empty(config):
    settings = load_settings(config("data: {window.length: 40}\nfedgen.alpha: 2\ntraining:"))
    assert (settings.data.window.length, settings.fedgen.alpha) == (40, 2)
    assert settings.training.steps == 20


def test_epochs_replace_an_earlier_layers_steps():
    training = with_set("training.epochs=2").training
    assert (training.epochs, training.steps) == (2, None)


def test_values_are_read_as_yaml():
    settings = with_set(
        "fedgen.l1=1e-3", "fedgen.close-below=null", "model=cnn", "model.hidden=[4]"
    )
    assert (settings.fedgen.l1, settings.fedgen.close_below) == (0.001, None)
    assert (settings.model.name, settings.model.hidden) == ("cnn", [4])
    assert settings.model.raw_windows
    assert with_set("strategy=FedAdam").strategy == "fedadam"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(config, encoding):
    assert load_settings(config("# é\r\nrounds: 7\r\n", encoding)).rounds == 7


def test_resolved_settings_read_back_the_same(config):
    settings = with_set("data.inject=[{name: '1e3'}, {name: 'no'}, {name: 'größe: [b]'}]")
    assert load_settings(config(format_yaml(settings.model_dump()))) == settings


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("ronds=3", "Unknown setting 'ronds'. Did you mean 'rounds'?"),
        ("training.batch_size=3", "Did you mean 'training.batch-size'?"),
        ("epochs=3", "Did you mean 'training.epochs'?"),
        ("training.rounds=3", "Did you mean 'rounds'?"),
        ("training.lr=3", "training takes: epochs, steps, batch-size, optimizer, learning-rate,"),
        ("trainig.epochs=3", "Did you mean 'training'?"),
        ("fedgen.alfa=3", "Did you mean 'fedgen.alpha'?"),
        ("data.inject=[{name: a, tets: 1}]", "Did you mean 'data.inject.test'?"),
        ("strategy=fedgne", "unknown strategy 'fedgne'. Did you mean 'fedgen'?"),
        ("model=cn", "Did you mean 'cnn'?"),
        ("device=cdua", "Did you mean 'cuda'?"),
        ("model.windows=row", "Did you mean 'raw'?"),
        ("rounds=ten", "rounds must be a whole number, not 'ten'."),
        ("rounds=true", "rounds must be a whole number, not True."),
        ("rounds=2.5", "rounds must be a whole number, not 2.5."),
        ("rounds=0", "rounds cannot be 0: input should be greater than or equal to 1."),
        ("fedgen.alpha=.nan", "fedgen.alpha must be a finite number"),
        ("fedgen.warm-up=5", "fedgen.warm-up cannot be 5: input should be less than 1."),
        ("fedgen.initial-mask=-4", "every mask starts closed"),
        ("training=3", "training must be a section"),
        ("training={epochs: 1, steps: 2}", "epochs or as steps, not both"),
        ("model={name: gru, windows: summaries}", "gru cannot read summaries"),
        ("model.hidden=[4, x]", "model.hidden[1] must be a whole number"),
        ("model.hidden=[4", "The value of model.hidden, line 1: not valid YAML"),
        ("model.options={sizes: {0: 1}}", "sections with text keys"),
        ("model.options.limit=.inf", "finite numbers"),
        ("strategy-options.since=2026-01-01", "Quote the rest"),
        ("format-version=5", "Upgrade fedgen"),
        ("evaluation.folds=1", "one fold would hold out every site"),
        ("threshold={recall: 0.9}", "{sensitivity: 0.9}"),
        ("threshold.precision=90", "{precision: 0.9}"),
        ("model={name: linear, hidden: [4]}", "linear has no hidden layers"),
        ("strategy=mine.py", "Write module:Name"),
        ("rounds", "--set takes KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_refused_with_its_fix(assignment, message):
    with pytest.raises(FedGenError, match=re.escape(message)):
        with_set(assignment)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rounds: 1\nrounds: 2", "line 2: not valid YAML: 'rounds' is given twice"),
        ("rounds: 1\n\tseed: 2", "line 2: not valid YAML"),
        ("- rounds", "must hold settings"),
        ("ronds: 1\nseed: x", "2 problems"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("seed: 2026-13-45", "not valid YAML"),
        ("seed: \0", "Save it as UTF-8"),
        ("training: {3: 4}", "training"),
    ],
)
def test_a_bad_file_is_refused_with_its_fix(config, text, message):
    with pytest.raises(FedGenError, match=re.escape(message)):
        load_settings(config(text))


def test_an_unknown_preset_is_refused():
    with pytest.raises(FedGenError, match="Did you mean 'watch'"):
        load_settings("wacth")


def test_flower_accepts_every_setting_and_overrides_none_by_default():
    assert dict.fromkeys(declared_keys(), "") == RUN_CONFIG
    assert read_run_config(RUN_CONFIG).settings == load_settings()


def test_the_run_config_overrides_the_config_file(config, tmp_path):
    given = {
        "config": config("rounds: 4\nseed: 5"),
        "out": str(tmp_path / "out"),
        "strategy": "fedprox",
        "seed": 0,
        "fedgen.normalise": False,
        "data.inject": "[]",
    }
    request = read_run_config(RUN_CONFIG | given)
    settings = request.settings
    assert (settings.rounds, settings.seed, settings.strategy) == (4, 0, "fedprox")
    assert (settings.fedgen.normalise, settings.data.inject) == (False, [])
    assert request.folder.path == tmp_path / "out"


def test_the_run_config_is_type_checked():
    with pytest.raises(FedGenError, match="rounds must be a whole number"):
        read_run_config(RUN_CONFIG | {"rounds": 1.5})
    with pytest.raises(FedGenError, match="Give no other key"):
        read_run_config(RUN_CONFIG | {"resume": "somewhere", "rounds": 3})


def test_flower_has_nothing_to_install():
    project = PYPROJECT["project"]
    extras = [each for extra in project["optional-dependencies"].values() for each in extra]
    names = {re.match(r"[\w-]+", each)[0] for each in project["dependencies"] + extras}
    assert names == set(PYPROJECT["tool"]["uv"]["exclude-dependencies"])
