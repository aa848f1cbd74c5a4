"""Write the manual's tables of settings from their declarations."""

from fedgen_app.config.keys import is_section, walk
from fedgen_app.config.names import GLOBAL_STRATEGIES, PERSONAL_STRATEGIES
from fedgen_app.config.yaml_text import format_inline

TITLES = {
    "The run": ["evaluation", "track"],  # and every key that no other title takes
    "Data": ["data"],
    "Model and training": ["model", "training", "aggregation"],
    "Federation and privacy": ["federation", "privacy"],
    "Strategies": ["strategy-options", *GLOBAL_STRATEGIES],
    "Personal models": ["personal", *PERSONAL_STRATEGIES],
}
HEAD = "| Key | Default | Meaning |\n|---|---|---|\n"


def with_tables(page: str) -> str:
    """Return the page with all that follows its introduction written anew."""
    title_of = {section: title for title, sections in TITLES.items() for section in sections}
    tables = dict.fromkeys(TITLES, HEAD)
    for key, field in walk(into_lists=True):
        if not is_section(field.annotation):
            unset = field.is_required() or field.default in (None, [], {})
            default = "" if unset else f" `{format_inline(field.default)}`"
            title = title_of.get(key.partition(".")[0], "The run")
            tables[title] += f"| `{key}` |{default} | {field.description} |\n"
    introduction = page.partition("\n## ")[0]
    return introduction + "".join(f"\n## {title}\n\n{table}" for title, table in tables.items())
