"""The coordinates of the whole quantile function, and their prior.

Each is a direction among the design's coordinates times a shape across the levels. A term's coefficients are its
location, plus its scale times the errors' quantiles, plus a departure in each tail.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from semibayes.inference.priors import Shrinkage
from semibayes.linalg.matrix import DesignMatrix
from semibayes.models.quantile.joint.levels import Grid
from semibayes.models.quantile.pilot import Pilot

_CAUCHY_SCALE = 0.4  # of a departure's delta, in SDs of the errors
_LINEAR = 4.0  # a linear term's prior variance over delta^2: its one coefficient is seen far sooner than a curve's many
# Each departure's SD is also held to this share of a user's prior SD, which is then much the same at every level.
_OF_BELIEF = 0.4
# A departure is left out if, with delta at one SD, the data would weigh less than this against its prior.
_VISIBLE = 0.5
_PLAINLY_VISIBLE = 100.0  # to leave out a departure of this weight is worth a warning
_MOST_DEPARTURES = 1500  # beyond one for each of the design's coordinates: the work grows with their cube
_DEPENDENT = 1e-9  # a direction of less relative size than this is rounding error
_QUARTILE = 0.6745  # of the standard normal law


@dataclass(frozen=True)
class Coordinates:
    """At level k the design's coefficients are `offset + directions[:, index] @ (shapes[k] * theta)`."""

    offset: np.ndarray
    directions: np.ndarray  # (design coordinate, direction)
    index: np.ndarray
    forms: np.ndarray  # (level, form): the few distinct shapes
    kinds: np.ndarray  # each coordinate's form
    owners: np.ndarray  # the design's coordinate that each counts towards
    prior: Shrinkage
    sources: np.ndarray  # (level or 1, design penalty): the penalty that stands for each of the design's own
    cut: bool = False  # the limit on size left out departures that the data could see

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def shapes(self) -> np.ndarray:
        """(level, coordinate)"""
        return self.forms[:, self.kinds]

    def table(self, theta: np.ndarray) -> np.ndarray:
        """(direction, form)"""
        table = np.zeros((self.directions.shape[1], self.forms.shape[1]))
        table[self.index, self.kinds] = theta
        return table

    def changes(self, theta: np.ndarray, forms: np.ndarray) -> np.ndarray:
        """(design coordinate, any): a combination of the levels' coefficients, given the same one of the forms."""
        return self.directions @ (self.table(theta) @ forms.T)

    def pulled(self, sums: np.ndarray, forms: np.ndarray) -> np.ndarray:
        """The transpose of `changes`: from (any, design coordinate) to theta."""
        return ((sums @ self.directions).T @ forms)[self.index, self.kinds]

    def loadings(self, form: np.ndarray, some: np.ndarray) -> np.ndarray:
        """`changes` for one combination, as a matrix over some of the coordinates."""
        return self.directions[:, self.index[some]] * form[self.kinds[some]]


@dataclass(frozen=True)
class _Piece:
    """Coordinates with independent normal priors. `penalties` are (count, coordinate), and `smoothing` (3, count)."""

    index: np.ndarray
    kinds: np.ndarray
    owners: np.ndarray
    fixed: np.ndarray
    penalties: np.ndarray
    smoothing: np.ndarray  # the power, rate and Cauchy scale of each delta's prior


def separate(prior: Shrinkage, design: DesignMatrix, grid: Grid) -> Coordinates:
    """Nothing is pooled: each level has the design's own coordinates and prior."""
    every = np.arange(design.size)
    pieces = [_own(prior, design, every, level) for level in range(len(grid))]
    sources = np.arange(len(grid) * len(pieces[0].penalties)).reshape(len(grid), -1)
    return _joined(prior, np.eye(design.size), np.eye(len(grid)), pieces, sources)


