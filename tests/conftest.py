import functools
import gc
import os

import pytest
from hypothesis import settings

import fedgen_app.training  # noqa: F401  (it must configure MKL before any test multiplies)
from fedgen_app.engines.superlink import QUIET
from tests.fleet import Clinics
from tests.support import PROJECT, Runner, execute

os.environ.update(QUIET, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
os.environ["PYTHONPATH"] = str(PROJECT / "tests/engines/guard")
gc.set_threshold(100_000)  # for the reason given in that folder
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["FEDGEN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def run(tmp_path):
    return Runner(tmp_path)


@pytest.fixture
def clinics(tmp_path):
    return Clinics(tmp_path)


@pytest.fixture(scope="session")
def default_run(tmp_path_factory):
    """The `watch` preset, unchanged, in process."""
    return Runner(tmp_path_factory.mktemp("default"), base={})()


@pytest.fixture(scope="session")
def calm_run(tmp_path_factory):
    """Return a function that runs the clinics on their own nodes, once for any given settings."""
    clinics = Clinics(tmp_path_factory.mktemp("calm"))
    once = functools.cache(lambda items: execute(clinics.deployed(dict(items)), clinics.fleet()))
    return lambda overrides: once(tuple(overrides.items()))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep tests that share costly fixtures on one worker, and start the longest ones first."""
    for item in items:
        group = item.path.parent if item.path.parent.name == "report" else item.path
        item.add_marker(pytest.mark.xdist_group(str(group.relative_to(PROJECT))))
    items.sort(key=lambda item: not item.get_closest_marker("flower"))
