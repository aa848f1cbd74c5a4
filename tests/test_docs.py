"""The docs agree with the code."""

import json
import re

import pytest
import typer
from flwr.common.config import parse_config_args
from mkdocs.commands.build import build
from mkdocs.config import load_config

from fedgen_app.audit.reasons import Reason
from fedgen_app.cli import app
from fedgen_app.common import limits
from fedgen_app.config.keys import is_section, walk
from fedgen_app.config.privacy import Policy
from fedgen_app.config.section import keys_of
from fedgen_app.config.sources import load_settings
from fedgen_app.config.yaml_text import parse_yaml
from fedgen_app.engines.superlink import QUIET
from fedgen_app.node.config import NodeConfig
from fedgen_app.node.consent import Consent
from fedgen_app.server.request import read_run_config
from tests.support import PROJECT, blocks
from tools.generate import generated

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def test_every_setting_is_described_and_listed_with_its_default():
    page = (PROJECT / "docs/settings.md").read_text()
    rows = re.findall(r"^\| `([\w.-]+)` \|(?: `(.*?)`)? \| (.+) \|$", page, re.MULTILINE)
    assert {key: (parse_yaml(default, key), text) for key, default, text in rows} == {
        key: (
            None if field.is_required() or field.default in ([], {}) else field.default,
            field.description,
        )
        for key, field in walk(into_lists=True)
        if not is_section(field.annotation)
    }


def test_the_generated_files_are_up_to_date():
    assert [file.name for file, text in generated().items() if file.read_text() != text] == []


def test_every_key_of_a_nodes_config_is_described():
    pages = "".join(
        (PROJECT / f"docs/{name}.md").read_text() for name in ("deployment", "personal")
    )
    own = {*keys_of(NodeConfig), *keys_of(Consent)} - {*keys_of(Policy)}  # which are settings too
    assert own <= {*re.findall(r"`(.+?)`", "".join(re.findall(r"^\|.*?\|", pages, re.MULTILINE)))}


def test_the_example_of_robust_aggregation_is_valid():
    section = parse_yaml(blocks("docs/training.md#Strategies", "yaml")[0], "training.md")
    assert load_settings(section).aggregation.method == "trimmed-mean"


def test_every_output_key_is_described(default_run):
    page = (PROJECT / "docs/results.md").read_text()
    files = [file.name for file in default_run.folder.path.iterdir()]
    audit = json.loads(default_run.folder.audit.read_text())
    names = [*files, *default_run.summary, *default_run.metrics[0], *audit, *Reason]
    names += audit["features"]["ax"]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_site_builds_with_no_broken_link_and_can_be_searched(tmp_path):
    build(load_config(str(PROJECT / "mkdocs.yml"), site_dir=str(tmp_path)))
    index = json.loads((tmp_path / "search/search_index.json").read_text())["docs"]
    assert "privacy/#differential-privacy" in [each["location"] for each in index]


def test_the_code_names_only_pages_that_exist():
    files = [each for kind in ("py", "yaml") for each in PROJECT.glob(f"[!.]*/**/*.{kind}")]
    named = {page for each in files for page in re.findall(r"docs/[\w-]+\.md", each.read_text())}
    assert named
    assert [page for page in named if not (PROJECT / page).exists()] == []


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md", "tests/README.md"])
def test_links_from_outside_the_site_lead_somewhere(name):
    page = PROJECT / name
    for target, anchor in re.findall(r"\]\(([\w./-]+\.md)#?([\w-]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.+)$", (page.parent / target).read_text(), re.MULTILINE)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings),
        ]


@pytest.mark.parametrize("limit", [name for name in vars(limits) if name.isupper()])
def test_every_limit_is_stated(limit):
    assert (
        f" {getattr(limits, limit):,} "
        in (PROJECT / "docs/own-data.md").read_text().split("## Limits")[1]
    )


def commands(group, path="fedgen"):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def test_the_docs_show_every_command_and_flag_and_no_other():
    shown = {}
    for page in PAGES:
        text = "".join(blocks(page, "(?:sh|text)")).replace("\n   ", " ")
        for command, rest in re.findall(
            r"(?:^| )(fedgen (?:deploy |site )?[a-z]+)( .*)?$", text, re.M
        ):
            shown.setdefault(command, set()).update(re.findall(r"--[\w-]+", rest))
    assert shown == {
        name: {flag for each in command.params for flag in each.opts if flag.startswith("--")}
        for name, command in commands(typer.main.get_command(app))
    }


def test_the_run_configs_for_flwr_run_are_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.yaml").write_text("rounds: 7")
    [script] = blocks("docs/running.md", "sh")
    given = re.findall(r'--run-config "(.*)"', script.replace("$PWD", str(tmp_path)))
    requests = [read_run_config(parse_config_args([each])) for each in given]
    assert [each.settings.rounds for each in requests] == [20, 7]
    assert dict(re.findall(r"(\w+)=(\w*)", script)).items() >= QUIET.items()
