"""The result of `fit_quantile`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from semibayes.errors import InputError
from semibayes.results.curves import curve_points
from semibayes.results.estimates import Estimates, critical_value
from semibayes.results.fit import Fit

_POSTERIORS = {
    "calibrated": "calibrated, so that intervals cover",
    "ald": "asymmetric Laplace (Yang & Huang 2025), not calibrated",
    "composite": "composite: slopes and curves common to all quantiles, calibrated",
}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class QuantileFit(Fit):
    kind: str  # the `posterior` argument

    def difference(
        self, first: float, second: float, curve: str | None = None, at: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The linear coefficients, or a curve, at quantile `second` less the same at `first`.

        The interval allows for both being estimated from the same rows.
        """
        joint, pair = self.posterior.joint, [self.tau_index(first), self.tau_index(second)]
        if pair[0] == pair[1]:
            raise InputError("A difference needs two different quantiles.")
        if joint is None:
            raise InputError(
                'Differences between quantiles need posterior="calibrated", which has their joint uncertainty.'
            )
        matrix, labels = self.spec.linear_map, {"term": np.array(self.spec.linear_names, object)}
        if curve is not None:
            points = curve_points(self.spec, curve, at)
            matrix, labels = points.matrix(), points.labels
        own, shared = matrix @ joint.own[pair], matrix @ joint.shared[pair]
        cross = joint.correlation[pair[0], pair[1]] * own.prod(axis=0).sum(axis=1) + shared.prod(axis=0).sum(axis=1)
        linear = (own**2).sum(axis=2) + (shared**2).sum(axis=2)
        variances = ((matrix @ self.posterior.covariance[pair]) * matrix).sum(axis=2)
        variance = (linear.sum(axis=0) - 2 * cross) * variances.sum(axis=0) / np.maximum(linear.sum(axis=0), 1e-300)
        change = matrix @ (self.posterior.mean[pair[1]] - self.posterior.mean[pair[0]])
        return Estimates.symmetric(change[None], variance[None], critical_value(self.posterior, level)).table(
            None, labels
        )

    def description(self) -> tuple[str, list[tuple[str, str]], list[str]]:
        draws, convergence = self.posterior.draws, self.posterior.convergence
        method = "normal approximation, no MCMC"
        if draws is not None and convergence is not None:
            chains, length = draws.coefficients.shape[1:3]
            method = (
                f"MCMC, {chains} x {length:,} draws; least ESS {convergence.ess.min():,.0f}, "
                f"largest R-hat {convergence.rhat.max():.3f}"
            )
        quantiles = ", ".join(f"{tau:g}" for tau in self.taus or ())
        facts = [("Quantiles", quantiles), ("Posterior", _POSTERIORS[self.kind]), ("Method", method)]
        return "Bayesian quantile regression", facts, []
