"""The quantile engines work on a response of unit spread. This takes priors there, and the posterior back."""

from dataclasses import dataclass, replace

import numpy as np

from semibayes.api.priors import linear_prior, smoothing_prior
from semibayes.design import Spec
from semibayes.inference.posterior import Draws, GroupEffects, Joint, Posterior
from semibayes.inference.priors import Shrinkage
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
        design = replace(design, basis=design.basis.copy())
        if len(linear.positions):
            root = np.linalg.cholesky(linear.covariance) / self.spread
            design.basis[:, linear.positions] = design.basis[:, linear.positions] @ root
            shrinkage.fixed[linear.positions] = 1
            shrinkage.mean[linear.positions] = np.linalg.solve(root, linear.mean / self.spread)
        sizes = np.sqrt(design.mean_squares()[: design.linear])
        design.basis[:, : design.linear] /= sizes
        shrinkage.fixed[: design.linear] /= sizes**2
        shrinkage.mean[: design.linear] *= sizes
        return design, shrinkage

    def restored(self, posterior: Posterior) -> Posterior:
        spread, constant = self.spread, np.eye(1, posterior.mean.shape[1])[0]
        draws, groups, joint, errors = posterior.draws, posterior.groups, posterior.joint, posterior.spread
        if draws is not None:
            draws = Draws(
                draws.coefficients * spread + self.centre * constant,
                None if draws.delta2 is None else draws.delta2 * spread**2,
                None if draws.sigma is None else draws.sigma * spread,
            )
        if groups is not None:
            groups = GroupEffects(groups.mean * spread, groups.blocks * spread**2, groups.covariance * spread**2)
        if joint is not None:
            joint = Joint(joint.correlation, joint.own * spread, joint.shared * spread)
        if errors is not None:
            shift, (low, high) = float(np.log(spread)), errors.limits
            errors = replace(errors, log_scale=errors.log_scale + shift * constant, limits=(low + shift, high + shift))
        return replace(
            posterior,
            mean=posterior.mean * spread + self.centre * constant,
            covariance=posterior.covariance * spread**2,
            delta2=posterior.delta2 * spread**2,
            draws=draws,
            groups=groups,
            joint=joint,
            spread=errors,
        )
