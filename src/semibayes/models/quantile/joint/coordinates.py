"""The coordinates of the whole quantile function, and their prior.

Each is a direction among the design's coordinates times a shape across the levels. A term's coefficients are its
location, plus its scale times the errors' quantiles, plus a departure in each tail.
"""

from dataclasses import dataclass

import numpy as np

from semibayes.inference.priors import Shrinkage
from semibayes.linalg.matrix import DesignMatrix
from semibayes.models.quantile.joint.levels import Grid

_SCALE_PRIOR, _TAIL_PRIOR = 0.4, 0.4  # the half-Cauchy scales of delta, in SDs of the errors
_LINEAR = 4.0  # a linear term's prior variance over delta^2: its one coefficient is seen far sooner than a curve's many
_VISIBLE = (
    0.5  # a departure is left out if, with delta at one SD, the data would weigh less than this against the prior
)
_PLAINLY_VISIBLE = 100.0
_MOST_DEPARTURES = 1500  # beyond one for each of the design's coordinates: the work grows with their cube
_DEPENDENT = 1e-9
_QUARTILE = 0.6745


@dataclass(frozen=True)
class Coordinates:
    """At level k the design's coefficients are `offset + directions[:, index] @ (shapes[k] * theta)`."""

    offset: np.ndarray
    directions: np.ndarray  # (design coordinate, direction)
    index: np.ndarray
    shapes: np.ndarray  # (level, coordinate)
    owners: np.ndarray  # the design's coordinate that each counts towards
    prior: Shrinkage
    sources: np.ndarray  # (level or 1, design penalty): the penalty that stands for each of the design's own
    cut: bool = False  # the limit on size left out departures that the data could see

    def __len__(self) -> int:
        return len(self.index)

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        """(design coordinate, level)"""
        sums = np.zeros((self.directions.shape[1], len(self.shapes)))
        np.add.at(sums, self.index, (self.shapes * theta).T)
        return self.offset[:, None] + self.directions @ sums

    def loadings(self, shape: np.ndarray) -> np.ndarray:
        """From theta to a combination of the levels' coefficients, given the same combination of the shapes."""
        return self.directions[:, self.index] * shape

    def expand(self, matrix: np.ndarray) -> np.ndarray:
        """A matrix over the directions, as one over the coordinates."""
        return matrix[self.index][:, self.index]


@dataclass(frozen=True)
class _Piece:
    """Coordinates with independent normal priors. `penalties` are (count, coordinate), and `smoothing` (3, count)."""

    index: np.ndarray
    shapes: np.ndarray
    owners: np.ndarray
    fixed: np.ndarray
    penalties: np.ndarray
    smoothing: np.ndarray  # the power, rate and Cauchy scale of each delta's prior


def separate(prior: Shrinkage, design: DesignMatrix, grid: Grid) -> Coordinates:
    """Nothing is pooled: each level has the design's own coordinates and prior."""
    every = np.arange(design.size)
    pieces = [_own(prior, design, every, shape) for shape in np.eye(len(grid))]
    sources = np.arange(len(grid) * len(pieces[0].penalties)).reshape(len(grid), -1)
    return _joined(prior, np.eye(design.size), pieces, sources)


def pooled(
    prior: Shrinkage, design: DesignMatrix, grid: Grid, pools: np.ndarray | None, error_sd: float, rows: float
) -> Coordinates:
    """Coordinates with one number in `pools` depart from their location together. With -1 or no `pools`, none do."""
    size, count = design.size, len(grid)
    gram = design.basis.T @ design.gram @ design.basis / len(design)
    penalties = design.without_groups().penalties
    flat, believed = (penalties.sum(axis=0) + prior.fixed[:size]) == 0, prior.fixed[:size] > 0
    constant = _constant(design, gram, flat)
    # The constant is free at every level, so it takes the place of one flat coordinate.
    replaced = np.abs(constant).argsort()[size - constant.any() :]
    believed &= pools is not None
    pieces = [_own(prior, design, np.setdiff1d(np.flatnonzero(~believed), replaced), np.ones(count))]
    pieces += [
        _fixed(np.full(count, size), np.eye(count), np.full(count, owner), np.zeros(count)) for owner in replaced
    ]
    directions, cut = [np.eye(size), constant[:, None]], False
    if believed.any():
        pieces.append(_believed(np.flatnonzero(believed), prior.fixed, grid))
    if pools is not None:
        chosen = [np.flatnonzero((pools == pool) & ~believed) for pool in np.unique(pools[pools >= 0])]
        terms = [_departing(some, penalties.sum(axis=0), gram, constant) for some in chosen]
        directions += [some for some, _, _ in terms]
        departures, cut = _departures(terms, size + 1, grid, error_sd, rows)
        pieces += departures
    return _joined(prior, np.hstack(directions), pieces, np.arange(len(penalties))[None], cut)


