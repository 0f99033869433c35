"""What a first fit teaches of the terms themselves: where curves bend, and how random effects go together."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from semibayes.api.first_fit import FirstFit
from semibayes.api.knots import adapted
from semibayes.design import Sample, Spec
from semibayes.inference.components import principal_axes
from semibayes.settings import Prior
from semibayes.terms import Formula, RandomBlock
from semibayes.terms.base import Term
from semibayes.terms.random import Random
from semibayes.terms.training import values_of

Found = TypeVar("Found")


def with_refit(
    formula: Formula, sample: Sample, prior: Prior, fit: Callable[[Formula], tuple[Spec, FirstFit, Found]]
) -> tuple[Spec, Found]:
    """`fit`, made again if it shows that the terms need new knots or loadings."""
    spec, first, found = fit(formula)
    if better := _refined(spec, sample, first, prior):
        del first, found  # two designs would double the peak in memory
        spec, _, found = fit(better)
    return spec, found


def _refined(spec: Spec, sample: Sample, first: FirstFit, prior: Prior) -> Formula | None:
    """The formula to fit again, or None if the first fit stands. A user's prior on the smoothing is for even knots."""
    formula = spec.layout.formula
    weights = np.broadcast_to(1.0, len(sample)) if sample.weights is None else sample.weights
    changed = adapted(spec, sample, first, weights) if prior.smoothing is None else []
    changed += _decorrelated(spec, sample, first, weights)
    if not changed:
        return None
    terms = {term: term for term in formula.terms} | {term: term for term in changed}
    return replace(formula, terms=tuple(terms.values()))


def _decorrelated(spec: Spec, sample: Sample, first: FirstFit, weights: np.ndarray) -> list[Term]:
    """The terms with several effects in a group, turned so that one variance for each component describes them."""
    layout, values, turned = spec.layout, values_of(sample.variables), list[Term]()
    written = layout.formula.of(Random)
    terms = {term.name: term for one in written for term in (*one.implied(layout.levels), one)}
    for block in layout.of(RandomBlock):
        if len(block.loadings) > 1:
            groups, term = block.components(values), terms[block.name]
            own = first.effects if block.eliminated else first.coefficients[block.first : block.first + block.size]
            information = weights if first.information is None else weights * first.information
            axes = principal_axes(first.design, groups, first.residuals + groups.times(own), information)
            assert isinstance(term, Random)
            turned.append(replace(term, loadings=block.loadings @ axes))
    return turned
