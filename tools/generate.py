"""Write what follows from the settings: Flower's run-config keys, and the strategies' doc rows."""

import re
from pathlib import Path

from fedgen_app.config.keys import value_keys
from fedgen_app.config.names import GLOBAL_STRATEGIES
from fedgen_app.config.yaml_text import format_inline
from fedgen_app.server.request import declared_keys

PROJECT = Path(__file__).parents[1]
COMMON_KEYS = {
    "config": "a YAML file's absolute path, or a preset; watch if not given",
    "out": "the results folder; a new one in runs/ if not given",
    "strategy": "fedgen, fedavg, fedprox, finetune, lgfl, ...",
    "rounds": "the number of training rounds",
    "seed": "it fixes the result",
    "model": "wide-deep, linear, mlp, cnn, ...",
    "privacy.epsilon": "the budget of differential privacy, such as 3",
    "resume": "a run's folder to continue; give no other key with it",
}


def generated() -> dict[Path, str]:
    """Return each file's text as it should be."""
    rows = [
        f"| `{key}` | `{format_inline(field.default)}` | {field.description} |"
        for key, field in value_keys().items()
        if key.partition(".")[0] in GLOBAL_STRATEGIES
    ]
    blocks = {
        PROJECT / "pyproject.toml": ("[tool.flwr.app.config]", _run_config_lines()),
        PROJECT / "docs/settings.md": ("| `strategy-options` |", rows),
    }
    return {file: _with_block(file.read_text(), *block) for file, block in blocks.items()}


def _run_config_lines() -> list[str]:
    declared = {key: f'"{key}" = ""' for key in declared_keys()}
    common = {declared.pop(key): comment for key, comment in COMMON_KEYS.items()}
    width = max(map(len, common))
    return [
        "# These are the keys that most runs change.",
        *(f"{line:<{width}}  # {comment}" for line, comment in common.items()),
        "#",
        "# All the others follow, as `make generate` writes them. docs/settings.md describes each.",
        *declared.values(),
    ]


def _with_block(text: str, heading: str, lines: list[str]) -> str:
    """Replace the lines between the one that starts with `heading` and the next blank one."""
    pattern = rf"^({re.escape(heading)}.*\n)(.+\n)*"
    return re.sub(pattern, lambda found: found[1] + "\n".join(lines) + "\n", text, flags=re.M)


if __name__ == "__main__":
    for file, text in generated().items():
        file.write_text(text)