def _own(prior: Shrinkage, design: DesignMatrix, chosen: np.ndarray, shape: np.ndarray) -> _Piece:
    """The design's own coordinates and prior, times one shape."""
    dense = ~design.on_groups
    smoothing = np.array([prior.power, prior.rate, prior.cauchy_scale])[:, dense]
    shapes = np.repeat(shape[:, None], len(chosen), axis=1)
    return _Piece(chosen, shapes, chosen, prior.fixed[chosen], prior.penalties[dense][:, chosen], smoothing)


def _fixed(index: np.ndarray, shapes: np.ndarray, owners: np.ndarray, precisions: np.ndarray) -> _Piece:
    return _Piece(index, shapes, owners, precisions, np.empty((0, len(index))), np.empty((3, 0)))


def _believed(chosen: np.ndarray, precisions: np.ndarray, grid: Grid) -> _Piece:
    """A user's normal prior holds at every level, and is correlated across them just as the equations are."""
    sds = np.sqrt(grid.bridge.diagonal())
    sizes, shapes = np.linalg.eigh(grid.bridge / sds / sds[:, None])
    shapes = (shapes * np.sqrt(sizes))[:, ::-1][:, : max(_MOST_DEPARTURES // len(chosen), 2)]
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    index = np.repeat(chosen, shapes.shape[1])
    return _fixed(index, np.tile(shapes, len(chosen)), index, precisions[index])


def _constant(design: DesignMatrix, gram: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """The combination of the flat coordinates that is 1 in every row, as in `0 + g`; or zero if there is none."""
    if design.intercept:
        return np.eye(1, design.size)[0] / design.basis[0, 0]
    constant, means = np.zeros(design.size), design.gram[0] @ design.basis / len(design)
    constant[flat] = np.linalg.lstsq(gram[np.ix_(flat, flat)], means[flat])[0]
    return constant * (constant @ means > 1 - _DEPENDENT)


def _departing(
    chosen: np.ndarray, penalty: np.ndarray, gram: np.ndarray, constant: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A term's directions, of unit size over the rows, their prior variances, and the coordinates they come from.

    They are orthogonal to the constant, and the bent ones to the free ones. So a factor's baseline, and whether a
    curve holds its own constant, make no difference.
    """
    flat, bent = chosen[penalty[chosen] == 0], chosen[penalty[chosen] > 0]
    directions = np.zeros((len(gram), len(chosen)))
    directions[np.concatenate([flat, bent]), np.arange(len(chosen))] = 1
    directions -= np.outer(constant, constant @ gram @ directions)
    free, waves = directions[:, : len(flat)], directions[:, len(flat) :]
    lengths = np.sqrt(gram.diagonal()[flat])
    sizes, turn = np.linalg.eigh(free.T @ gram @ free / lengths / lengths[:, None])
    free = free / lengths @ (turn[:, sizes > _DEPENDENT] / np.sqrt(sizes[sizes > _DEPENDENT]))
    waves = waves - free @ (free.T @ gram @ waves)
    squares = np.maximum((waves * (gram @ waves)).sum(axis=0), 1e-300)
    variances = squares / penalty[bent]
    variances = np.append(np.full(free.shape[1], 1.0 if len(bent) else _LINEAR), variances / variances.sum())
    return np.hstack([free, waves / np.sqrt(squares)]), variances, np.append(flat[: free.shape[1]], bent)


def _part_shapes(grid: Grid) -> list[tuple[np.ndarray, np.ndarray]]:
    """For the scale and each tail: independent shapes (level, shape), and the information that a row has on each.

    In a tail, the slope against the errors' quantiles takes a random walk outwards from the median.
    """
    middle, scores = grid.middle, grid.scores
    errors = (grid.errors - grid.errors[middle]) / error_sd_of(grid)
    steps = np.sqrt(np.gradient(scores) * np.where(np.arange(len(grid)) == middle, 0.5, 1))
    hinges = (errors[:, None] - errors) * steps
    parts = [errors[:, None], np.maximum(hinges, 0)[:, middle:-1], np.minimum(hinges, 0)[:, 1 : middle + 1]]
    whiten = np.linalg.inv(np.linalg.cholesky(grid.bridge)) * grid.densities * error_sd_of(grid)
    location, found = whiten.sum(axis=1) / np.linalg.norm(whiten.sum(axis=1)), []
    for shapes in parts:
        seen = whiten @ shapes
        _, sizes, turn = np.linalg.svd(seen - np.outer(location, location @ seen), full_matrices=False)
        found.append((shapes @ turn.T, sizes**2))
    return found


def error_sd_of(grid: Grid) -> float:
    """The standardised errors' spread: the SD of a normal law with the same quartiles."""
    ends = np.clip([-_QUARTILE, _QUARTILE], grid.scores[0], grid.scores[-1])
    ends = ends if ends[0] < ends[1] else grid.scores[[0, -1]]
    return float(np.diff(np.interp(ends, grid.scores, grid.errors))[0] / (ends[1] - ends[0]))


def _departures(
    terms: list[tuple[np.ndarray, np.ndarray, np.ndarray]], first: int, grid: Grid, error_sd: float, rows: float
) -> tuple[list[_Piece], bool]:
    """A piece, with a delta of its own, for each term and part. Also whether the limit on size cut any."""
    parts = _part_shapes(grid)
    weights = [[rows * np.outer(variances, information) for _, information in parts] for _, variances, _ in terms]
    ranked = -np.sort(-np.concatenate([np.zeros(1), *(some.ravel() for term in weights for some in term)]))
    least = max(_VISIBLE, ranked[min(_MOST_DEPARTURES + first, len(ranked) - 1)] * (1 + 1e-6))
    pieces = []
    for (_, variances, owners), term in zip(terms, weights, strict=True):
        for (shapes, _), weight, scale in zip(parts, term, (_SCALE_PRIOR, _TAIL_PRIOR, _TAIL_PRIOR), strict=True):
            direction, shape = np.nonzero(weight > least)
            if len(direction):
                smoothing, penalty = np.array([[1.0], [0.0], [scale * error_sd]]), 1 / variances[None, direction]
                flat = np.zeros(len(direction))
                pieces.append(_Piece(first + direction, shapes[:, shape], owners[direction], flat, penalty, smoothing))
        first += len(variances)
    return pieces, least > _PLAINLY_VISIBLE


def _joined(
    own: Shrinkage, directions: np.ndarray, pieces: list[_Piece], sources: np.ndarray, cut: bool = False
) -> Coordinates:
    index, shapes, owners, fixed, smoothing = (
        np.concatenate([getattr(piece, name) for piece in pieces], axis=-1)
        for name in ("index", "shapes", "owners", "fixed", "smoothing")
    )
    penalties, row, column = np.zeros((smoothing.shape[1], len(index))), 0, 0
    for piece in pieces:
        penalties[row : row + len(piece.penalties), column : column + len(piece.index)] = piece.penalties
        row, column = row + len(piece.penalties), column + len(piece.index)
    prior = Shrinkage(penalties, fixed, np.zeros(len(index)), *smoothing)
    return Coordinates(own.mean[: len(directions)], directions, index, shapes, owners, prior, sources, cut)
