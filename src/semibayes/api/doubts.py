"""Doubts about a design, whichever model is fitted to it."""

from semibayes.design import Spec
from semibayes.terms.local import Local
from semibayes.terms.random import RandomIntercept


def dependent_curves(spec: Spec) -> list[str]:
    """Curves that lost their straight line to a covariate of another name, which must be theirs in disguise."""
    formula = spec.layout.formula
    named = [
        variable.label
        for term in formula.terms
        if not isinstance(term, RandomIntercept | Local)
        for variable in term.variables
    ]
    return [
        f"The covariate of {curve.name} is a linear function of other terms, so only their sum is determined. "
        "Remove one of them."
        for curve in spec.curves
        if curve.detrended and all(named.count(label) == 1 for label in curve.block.covariates)
    ]