def pooled(prior: Shrinkage, design: DesignMatrix, grid: Grid, pools: np.ndarray | None, pilot: Pilot) -> Coordinates:
    """Coordinates with one number in `pools` depart from their location together. With -1 or no `pools`, none do."""
    size, count = design.size, len(grid)
    gram = design.basis.T @ design.gram @ design.basis / len(design)
    penalties = design.without_groups().penalties
    flat = (penalties.sum(axis=0) + prior.fixed[:size]) == 0
    constant = _constant(design, gram, flat)
    # The constant is free at every level, so it takes the place of one flat coordinate.
    replaced = np.abs(constant).argsort()[size - constant.any() :]
    pieces = [_own(prior, design, np.setdiff1d(np.arange(size), replaced), 0)]
    pieces += [
        _fixed(np.full(count, size), 1 + np.arange(count), np.full(count, owner), np.zeros(count)) for owner in replaced
    ]
    directions, forms, cut = [np.eye(size), constant[:, None]], [np.ones((count, 1)), np.eye(count)], False
    if pools is not None:
        chosen = [np.flatnonzero(pools == pool) for pool in np.unique(pools[pools >= 0])]
        # A factor's levels share a delta. Unless each departs in its own scale, tight ones hold back wide ones' tails.
        typical, penalty = float(np.exp(np.log(pilot.scales).mean())), penalties.sum(axis=0)
        relative = design.without_groups().curvature((typical / pilot.scales) ** 2).dense / len(design)
        terms = [
            _Term.of(some, penalty, prior.fixed[:size], gram if penalty[some].any() else relative, constant)
            for some in chosen
        ]
        directions += [term.directions for term in terms]
        shapes, informations = zip(*_part_shapes(grid), strict=True)
        forms += shapes
        departures, cut = _departures(terms, size + 1, count + 1, informations, error_sd_of(grid) * typical, pilot.rows)
        pieces += departures
    return _joined(prior, np.hstack(directions), np.hstack(forms), pieces, np.arange(len(penalties))[None], cut)


def _own(prior: Shrinkage, design: DesignMatrix, chosen: np.ndarray, form: int) -> _Piece:
    """The design's own coordinates and prior, times one form."""
    dense = ~design.on_groups
    smoothing = np.array([prior.power, prior.rate, prior.cauchy_scale])[:, dense]
    return _Piece(
        chosen, np.full(len(chosen), form), chosen, prior.fixed[chosen], prior.penalties[dense][:, chosen], smoothing
    )


def _fixed(index: np.ndarray, kinds: np.ndarray, owners: np.ndarray, precisions: np.ndarray) -> _Piece:
    return _Piece(index, kinds, owners, precisions, np.empty((0, len(index))), np.empty((3, 0)))


