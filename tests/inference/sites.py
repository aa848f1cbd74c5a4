"""These helpers make a site's rows, whose risk follows a known formula."""

import numpy as np
import pandas as pd

from tests.labels import lifetimes

TASKS = {"binary": {}, "classes": {}, "regression": {}, "survival": {"duration": "days"}}


def people(rows, seed=0):
    generator = np.random.default_rng(seed)
    numbers = generator.normal([60, 5, 170, 42], [10, 2, 8, 2], (rows, 4)).round(3)
    frame = pd.DataFrame(numbers, columns=["age", "dose", "height", "shoe"])
    frame.loc[generator.random(rows) < 0.1, "height"] = np.nan
    return frame.assign(ward=generator.choice(["a", "b", "<c>"], rows))


def risk(frame):
    return (frame.age - 60) / 8 - (frame.dose - 5) / 4 + 0.9 * (frame.ward == "a") - 0.3


def labelled(frame, task="binary", truth=risk, seed=0):
    generator, score = np.random.default_rng(seed + 100), truth(frame).to_numpy()
    if task == "survival":
        days, events = lifetimes(score, seed + 100).T
        return frame.assign(days=days, y=events.astype(int))
    if task == "regression":
        return frame.assign(y=10 * score + generator.normal(0, 4, len(frame)))
    noisy = score + generator.logistic(size=len(frame))
    cuts = [0] if task == "binary" else [-1, 1]
    return frame.assign(y=np.array(["low", "raised", "severe"])[np.digitize(noisy, cuts)])
