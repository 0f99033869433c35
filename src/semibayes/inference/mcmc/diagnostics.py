"""Rank-normalised split R-hat and bulk and tail ESS (Vehtari et al. 2021), as ArviZ defines them."""

import numpy as np
from scipy.special import ndtri

from semibayes.linalg.jit import kernel


def ess_and_rhat(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each quantity of (chain, draw, quantity): the lesser of bulk and tail ESS, and R-hat."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    count = len(halves) * half
    series = np.ascontiguousarray(halves.reshape(count, -1).T)
    # The normal score of every rank, and of the half ranks that ties take.
    scores = ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    out = np.empty((2, len(series)))
    _diagnose(series, series.argsort(axis=1), scores, half, np.empty((2, count)), np.empty(count, np.intp), out)
    return out[0], out[1]


@kernel
def _diagnose(
    series: np.ndarray,
    orders: np.ndarray,
    scores: np.ndarray,
    length: int,
    work: np.ndarray,
    outward: np.ndarray,
    out: np.ndarray,
) -> None:
    count = series.shape[1]
    derived, folded = work[0], work[1]
    for quantity in range(len(series)):
        values, order = series[quantity], orders[quantity]
        _normal_scores(values, order, scores, derived)
        ess, rhat = _mixing(derived, length, count)
        for level in (0.05, 0.95):
            cut = values[order[int(level * (count - 1))]]
            for index in range(count):
                derived[index] = values[index] <= cut
            ess = min(ess, _mixing(derived, length, count)[0])
        median = (values[order[count // 2 - 1]] + values[order[count // 2]]) / 2
        for index in range(count):
            folded[index] = abs(values[index] - median)
        below, above = count // 2 - 1, count // 2
        for index in range(count):  # merging the two sides sorts the distances from the median
            lower = above == count or (below >= 0 and folded[order[below]] <= folded[order[above]])
            outward[index] = order[below] if lower else order[above]
            below, above = below - lower, above + 1 - lower
        _normal_scores(folded, outward, scores, derived)
        out[0, quantity], out[1, quantity] = ess, max(rhat, _mixing(derived, length, count * 0)[1])


@kernel
def _normal_scores(values: np.ndarray, order: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    first = 0
    for last in range(len(order)):
        if last + 1 == len(order) or values[order[last + 1]] != values[order[last]]:
            for index in range(first, last + 1):
                out[order[index]] = scores[first + last]
            first = last + 1


@kernel
def _mixing(values: np.ndarray, length: int, most_lags: int) -> tuple[float, float]:
    """ESS and R-hat of chains laid end to end, which are centred in place."""
    chains = len(values) // length
    sum_of_means = sum_of_squares = 0.0
    for chain in range(chains):
        part, mean = values[chain * length : (chain + 1) * length], 0.0
        for index in range(length):
            mean += part[index] / length
        for index in range(length):
            part[index] -= mean
        sum_of_means, sum_of_squares = sum_of_means + mean, sum_of_squares + mean * mean
    between = (sum_of_squares - sum_of_means**2 / chains) / (chains - 1)
    within = _autocovariance(values, length, 0) * length / (length - 1)
    pooled = within * (length - 1) / length + between
    if pooled < 1e-20:
        return float(len(values)), 1.0
    # Geyer's sum of autocorrelations, in pairs, for as long as those are positive and falling.
    time, even, lag = -1.0, 1.0, 0
    pair = least = 2 - (within - _autocovariance(values, length, 1)) / pooled
    while pair > 0 and lag < min(length - 4, most_lags):
        least = min(least, pair)
        # Far out they change slowly, so one pair can stand for several; else a slow chain would take quadratic time.
        pairs = 1 if lag < 512 else min(lag // 64, (length - lag) // 2 - 1)
        time, lag = time + 2 * pairs * least, lag + 2 * pairs
        even = 1 - (within - _autocovariance(values, length, lag)) / pooled
        pair = even + 1 - (within - _autocovariance(values, length, lag + 1)) / pooled
    time += even if even > 0 or pair >= 0 else 0.0
    return len(values) / max(time, 1 / np.log10(len(values))), np.sqrt(pooled / within)


@kernel
def _autocovariance(values: np.ndarray, length: int, lag: int) -> float:
    result = 0.0
    for start in range(0, len(values), length):
        early, late = values[start : start + length - lag], values[start + lag : start + length]
        for index in range(len(early)):
            result += early[index] * late[index]
    return result / len(values)
