"""Follow BatchNorm's statistics from the clients' replies to the saved model."""

import numpy as np
import pytest

from fedgen_app.queries.records import BUFFERS, ROW_COUNT, from_record
from tests.support import EXAMPLES, tapped_grid
from tests.tables import patients


@pytest.mark.parametrize("strategy", ["fedavg", "fedavgm", "fedadam", "fedyogi"])
def test_no_server_optimiser_touches_the_clients_mean(clinics, strategy):
    def record(job, client, outcome):
        if job.message_type == "train":
            last[client] = from_record(outcome[BUFFERS]), outcome["metrics"][ROW_COUNT]

    last = {}
    patients(rows=300).to_csv(clinics.files["a"], index=False)  # so that the weighting shows
    # Momentum first matters in round 2.
    settings = {"strategy": strategy, "model": f"{EXAMPLES}:Normalised", "model.hidden": None}
    saved = clinics(settings | {"rounds": 2}, tapped_grid(record)).model.state.buffers
    sent, rows = zip(*last.values(), strict=True)
    for name in ("norm.running_mean", "norm.running_var"):
        mean = np.average([each[name] for each in sent], axis=0, weights=rows)
        np.testing.assert_allclose(saved[name], np.float32(mean), rtol=1e-6, strict=True)
