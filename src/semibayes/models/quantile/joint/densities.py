"""The rows' densities at the fitted quantiles, where the data show that they are not the pilot's."""

import numpy as np

from semibayes.linalg.jit import doubles, kernel
from semibayes.models.quantile.joint.indicators import Indicators, summed
from semibayes.models.quantile.joint.levels import Grid
from semibayes.models.quantile.pilot import Pilot

MOST_ENTRIES = 10_000_000  # of a matrix for each level: beyond it, the rows could seldom tell the difference
_NOISE_MULTIPLE = 2.0  # a gap must be this many times what chance gives on average, before it counts
_WINDOW = 0.55  # the SD in normal scores, of the levels that a slope is taken over
_MOST_SQUEEZE, _MOST_STRETCH = 2.0, 4.0  # fitted quantiles can touch or cross, where no density does
_KERNEL_SHARE = 0.5  # of the pilot's bandwidth: under a poor formula the density changes faster than the pilot's
_RIDGE = 1e-9  # for columns that no row uses
_LEAST = 0.05  # of the pilot's H is kept, since a kernel sees nothing in a direction with no row near the level
_CUT = 3.5  # bandwidths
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


def stretches(at: Indicators, pilot: Pilot, grid: Grid, modelled: np.ndarray) -> np.ndarray:
    """For each level, the pilot's H, which is `grid.densities[k] * modelled`, times the inverse of the real one.

    Where a row's fitted quantiles lie further apart than the pilot's, its density is lower (Hendricks & Koenker). That
    holds if the formula does, so H then goes on towards Powell's kernel estimate, as far as the two evidently differ.
    """
    problem, design = at.problem, at.problem.design
    # Local slopes of the fitted quantiles against the errors' quantiles.
    windows = np.exp(-(((grid.scores[:, None] - grid.scores) / _WINDOW) ** 2) / 2)
    windows *= np.gradient(grid.scores)[:, None]
    windows *= grid.errors[:, None] - grid.errors @ windows / windows.sum(axis=0)
    spacings = at.raw @ (windows / (grid.errors @ windows))
    reach = _KERNEL_SHARE * pilot.bandwidths(grid.scores)
    # A kernel of two halves follows a skewed law. It is scaled to be unbiased where the pilot is right.
    widths = np.array(
        [grid.errors - grid.errors_at(grid.scores - reach), grid.errors_at(grid.scores + reach) - grid.errors]
    )
    expected = grid.errors_at(_EVENLY)[:, None] - grid.errors
    _kernel(expected, np.ones(len(expected)), np.zeros(len(expected)), widths)
    heights = grid.densities / np.average(expected, axis=0, weights=np.exp(-(_EVENLY**2) / 2))
    expected_squares = grid.densities * heights / np.sqrt(2)

    def part(rows: slice) -> tuple[np.ndarray, ...]:
        densities, scales, masses = at.residuals(rows), pilot.scales[rows], problem.ties.sides[rows] != 0
        sds = np.sqrt(at.blur.own[rows][masses, None] + at.blur.shared[rows][masses, None] * at.blur.factors)
        # A point mass needs no smoothing, and must not lend its density to a quantile that lies clear of it.
        exact = np.exp(-((densities[masses] / sds) ** 2) / 2) / np.sqrt(2 * np.pi) / sds
        _kernel(densities, doubles(scales), doubles(problem.ties.half_widths[rows]), widths)
        densities *= heights / scales[:, None]
        densities[masses] = exact
        densities *= problem.mass[rows, None]
        some, variances = design.rows.take(rows), pilot.location.variances[rows]
        ratios = some.times_columns(spacings) / scales[:, None]
        spaced = (problem.mass[rows] / scales)[:, None] / np.clip(ratios, 1 / _MOST_SQUEEZE, _MOST_STRETCH)
        # With no row near a level, the kernel's own squares would claim that it has no noise.
        squares = np.maximum(
            variances**2 @ densities**2, np.sum((variances * problem.mass[rows] / scales) ** 2) * expected_squares
        )
        return some.grams(densities), some.grams(spaced * grid.densities), squares

    seen, expected, noise = summed(len(design), part)
    seen, expected = design.basis.T @ seen @ design.basis, design.basis.T @ expected @ design.basis
    shares = evident_share(squared_sizes(seen - expected, pilot.location.precision.covariance), noise)
    ridge = np.diag(_RIDGE * (modelled.diagonal() + 1e-6 * modelled.max()))
    real = (expected + shares[:, None, None] * (seen - expected)) / grid.densities[:, None, None]
    return np.linalg.solve(real + _LEAST * modelled + ridge, (1 + _LEAST) * modelled + ridge).swapaxes(1, 2)


@kernel
def _kernel(residuals: np.ndarray, scales: np.ndarray, half_widths: np.ndarray, widths: np.ndarray) -> None:
    """In place: a normal kernel with these widths below and above zero, widened by each row's heap."""
    for row in range(len(residuals)):
        heap = half_widths[row] ** 2 / 3
        for k in range(widths.shape[1]):
            residual = residuals[row, k]
            own = (widths[int(residual > 0), k] * scales[row]) ** 2
            near = residual * residual < _CUT * _CUT * (own + heap)
            square = residual * residual / (own + heap)
            residuals[row, k] = np.exp(-square / 2) * np.sqrt(own / (own + heap)) if near else 0.0
