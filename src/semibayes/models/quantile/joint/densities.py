"""The rows' densities at the fitted quantiles, where the data show that they are not the pilot's."""

from dataclasses import dataclass

import numpy as np

from semibayes.linalg.jit import doubles, kernel
from semibayes.models.quantile.joint.indicators import Indicators, summed
from semibayes.models.quantile.joint.levels import Grid
from semibayes.models.quantile.joint.moments import Instruments
from semibayes.models.quantile.pilot import Pilot

MOST_ENTRIES = 10_000_000  # of a matrix for each level: beyond it, the rows could seldom tell the difference
_NOISE_MULTIPLE = 2.0  # a gap must be this many times what chance gives on average, before it counts
_WINDOW = 0.55  # the SD in normal scores, of the levels that a slope is taken over
_MOST_SQUEEZE, _MOST_STRETCH = 2.0, 4.0  # fitted quantiles can touch or cross, where no density does
_KERNEL_SHARE = 0.5  # of the pilot's bandwidth: under a poor formula the density changes faster than the pilot's
_RIDGE = 1e-9  # for columns that no row uses
_LEAST = 0.05  # of the pilot's H is kept, since a kernel sees nothing in a direction with no row near the level
_CUT = 3.5  # bandwidths
_STRAIGHT = 0.015  # between two anchors, the spacings are straight to within this share of their size
_EVENLY = np.linspace(-5, 5, 401)


