"""A plan lists the runs that make up a comparison."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import metadata
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from fedgen_app.common import plugins
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.names import GLOBAL_STRATEGIES, STRATEGY_NAMES
from fedgen_app.config.section import check_name
from fedgen_app.config.settings import Settings
from fedgen_app.config.sources import load_settings, parse_value
from fedgen_app.datasets.files.locate import find_sources
from fedgen_app.datasets.fingerprint import fingerprint, stat_files
from fedgen_app.results.folder import file_name

Overrides = Mapping[str, Any]
Sweep = Mapping[str, Mapping[str, Any]]  # by key: each value, under the text that the user gave

ORACLE = "oracle"
# A variant is a strategy with fixed settings, named so that it can be compared with the default.
VARIANTS: dict[str, Overrides] = {
    ORACLE: {"strategy": "fedavg", "data.inject": []},
    "fedgen-paper": {"strategy": "fedgen", "fedgen.guard": False},
    "fedgen-mask": {"strategy": "fedgen", "fedgen.guard": True, "fedgen.unverified": "mask"},
}
HELD_OUT = "held out"
VERSION = metadata.version("fedgen")


@dataclass(frozen=True)
class Trial:
    """A trial is one run. Those that differ only in their seeds make a row of the table."""

    strategy: str  # or the name of a variant
    case: dict[str, str]  # the swept values, and any site that is held out
    settings: Settings

    @property
    def title(self) -> str:
        case = [f"{key} {value}" for key, value in self.case.items()]
        return f"{self.strategy} ({', '.join([*case, f'seed {self.settings.seed}'])})"

    @cached_property
    def folder_name(self) -> str:
        return folder_name(self.settings)


def swept_values(case: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in case.items() if key != HELD_OUT}


def folder_name(settings: Settings) -> str:
    """Hash all that the result depends on, except installed modules and hosted files."""
    data, ignored = settings.data, set(GLOBAL_STRATEGIES) - {settings.global_strategy}
    files = [*find_sources(data.train, "train"), *find_sources(data.test, "test")]
    files += filter(None, [data.text.model, data.image.model])
    for name in (settings.model.name, settings.global_strategy or ""):
        if plugins.is_import_path(name) and (file := Path(plugins.split(name)[0])).suffix == ".py":
            # It may import its neighbours, and whatever is in its package.
            root = plugins.import_root(file)
            top = root / file.relative_to(root).parts[0]
            files += sorted(map(str, [*root.glob("*.py"), *top.rglob("*.py")]))
    contents = [VERSION, settings.model_dump(exclude=ignored), fingerprint(stat_files(files))]
    digest = hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:12]
    strategy = file_name(settings.strategy.replace(":", ".").rpartition(".")[2].lower())
    return f"{strategy}-{settings.seed}-{digest}"


def plan_trials(
    config: str, overrides: Overrides, strategies: Sequence[str], seeds: int, sweep: Sweep
) -> list[Trial]:
    """Return a trial for each swept value, strategy and seed. Seeds count up from the config's."""
    trials, methods = [], dict(map(_resolve_strategy, strategies))
    if not methods or "strategy" in overrides:
        raise FedGenError("Name the strategies with --strategies, as in fedavg,fedgen.")
    for name, method in methods.items():
        if fixed := method.keys() & sweep.keys():
            raise FedGenError(f"--sweep: {name} fixes {min(fixed)}. Leave one of the two out.")
    for texts in product(*sweep.values()):
        case = dict(zip(sweep, texts, strict=True))
        shared = {**overrides, **{key: sweep[key][text] for key, text in case.items()}}
        for name, method in methods.items():
            settings = load_settings(config, {**shared, **method})
            trials += [
                Trial(name, case, settings.model_copy(update={"seed": settings.seed + step}))
                for step in range(seeds)
            ]
    return trials


def hold_out(trial: Trial, site: str, unseen: Sequence[str]) -> Trial:
    """Make `site` the trial's test site. Skip the config's `unseen` sites, so they stay unseen."""
    data = trial.settings.data
    skipped = [*data.skip_clients, *unseen]
    data = data.model_copy(update={"test_clients": [site], "skip_clients": skipped})
    settings = trial.settings.model_copy(update={"data": data})
    return replace(trial, case=trial.case | {HELD_OUT: site}, settings=settings)


def parse_sweep(assignments: Sequence[str]) -> Sweep:
    """Parse `KEY=VALUE,VALUE` texts. A comma within brackets or quotes belongs to its value."""
    sweep = {}
    for assignment in assignments:
        key, _, text = (part.strip() for part in assignment.partition("="))
        if key in ("strategy", "seed") or key in sweep:
            raise FedGenError(
                f"--sweep: {key} already varies. Use --strategies, --seeds, and one --sweep a key."
            )
        try:
            yaml_list = f"[{text}]"
            nodes = getattr(yaml.compose(yaml_list, yaml.SafeLoader), "value", [])
        except (yaml.YAMLError, RecursionError):
            nodes = []
        if not (key and nodes):
            example = "such as rounds=10,20"
            raise FedGenError(f"--sweep takes KEY=VALUE,VALUE, {example}, not '{assignment}'.")
        texts = [yaml_list[node.start_mark.index : node.end_mark.index] for node in nodes]
        sweep[key] = {each: parse_value(key, each) for each in texts}
    return sweep


def _resolve_strategy(name: str) -> tuple[str, Overrides]:
    try:
        resolved = check_name(name, (*STRATEGY_NAMES, *VARIANTS), "strategy")
    except ValueError as error:
        raise FedGenError(f"--strategies: {error}") from None
    return resolved, VARIANTS.get(resolved, {"strategy": resolved})
