"""Tied responses, as from rounding or counting, spread over the interval that each value stands for."""

import numpy as np

from semibayes.inference.robust import thinned


def spread_heaps(response: np.ndarray, observed: np.ndarray | None = None) -> np.ndarray:
    """Otherwise the fit would cling to a heap, and report no effect with no uncertainty.

    A value moves by less than half the way to its nearer neighbour. The least and the greatest stay, as they may be
    a true point mass at a bound. A censored time moves to the end of its interval, which it is known to have outlived.
    """
    if np.diff(np.sort(response[thinned(len(response), 2000)])).all():
        return response
    values, codes, counts = np.unique(response, return_inverse=True, return_counts=True)
    gaps = np.diff(values)
    widths = np.pad(np.minimum(gaps[:-1], gaps[1:]), 1)[: len(values)] * (counts > 1)
    # Each heap's rows take evenly spaced places, in a fixed random order that no pattern in the rows shares.
    order = np.argsort(codes + np.random.default_rng(0).random(len(codes)))
    ranks = np.empty(len(codes))
    ranks[order] = np.arange(len(codes)) - np.repeat(np.cumsum(counts) - counts, counts)
    places = (ranks + 0.5) / counts[codes] - 0.5
    return response + widths[codes] * (places if observed is None else np.where(observed, places, 0.5))
