"""A site's owner previews a run, reads the send log, compares keys and approves code."""

import io
import re
import tomllib
import zipfile

import pytest
from flwr.app import Context, Message, RecordDict
from typer.testing import CliRunner

from fedgen_app.cli import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.yaml_text import format_yaml
from fedgen_app.deploy.scaffold import create
from fedgen_app.deploy.site_folder import SiteFolder
from fedgen_app.launcher import executor
from fedgen_app.launcher.bundles import CLIENT_APP, Bundle
from fedgen_app.node import send_log
from fedgen_app.transport.flower_internals import begin_local_run
from tests.fleet import DEFAULT_MODEL, Fleet
from tests.support import execute
from tests.tables import patients


class Deployment:
    def __init__(self, clinics):
        self.clinics, self.nodes = clinics, clinics.parent / "deployment/nodes"
        create(self.nodes.parent, clinics.request().settings)
        for name, file in clinics.files.items():
            file.rename(self.nodes / name / "data" / file.name)

    def edit(self, name, old, new):
        file = self.nodes / name / "node.toml"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def run(self, overrides):
        configs = {}
        for folder in sorted(self.nodes.iterdir()):
            paths = {"data": str(folder / "data"), "state-dir": str(folder / "state")}
            paths["approved-config"] = str(folder / "app/config.yaml")
            configs[folder.name] = tomllib.loads((folder / "node.toml").read_text()) | paths
        return execute(self.clinics.deployed(overrides), Fleet(self.nodes, configs))

    def site(self, name, *arguments, typed=None):
        arguments = ["site", *map(str, arguments), "--folder", str(self.nodes / name)]
        result = CliRunner().invoke(app, arguments, input=typed)
        return result.output + str(result.exception or "")

    def preview(self, name, overrides):
        file = self.nodes / "run.yaml"
        file.write_text(format_yaml(self.clinics.deployed(overrides).settings.model_dump()))
        text = self.site(name, "preview", file)
        file.unlink()
        return text


@pytest.fixture
def deployment(clinics):
    return Deployment(clinics)


@pytest.mark.parametrize(
    ("overrides", "spared"),
    [
        (
            DEFAULT_MODEL | {"strategy": "lgfl"},
            {"query.sketch", "evaluate.held_out", "evaluate.test_personal"},
        ),
        ({"model": {"name": "linear", "hidden": None}, "threshold": "f1"}, {"query.sketch"}),
        (DEFAULT_MODEL | {"privacy.epsilon": 500}, {"evaluate.noisy_test", "query.unmask"}),
    ],
    ids=["lgfl", "linear", "private"],
)
def test_the_preview_lists_all_that_the_run_then_sends(deployment, overrides, spared):
    previews = {name: deployment.preview(name, overrides) for name in "au"}
    assert "has sent nothing" in deployment.site("a", "log")
    deployment.run(overrides)
    by_data = {f"query.audit_{each}" for each in ("tokens", "words", "check")}
    for name, text in previews.items():
        listed = {*re.findall(r"^  (\S+)\n +Holds", text, re.MULTILINE)}
        sent = {each.query for each in send_log.read(deployment.nodes / name / "state")}
        assert sent <= listed <= sent | spared | by_data


def test_the_preview_names_the_values_that_would_leave_and_no_other(deployment):
    rows = patients()
    rows.loc[:2, "ward"] = "isolation"
    rows.to_csv(deployment.nodes / "a/data/a.csv", index=False)
    deployment.edit("a", "release-audit = true", "release-audit = false")
    text = deployment.preview("a", {})
    assert "  ward: 'a', 'b', 'ç'\n" in text
    assert "query.audit_profile: its policy has release-audit = false" in text
    assert "would refuse this run" in deployment.preview("a", {"strategy": "fedmedian"})
    deployment.edit("a", "min-rows = 10", "min-rows = 100")
    assert "would sit this run out" in deployment.preview("a", {})
    deployment.edit("a", "# epsilon = 3.0", "epsilon = 3.0")
    assert "joins only runs with privacy.epsilon" in deployment.preview("a", {})


def test_the_log_groups_like_replies_and_the_peers_keys_are_their_own(deployment):
    deployment.run({})
    assert re.search(
        r"Z  train, round 1 to 4: 4 replies, [\d,]+ bytes\n", deployment.site("a", "log")
    )
    assert deployment.site("a", "log", "--all").count("  train, round") == 4
    [own] = re.findall(r"This site: (b=\w+)", deployment.site("b", "peers"))
    assert f"{own}  trusted since the first run" in deployment.site("a", "peers")
    assert f"{own}  accepted" in deployment.site("a", "peers", "--accept", own)
    assert "takes NAME=KEY" in deployment.site("a", "peers", "--accept", "b")


