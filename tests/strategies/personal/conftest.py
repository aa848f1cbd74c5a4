import pytest

from tests.strategies.personal.federation import Study


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)
