import sys

import pytest

from fedgen_app.common import plugins
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import load_settings


@pytest.fixture(autouse=True)
def forget_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "spelling", ["own_code.nets:Net", "own_code.nets.Net", "own_code/nets.py:Net", "own_code:Net"]
)
def test_code_is_found_beside_the_config_file(tmp_path, spelling):
    package = tmp_path / "own_code"
    package.mkdir()
    (package / "__init__.py").write_text("from own_code.nets import Net")
    (package / "sizes.py").write_text("WIDTH = 7")
    (package / "nets.py").write_text("from .sizes import WIDTH\ndef Net(): return WIDTH")
    (tmp_path / "my.yaml").write_text(f"model: {spelling}")
    assert plugins.load(load_settings(str(tmp_path / "my.yaml")).model.name)() == 7


@pytest.mark.parametrize(
    ("file", "code", "message"),
    [
        ("own_a.py", "import own_absent", "ModuleNotFoundError.*own_absent.*own_a.py, line 1"),
        ("own_b.py", "def Net(:", "SyntaxError"),
        ("own_c.py", "class Nett: pass", "Did you mean 'Nett'"),
        ("json.py", "class Net: pass", "already has a module 'json'. Rename"),
    ],
)
def test_broken_code_is_named(tmp_path, file, code, message):
    (tmp_path / file).write_text(code)
    with pytest.raises(FedGenError, match=message):
        plugins.load(f"{tmp_path / file}:Net")


def test_absent_code_is_named(tmp_path):
    with pytest.raises(FedGenError, match=r"no module 'own_absent\.nets'"):
        plugins.load("own_absent.nets:Net")
    with pytest.raises(FedGenError, match="There is no file"):
        plugins.load(f"{tmp_path}/own_absent.py:Net")
