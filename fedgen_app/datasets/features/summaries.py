"""Summarise a window of readings, or any other sequence of them."""

import numpy as np
from numpy.typing import NDArray

from fedgen_app.datasets.table import Sequences

ORDERLESS_SUMMARIES, SUMMARIES = 12, 15
MEAN_INDEX, STD_INDEX, LAST_INDEX = 0, 1, 12  # their indices among them
LAGS, BANDS, POWER_FLOOR = (1, 2, 4, 8, 16, 32), 8, 1e-6
RICH_SUMMARIES = SUMMARIES + len(LAGS) + BANDS + 4
MIN_SERIES_LENGTH = 8
RELATIVE_ROUNDING = 1e-12  # a spread below this share of the mean is no spread


def summarise_sequences(sequences: Sequences, rich: bool = False) -> NDArray[np.float64]:
    """Summarise sequences of any length, skipping missing readings. An empty one gets NaNs."""
    parts = []
    for chunk in sequences.chunks():
        rows, readings = chunk.flat()
        present = ~np.isnan(readings)
        lengths = np.bincount(rows[present], minlength=len(chunk))
        kept = Sequences.packed(readings[present], lengths)
        summaries = np.full((len(chunk), RICH_SUMMARIES if rich else SUMMARIES), np.nan)
        for length in np.unique(lengths[lengths > 0]):
            signal = kept[np.flatnonzero(lengths == length)].last(length, np.nan)
            signal = signal if length > 1 else signal.repeat(2, 1)
            summaries[lengths == length, :SUMMARIES] = summarise(signal)
            if rich:
                summaries[lengths == length, SUMMARIES:] = spectrum_and_shape(signal)
        parts.append(summaries)
    return np.concatenate(parts)


def lagged_changes(sequences: Sequences, lags: int) -> NDArray[np.float64]:
    """Return the readings before the last, each less the last. A gap repeats the one before."""
    readings = sequences.last(lags + 1, np.nan)
    present, rows = ~np.isnan(readings), np.arange(len(readings))[:, None]
    sources = np.maximum.accumulate(np.where(present, np.arange(lags + 1), 0), axis=1)
    filled = readings[rows, np.maximum(sources, present.argmax(axis=1)[:, None])]
    changes = np.nan_to_num(filled[:, -2::-1] - filled[:, -1:])
    # Only a window with no reading at all is missing, as it is for the summaries.
    seen = np.concatenate([[0], np.cumsum(~np.isnan(sequences.values))])
    is_empty = seen[sequences.starts + sequences.lengths] == seen[sequences.starts]
    return np.where(is_empty[:, None], np.nan, changes)


def are_series(lists: NDArray[np.float64]) -> bool:
    """Tell whether lists of one length are readings over time, and not a feature at each index.

    In a series no index differs from another, and neighbours are correlated or rows differ in
    amplitude.
    """
    lists = lists[np.isfinite(lists).all(axis=1)]
    rows, length = lists.shape
    if length < MIN_SERIES_LENGTH or rows < 2:
        return length >= MIN_SERIES_LENGTH
    scaled = _standardise(lists)
    has_profile = np.mean(scaled.mean(axis=0) ** 2) > 0.25 + 3 / rows
    rest = _standardise(scaled - scaled.mean(axis=0))
    lags = range(1, min(9, length // 2))
    serial = max(abs(np.mean(rest[:, lag:] * rest[:, :-lag]) + 1 / length) for lag in lags)
    spreads = lists.std(axis=1)
    amplitudes = np.log(spreads[spreads > 0]) if spreads.any() else np.zeros(1)
    # Indices on different scales make the rows' spreads differ too.
    is_even = lists.std(axis=0).max() < 3 * np.median(lists.std(axis=0))
    differ = is_even and amplitudes.std() > 0.1 + 2 / np.sqrt(2 * length)
    return bool(not has_profile and (serial > 0.2 + 2 / np.sqrt(rows * length) or differ))


def summarise(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each `[rows, time]` window's level, spread and speed, then its latest values.

    The last three are what a forecast needs. Saved models depend on these and their order.
    """
    mean = signal.mean(axis=1, keepdims=True)
    changes = np.diff(signal, axis=1)
    quarter = max(1, signal.shape[1] // 4)
    crossings = np.diff(signal > mean, axis=1)
    return np.column_stack(
        [
            mean,
            signal.std(axis=1),
            *np.quantile(signal, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1], axis=1),
            np.abs(changes).mean(axis=1),
            changes.std(axis=1),
            crossings.mean(axis=1),
            signal[:, -1],
            signal[:, -quarter:].mean(axis=1),
            signal[:, -quarter:].mean(axis=1) - signal[:, :quarter].mean(axis=1),
        ]
    )


def spectrum_and_shape(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return autocorrelations, each frequency band's share of the power, skewness and kurtosis.

    None depends on the signal's level or unit. Saved models depend on these and their order.
    """
    scaled, length = _standardise(signal), signal.shape[1]
    columns = [np.einsum("rt,rt->r", scaled[:, lag:], scaled[:, :-lag]) / length for lag in LAGS]
    power = np.abs(np.fft.rfft(scaled * np.hanning(length))[:, 1:] / length) ** 2
    columns += [np.log(POWER_FLOOR + band.sum(axis=1)) for band in np.array_split(power, BANDS, 1)]
    for each in (scaled, _standardise(np.diff(scaled))):
        squares = each * each
        columns += [(squares * each).mean(axis=1), np.log1p((squares * squares).mean(axis=1))]
    return np.column_stack(columns)


def _standardise(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return z-scores, or zeros for a window that varies by no more than rounding."""
    mean, spread = signal.mean(axis=1, keepdims=True), signal.std(axis=1, keepdims=True)
    varies = spread > RELATIVE_ROUNDING * np.abs(mean)
    return np.divide(signal - mean, spread, out=np.zeros_like(signal), where=varies)
