"""One `local()` term: its windows on the training rows, and the grids on which its curve is kept."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semibayes.errors import InputError
from semibayes.models.mean.local.windows import Windows

_FEWEST_ROWS = 4  # in a window, before the curve there merely joins the points
_NEAR_ROWS, _NEAR_VALUES, _MARGIN = 10, 3, 1.25
_KNOTS_PER_HALF_WIDTH = 4
_MOST_KNOTS = 800
_WIDER = 1.1  # the steps by which a chosen bandwidth grows until its knots are few enough
_FINE_STEPS = 8
_MOST_FINE_POINTS = 500
_FEW_VALUES = 200  # so few that the grid can hold them all, and the fitted values are exact


@dataclass(frozen=True)
class Covariate:
    """A term's covariate in ascending order, with the rows' weights, of mean 1, in that order."""

    name: str
    order: np.ndarray
    ranks: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    distinct: np.ndarray

    @classmethod
    def sort(cls, name: str, values: np.ndarray, weights: np.ndarray) -> "Covariate":
        order = np.argsort(values)
        values, ranks = values[order], np.empty_like(order)
        ranks[order] = np.arange(len(order))
        rises = np.diff(values, prepend=-np.inf) > 1e-12 * (values[-1] - values[0])  # more than rounding
        return cls(
            name,
            order,
            ranks,
            values,
            weights[order] if np.ptp(weights) else weights,
            values if rises.all() else values[rises],
        )

    def unsorted(self) -> np.ndarray:
        return self.values[self.ranks]

    def reach(self, targets: np.ndarray) -> np.ndarray:
        """A half-width that gives real weight to enough of the nearest rows, and of the nearest distinct values."""
        return _MARGIN * np.maximum(
            _distance(self.values, targets, _NEAR_ROWS), _distance(self.distinct, targets, _NEAR_VALUES)
        )

    @cached_property
    def greatest_reach(self) -> float:
        """No reach within the data's range is above this."""
        pairs = ((self.values, _NEAR_ROWS), (self.distinct, _NEAR_VALUES))
        counts = [(values, min(count, len(values)) - 1) for values, count in pairs]
        return _MARGIN * max(float((values[count:] - values[:-count]).max()) for values, count in counts)


@dataclass(frozen=True)
class Bandwidth:
    """A half-width. One chosen from the data `widens` where rows are sparse; the user's own is taken as it is."""

    half_width: float
    widens: bool

    def at(self, covariate: Covariate, targets: np.ndarray) -> np.ndarray:
        if self.widens and self.half_width < covariate.greatest_reach:
            return np.maximum(self.half_width, covariate.reach(targets))
        return np.full(len(targets), float(self.half_width))


@dataclass(frozen=True)
class LocalTerm:
    """A settled term. Its covariance is worked out at the `knots`, and its curve at the finer `grid`."""

    covariate: Covariate
    bandwidth: Bandwidth
    knots: np.ndarray
    grid: np.ndarray

    @classmethod
    def build(cls, covariate: Covariate, bandwidth: Bandwidth) -> "LocalTerm":
        while len(knots := _coarse_knots(covariate, bandwidth)) > _MOST_KNOTS:
            if not bandwidth.widens:
                raise InputError(
                    f"The bandwidth of {covariate.name}, {bandwidth.half_width:.3g}, is too small: the data span more "
                    f"than {_MOST_KNOTS // _KNOTS_PER_HALF_WIDTH} such half-widths. Raise it, or leave it out."
                )
            bandwidth = Bandwidth(_WIDER * bandwidth.half_width, widens=True)
        return cls(covariate, bandwidth, knots, _fine_grid(covariate, bandwidth, knots))

    def refine(self, at_knots: np.ndarray) -> np.ndarray:
        """Interpolate each column from the knots to the grid."""
        position = np.interp(self.grid, self.knots, np.arange(len(self.knots)))
        left = np.minimum(position.astype(int), len(self.knots) - 2)
        return at_knots[left] + (position - left)[:, None] * np.diff(at_knots, axis=0)[left]


