"""Partitions at their limits still get through a whole run."""

import pytest

from fedgen_app.common.errors import FedGenError
from tests.support import Runner
from tests.tables import ANY_SIZE, patients, write_sites


@pytest.fixture
def split(tmp_path):
    data = write_sites(tmp_path / "sites", all=patients())
    run = Runner(tmp_path, base={"rounds": 1, "strategy": "fedavg", "device": "cpu"})

    def among(clients, alpha, **more):
        partition = {"clients": clients, "method": "dirichlet", "alpha": alpha}
        return run({"data": data | {"partition": partition} | more} | ANY_SIZE)

    return among


@pytest.mark.parametrize("alpha", [1e-300, 1e-3, 1e300])
def test_every_client_trains_and_tests(split, alpha):
    finished = split(12, alpha, **{"min-count": 1})
    assert len(finished.metrics[0]["trained"]) == len(finished.summary["clients"]) == 12


@pytest.mark.parametrize(
    ("clients", "data", "advice"),
    [
        (40, {"classes": ["ill", "well"]}, r"data\.min-count"),
        (120, {}, r"data\.classes"),
        (121, {}, r"Lower data\.partition\.clients"),
    ],
)
def test_too_many_clients_stop_the_run_with_a_setting_to_change(split, clients, data, advice):
    with pytest.raises(FedGenError, match=advice):
        split(clients, 1e-3, **data)
