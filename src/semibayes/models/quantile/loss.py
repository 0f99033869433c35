"""The weighted check loss, and its expectation when each residual is blurred by normal noise."""

from dataclasses import dataclass

import numpy as np

from semibayes.linalg.jit import doubles, inline, kernel
from semibayes.linalg.workers import over_rows

_FAR = 5.0  # SDs, beyond which a normal law has as good as nothing


@dataclass(frozen=True)
class CheckLoss:
    """Row i's score at residual r is `weights[i] * (level - [r < 0])`: `weights` holds one over the row's scale.

    `blur` is a variance added to each residual's own, which rounds off the kink.
    """

    response: np.ndarray
    weights: np.ndarray
    level: float | np.ndarray
    blur: float | np.ndarray = 0.0

    def scores(self, residuals: np.ndarray) -> np.ndarray:
        return self.weights * (self.level - (residuals < 0))

    def expected(self, residuals: np.ndarray, variances: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The total loss, and each row's score and curvature, averaged over N(residual, variance + blur)."""
        return blurred(residuals, variances, self.weights, self.level, self.blur)


def blurred(
    residuals: np.ndarray,
    variances: np.ndarray,
    weights: np.ndarray,
    level: float | np.ndarray,
    blur: float | np.ndarray = 0.0,
) -> tuple[float, np.ndarray, np.ndarray]:
    scores, curvatures = np.empty(len(residuals)), np.empty(len(residuals))

    def part(at: slice) -> float:
        scores[at] = level[at] if isinstance(level, np.ndarray) else level
        widths = variances[at] + (blur[at] if isinstance(blur, np.ndarray) else blur)
        return _blur(doubles(residuals[at]), widths, doubles(weights[at]), scores[at], curvatures[at])

    return sum(over_rows(len(residuals), part)), scores, curvatures


@inline
def normal_tail(t: float) -> tuple[float, float]:
    """The normal density at t, and the chance beyond it. Polynomials stand in for exp and erfc, as they vectorise."""
    t = min(abs(t), _FAR)
    x = -t * t / 32
    density = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x / 5040))))))
    density *= density
    density *= density
    density *= density
    density *= 0.3989422804014327 * density * (t < _FAR)
    k = 1 / (1 + 0.2316419 * t)  # Abramowitz & Stegun 26.2.17, within 1e-7
    tail = density * k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    return density, tail


@kernel
def _blur(
    residuals: np.ndarray, variances: np.ndarray, weights: np.ndarray, scores: np.ndarray, curvatures: np.ndarray
) -> float:
    """`scores` comes in holding the levels."""
    loss = 0.0
    for row in range(len(residuals)):
        residual, sd = residuals[row], np.sqrt(variances[row]) + 1e-150
        density, tail = normal_tail(residual / sd)
        score = weights[row] * (scores[row] - (1 - tail if residual < 0 else tail))
        loss += score * residual + weights[row] * sd * density
        scores[row] = score
        curvatures[row] = weights[row] * density / sd
    return loss
