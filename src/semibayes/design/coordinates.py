"""Identifiable coordinates for a layout's columns, in which every penalty is diagonal."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import lapack

from semibayes.design.splines import Spline
from semibayes.errors import InputError, listing

# Shares of a column's squared length that the earlier columns leave unexplained.
_DEPENDENT_COLUMN = 1e-12
_DEPENDENT_DIRECTION = 1e-9


@dataclass
class CurveSpace:
    """One curve's directions within its own columns, while they are being chosen."""

    columns: slice
    free: np.ndarray  # (functions, m) unpenalised, the constant first
    bent: np.ndarray  # (functions, r) the rest
    penalties: np.ndarray  # (count, r)
    units: np.ndarray  # (count,) the random walk's delta^2 for each unit of the engine's
    means: np.ndarray  # (functions,) over the curve's training rows
    kept: np.ndarray = field(init=False)  # (m,) which free directions the model does not have already

    def directions(self) -> np.ndarray:
        """The kept free directions and then the bent ones. A curve that lost its constant sums to zero."""
        both = np.hstack([self.free[:, self.kept], self.bent])
        return both if self.kept[0] else both - self.means @ both


def curve_space(
    walks: list[tuple[np.ndarray, np.ndarray]], columns: slice, means: np.ndarray, gram: np.ndarray, rows: float
) -> CurveSpace:
    """Split a curve into free and penalised parts that are orthogonal over the rows, and give both unit size."""
    directions, sizes = walks[0][0], walks[0][1][None]
    if len(walks) == 2:
        (first, first_sizes), (second, second_sizes) = walks
        directions = np.kron(first, second)
        sizes = np.array([np.repeat(first_sizes, len(second_sizes)), np.tile(second_sizes, len(first_sizes))])
    gram = gram[columns, columns] / rows
    penalised = sizes.any(axis=0)
    free = _orthonormal(directions[:, ~penalised], gram)
    sizes, bent = sizes[:, penalised], directions[:, penalised]
    before = _lengths(bent, gram) @ (1 / sizes.sum(axis=0))
    bent = bent - free @ (free.T @ gram @ bent)
    typical = _lengths(bent, gram) @ (1 / sizes.sum(axis=0))
    # With very few distinct values, the free part already passes through them all.
    if typical <= 1e-12 * before and np.linalg.matrix_rank(gram, rtol=1e-12, hermitian=True) <= free.any(axis=0).sum():
        return CurveSpace(columns, free, bent[:, :0], np.empty((0, 0)), np.empty(0), means)
    if len(sizes) == 1:  # a second penalty would forbid this rotation, which makes the data's precision diagonal too
        bent = bent / np.sqrt(sizes * typical)
        bent = bent @ np.linalg.eigh(bent.T @ gram @ bent)[1][:, ::-1]
        bent *= np.sign(np.cos(np.arange(len(bent))) @ bent)  # signs that rounding cannot flip
        return CurveSpace(columns, free, bent, np.ones_like(sizes), np.array([1 / typical]), means)
    sizes = sizes[sizes.any(axis=1)]
    return CurveSpace(columns, free, bent, sizes * typical, np.full(len(sizes), 1 / typical), means)


def random_walks(splines: tuple[Spline, ...], order: int, known: dict) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each spline's walk. `known` saves decomposing it again for another curve on the same knots."""
    keys = [(spline.breaks.tobytes(), spline.degree, spline.cyclic, order) for spline in splines]
    for key, spline in zip(keys, splines, strict=True):
        if key not in known:
            known[key] = spline.random_walk(order)
    return [known[key] for key in keys]


def _lengths(directions: np.ndarray, gram: np.ndarray) -> np.ndarray:
    return (directions * (gram @ directions)).sum(axis=0)


def _orthonormal(directions: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Gram-Schmidt over the rows. A direction that they cannot tell from the earlier ones becomes zero."""
    out = np.zeros_like(directions)
    for index, direction in enumerate(directions.T):
        rest = direction - out @ (out.T @ (gram @ direction))
        length = rest @ gram @ rest
        if length > 1e-15 * (direction @ gram @ direction):
            out[:, index] = rest / np.sqrt(length)
    return out


def check_independent(gram: np.ndarray, names: list[str], advice: str) -> None:
    """Name the first column of this Gram matrix that is a combination of earlier ones."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    scaled = gram / lengths / lengths[:, None]
    lower, failed = lapack.dpotrf(scaled, lower=1)
    small = np.flatnonzero(lower.diagonal()[: failed - 1 if failed else None] ** 2 < _DEPENDENT_COLUMN)
    if not failed and not len(small):
        return
    column = small[0] if len(small) else failed - 1
    shares = np.linalg.solve(scaled[:column, :column], scaled[:column, column])
    others = list(dict.fromkeys(name for name, share in zip(names, shares, strict=False) if abs(share) > 1e-5))
    cause = f"is a combination of {listing(others)}" if set(others) - {"Intercept"} else "is constant"
    if ":" in names[column]:
        advice += " In an interaction, some levels may never meet, or a covariate far from zero may need centring."
    raise InputError(f"The columns are linearly dependent: {names[column]!r} {cause} in the rows used. {advice}")


def independent_of(gram: np.ndarray, settled: int) -> np.ndarray:
    """Which of the columns after the first `settled` add something to those before them."""
    rest = gram[settled:, settled:].copy()
    if settled and len(rest):
        rest -= gram[settled:, :settled] @ lapack.dposv(gram[:settled, :settled], gram[:settled, settled:])[1]
    kept = np.zeros(len(rest), bool)
    for index, length in enumerate(gram.diagonal()[settled:]):
        kept[index] = rest[index, index] > _DEPENDENT_DIRECTION * length > 0
        if kept[index]:
            rest -= rest[:, index, None] * (rest[index] / rest[index, index])
    return kept
