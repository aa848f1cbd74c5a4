"""Write what follows from the settings: Flower's run-config keys, and the manual's tables."""

import re
from pathlib import Path

from fedgen_app.server.request import declared_keys
from tools.settings_page import with_tables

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
    project, page = PROJECT / "pyproject.toml", PROJECT / "docs/settings.md"
    return {
        project: _with_block(project.read_text(), "[tool.flwr.app.config]", _run_config_lines()),
        page: with_tables(page.read_text()),
    }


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
