"""These sites are large enough for a private run, and have a label for each task."""

import numpy as np
import pandas as pd

from fedgen_app.node import release
from fedgen_app.node.approved_config import config_text
from tests.fleet import NOWHERE, Fleet
from tests.support import Runner
from tests.tables import write_sites

QUICK = {"rounds": 2, "data.classes": ["Très malade", "Well"]}
TASKS = {
    "classes": {"label": "outcome"},
    "grades": {"label": "grade"},
    "quantity": {"label": "pressure"},
    "survival": {"label": "died", "duration": "days"},
}


def seed_noise(monkeypatch):
    monkeypatch.setattr(release, "with_noise", np.random.default_rng(0).normal)


def visits(seed, rows):
    generator = np.random.default_rng(seed)
    acidity, ward = generator.normal(7.4, 0.05, rows), generator.choice(["north", "south"], rows)
    risk = 30 * (acidity - 7.4) + (ward == "north") - 0.5
    noisy, lifetime = (
        risk + generator.logistic(size=rows),
        generator.exponential(300 / np.exp(risk)),
    )
    return pd.DataFrame(
        {
            "person": [f"{seed}-{index // 2}" for index in range(rows)],
            "acidity": acidity.round(3),
            "cost": np.where(np.arange(rows) % 3, generator.lognormal(9, 1, rows).round(), np.nan),
            "ward": ward,
            "smoker": generator.choice(["yes", "no"], rows),
            "outcome": np.where(noisy > 0.5, "Très malade", "Well"),
            "grade": np.digitize(noisy, [-1, 1]),
            "pressure": (120 + 10 * risk + generator.normal(0, 8, rows)).round(1),
            "days": lifetime.clip(max=500).round(1),
            "died": (lifetime < 500) * 1,
        }
    )


class Hospitals(Runner):
    """Three sites train, and `u` only tests."""

    def __init__(self, folder, task="classes", rows=1500):
        self.frames = {name: visits(seed, rows) for seed, name in enumerate("abcu")}
        data = write_sites(folder / "sites", **self.frames) | TASKS[task]
        data |= {"test-clients": ["u"], "features": ["acidity", "cost", "ward", "smoker"]}
        super().__init__(folder, {"data": data, "privacy.epsilon": 3, "device": "cpu"})

    def fleet(self, tap=None, **changes):
        """Return nodes that keep their folders from run to run."""
        files = {name: str(self.parent / "sites" / f"{name}.csv") for name in self.frames}
        configs = {n: {"client": n, "data": files[n]} | changes.get(n, {}) for n in files}
        approved = self.parent / "approved.yaml"
        approved.write_text(config_text(self.request().settings.data))
        configs = {name: {"approved-config": str(approved)} | configs[name] for name in configs}
        return Fleet(self.parent / "nodes", configs, tap)

    def deployed(self, overrides=None):
        waiting = {"federation.clients": [*self.frames], "federation.connect-timeout": 0.3}
        return self.request(NOWHERE | waiting | (overrides or {}))
