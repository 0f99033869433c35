"""Quantiles and spreads of a vector, quick on short ones and on very long ones."""

import numpy as np

_ENOUGH = 20_000


def thinned(count: int, most: int = _ENOUGH) -> np.ndarray | slice:
    """At most `most` rising row numbers, spread in a way that no periodic order of the rows lines up with."""
    if count <= most:
        return slice(None)
    places = np.arange(most)
    return ((places + places * (np.sqrt(5) - 1) / 2 % 1) * (count / most)).astype(np.intp)


def quantiles(values: np.ndarray, levels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    if weights is None:
        return np.interp(levels * len(values) - 0.5, np.arange(len(values)), np.sort(values))
    order = values.argsort()
    mass = weights[order].cumsum()
    return np.interp(levels * mass[-1], mass - weights[order] / 2, values[order])


def centre_and_spread(values: np.ndarray) -> tuple[float, float]:
    """The median, and a spread that is the SD for normal data, ignores outliers and survives heavy ties."""
    some = values[thinned(len(values))]
    low, centre, high = quantiles(some, np.array([0.1, 0.5, 0.9]))
    spread = (high - low) / 2.563
    return float(centre), float(spread if spread > 0 else np.abs(values - centre).mean())


def kaplan_meier(values: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts right-censored values, and in that order, the share of their law at each."""
    order = np.lexsort((~observed, values))
    hazards = (weights * observed)[order] / np.cumsum(weights[order][::-1])[::-1]
    return order, -np.diff(np.cumprod(1 - hazards), prepend=1.0)
