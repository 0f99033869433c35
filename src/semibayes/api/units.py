"""The quantile engines work on a response of unit spread. This takes priors there, and the posterior back."""

from dataclasses import dataclass, replace

import numpy as np

from semibayes.api.priors import linear_prior, smoothing_prior, with_linear_prior
from semibayes.design import Spec
from semibayes.inference.posterior import Draws, GroupEffects, Posterior, Spread
from semibayes.inference.priors import Shrinkage
from semibayes.inference.process import QuantileProcess
from semibayes.inference.robust import centre_and_spread
from semibayes.linalg.matrix import DesignMatrix
from semibayes.settings import Prior


@dataclass(frozen=True)
class Units:
    centre: float
    spread: float

    @classmethod
    def of(cls, response: np.ndarray, intercept: bool) -> "Units":
        centre, spread = centre_and_spread(response)
        return cls(centre if intercept else 0.0, spread)

    def standardised(self, response: np.ndarray) -> np.ndarray:
        return (response - self.centre) / self.spread

    def sigma_prior(self, prior: Prior) -> tuple[float, float]:
        """By default 1 / sigma, cut off near zero so that an exact fit has a posterior too."""
        return (0.0, 1e-9) if prior.scale is None else (prior.scale[0], prior.scale[1] / self.spread)

    def shrinkage(self, prior: Prior, spec: Spec, design: DesignMatrix) -> tuple[DesignMatrix, Shrinkage]:
        """Also the model, with linear coordinates of unit size that are independent in the prior."""
        own, linear = smoothing_prior(prior, spec, design, self.spread), linear_prior(prior, spec)
        shrinkage = replace(
            own,
            fixed=own.fixed * self.spread**2,
            rate=own.rate / self.spread**2,
            cauchy_scale=own.cauchy_scale / self.spread,
        )
        design, shrinkage = with_linear_prior(design, shrinkage, linear, self.spread)
        sizes = np.sqrt(design.mean_squares()[: design.linear])
        design.basis[:, : design.linear] /= sizes
        shrinkage.fixed[: design.linear] /= sizes**2
        shrinkage.mean[: design.linear] *= sizes
        return design, shrinkage

    def restored(self, posterior: Posterior) -> Posterior:
        spread, shift = self.spread, self.centre * np.eye(1, posterior.mean.shape[1])[0]
        draws, groups = posterior.draws, posterior.groups
        if draws is not None:
            assert draws.delta2 is not None and draws.sigma is not None
            draws = Draws(draws.coefficients * spread + shift, draws.delta2 * spread**2, draws.sigma * spread)
        if groups is not None:
            groups = GroupEffects(groups.mean * spread, groups.blocks * spread**2, groups.covariance * spread**2)
        return replace(
            posterior,
            mean=posterior.mean * spread + shift,
            covariance=posterior.covariance * spread**2,
            delta2=posterior.delta2 * spread**2,
            draws=draws,
            groups=groups,
            spread=self._restored_spread(posterior.spread),
        )

    def restored_process(self, process: QuantileProcess) -> QuantileProcess:
        spread, chains, groups, seen = self.spread, process.chains, process.groups, process.follow_up
        # The centre goes into each level's intercept. On its own it would be one row's response, and be saved.
        loadings = process.directions[:, process.index] * spread
        intercepts = ~loadings[1:].any(axis=0) & (loadings[0] != 0)
        shift = np.divide(self.centre, loadings[0], out=np.zeros(len(intercepts)), where=intercepts)
        return replace(
            process,
            mean=process.mean + shift,
            offset=process.offset * spread,
            directions=process.directions * spread,
            delta2=process.delta2 * spread**2,
            chains=chains and replace(chains, theta=chains.theta + shift, delta2=chains.delta2 * spread**2),
            groups=groups and replace(groups, mean=groups.mean * spread, blocks=groups.blocks * spread**2),
            spread=self._restored_spread(process.spread),
            follow_up=seen and replace(seen, blind=seen.blind * spread),
        )

    def _restored_spread(self, errors: Spread | None) -> Spread | None:
        if errors is None:
            return None
        shift, (low, high) = float(np.log(self.spread)), errors.limits
        log_scale = errors.log_scale + shift * np.eye(1, len(errors.log_scale))[0]
        return replace(errors, log_scale=log_scale, limits=(low + shift, high + shift))
