"""Imports point one way, and heavy libraries load only where they are used."""

import subprocess
import sys

import pytest

from tests.support import PROJECT

PACKAGE = PROJECT / "fedgen_app"


def loaded_by(code):
    program = f"{code}\nimport sys; print('\\n', *sys.modules)"
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    return set(output.decode().splitlines()[-1].split())


def importing(*folders):
    files = [file for folder in folders for file in (PACKAGE / folder).rglob("[a-z]*.py")]
    modules = (file.relative_to(PROJECT).with_suffix("").parts for file in files)
    return "\n".join(f"import {'.'.join(parts)}" for parts in modules)


@pytest.mark.parametrize(
    ("code", "forbidden"),
    [
        (importing("training", "models"), {"flwr", "pydantic", "yaml", "safetensors"}),
        (importing("audit"), {"torch", "flwr", "pydantic", "fedgen_app.datasets"}),
        (importing("strategies"), {"fedgen_app.datasets", "fedgen_app.node"}),
        (importing("datasets", "config"), {"torch", "flwr"}),
        ("import fedgen_app.client_app", {"torch", "ray", "scipy", "pyarrow"}),
        (importing("node"), {"scipy", "pyarrow", "pandas", "ray"}),
        ("import fedgen_app.cli", {"torch", "flwr", "numpy", "pydantic"}),
    ],
    ids=["training", "audit", "strategies", "datasets", "client_app", "node", "cli"],
)
def test_a_part_loads_only_what_it_needs(code, forbidden):
    assert not loaded_by(code) & forbidden


def test_a_local_run_needs_neither_ray_nor_seglearns_code(tmp_path):
    arguments = ["run", "--set", "rounds=1", "--out", str(tmp_path)]
    loaded = loaded_by(f"from fedgen_app.cli import app; app({arguments}, standalone_mode=False)")
    assert (tmp_path / "summary.json").exists()
    assert not loaded & {"ray", "seglearn", "sklearn"}


def test_flowers_private_names_stay_in_one_package():
    public = ("flwr.app ", "flwr.clientapp ", "flwr.serverapp ", "flwr.serverapp.strategy ")
    users = {
        file.parent.name
        for file in PACKAGE.rglob("*.py")
        for line in file.read_text().splitlines()
        if line.strip().startswith(("from flwr", "import flwr"))
        and not any(name in line for name in public)
    }
    assert users == {"flower_internals"}
