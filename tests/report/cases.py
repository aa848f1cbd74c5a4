"""Each case fills `out` with a real run or comparison whose report is hard to lay out."""

import numpy as np
import pandas as pd

import fedgen_app
from fedgen_app.cli import app
from fedgen_app.config.yaml_text import format_yaml
from tests.fleet import Clinics
from tests.labels import example_data
from tests.support import PLAIN, execute

SCRIPT = "<script>document.title='hacked'</script>"
SITES = [
    '"><img src=x onerror=alert(1)>',
    "مستشفى\u202eالشمال",  # noqa: RUF001
    "St. Mary's " + "VeryLongNameWithoutSpaces" * 5,
    "東京 &amp; {x} $a$",
]
CLASSES = ["</table><h1>ill", "=1+1 & 'well'"]
BY_STAGE = {"data.subgroups": ["stage", "age >= 65"]}
LEAK = "</svg><svg onload=alert(2)>"


def made_up(sites, rows, features=4, classes=("ill", "well")):
    """`x0` and `x1` measure the cause. `stamp` copies the label, better at some sites."""
    generator, count = np.random.default_rng(0), len(sites) * rows
    labels, place = generator.integers(len(classes), size=count), np.arange(count) // rows
    values = generator.normal(size=(count, features))
    values[:, :2] = 0.4 * values[:, :2] + (labels + 0.8 * generator.normal(size=count))[:, None]
    is_true = generator.random(count) < np.where(place % 2, 0.97, 0.75)
    stamp = np.where(is_true, labels, (labels + 1) % len(classes))
    frame = pd.DataFrame(values.round(2)).add_prefix("x")
    extra = {"stamp": np.char.add("s", stamp.astype(str)), "site": np.array(sites)[place]}
    return pd.concat([frame, pd.DataFrame(extra | {"outcome": np.array(classes)[labels]})], axis=1)


def config_for(frame, out, unseen=(), **settings):
    file = out.with_suffix(".parquet")
    frame.to_parquet(file)
    data = {"train": str(file), "label": "outcome", "client": "site", "test-clients": [*unseen]}
    quick = {"rounds": 3, "device": "cpu", "model": {"hidden": [8]}}
    quick |= {"training": {"learning-rate": 0.03}, "personal": {"rounds": 2}}
    out.with_suffix(".yaml").write_text(format_yaml({"data": data} | quick | settings), "utf-8")
    return str(out.with_suffix(".yaml"))


def hostile_config(out):
    frame = made_up(SITES, 400, classes=CLASSES).rename(columns={"stamp": SCRIPT})
    flips = np.random.default_rng(1).random(len(frame)) < 0.1
    frame[LEAK] = np.where((frame.outcome == CLASSES[0]) ^ flips, "p", "q")
    return config_for(frame, out, SITES[-1:], strategy="lgfl")


def hostile_names(out):
    fedgen_app.run(hostile_config(out), {"data.subgroups": [SCRIPT, "x0 > 0"]}, out=out)


def hostile_leak_adapted(out):
    frame = made_up(SITES, 400, classes=CLASSES).rename(columns={"stamp": SCRIPT})
    frame[LEAK] = frame.outcome
    model = fedgen_app.run(config_for(frame, out, SITES[-1:]), out=out.with_suffix(".shipped"))
    model.adapt(frame, out)


def thousand_sites(out):
    sites = [f"clinic-{number}" for number in range(1000)]
    federation = {"participation": 0.5}
    config = config_for(
        made_up(sites, 30), out, sites[:20], rounds=2, federation=federation, **PLAIN
    )
    fedgen_app.run(config, out=out)


def odds_ratios_at_forty_sites(out):
    frame = made_up([*SITES, *(f"ward-{number}" for number in range(36))], 90, classes=CLASSES)
    frame = frame.rename(columns={"x1": SCRIPT}).replace({"s1": LEAK})
    fedgen_app.run(config_for(frame, out, model="linear", strategy="fedavg"), out=out)


def five_thousand_features(out):
    fedgen_app.run(config_for(made_up(list("abc"), 200, 4999), out, rounds=1, **PLAIN), out=out)


def hundred_classes(out):
    frame = made_up(list("abcd"), 500, classes=[f"kind {number}" for number in range(100)])
    fedgen_app.run(config_for(frame, out, "d", fedgen={"guard": False}, rounds=12), out=out)


def outages(out):
    (folder := out.with_suffix(".files")).mkdir()
    clinics = Clinics(folder)
    fleet = clinics.fleet().at("train", 2, down="b").at("train", 3, up="b")
    run = execute(clinics.deployed({"federation.quorum": 0.5, "strategy": "fedavg"}), fleet)
    run.folder.path.rename(out)


def own_models_only(out):
    fedgen_app.run(config_for(made_up(list("abc"), 200), out, strategy="local"), out=out)


def _compare(config, out, *options):
    app(["compare", config, "--out", str(out), *options], standalone_mode=False)


def comparison(out):
    _compare(hostile_config(out), out, "--strategies", "fedavg,fedgen,lgfl", "--seeds", "2")


def sweep_by_site(out):
    options = ["--seeds", "1", "--sweep", "rounds=1,2", "--leave-one-site-out"]
    _compare(config_for(made_up(list("abc"), 200), out), out, *options)


def forecast_with_lgfl(out):
    settings = {"strategy": "lgfl", "rounds": 2, "personal.rounds": 2, "lgfl.floor": 0.9}
    fedgen_app.run({"data": example_data("forecast")}, settings, out=out)


def prices_by_least_squares(out):
    fedgen_app.run({"data": example_data("regression"), "model": "linear"}, out=out)


def survival(out):
    fedgen_app.run({"data": example_data("survival"), "rounds": 3}, BY_STAGE, out=out)


CASES = [
    forecast_with_lgfl,
    prices_by_least_squares,
    survival,
    hostile_names,
    hostile_leak_adapted,
    thousand_sites,
    odds_ratios_at_forty_sites,
    five_thousand_features,
    hundred_classes,
    outages,
    own_models_only,
    comparison,
    sweep_by_site,
]
