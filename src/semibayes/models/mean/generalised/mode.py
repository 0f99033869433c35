"""The posterior's mode: with the smoothing chosen, and kept finite where the responses are separated."""

from dataclasses import dataclass, replace

import numpy as np

from semibayes.inference.integration import Selected, with_selection
from semibayes.inference.newton import solve
from semibayes.inference.priors import Shrinkage
from semibayes.linalg.precision import Curvature
from semibayes.models.mean.generalised.likelihood import FamilyLikelihood, Model
from semibayes.models.mean.generalised.working import WorkingSmoothing
from semibayes.models.mean.penalised import cluster_intercepts, shared_information

WEAK_SD = 2.5  # of the change in the predictor that a separating term makes
_MOST_STEPS = 200
_NO_WEIGHT = 1e-7  # against the average row
_INVOLVED = 0.05  # of the largest part in a separating direction: any lesser one that separates runs again


@dataclass(frozen=True)
class Mode:
    """`ridge` is the precision that was fitted with, and `prior` the prior's own. They differ with clusters."""

    coefficients: np.ndarray
    likelihood: FamilyLikelihood
    curvature: Curvature
    smoothing: Shrinkage
    log_delta: np.ndarray
    ridge: np.ndarray
    prior: np.ndarray
    settled: bool
    separating: np.ndarray  # which coordinates were given a weak prior
    separated: np.ndarray  # which rows they would have fitted exactly
    selected: Selected | None

    @property
    def certain(self) -> int:
        """How many rows have a mean that is at the very end of its range."""
        weights = self.likelihood.weights / self.likelihood.model.rows.weights
        return int(np.count_nonzero((weights < _NO_WEIGHT * weights.mean()) & (self.likelihood.scores**2 < weights)))


def find_mode(model: Model, prior: Shrinkage, clusters: np.ndarray | None) -> Mode:
    separating, separated = np.zeros(len(prior.mean), bool), np.zeros(len(model.design), bool)
    while True:
        mode, direction = _solve(model, prior, _start(model, prior), np.full(len(prior.penalties), -1.0))
        found = _separating(model.design.mean_squares(), direction, mode.prior) if mode.likelihood.unbounded else []
        found = [index for index in found if index or not model.design.intercept]
        if not found:
            break
        separating[found] = True
        separated |= np.abs(mode.likelihood.moves) > 0.1
        prior = _weakly_bounded(model, prior, found)
    if clusters is not None and mode.prior.any():
        mode = _among_clusters(model, prior, clusters, mode)
    return replace(mode, separating=separating, separated=separated)


def _solve(model: Model, prior: Shrinkage, start: np.ndarray, log_delta: np.ndarray) -> tuple[Mode, np.ndarray]:
    """Also the direction of the last step."""
    likelihood = FamilyLikelihood(model, start)
    found = solve(likelihood, WorkingSmoothing(prior, likelihood), start, log_delta, _MOST_STEPS, search=True)
    settled = found.settled and not likelihood.unbounded
    found, selected = with_selection(likelihood, prior, found)
    curvature, ridge, none = likelihood.derivatives(0)[1], found.step.prior_precision, np.empty(0, bool)
    return Mode(
        found.mean, likelihood, curvature, prior, found.log_delta, ridge, ridge, settled, none, none, selected
    ), found.step.direction


def _start(model: Model, prior: Shrinkage) -> np.ndarray:
    """The response's average, as nearly as the terms can give it."""
    design, rows, link, start = model.design, model.rows, model.family.link, np.zeros(len(prior.mean))
    level = link.of(rows.weights @ rows.y / np.sum(rows.weights * rows.trials))
    if design.intercept:
        start[0] = level - np.mean(model.offset)
    else:
        gram = design.basis.T @ design.gram @ design.basis
        target = design.transpose_times(np.broadcast_to(level - model.offset, len(design)).copy())[: design.size]
        start[: design.size] = np.linalg.solve(gram + np.diag(1e-6 * gram.diagonal() + 1e-300), target)
    return start


def _separating(mean_squares: np.ndarray, direction: np.ndarray, precision: np.ndarray) -> list[int]:
    size = len(mean_squares)
    parts = np.abs(direction[:size]) * np.sqrt(mean_squares)
    return np.flatnonzero((parts > _INVOLVED * parts.max()) & (precision[:size] == 0)).tolist()


def _weakly_bounded(model: Model, prior: Shrinkage, chosen: list[int]) -> Shrinkage:
    fixed = prior.fixed.copy()
    for index in chosen:
        column = model.design.times(1.0 * (np.arange(len(fixed)) == index))
        # The column's size in the rows that it bears on, so that a rare level is held as firmly as a common one.
        fixed[index] = (column @ column / np.abs(column).sum() / WEAK_SD) ** 2
    return replace(prior, fixed=fixed)


def _among_clusters(model: Model, prior: Shrinkage, clusters: np.ndarray, plain: Mode) -> Mode:
    """The smoothing is chosen beside an intercept for each cluster, or a curve would chase their shared errors."""
    if (widened := cluster_intercepts(model.design, clusters, prior, 1.0)) is None:
        return plain
    (design, both), model = widened, replace(model, family=plain.likelihood.family)
    start = np.append(plain.coefficients, np.zeros(design.groups.size))
    within = _solve(replace(model, design=design), both, start, np.append(plain.log_delta, -1.0))[0]
    inflation = 1 + np.exp(2 * within.log_delta[-1]) * shared_information(within.curvature)
    inflation *= plain.curvature.dense.diagonal() / np.maximum(within.curvature.dense.diagonal(), 1e-300)
    own = within.prior[: design.size]
    settled = replace(Shrinkage.half_cauchy(prior.penalties[:0], 1.0), fixed=own * inflation, mean=prior.mean)
    mode = _solve(model, settled, plain.coefficients, np.empty(0))[0]
    return replace(mode, smoothing=prior, log_delta=within.log_delta[:-1], prior=own, selected=within.selected)
