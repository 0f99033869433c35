"""`select=True`: a penalty for each term's constant effect, apart from that for the rest of it."""

from dataclasses import replace

import numpy as np

from semibayes.design import Spec
from semibayes.errors import InputError
from semibayes.inference.priors import Shrinkage
from semibayes.inference.selection import STATES, Choices
from semibayes.linalg.matrix import DesignMatrix
from semibayes.settings import Prior
from semibayes.terms import Formula, LinearBlock
from semibayes.terms.local import Local
from semibayes.terms.smooth import Smooth

_CONSTANT, _VARYING = STATES.index("constant"), STATES.index("varying")


def check_selection(formula: Formula, prior: Prior, select: bool) -> None:
    if select not in (True, False):
        raise InputError(f"select must be True or False, not {select!r}.")
    if not select:
        return
    if prior != Prior():
        raise InputError("select=True is itself a prior on every term. Leave out the other one.")
    if not formula.intercept:
        raise InputError("select=True compares each term with none, so the formula must keep its intercept.")
    if fixed := [*formula.of(Local), *(term for term in formula.of(Smooth) if term.unpenalised)]:
        raise InputError(
            f"select=True shrinks every term, and {fixed[0].name} has no penalty. Write it as a plain s()."
        )


def selectable(spec: Spec, design: DesignMatrix, spread: float) -> tuple[Spec, DesignMatrix, Shrinkage]:
    """A curve's straight line is a constant effect. So is a varying coefficient's average, and its slope is not.

    Each slab is half-Cauchy, with the scale `spread`.
    """
    free = design.penalties[:, : design.size].sum(axis=0) == 0
    variances = design.mean_squares() - (design.gram[0] @ design.basis / len(design)) ** 2
    terms, states, penalties = np.full(design.size, -1), np.full(design.size, _CONSTANT), design.penalties.copy()
    names = [block.name for block in spec.layout.of(LinearBlock)]
    for index, block in enumerate(spec.layout.of(LinearBlock)):
        terms[[spec.linear_names.index(name) for name in block.names]] = index
    for curve in spec.curves:
        own = np.arange(*curve.coordinates)
        terms[own], states[own] = len(names), np.where(free[own], _CONSTANT, _VARYING)
        names.append(curve.name)
        if curve.block.by is not None and not curve.block.levels and curve.penalties:
            sloping = own[free[own]][int(not curve.centred) :]
            states[sloping] = _VARYING
            penalties[np.array(curve.penalties)[:, None], sloping] = design.mean_squares()[sloping] / len(
                curve.penalties
            )
    if not names:
        raise InputError("select=True needs terms to choose among, but the formula has none.")
    constant = (terms >= 0) & (states == _CONSTANT)
    added = np.unique(terms[constant])
    rows = np.pad((terms == added[:, None]) * constant * variances, ((0, 0), (0, design.groups.size)))
    spec = replace(
        spec,
        penalty_names=(*spec.penalty_names, *(f"{names[term]}[constant]" for term in added)),
        penalty_units=np.append(spec.penalty_units, np.ones(len(added))),
    )
    design = replace(design, penalties=np.vstack([penalties, rows]))
    prior = replace(Shrinkage.half_cauchy(design.penalties, spread), choices=Choices(tuple(names), terms, states))
    return spec, design, prior
