"""A fit of the mean model."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from semibayes.errors import InputError
from semibayes.mean.engine import Noise
from semibayes.mean.slopes import BayesRecord, TestRecord
from semibayes.results.estimates import combine
from semibayes.results.fit import Fit
from semibayes.results.mean_tables import COVARIANCE_KINDS, BayesComparison, RestrictionTest
from semibayes.results.printout import Printout
from semibayes.settings import check_choice


@dataclass(frozen=True)
class LocalRecord:
    name: str
    bandwidth: float
    chosen: bool
    freedom: float


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MeanFit(Fit):
    """`gram` (Wu's G), `slope_freedoms` and `paper` leave out the intercept, which `constant` includes."""

    noise: Noise
    gram: np.ndarray
    slope_freedoms: np.ndarray
    constant: np.ndarray
    paper: np.ndarray
    locals: tuple[LocalRecord, ...] = ()
    bayes: BayesRecord | None = None
    liu: float | None = None
    restrictions: str | None = None
    test: TestRecord | None = None

    @property
    def sigma(self) -> float:
        """The errors' SD: the one given, or else the estimate."""
        return float(np.sqrt(self.noise.variance_used))

    @property
    def bandwidths(self) -> dict[str, float]:
        return {term.name: term.bandwidth for term in self.locals}

    def coef(self, level: float = 0.95) -> pd.DataFrame:
        """The linear coefficients. Each slope's interval uses Student's t with its own degrees of freedom."""
        estimates, first = combine(self.posterior, self.spec.linear_map, level), int(self.spec.layout.formula.intercept)
        estimate, sd = estimates.values[:2, 0, first:]
        margin = stdtrit(self.slope_freedoms, (1 + level) / 2) * sd
        estimates.values[2:, 0, first:] = estimate - margin, estimate + margin
        return estimates.table(None, {"term": np.array(self.spec.linear_names, object)})

    def covariance(self, kind: str = "default", *, tau: float | None = None) -> pd.DataFrame:
        """The linear coefficients' covariance; for the Bayes and Liu estimators, which are biased, their MSE matrix.

        "constant" assumes equal variances. "paper" is built on Wu's sigma² G^-1, and has no intercept.
        """
        check_choice("kind", kind, COVARIANCE_KINDS)
        if kind == "default" or tau is not None:
            return super().covariance(tau=tau)
        if kind == "paper":
            return pd.DataFrame(self.paper, self._slope_names, self._slope_names, copy=True)
        return pd.DataFrame(self.constant, list(self.spec.linear_names), list(self.spec.linear_names), copy=True)

    def bayes_comparison(self) -> BayesComparison:
        """The profile and Bayes estimates (before any restriction), their MSE matrices, and the gain."""
        if self.bayes is None:
            raise InputError("There is no Bayes estimate to compare: fit with prior=Prior(mean=..., sd=...).")
        return BayesComparison.of(self.bayes, self._slope_names)

    def restriction_test(self) -> RestrictionTest:
        """Whether the profile estimate is compatible with the restrictions."""
        if self.test is None or self.restrictions is None:
            raise InputError('There is no restriction to test: fit with one, such as restrict="x1 + x2 = 3".')
        return RestrictionTest.of(self.test, self.restrictions)

    def summary(self, level: float = 0.95) -> Printout:
        printout = super().summary(level)
        comparison = () if self.bayes is None else self.bayes_comparison().headline()
        test = () if self.test is None else self.restriction_test().headline()
        return replace(printout, tables=(*printout.tables, *comparison, *test))

    def description(self) -> tuple[str, list[tuple[str, str]], list[str]]:
        estimator = "profile least squares" if self.spec.curves else "least squares"
        if self.bayes is not None:
            estimator = "linear Bayes estimator"
        elif self.liu is not None:
            estimator = f"Liu estimator with d = {self.liu:g}"
        known, noise = self.noise.sigma_freedom is None, self.noise
        source = "given" if known else f"on {noise.residual_df:,.1f} degrees of freedom"
        intervals = "assume the given error SD" if known else "allow for unequal variances"
        facts = [
            ("Error SD", f"{self.sigma:.4g}, {source}"),
            ("Intervals", "allow for correlation within clusters" if self.origin.cluster is not None else intervals),
        ]
        if self.restrictions is not None:
            facts.append(("Restricted to", self.restrictions))
        for term in self.locals:
            source = "chosen from the data" if term.chosen else "given"
            facts.append((term.name, f"bandwidth {term.bandwidth:.4g}, {source}; edf {term.freedom:.1f}"))
        return f"Mean regression: {estimator}", facts, []

    @property
    def _slope_names(self) -> list[str]:
        return list(self.spec.linear_names[self.spec.layout.formula.intercept :])
