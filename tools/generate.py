"""Write what follows from the settings: Flower's run-config keys, and the strategies' doc rows."""

import re
from pathlib import Path

from fedgen_app.config.keys import value_keys
from fedgen_app.config.names import GLOBAL_STRATEGIES
from fedgen_app.config.yaml_text import format_inline
from fedgen_app.server.request import declared_keys

PROJECT = Path(__file__).parents[1]


def generated() -> dict[Path, str]:
    """Return each file's text as it should be."""
    keys = [f'"{key}" = ""' for key in declared_keys()]
    rows = [
        f"| `{key}` | `{format_inline(field.default)}` | {field.description} |"
        for key, field in value_keys().items()
        if key.partition(".")[0] in GLOBAL_STRATEGIES
    ]
    blocks = {
        PROJECT / "pyproject.toml": ("[tool.flwr.app.config]", keys),
        PROJECT / "docs/settings.md": ("| `strategy-options` |", rows),
    }
    return {file: _with_block(file.read_text(), *block) for file, block in blocks.items()}


def _with_block(text: str, heading: str, lines: list[str]) -> str:
    """Replace the lines between the one that starts with `heading` and the next blank one."""
    pattern = rf"^({re.escape(heading)}.*\n)(.+\n)*"
    return re.sub(pattern, lambda found: found[1] + "\n".join(lines) + "\n", text, flags=re.M)


if __name__ == "__main__":
    for file, text in generated().items():
        file.write_text(text)
