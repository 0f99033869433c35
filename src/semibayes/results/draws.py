"""A fit's draws, by the names of its terms."""

import numpy as np

from semibayes.inference.posterior import Draws, draws_of
from semibayes.results.estimates import unclashed
from semibayes.results.state import FitState, QuantileState
from semibayes.terms import CurveBlock


def draws_of_fit(fit: FitState) -> Draws:
    if fit.posterior.draws is None and isinstance(fit, QuantileState) and fit.process is not None:
        return fit.process.draws(fit.taus)
    return draws_of(fit.posterior)


def named_draws(fit: FitState) -> dict[str, np.ndarray]:
    spec, draws = fit.spec, draws_of_fit(fit)
    named = dict(zip(spec.linear_names, np.moveaxis(draws.coefficients @ spec.linear_map.T, -1, 0), strict=True))
    for block in spec.layout.of(CurveBlock):
        maps = [curve.coefficient_map(spec.layout.width) for curve in spec.curves if curve.block.name == block.name]
        levels = [draws.coefficients @ matrix.T for matrix in maps]
        named[unclashed(block.name, named)] = np.stack(levels, axis=3) if block.levels else levels[0]
    if draws.delta2 is not None:
        for index, name in enumerate(spec.penalty_names):
            named[unclashed(f"delta2[{name}]", named)] = draws.delta2[..., index] * spec.penalty_units[index]
    if draws.sigma is not None:
        named[unclashed("sigma", named)] = draws.sigma.copy()
    return named
