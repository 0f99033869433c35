"""Doubts about a design and its constraints, whichever model is fitted to it."""

from semibayes.design import Spec
from semibayes.inference.monotone import Constraint, contradicted
from semibayes.inference.posterior import Posterior
from semibayes.terms.local import Local
from semibayes.terms.random import Random


def dependent_curves(spec: Spec) -> list[str]:
    """Curves that lost their straight line to a covariate of another name, which must be theirs in disguise."""
    formula = spec.layout.formula
    named = [
        variable.label for term in formula.terms if not isinstance(term, Random | Local) for variable in term.variables
    ]
    return [
        f"The covariate of {curve.name} is a linear function of other terms, so only their sum is determined. "
        "Remove one of them."
        for curve in spec.curves
        if curve.detrended and all(named.count(label) == 1 for label in curve.block.covariates)
    ]


def constraints_of(spec: Spec, free: Posterior) -> tuple[tuple[Constraint, ...], list[str]]:
    """Those of the monotone curves, and a doubt for each that the unconstrained fit, `free`, contradicts."""
    constraints, doubts = [], []
    for curve in spec.curves:
        if curve.block.monotone and curve.means is not None:
            constraints.append(constraint := Constraint.of(curve.columns, curve.block.monotone, curve.means))
            if any(contradicted(constraint, *pair) for pair in zip(free.mean, free.covariance, strict=True)):
                doubts.append(
                    f"The data contradict the constraint that {curve.name} is "
                    f"{'increasing' if constraint.sign > 0 else 'decreasing'}. The estimates and intervals assume that "
                    "it holds. Beside a varying coefficient, it holds where that term's `by` is zero."
                )
    return tuple(constraints), doubts
