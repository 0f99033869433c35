"""Any family as a likelihood for the solver."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from semibayes.families import Family, Rows
from semibayes.inference.newton import Step
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.precision import Curvature

SETTLED = 0.01  # in log delta and in the log of the noise
_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(5)
_MASSES /= _MASSES.sum()
_SAFE_MOVE = 1.0  # no curvature grows faster than exp(move), so a Newton step that moves no row further must gain
_HALVINGS = 40
_SETTLED_FAMILY = 1e-3
_SMALL_GAIN = 1e-3
_NO_GAIN, _NO_WEIGHT = 1e-6, 1e-9
_LEAST_NOISE = 1e-14  # against the mean curvature: data without noise still need a penalty


@dataclass(frozen=True)
class Model:
    design: DesignMatrix
    rows: Rows
    offset: np.ndarray | float
    family: Family

    @property
    def bernoulli(self) -> bool:
        """Whether each row's mean fixes its whole law."""
        return self.family.binary and bool(np.all(self.rows.trials == 1))


class FamilyLikelihood:
    """The weighted log likelihood over `noise`, the ratio of its scores' squares to its curvature.

    That ratio is the dispersion times the weights' design effect, so the smoothing sees the data's true precision.

    Each row's likelihood is averaged over a normal law for its group's effect. This is the Gaussian variational
    approximation; the effects' joint mode would draw the slopes towards zero when groups are small.
    """

    def __init__(self, model: Model, start: np.ndarray) -> None:
        self.model, self.family, self.noise = model, model.family, 1.0
        self.predictor = model.design.times(start) + model.offset
        #: Of the last step: how far it took each row, and whether it showed a direction with no maximum.
        self.moves, self.unbounded = np.zeros(0), False
        self.edf, self._change, self._furthest = 0.0, np.inf, np.inf
        self._sds: np.ndarray | None = None
        self._bernoulli, weights = model.bernoulli, model.rows.weights
        self._design_effect = float(weights @ weights) / len(weights)

    @property
    def running(self) -> bool:
        """Whether the last step took some row as far as each step does along a direction that separates."""
        return self._furthest > _SAFE_MOVE / 2

    def average(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        if self._sds is None:
            return function(self.predictor)
        pairs = zip(_NODES, _MASSES, strict=True)
        return sum((mass * function(self.predictor + node * self._sds) for node, mass in pairs), np.zeros(()))

    def derivatives(self, index: int) -> tuple[np.ndarray, Curvature]:
        design, rows = self.model.design, self.model.rows
        self.family, change = self.family.improved(rows, self.average)
        both = self.average(lambda predictor: self.family.derivatives(rows.y, predictor, rows.trials))
        if self._design_effect != 1:
            both *= rows.weights
        noise = self._noise(*both)
        self._change = max(change / _SETTLED_FAMILY, abs(np.log(noise / self.noise)) / SETTLED)
        both /= noise
        self.noise, (self.scores, self.weights) = noise, both
        self.curvature = design.curvature(self.weights)
        return design.transpose_times(self.scores), self.curvature

    def advance(self, step: Step) -> np.ndarray:
        design = self.model.design
        self.moves, self.edf, length = design.times(step.direction), step.edf, 1.0
        self._furthest = max(self.moves.max(), -self.moves.min())
        if self._furthest > _SAFE_MOVE:
            before = self._loss(0.0)
            for _ in range(_HALVINGS):
                if length * self._furthest <= _SAFE_MOVE or self._loss(length) + step.prior_loss(length) < before:
                    break
                length /= 2
        self.predictor += length * self.moves
        if design.groups:
            sds = np.sqrt(design.groups.row_variances(step.precision.groups.inverse))
            # Undamped, the SD of a group with no events would swing to and fro.
            self._sds = sds if self._sds is None else sds + (self._sds - sds) * (sds**2 / (2 + sds**2))
        return length * step.direction

    def settled(self, step: Step, smoothing_change: float) -> bool:
        # Along a direction that separates the responses, each step gains ever less but still moves its rows by about 1.
        # A delta that creeps can keep up the whole gain until those rows' weights are lost to rounding.
        self.unbounded = self.running and (
            step.gain < _NO_GAIN or self.weights[np.abs(self.moves) > _SAFE_MOVE / 2].sum() < _NO_WEIGHT
        )
        steady = step.gain < _SMALL_GAIN and self._furthest < _SAFE_MOVE / 10
        return self.unbounded or (steady and smoothing_change < SETTLED and self._change < 1)

    def _noise(self, scores: np.ndarray, weights: np.ndarray) -> float:
        if self._bernoulli:
            return self._design_effect
        count, total = len(scores), float(weights.sum())
        ratio = float(scores @ scores) / total * count / max(count - self.edf, 1)
        return max(ratio, self._design_effect if self.family.discrete else _LEAST_NOISE * total / count)

    def _loss(self, length: float) -> float:
        rows, moves = self.model.rows, length * self.moves
        total = self.average(
            lambda predictor: rows.weights @ self.family.deviance(rows.y, predictor + moves, rows.trials)
        )
        return float(total) / (2 * self.noise)