def _constant(design: DesignMatrix, gram: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """The combination of the flat coordinates that is 1 in every row, as in `0 + g`; or zero if there is none."""
    if design.intercept:
        return np.eye(1, design.size)[0] / design.basis[0, 0]
    constant, means = np.zeros(design.size), design.gram[0] @ design.basis / len(design)
    constant[flat] = np.linalg.lstsq(gram[np.ix_(flat, flat)], means[flat])[0]
    return constant * (constant @ means > 1 - _DEPENDENT)


@dataclass(frozen=True)
class _Term:
    """The directions in which a term departs from its location, each of unit size in the metric `gram`.

    They are orthogonal to the constant, and the bent ones to the free ones. So a factor's baseline, and whether a
    curve holds its own constant, make no difference.
    """

    directions: np.ndarray
    variances: np.ndarray  # in the prior, over delta^2
    fixed: np.ndarray  # the further precision that a user's prior gives them
    owners: np.ndarray

    @classmethod
    def of(
        cls, chosen: np.ndarray, penalty: np.ndarray, fixed: np.ndarray, gram: np.ndarray, constant: np.ndarray
    ) -> "_Term":
        flat, bent = chosen[penalty[chosen] == 0], chosen[penalty[chosen] > 0]
        directions = np.zeros((len(gram), len(chosen)))
        directions[np.concatenate([flat, bent]), np.arange(len(chosen))] = 1
        directions -= np.outer(constant, constant @ gram @ directions / (constant @ gram @ constant or 1))
        free, waves = directions[:, : len(flat)], directions[:, len(flat) :]
        lengths = np.sqrt(gram.diagonal()[flat])
        sizes, turn = np.linalg.eigh(free.T @ gram @ free / lengths / lengths[:, None])
        free = free / lengths @ (turn[:, sizes > _DEPENDENT] / np.sqrt(sizes[sizes > _DEPENDENT]))
        precisions, believed = np.zeros(free.shape[1] + len(bent)), flat[fixed[flat] > 0]
        if len(believed):  # turned, so that the user's prior is diagonal in them too
            _, sizes, turn = np.linalg.svd(np.sqrt(fixed[believed, None]) * free[believed])
            free, precisions[: len(sizes)] = free @ turn.T, (sizes / _OF_BELIEF) ** 2
        loose = free[:, len(believed) :]
        waves = waves - loose @ (loose.T @ gram @ waves)
        squares = np.maximum((waves * (gram @ waves)).sum(axis=0), 1e-300)
        variances = squares / penalty[bent]
        variances = np.append(np.full(free.shape[1], 1.0 if len(bent) else _LINEAR), variances / variances.sum())
        owners = np.append(flat[: free.shape[1]], bent)
        return cls(np.hstack([free, waves / np.sqrt(squares)]), variances, precisions, owners)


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
    terms: list[_Term], first: int, first_form: int, informations: tuple[np.ndarray, ...], error_sd: float, rows: float
) -> tuple[list[_Piece], bool]:
    """A piece, with a delta of its own, for each term and part. Also whether the limit on size cut any."""
    weights = [[rows * np.outer(term.variances, information) for information in informations] for term in terms]
    ranked = -np.sort(-np.concatenate([np.zeros(1), *(some.ravel() for term in weights for some in term)]))
    least = max(_VISIBLE, ranked[min(_MOST_DEPARTURES + first, len(ranked) - 1)] * (1 + 1e-6))
    starts, pieces = np.cumsum([first_form, *map(len, informations[:-1])]), []
    smoothing = np.array([[1.0], [0.0], [_CAUCHY_SCALE * error_sd]])
    for term, some in zip(terms, weights, strict=True):
        for start, weight in zip(starts, some, strict=True):
            used, shape = np.nonzero(weight > least)
            if len(used):
                penalty = 1 / term.variances[None, used]
                pieces.append(
                    _Piece(first + used, start + shape, term.owners[used], term.fixed[used], penalty, smoothing)
                )
        first += len(term.variances)
    return pieces, least > _PLAINLY_VISIBLE


def _joined(
    own: Shrinkage,
    directions: np.ndarray,
    forms: np.ndarray,
    pieces: list[_Piece],
    sources: np.ndarray,
    cut: bool = False,
) -> Coordinates:
    index, kinds, owners, fixed, smoothing = (
        np.concatenate([getattr(piece, name) for piece in pieces], axis=-1)
        for name in ("index", "kinds", "owners", "fixed", "smoothing")
    )
    penalties, row, column = np.zeros((smoothing.shape[1], len(index))), 0, 0
    for piece in pieces:
        penalties[row : row + len(piece.penalties), column : column + len(piece.index)] = piece.penalties
        row, column = row + len(piece.penalties), column + len(piece.index)
    prior = Shrinkage(penalties, fixed, np.zeros(len(index)), *smoothing)
    prior = replace(prior, choices=own.choices and own.choices.take(owners))
    (used, index), (shaped, kinds) = (np.unique(cells, return_inverse=True) for cells in (index, kinds))
    return Coordinates(
        own.mean[: len(directions)], directions[:, used], index, forms[:, shaped], kinds, owners, prior, sources, cut
    )
