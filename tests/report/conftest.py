import functools

import pytest


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """Return a function that runs a case once, and gives its folder."""

    @functools.cache
    def folder_of(case):
        case(out := tmp_path_factory.mktemp("report") / case.__name__)
        return out

    return folder_of
