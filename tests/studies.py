"""These helpers run the default settings on made-up sites whose true risks are known."""

import numpy as np
import pandas as pd
from scipy.special import expit

from tests.support import NO_EXTRAS, Runner


def cohort(rows=2000, sites="abcu", seed=0, log_odds=lambda f: f.x0 - f.x1):
    """Return rows with four normal columns, their `site`, an `outcome` and its true `risk`."""
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(generator.normal(size=(rows, 4)).round(3)).add_prefix("x")
    frame["site"] = np.resize(list(sites), rows)
    frame["risk"] = expit(log_odds(frame))
    return frame.assign(outcome=np.where(generator.random(rows) < frame.risk, "yes", "no"))


def study(folder, frame, extras=False, **data):
    """Return a runner that holds out the site `u`, if there is one."""
    folder.mkdir(exist_ok=True)
    frame.drop(columns="risk").to_parquet(folder / "rows.parquet")
    data |= {"train": str(folder / "rows.parquet"), "label": "outcome", "client": "site"}
    data |= {"test-clients": sorted({"u"} & {*frame.site})}
    return Runner(folder, {"data": data, "device": "cpu"} | ({} if extras else NO_EXTRAS))
