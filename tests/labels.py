"""These helpers make the labels of each task, and agree a task from them as sites would."""

import numpy as np

from fedgen_app.config.data import DataSettings
from fedgen_app.config.keys import is_name
from fedgen_app.config.settings import ModelSettings
from fedgen_app.config.yaml_text import parse_yaml
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.statistics import SiteStatistics, describe_table
from fedgen_app.datasets.table import Table
from tests.support import PROJECT, Runner, blocks

EXAMPLES = dict(
    zip(["regression", "forecast", "survival", "log"], blocks("docs/tasks.md", "yaml"), strict=True)
)


def example_data(name):
    """Return the `data` section of an example in docs/tasks.md."""
    data = parse_yaml(EXAMPLES[name], name, is_name)["data"]
    return data | {"train": str(PROJECT / data["train"])}


def example(folder, name, **settings):
    return Runner(folder, {"data": example_data(name), "device": "cpu"} | settings)


def lifetimes(log_hazards, seed=0):
    """Return Weibull times under proportional hazards, about a third of them censored."""
    generator = np.random.default_rng(seed)
    times = (generator.exponential(size=len(log_hazards)) / np.exp(log_hazards)) ** 0.7
    ends = generator.uniform(0.2, 3, len(times))
    return np.column_stack([np.minimum(times, ends), times <= ends])


def agreed(name, *sites, model="auto", naive=None, **data):
    """Return the task that sites with these labels agree on."""
    data |= {"train": "rows.csv", "task": name} | ({"duration": "t"} if name == "survival" else {})
    settings, plan = DataSettings.model_validate(data), Plan(task=name, own_past=naive and "label")
    described = []
    for labels in sites:
        columns = {"x": np.arange(len(labels), dtype=float)}
        table = Table(columns, {"x": "number"}, labels, naive=naive and naive(labels))
        sent = describe_table(table, settings, False, plan).model_dump_json()
        described.append(SiteStatistics.model_validate_json(sent))
    return Schema.agree(described, plan, settings, ModelSettings(name=model)).task
