"""A family's evidence: Pearson's residuals for its mean, and quantile residuals for the rest of its law."""

from functools import cached_property

import numpy as np
from scipy.special import chdtri, ndtri

from semibayes.checks.bins import Bins
from semibayes.checks.calibration import remedy
from semibayes.checks.findings import FALSE_ALARMS, Finding, judged
from semibayes.checks.scores import Evidence, Scores
from semibayes.families.mixture import Mixture
from semibayes.inference.robust import thinned
from semibayes.results.family_laws import observed_laws
from semibayes.results.observed import Observed
from semibayes.results.state import FitState

_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_MOST_ROWS = 5000  # more would only show differences too small to matter
_REMEDIES = {
    "binomial": "If a row's trials are dependent, give each its own row, and the old rows a random intercept.",
    "poisson": 'If they vary more, try family="negbin", or "tweedie" for many zeros. Else use fit_quantile.',
}


class FamilyEvidence(Evidence):
    """Its scores have mean zero wherever the mean is right, even if the rest of the law is not."""

    def __init__(self, fit: FitState, observed: Observed) -> None:
        self.law, self.predictive = observed_laws(fit, observed)
        super().__init__(fit, observed)

    def fitted(self, ordered: bool) -> np.ndarray:
        return np.array([[self.law.mean], [self.law.slope * self.predictive.sd]])

    @cached_property
    def scales(self) -> np.ndarray:
        return np.ones(len(self.observed))

    def working(self, series: int) -> tuple[np.ndarray, np.ndarray]:
        slope = np.maximum(self.law.slope, 1e-100)
        return (self.observed.sample.response - self.law.mean) / slope, self.weights * slope**2 / self.law.within

    def _mean_scores(self) -> Scores:
        return Scores(None, (self.observed.sample.response - self.law.mean) / self._sds, 1.0)

    def _error_of_sums(self, weights: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
        return super()._error_of_sums(weights * self.law.slope / self._sds, cells, count)

    @cached_property
    def _sds(self) -> np.ndarray:
        """A new row also varies with the doubt in its group's effect."""
        return np.sqrt(self.law.within + (not self.observed.training) * (self.law.slope * self.law.sd) ** 2)


def trends(evidence: Evidence, covariates: list[Bins]) -> list[Finding]:
    """One of a family's rows says little, so a misfit may show only in all of a covariate's bins together."""
    tested = [bins for bins in covariates if len(bins) > 2]
    if not isinstance(evidence, FamilyEvidence) or not evidence.observed.training:
        return []  # the bins of new rows share the fit's error
    findings = []
    for bins in tested:
        (totals,), df = evidence.totals(bins.cells, len(bins)), len(bins) - 1
        mass = np.bincount(bins.cells, evidence.weights)
        common = (totals.sums / totals.cautious) @ mass / (mass @ (mass / totals.cautious))
        ratio = np.sum((totals.sums - common * mass) ** 2 / totals.cautious) / df
        advice = f"The residuals have a pattern along {bins.label}. {remedy(evidence, bins.label)}"
        limits = -np.inf, chdtri(df, FALSE_ALARMS / len(tested)) / df
        findings.append(judged("pattern", bins.label, "chi-square of the bins, over its df", ratio, limits, advice))
    return findings


def distribution(evidence: Evidence) -> list[Finding]:
    """The share of the quantile residuals below each level. A 0/1 response has no law beyond its mean."""
    if not isinstance(evidence, FamilyEvidence) or (evidence.law.family.binary and (evidence.law.trials == 1).all()):
        return []
    observed, chosen = evidence.observed, thinned(len(evidence.observed), _MOST_ROWS)
    law, response = evidence.predictive.take(chosen), observed.sample.response[chosen]
    weights, name = evidence.weights[chosen] / evidence.weights[chosen].sum(), law.family.name
    below, upto, findings = law.below(response), law.cdf(response), []
    inflation = 1 if observed.training else 1 + len(response) / evidence.fit.origin.rows
    advice = (
        f'The responses are not spread about their means as family="{name}" has it. Coefficients and their intervals '
        "do not rest on that, but bands, centiles, exceedances and simulations do. "
        + _REMEDIES.get(name, "Try another family, or fit_quantile.")
    )
    for level in _LEVELS:
        parts = weights * (_share(level, below, upto) - level)
        variance = max(weights**2 @ _variances(law, level), parts @ parts)
        if evidence.clusters is not None:
            variance = max(variance, np.square(np.bincount(evidence.clusters[chosen], parts)).sum())
        margin = ndtri(1 - FALSE_ALARMS / len(_LEVELS) / 2) * np.sqrt(variance * inflation) + weights @ weights
        limits = max(level - margin, 0), min(level + margin, 1)
        measure = f"share below the {level:g} quantile"
        findings.append(judged("quantile residuals", name, measure, level + parts.sum(), limits, advice))
    return findings


def _share(level: float, below: np.ndarray, upto: np.ndarray) -> np.ndarray:
    """The chance that a randomised residual, which is uniform between these, is under the level."""
    return np.clip((level - below) / np.maximum(upto - below, 1e-300), 0, 1)


def _variances(law: Mixture, level: float) -> np.ndarray:
    """Of each row's `_share`. A point mass at the quantile makes it less than that of a 0 or 1."""
    at = law.quantile(level) if law.family.discrete else np.zeros(len(law.predictor))
    below, upto = law.below(at), law.cdf(at)
    share = _share(level, below, upto)
    return np.maximum(level * (1 - level) - share * (1 - share) * (upto - below), 0)
