"""The training rows, as a term may learn from them."""

import numpy as np

from semibayes.errors import InputError
from semibayes.tables import Column, Factor
from semibayes.terms.values import numbers

Values = dict[str, np.ndarray]  # each variable's numbers, or its level codes, by label
Levels = dict[str, tuple[str, ...]]  # of each factor, by label

_FARTHEST = 1e7  # interquartile ranges: beyond this, rounding swamps a curve's penalty


def values_of(variables: dict[str, Column]) -> Values:
    return {label: c.codes if isinstance(c, Factor) else c.values for label, c in variables.items()}


class Training:
    def __init__(self, variables: dict[str, Column], rows: int, weights: np.ndarray | None, intercept: bool) -> None:
        self.rows, self.weights, self.intercept = rows, weights, intercept
        self.values = values_of(variables)
        self.levels: Levels = {label: c.levels for label, c in variables.items() if isinstance(c, Factor)}
        #: Where a kind of term may keep work that several of its terms share.
        self.cache: dict = {}
        self._variables = variables
        self._distinct: Values = {}

    def numbers(self, label: str, term: str) -> np.ndarray:
        return numbers(self._variables[label], label, term)

    def distinct(self, label: str, term: str) -> np.ndarray:
        """A covariate's sorted values. It is sorted once, however many curves it has."""
        if label not in self._distinct:
            ordered = np.sort(self.numbers(label, term))
            # Values that differ by rounding alone, as 0.3 and 0.1 + 0.2 do, must not get a knot between them.
            apart = np.diff(ordered) > 4 * np.spacing(max(-ordered[0], ordered[-1]))
            self._distinct[label] = ordered if apart.all() else ordered[np.append(apart, True)]
            _check_far_points(self._distinct[label], label, term)
        if len(self._distinct[label]) < 2:
            raise InputError(f"{term} needs a covariate that varies, but {label!r} is constant in the rows used.")
        return self._distinct[label]


def _check_far_points(distinct: np.ndarray, label: str, term: str) -> None:
    low, high = distinct[[len(distinct) // 4, 3 * len(distinct) // 4]]
    if len(distinct) > 8 and distinct[-1] - distinct[0] > _FARTHEST * (high - low):
        far = distinct[-1] if distinct[-1] - high > low - distinct[0] else distinct[0]
        raise InputError(
            f"{term} cannot be computed: {label!r} reaches {far:g}, while half its values lie from {low:g} to "
            f"{high:g}. If that is a code for a missing value, remove it; if it is real, use the logarithm."
        )