class LocalSmoother:
    """T = C S: the local linear smoother, then centring. It acts on each row of an array in the data's order."""

    def __init__(self, term: LocalTerm) -> None:
        self.covariate = term.covariate
        self.windows = _windows(term.covariate, term.bandwidth, term.covariate.values)
        self.on_grid = _windows(term.covariate, term.bandwidth, term.grid)
        for windows in (self.windows, self.on_grid):
            if windows.lineless.any():
                raise InputError(
                    f"The values in a window of {term.covariate.name} are too nearly equal to fit a line through "
                    "them. Round the covariate, raise the bandwidth, or use s()."
                )

    def smooth(self, columns: np.ndarray) -> np.ndarray:
        return self._unsort(self._centre(self.windows.smooth(self._sort(columns))))

    def adjoint(self, columns: np.ndarray) -> np.ndarray:
        """The transpose in the weighted inner product, which is the plain transpose under equal weights."""
        return self._unsort(self.windows.spread(self._centre(self._sort(columns)) * self.covariate.weights))

    def curves(self, partial_residuals: np.ndarray) -> np.ndarray:
        """What `smooth` gives, but on the term's grid."""
        columns, weights = self._sort(partial_residuals), self.covariate.weights
        return self.on_grid.smooth(columns) - (self.windows.smooth(columns) @ weights)[:, None] / len(weights)

    def _sort(self, columns: np.ndarray) -> np.ndarray:
        return columns.take(self.covariate.order, axis=1)

    def _unsort(self, columns: np.ndarray) -> np.ndarray:
        return columns.take(self.covariate.ranks, axis=1)

    def _centre(self, columns: np.ndarray) -> np.ndarray:
        columns -= (columns @ self.covariate.weights)[:, None] / columns.shape[1]
        return columns


def _windows(covariate: Covariate, bandwidth: Bandwidth, targets: np.ndarray) -> Windows:
    return Windows.around(targets, bandwidth.at(covariate, targets), covariate.values, covariate.weights)


def _coarse_knots(covariate: Covariate, bandwidth: Bandwidth) -> np.ndarray:
    """Observed values, a quarter of a half-width apart, or as near to that as the data allow. It stops at too many."""
    distinct = covariate.distinct
    # Even a window over everything gets a dozen knots, or the bias that it brings would not show.
    steps = np.minimum(bandwidth.at(covariate, distinct), (distinct[-1] - distinct[0]) / 3) / _KNOTS_PER_HALF_WIDTH
    chosen = [0]
    while chosen[-1] < len(distinct) - 1 and len(chosen) <= _MOST_KNOTS:
        last = chosen[-1]
        chosen.append(max(last + 1, int(distinct.searchsorted(distinct[last] + steps[last], side="right")) - 1))
    return distinct[chosen]


def _fine_grid(covariate: Covariate, bandwidth: Bandwidth, knots: np.ndarray) -> np.ndarray:
    """The knots, and even steps between them. A gap wider than the window is left for a straight line to cross."""
    gaps = np.diff(knots)
    narrow = gaps < 0.9 * bandwidth.at(covariate, knots[:-1] + gaps / 2)
    steps = min(_FINE_STEPS, max(_MOST_FINE_POINTS // len(knots), 1))
    between = knots[:-1][narrow, None] + gaps[narrow, None] * np.arange(1, steps) / steps
    return np.union1d(covariate.distinct if len(covariate.distinct) <= _FEW_VALUES else knots, between)


def _distance(values: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
    """From each target to the furthest of its `count` nearest among sorted values."""
    count = min(count, len(values))
    first = np.searchsorted((values[:-count] + values[count:]) / 2, targets)
    return np.maximum(targets - values[first], values[first + count - 1] - targets)


def check_windows(covariate: Covariate, bandwidth: Bandwidth) -> list[str]:
    """Refuse a user's bandwidth that leaves a window without a line, and return any doubts about it."""
    if bandwidth.widens:
        return []
    windows = _windows(covariate, bandwidth, covariate.distinct)
    lineless, sizes = windows.lineless, windows.sizes
    if not lineless.any() and sizes.min() >= min(_FEWEST_ROWS, len(covariate.values)):
        return []
    remedy = (
        f"Raise the bandwidth to {covariate.greatest_reach:.3g}, "
        "leave it out to have it chosen from the data, or use s()."
    )
    if lineless.any():
        raise InputError(
            f"The window of {covariate.name} around {covariate.distinct[lineless.argmax()]:.6g} has too few points: "
            f"a line needs two distinct values. {remedy}"
        )
    return [
        f"The window of {covariate.name} around {covariate.distinct[sizes.argmin()]:.6g} has only {sizes.min()} "
        f"points, so the curve there follows the noise. {remedy}"
    ]