def evident_share(gaps: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """How far to go from a model's matrix to the sample's, given their squared gap and what chance would make it.

    This is Ledoit & Wolf's weight, with a margin. It is zero for a model that fits, and otherwise tends to one.
    """
    return np.maximum(1 - _NOISE_MULTIPLE * noise / np.maximum(gaps, 1e-300), 0)


def squared_sizes(matrices: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Of each matrix, in the directions that a fit with this covariance really estimates."""
    products = matrices @ covariance
    return np.einsum("kij,kji->k", products, products)


@dataclass(frozen=True)
class Stretches:
    """For each level, the pilot's H times the inverse of the real one. That is straight between a few anchors."""

    matrices: np.ndarray  # (anchor, design coordinate, design coordinate)
    weights: np.ndarray  # (level, anchor)

    def times(self, sums: np.ndarray) -> np.ndarray:
        return np.einsum("ka,aik->ki", self.weights, self.matrices @ sums.T)

    def of(self, instruments: Instruments) -> Instruments:
        """For the sums as they were before they were stretched."""
        count, size = len(instruments.shares), self.matrices.shape[1]
        shares = (instruments.shares[..., None] * self.weights[:, None]).reshape(count, len(self.weights), -1)
        return Instruments(shares, np.tensordot(instruments.parts, self.matrices, (2, 1)).reshape(count, -1, size))


def stretches(at: Indicators, pilot: Pilot, grid: Grid, modelled: np.ndarray) -> Stretches:
    """The pilot's H at level k is `grid.densities[k] * modelled`.

    Where a row's fitted quantiles lie further apart than the pilot's, its density is lower (Hendricks & Koenker). That
    holds if the formula does, so H then goes on towards Powell's kernel estimate, as far as the two evidently differ.
    The anchors are looked at first, and if one of them differs, or there are point masses, then every level.
    """
    design, every = at.problem.design, np.arange(len(grid))
    spacings = at.raw @ _slopes(grid)
    anchors = _anchors(grid, spacings.T @ design.gram @ spacings)
    real, weights = _spaced(at, pilot, spacings[:, anchors]), _straight(grid, anchors)
    covariance = design.basis @ pilot.location.precision.covariance @ design.basis.T

    def corrections(some: np.ndarray, expected: np.ndarray) -> np.ndarray:
        seen, noise = _powell(at, pilot, grid, some)
        seen -= expected
        return evident_share(squared_sizes(seen, covariance), noise)[:, None, None] * seen

    if at.problem.ties.sides.any() or corrections(anchors, real).any():
        real, weights = np.tensordot(weights, real, 1), np.eye(len(grid))
        real += corrections(every, real)
    real = design.basis.T @ real @ design.basis
    ridge = np.diag(_RIDGE * (modelled.diagonal() + 1e-6 * modelled.max()))
    real += _LEAST * modelled + ridge
    return Stretches(np.linalg.solve(real, (1 + _LEAST) * modelled + ridge).swapaxes(1, 2), weights)


def _slopes(grid: Grid) -> np.ndarray:
    """(level, level): from fitted quantiles to their local slopes against the errors' quantiles."""
    windows = np.exp(-(((grid.scores[:, None] - grid.scores) / _WINDOW) ** 2) / 2)
    windows *= np.gradient(grid.scores)[:, None]
    windows *= grid.errors[:, None] - grid.errors @ windows / windows.sum(axis=0)
    return windows / (grid.errors @ windows)


def _straight(grid: Grid, anchors: np.ndarray) -> np.ndarray:
    """(level, anchor): interpolation in the normal score."""
    return np.transpose([np.interp(grid.scores, grid.scores[anchors], unit) for unit in np.eye(len(anchors))])


def _anchors(grid: Grid, products: np.ndarray) -> np.ndarray:
    """As few levels as give the others' spacings, from the `products` of those over the rows."""
    anchors = grid.nearest(0.0, 0.1, 0.5, 0.9, 1.0)
    while True:
        gaps = np.eye(len(grid))
        gaps[:, anchors] -= _straight(grid, anchors)
        errors = (gaps @ products * gaps).sum(axis=1) / (
            products.diagonal() + 1e-2 * products.diagonal().mean() + 1e-300
        )
        if not errors.max() > _STRAIGHT**2:
            return anchors
        anchors = np.union1d(anchors, errors.argmax())


def _spaced(at: Indicators, pilot: Pilot, spacings: np.ndarray) -> np.ndarray:
    """H over the errors' density, for each column of coefficients that gives the rows' spacings."""
    matrix = at.problem.design.rows

    def part(rows: slice) -> tuple[np.ndarray]:
        some, scales = matrix.take(rows), pilot.scales[rows]
        own = np.clip(some.times_columns(spacings).T.copy(), scales / _MOST_SQUEEZE, scales * _MOST_STRETCH)
        return (some.grams((at.problem.mass[rows] / own).T),)

    return summed(matrix, part)[0]


def _powell(at: Indicators, pilot: Pilot, grid: Grid, some: np.ndarray) -> tuple[np.ndarray, ...]:
    """At some levels, the kernel estimate of H over the errors' density, and the squared size of its noise."""
    problem, at, scores, errors = at.problem, at.take(some), grid.scores[some], grid.errors[some]
    reach, law = _KERNEL_SHARE * pilot.bandwidths(scores), grid.densities[some]
    # A kernel of two halves follows a skewed law. It is scaled to be unbiased where the pilot is right.
    # Its cut is held to as many bandwidths in the normal score too, or from a heavy tail it would reach the bulk.
    steps = np.array([[-1.0, 1.0], [-_CUT, _CUT]])[..., None]
    widths = ((grid.errors_at(scores + steps * reach) - errors) / steps).min(axis=0)
    expected = grid.errors_at(_EVENLY)[:, None] - errors
    ones = np.ones(len(expected))
    heights = 1 / np.average(_kernel(expected, ones, 0 * ones, ones, widths), axis=1, weights=np.exp(-(_EVENLY**2) / 2))

    def part(rows: slice) -> tuple[np.ndarray, ...]:
        residuals, scales, masses = at.residuals(rows), doubles(pilot.scales[rows]), problem.ties.sides[rows] != 0
        mass, variances = problem.mass[rows], pilot.location.variances[rows]
        densities = _kernel(residuals, scales, doubles(problem.ties.half_widths[rows]), mass / scales, widths)
        densities *= heights[:, None]
        if masses.any():  # a mass needs no smoothing, and must not lend its density to a quantile that lies clear of it
            sds = np.sqrt(at.blur.own[rows][masses, None] + at.blur.shared[rows][masses, None] * at.blur.factors)
            exact = np.exp(-((residuals[masses] / sds) ** 2) / 2) / np.sqrt(2 * np.pi) / sds
            densities[:, masses] = (exact / law).T * mass[masses]
        # With no row near a level, the kernel's own squares would claim that it has no noise.
        squares = np.maximum(
            densities**2 @ variances**2, np.sum((variances * mass / scales) ** 2) * heights / np.sqrt(2)
        )
        return problem.design.rows.take(rows).grams(densities.T), squares

    return summed(problem.design.rows, part)


@kernel
def _kernel(
    residuals: np.ndarray, scales: np.ndarray, half_widths: np.ndarray, weights: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """(level, row): a normal kernel with these widths below and above zero, widened by each row's heap."""
    out = np.zeros((widths.shape[1], len(residuals)))
    for row in range(len(residuals)):
        heap = half_widths[row] ** 2 / 3
        for k in range(widths.shape[1]):
            residual = residuals[row, k]
            own = (widths[int(residual > 0), k] * scales[row]) ** 2
            if residual * residual < _CUT * _CUT * (own + heap):
                out[k, row] = (
                    weights[row] * np.exp(-residual * residual / (own + heap) / 2) * np.sqrt(own / (own + heap))
                )
    return out
