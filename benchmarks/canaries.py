"""Attack real runs with canary rows, for a lower bound on epsilon (Steinke et al. 2023).

python benchmarks/canaries.py [--runs 10]

Each canary is in the data or not, by a coin's toss. The attacker is the server, and knows every
other row. It fails, with exit code 1, if a bound passes the claimed epsilon, or if none does once
the noise is turned off.
"""

import argparse
import contextlib
import io
import multiprocessing
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from runs import print_table
from scipy.special import logit, softmax
from scipy.stats import binomtest

import fedgen_app
from fedgen_app.builders.network import initial_network
from fedgen_app.queries.private import GRADIENT
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.server.noisy_sums import NoisySums
from fedgen_app.training.private_fit import Whitening, clipped_gradient

SITES, ROWS, COLUMNS, CANARIES = 4, 1500, 300, 100
GUESSED = 0.1  # of the canaries at each end of the scores
CONFIDENCE = 0.99
NAMES = [f"x{index:03d}" for index in range(COLUMNS)]


def attack(case: tuple[float, bool, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each canary was in the data, and the attacker's estimate of that."""
    epsilon, has_noise, seed = case
    torch.set_num_threads(1)
    generator, count = np.random.default_rng(seed), SITES * ROWS
    # A canary is extreme in every column, so that its gradient reaches the clipping bound.
    values = np.vstack(
        [generator.normal(size=(count, COLUMNS)), generator.choice([-50, 50], (CANARIES, COLUMNS))]
    ).round(3)
    labels = generator.integers(0, 2, len(values))
    is_in = np.append(np.ones(count, bool), generator.random(CANARIES) < 0.5)
    frame = pd.DataFrame(values, columns=NAMES).assign(
        label=labels, site=np.arange(len(values)) % SITES
    )
    seen, ask = [], NoisySums.ask

    def watched(self, query, request, cost, size):
        result = ask(self, query, request, cost, size)
        seen.extend([(request, result[0])] * (query is GRADIENT))
        return result

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(mock.patch.object(NoisySums, "ask", watched))
        if not has_noise:
            stack.enter_context(
                mock.patch("fedgen_app.node.release.with_noise", lambda sums, _: sums)
            )
        frame[is_in].to_parquet(folder / "train.parquet")
        frame[:2000].assign(site=SITES).to_parquet(folder / "test.parquet")
        data = {
            "train": folder / "train.parquet",
            "test": folder / "test.parquet",
            "client": "site",
        }
        config = {"data": data | {"test-share": 0}, "privacy": {"epsilon": epsilon}}
        model = SavedModel.read(
            fedgen_app.run(config, out=folder / "run").folder / "model.safetensors"
        )

    inputs = model.schema.prepare({name: frame[name].to_numpy() for name in NAMES})[:]
    basis = initial_network(model.settings, model.schema, 0).basis(torch.from_numpy(inputs))
    columns, effects, residuals = np.column_stack([basis, np.ones(len(frame))]), [], []
    for request, released in seen:
        arrays = request.arrays
        slopes = softmax(columns @ arrays["weights"], axis=1) - np.eye(2)[labels]
        whitened = Whitening(arrays["directions"], arrays["factors"])(columns)
        parts = [slice(count), *(slice(at, at + 1) for at in range(count, len(frame)))]
        known, *own = (
            clipped_gradient(whitened[e], slopes[e], None, request.bound).ravel() for e in parts
        )
        residuals.append(released - known)
        effects.append(np.transpose(own))
    return is_in[count:], np.linalg.lstsq(np.vstack(effects), np.concatenate(residuals))[0]


def lower_bound(results: list[tuple[np.ndarray, np.ndarray]]) -> tuple[int, int, float]:
    """Under epsilon, no guess is right more often than a coin with those log-odds."""
    each_end, right = round(GUESSED * CANARIES), 0
    for is_in, scores in results:
        order = scores.argsort()
        right += int((~is_in[order[:each_end]]).sum() + is_in[order[-each_end:]].sum())
    guesses = 2 * each_end * len(results)
    least = binomtest(right, guesses, alternative="greater").proportion_ci(CONFIDENCE).low
    return right, guesses, max(float(logit(least)), 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=10)
    runs, rows, is_sound = parser.parse_args().runs, [], True
    with multiprocessing.get_context("spawn").Pool() as pool:
        for epsilon, has_noise in ((3, True), (8, True), (3, False)):
            results = pool.map(attack, [(epsilon, has_noise, seed) for seed in range(runs)])
            right, guesses, bound = lower_bound(results)
            is_sound &= (bound <= epsilon) == has_noise
            verdict = "holds" if bound <= epsilon else "fails"
            rows.append(
                [
                    epsilon,
                    "on" if has_noise else "off",
                    f"{right} of {guesses}",
                    f"{bound:.2f}",
                    verdict,
                ]
            )
    print_table(["Claimed ε", "Noise", "Right guesses", "Lower bound on ε", "The claim"], rows)
    sys.exit(not is_sound)
