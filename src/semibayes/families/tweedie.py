"""Amounts that may be zero, with the variance dispersion * mean^power: a Poisson number of gamma amounts, summed."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import gammainc, gammaln, xlogy

from semibayes.families.base import Averager, Family, Rows, Trials

_POWERS = (1.05, 1.99)  # nearer to 1 the density is a comb, and its likelihood has many modes
_LONGEST_STEP = 0.2  # in the power
_NUDGES = np.array([-1e-3, 0.0, 1e-3])
_TERMS = np.arange(25)
_SDS = 8  # a sum over the number of amounts reaches this far from its largest term


@dataclass(frozen=True)
class Tweedie(Family):
    name, ratio, allowed, discrete = "tweedie", "mean ratio", "numbers from 0 up", False
    power: float = 1.5

    def outside(self, y: np.ndarray, trials: Trials) -> np.ndarray:
        return y < 0

    def derivatives(self, y: np.ndarray, predictor: np.ndarray, trials: Trials) -> np.ndarray:
        seen, expected = self._parts(y, predictor)
        return np.array([seen - expected, (self.power - 1) * seen + (2 - self.power) * expected])

    def deviance(self, y: np.ndarray, predictor: np.ndarray, trials: Trials) -> np.ndarray:
        (seen, expected), power = self._parts(y, predictor), self.power
        return 2 * (seen / (power - 1) + expected / (2 - power) - y ** (2 - power) / ((power - 1) * (2 - power)))

    def improved(self, rows: Rows, average: Averager) -> tuple[Self, float]:
        """A Newton step in the power, on the likelihood with the dispersion at its best."""
        powers = self.power + _NUDGES
        rivals = [replace(self, power=power) for power in powers]
        deviances = average(lambda at: np.array([rows.weights @ one.deviance(rows.y, at, 1.0) for one in rivals]))
        logs, heights = _best_dispersions(rows, powers, np.maximum(deviances, 1e-12 * rows.y.sum() ** (2 - self.power)))
        power = float(np.clip(self.power + _newton(heights, _LONGEST_STEP), *_POWERS))
        dispersion = np.exp(logs[1] + (power - self.power) * (logs[2] - logs[0]) / (2 * _NUDGES[2]))
        return replace(self, dispersion=float(dispersion), power=power), abs(power - self.power)

    def describe(self) -> str:
        return f"power {self.power:.3f}, dispersion {self.dispersion:.4g}"

    def variance(self, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        return self.dispersion * mean**self.power

    def cdf(self, y: np.ndarray, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        rate, shape, scale = self._compound(mean)
        # Where the terms change slowly with the count, a few evenly spaced ones stand for them all.
        stride, reach = np.maximum(np.floor(np.sqrt(rate / (1 + shape)) / 2), 1), _SDS * (np.sqrt(rate) + 1)
        first, amounts = np.maximum(np.floor(rate - reach), 1), np.maximum(y, 0) / scale
        total = np.exp(-rate) + np.zeros_like(amounts)
        for index in range(int(np.nanmax((rate + reach - first) / stride, initial=0)) + 1):
            count = first + index * stride
            total += stride * np.exp(xlogy(count, rate) - rate - gammaln(count + 1)) * gammainc(count * shape, amounts)
        return np.minimum(total, 1) * (y >= 0)

    def draw(self, rng: np.random.Generator, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        rate, shape, scale = self._compound(mean)
        return rng.gamma(rng.poisson(rate) * shape, scale)

    def _parts(self, y: np.ndarray, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        factor = self.link.inverse((1 - self.power) * predictor)
        return y * factor, self.link.inverse((2 - self.power) * predictor)

    def _compound(self, mean: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        """The mean number of amounts, and the shape and scale of each."""
        power, dispersion = self.power, self.dispersion
        rate = mean ** (2 - power) / (dispersion * (2 - power))
        return rate, (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1)


def _best_dispersions(rows: Rows, powers: np.ndarray, deviances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each power, the log of the likeliest dispersion, and the log likelihood there up to a constant."""
    points, mass = rows.binned

    def heights(logs: np.ndarray, chosen: slice) -> np.ndarray:
        """(power, trial)"""
        dispersions = np.exp(logs)
        saturated = _saturated(points, dispersions[..., None], powers[chosen, None, None]) @ mass
        return saturated - deviances[chosen, None] / (2 * dispersions)

    logs = np.log(deviances / mass.sum())  # the saddlepoint approximation's answer
    for _ in range(20):
        logs += (step := _newton(heights(logs[1] + _NUDGES[None], slice(1, 2))[0], 1.0))
        if abs(step) < 0.02:
            break
    trials = heights(logs[:, None] + _NUDGES, slice(None))
    steps = np.array([_newton(three, 0.1) for three in trials])
    return logs + steps, trials[:, 1] + steps * (trials[:, 2] - trials[:, 0]) / (4 * _NUDGES[2])


def _newton(heights: np.ndarray, longest: float) -> float:
    """The step towards a maximum, from a function's values at `_NUDGES`."""
    slope, bend = (heights[2] - heights[0]) / (2 * _NUDGES[2]), np.diff(heights, 2)[0] / _NUDGES[2] ** 2
    return float(slope / max(-bend, abs(slope) / longest, 1e-300))


def _saturated(y: np.ndarray, dispersion: np.ndarray, power: np.ndarray) -> np.ndarray:
    """log(y f(y)) for a positive y whose mean is y itself, by Dunn and Smyth's series."""
    rate, shape = y ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    sd = np.sqrt(rate / (1 + shape))
    stride = np.maximum(np.ceil(sd / 1.5), 1)
    first = np.maximum(np.rint(rate) - stride * (len(_TERMS) // 2), 1)
    counts, slope = first[..., None] + stride[..., None] * _TERMS, np.log(rate) + shape * np.log(rate * shape)
    terms = counts * slope[..., None] - gammaln(counts + 1) - gammaln(counts * shape[..., None])
    top = terms.max(axis=-1)
    series = top + np.log(stride * np.exp(terms - top[..., None]).sum(axis=-1)) - rate * (1 + shape)
    # With very many amounts the series cancels away its digits, and the saddlepoint approximation is as good as exact.
    return np.where(rate * shape > 1e4, np.log(rate * shape / (2 * np.pi * (1 + shape))) / 2, series)
