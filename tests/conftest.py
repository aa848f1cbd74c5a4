import os

import pytest
from hypothesis import settings

import fedgen_app.training  # noqa: F401  (it must configure MKL before any test multiplies)
from fedgen_app.engines.superlink import QUIET
from tests.fleet import Clinics
from tests.support import Runner

os.environ.update(QUIET, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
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
