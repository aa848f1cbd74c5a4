"""Read each of the battery's real data sets as one table. `FEDGEN_DATA` names their folder.

Every table has `label` (0, 1, ...), `moment` and `unseen`, and `site` if the data has sites of its
own. A window is one row with a list per channel, so that an extra column can be added to it.
docs/paper.md credits the data.
"""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from fedgen_app.config.data import WindowSettings
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.public.watch import Watch


def _file(name: str) -> Path:
    return Path(os.environ["FEDGEN_DATA"]) / name


def watch(channels: tuple[str, ...] = ("ax", "ay", "az", "wx", "wy", "wz")) -> pd.DataFrame:
    data, frames = Watch(WindowSettings(length=100, step=50)), []
    for subject in data.clients:
        table = data.table(subject, True, "test", Plan())
        columns = {name: list(table.columns[name].last(100, 0)) for name in channels}
        starts = pd.Series(table.times)
        frames.append(
            pd.DataFrame(columns).assign(
                label=[data.classes.index(each) for each in table.labels],
                site=subject,
                moment=starts / starts.groupby(table.recordings).transform("max"),
                unseen=subject in ("subject-09", "subject-10"),
            )
        )
    return pd.concat(frames)


def har() -> pd.DataFrame:
    frame = _train_and_test("uci_har", "test").rename(columns={"subject": "site"})
    frame["label"] -= 1
    # A subject goes through the activities in turn, so time is counted within each.
    labels = frame.groupby(["site", "label"])["label"]
    return frame.assign(moment=labels.cumcount() / labels.transform("size"))


def air() -> pd.DataFrame:
    """Read every second day's readings, and whether PM2.5 is above 75 six hours after it."""
    pollutants = ["PM2.5", "PM10", "SO2", "NO2", "CO", "O3"]
    frames = []
    for file in sorted(_file("beijing_air").glob("*.csv.gz")):
        hours = pd.read_csv(file)
        later = hours["PM2.5"].to_numpy()[29::48]
        hours[pollutants] = np.log1p(hours[pollutants])
        columns = {
            name: list(sliding_window_view(hours[name].to_numpy(), 24)[::48][: len(later)])
            for name in [*pollutants, "TEMP", "PRES", "DEWP", "RAIN", "WSPM"]
        }
        station = hours["station"][0]
        frame = pd.DataFrame(columns).assign(
            label=(later > 75).astype(int),
            site=station,
            moment=np.arange(len(later)),
            unseen=station in ("Dingling", "Nongzhanguan", "Wanshouxigong"),
        )
        frames.append(frame[~np.isnan(later)])
    return pd.concat(frames)


def heart() -> pd.DataFrame:
    """Read four hospitals. A third of each one's rows stand in for an unseen site."""
    names = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal label"
    frame = pd.concat(
        pd.read_csv(file, names=names.split(), na_values="?").assign(site=file.suffixes[0][1:])
        for file in sorted(_file("heart_disease").glob("processed.*.data"))
    )
    frame[["chol", "trestbps"]] = frame[["chol", "trestbps"]].replace(0, np.nan)
    order = np.random.default_rng(0).permutation(len(frame))
    return frame.assign(label=(frame["label"] > 0).astype(int), moment=order, unseen=order % 3 == 0)


def _train_and_test(folder: str, test: str, rows: tuple[int, int] | None = None) -> pd.DataFrame:
    parts = [pd.read_parquet(_file(f"{folder}/{name}.parquet")) for name in ("train", test)]
    if rows:
        parts = [p.sample(min(n, len(p)), random_state=0) for p, n in zip(parts, rows, strict=True)]
    return pd.concat([parts[0].assign(unseen=False), parts[1].assign(unseen=True)])


def sampled(folder: str, test: str, feature: str, label: str, rows: int) -> pd.DataFrame:
    frame = _train_and_test(folder, test, (rows, 1000))[[feature, label, "unseen"]]
    return frame.rename(columns={label: "label"}).assign(moment=np.arange(len(frame)))


def water() -> pd.DataFrame:
    """Read every minute of an event, and every fifteenth other. Periods stand in for sites."""
    frame = pd.read_csv(_file("gecco2018_water/1_gecco2018_water_quality.csv.gz"), index_col=0)
    minutes = np.arange(len(frame))
    period = minutes * 5 // len(frame)
    frame = frame.drop(columns="Time").rename(columns={"EVENT": "label"})
    frame = frame.assign(site=period, moment=minutes, unseen=period == 4).astype({"label": int})
    return frame[(frame["label"] == 1) | (minutes % 15 == 0)]


def bpic() -> pd.DataFrame:
    """Read a permit's kind and first twenty events, and whether its fee is above 500."""
    events = pd.read_parquet(_file("bpic2015/events.parquet"))
    events["fee"] = pd.to_numeric(events["case:SUMleges"])
    times = events["time:timestamp"]
    events["seconds"] = (times - times.min()).dt.total_seconds()
    keys = ["municipality", "case:concept:name"]
    events = events.dropna(subset="fee").sort_values("seconds", kind="stable")
    cases = events.groupby(keys).head(20).groupby(keys)
    frame = cases.agg(
        activities=("concept:name", list),
        pauses=("seconds", lambda times: list(np.log1p(np.diff(times, prepend=times.iloc[0])))),
        parts=("case:parts", "first"),
        label=("fee", lambda fees: int(fees.iloc[0] > 500)),
        moment=("seconds", "first"),
    ).reset_index()
    frame = frame.drop(columns=keys[1]).rename(columns={keys[0]: "site"})
    return frame.assign(unseen=frame["site"].astype(int) == 5)


SOURCES: dict[str, Callable[[], pd.DataFrame]] = {
    "watch": watch,
    "watch-3": partial(watch, ("ax", "ay", "az")),
    "har": har,
    "air": air,
    "heart": heart,
    "sst2": partial(sampled, "sst2", "validation", "sentence", "label", 6000),
    "ag-news": partial(sampled, "ag_news", "test", "text", "label", 4000),
    "cifar10": partial(sampled, "cifar10", "test", "img", "label", 3000),
    "cifar100": partial(sampled, "cifar100", "test", "img", "coarse_label", 4000),
    "fairface": partial(sampled, "fairface", "validation", "image", "gender", 3000),
    "water": water,
    "bpic": bpic,
}
HEART_CATEGORIES = dict.fromkeys(["cp", "restecg", "slope", "thal"], "category")
SMALL_IMAGES = {"data.image.size": 16, "training.steps": 10}
SETTINGS: dict[str, dict[str, Any]] = {
    # Its hospitals really differ in what their ECGs find.
    "heart": {"data.types": HEART_CATEGORIES, "data.allow-shift": ["restecg"], "training.steps": 5},
    "water": {"data.allow-shift": ["pH", "Leit", "Redox", "Cl", "Cl_2", "Trueb"]},  # by its events
    "bpic": {"data.types": {"parts": "category"}},
    **dict.fromkeys(["cifar10", "cifar100", "fairface"], SMALL_IMAGES),
}
HELD_OUT = ("water", "bpic")


@cache
def table_of(name: str) -> pd.DataFrame:
    return SOURCES[name]().reset_index(drop=True)
