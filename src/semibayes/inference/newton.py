"""The one solver: Newton steps on a likelihood and a normal prior, with an update of the smoothing after each."""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from semibayes.linalg.precision import Precision
from semibayes.linalg.workers import checkpoint


class Factorisable(Protocol):
    """A curvature, such as `linalg.precision.Curvature`."""

    def factorised(self, prior: np.ndarray) -> Precision: ...


Matrix = TypeVar("Matrix", bound=Factorisable, covariant=True)


@dataclass(frozen=True)
class Step:
    """A full Newton step from `mean`."""

    index: int
    mean: np.ndarray
    direction: np.ndarray
    gradient: np.ndarray  # of the log posterior
    prior_mean: np.ndarray
    prior_precision: np.ndarray
    precision: Precision  # of the posterior

    @property
    def gain(self) -> float:
        """The step's squared length, in posterior SDs."""
        return float(self.gradient @ self.direction)

    @property
    def edf(self) -> float:
        return float(len(self.mean) - self.prior_precision @ self.precision.variances)

    def prior_loss(self, length: float) -> float:
        """What that share of the step takes from the log prior."""
        away = self.mean - self.prior_mean
        return float(self.prior_precision @ ((away + length * self.direction) ** 2 - away**2) / 2)


class Likelihood(Protocol[Matrix]):
    """A log likelihood at a point that the solver moves. It looks after any scale parameters of its own."""

    def derivatives(self, index: int) -> tuple[np.ndarray, Matrix]:
        """The gradient, and the curvature to take step number `index` by."""

    def advance(self, step: Step) -> np.ndarray:
        """Move by the step, or by as much of it as is safe, and return the move."""

    def settled(self, step: Step, smoothing_change: float) -> bool:
        """Whether to stop, given the largest move of a smoothing parameter."""


class Smoothing(Protocol):
    """A normal prior whose diagonal precision depends on smoothing parameters."""

    @property
    def mean(self) -> np.ndarray: ...

    def precision(self, log_delta: np.ndarray) -> np.ndarray: ...

    def update(self, log_delta: np.ndarray, coefficients: np.ndarray, posterior: Precision, search: bool) -> np.ndarray:
        """The move of the smoothing parameters. With `search`, it may look beyond the nearest mode."""


@dataclass(frozen=True)
class Solution(Generic[Matrix]):
    mean: np.ndarray
    log_delta: np.ndarray
    move: np.ndarray  # that log delta would make next
    curvature: Matrix
    step: Step  # the last
    settled: bool

    @property
    def precision(self) -> Precision:
        return self.step.precision


def solve(
    likelihood: Likelihood[Matrix],
    prior: Smoothing,
    mean: np.ndarray,
    log_delta: np.ndarray,
    steps: int,
    search: bool = False,
) -> Solution[Matrix]:
    """`likelihood` starts at `mean`. `search` is for a cold start, which may be near a poor mode of the smoothing."""
    move = np.zeros_like(log_delta)
    for index in range(steps):
        checkpoint()
        log_delta = log_delta + move
        (gradient, curvature), lam = likelihood.derivatives(index), prior.precision(log_delta)
        precision, gradient = curvature.factorised(lam), gradient - lam * (mean - prior.mean)
        step = Step(index, mean, precision.solve(gradient), gradient, prior.mean, lam, precision)
        mean = mean + likelihood.advance(step)
        move = prior.update(log_delta, mean, precision, search and index == 1)
        if settled := likelihood.settled(step, float(np.abs(move).max(initial=0))):
            break
    return Solution(mean, log_delta, move, curvature, step, settled)