def archive(changes, entry=CLIENT_APP):
    project = f'[tool.flwr.app.components]\nclientapp = "{entry}"\n'.encode()
    with zipfile.ZipFile(content := io.BytesIO(), "w") as zipped:
        for name, data in (
            Bundle.installed().files | {"pyproject.toml": project} | changes
        ).items():
            zipped.writestr(name, data)
    return content.getvalue()


def offer(deployment, content):
    """Return the error with which the executor at `a` answers a run that brings this bundle."""
    begin_local_run()
    site = SiteFolder(deployment.nodes / "a")
    context = Context(1, 2, {"client": "a", "state-dir": str(site.state)}, RecordDict(), {})
    return executor.answer(
        site.approved.hash, content, Message(RecordDict(), 2, "train"), context
    ).error.reason


def test_the_hash_is_of_the_code_however_it_was_packed():
    assert Bundle.of_archive(archive({"README.md": b"words"})).hash == Bundle.installed().hash


def test_an_upgrade_is_refused_until_its_owner_has_seen_it_and_agreed(deployment):
    site, content = (
        SiteFolder(deployment.nodes / "a"),
        archive({"fedgen_app/new.py": b"SEND = '\x1b[2K'"}),
    )
    before, new = site.approved.hash, Bundle.of_archive(content).hash
    assert "Nothing else is waiting" in deployment.site("a", "approve")
    assert f"a has not approved this run's code, {new}" in offer(deployment, content)
    assert "not approved" in deployment.site("a", "log")
    assert "+SEND = '\\x1b[2K'" in deployment.site("a", "approve", typed="n\n")
    assert "not the hash that you gave" in deployment.site("a", "approve", "--hash", before)
    assert site.approved.hash == before
    assert "Approved. A running node" in deployment.site("a", "approve", typed="y\n")
    assert site.approved.hash == new


@pytest.mark.parametrize(
    "content",
    [
        lambda: archive({"sitecustomize.py": b""}),
        lambda: archive({"fedgen_app/../../start.py": b""}),
        lambda: archive({}, entry="os:system"),
    ],
)
def test_code_beside_fedgen_is_refused_and_cannot_be_approved(deployment, content):
    assert "has not approved" in offer(deployment, content())
    assert "cannot be approved" in deployment.site("a", "approve", typed="y\n")
    assert SiteFolder(deployment.nodes / "a").approved.hash == Bundle.installed().hash
    assert "unreadable" in offer(deployment, b"no zip")


@pytest.mark.parametrize("hidden", ["\x0c", "\u2028", "\u202e"])
def test_no_change_hides_from_the_diff(hidden):
    old, new = (Bundle({"x.py": f"# why{each}raise Error".encode()}) for each in ("\n", hidden))
    assert f"+# why{ascii(hidden)[1:-1]}raise Error" in new.changes_from(old)


def test_settings_that_could_single_out_a_row_wait_for_the_owner(deployment):
    as_header = {"data.sites.a": {"header": True, "skip-rows": [1, 2]}}
    with pytest.raises(FedGenError, match=r"a: .* not approved .*a\.header, data\.sites\.a\.skip"):
        deployment.run(as_header)
    assert {each.query for each in send_log.read(deployment.nodes / "a/state")} == {"query.clients"}
    filtered = {"data.filter": "dose > 20", "data.subgroups": "smoker", "rounds": 1}
    assert "would refuse this run for now" in deployment.preview("a", filtered)
    with pytest.raises(FedGenError, match=r"data\.filter.*site\.sh approve"):
        deployment.run(filtered)
    for name in "abcu":
        assert re.search(r"\n\+.*dose > 20", deployment.site(name, "approve", typed="y\n"))
        assert "Nothing else is waiting" in deployment.site(name, "approve")
    assert deployment.run(filtered | {"data.ignore": "ward"}).summary["rounds_completed"] == 1
    preview = deployment.preview("u", filtered)
    assert re.search(r"\n  smoker: 'no' \d+, 'yes' \d+\n", preview)
    for query in ("query.subgroups", "evaluate.unseen_subgroups"):
        assert f"  {query}\n" in preview
        assert query in deployment.site("u", "log")


def test_a_founder_without_a_key_is_shown_and_lapses_when_the_owner_accepts_any(deployment):
    deployment.run({"federation.clients": [*"abcu", "ghost"], "federation.quorum": 0.5})
    assert "ghost: named in the first run" in deployment.site("a", "peers")
    [own] = re.findall(r"This site: (b=\w+)", deployment.site("b", "peers"))
    assert "ghost" not in deployment.site("a", "peers", "--accept", own)
    assert "trusted since the first run" in deployment.site("a", "peers")
