"""The comparison of the Bayes estimator with the profile one, and the test of restrictions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from semibayes.errors import InputError
from semibayes.results.printout import Printout
from semibayes.results.state import MeanState

COVARIANCE_KINDS = ("default", "constant", "paper")


class _Printed:
    def printout(self) -> Printout:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.printout())

    def _repr_html_(self) -> str:
        return self.printout()._repr_html_()


@dataclass(frozen=True, repr=False, eq=False)
class BayesComparison(_Printed):
    """`mse` holds a matrix for each covariance, "theorem" or "estimated", and each estimator, "profile" or "bayes".

    `traces` has their traces and the `gain`: the share of the profile estimator's MSE that the prior saves.
    """

    estimates: pd.DataFrame
    traces: pd.DataFrame
    mse: dict[tuple[str, str], pd.DataFrame]
    conflict_p_value: float

    @classmethod
    def of(cls, fit: MeanState) -> "BayesComparison":
        fit.gaussian("The comparison of Wu's estimators")
        record, names = fit.bayes, fit.slope_names
        if record is None:
            raise InputError("There is no Bayes estimate to compare: fit with prior=Prior(mean=..., sd=...).")
        belief, risks = record.belief, {"theorem": record.theorem, "estimated": record.estimated}
        prior = np.full((2, len(names)), np.nan)
        prior[:, belief.positions] = belief.mean, np.sqrt(np.diag(belief.covariance))
        estimates = pd.DataFrame(
            {
                "term": names,
                "prior_mean": prior[0],
                "prior_sd": prior[1],
                "profile": record.profile,
                "profile_sd": np.sqrt(np.diag(record.estimated.profile)),
                "bayes": record.estimate,
                "bayes_sd": np.sqrt(np.diag(record.estimated.bayes)),
            }
        )
        traces = pd.DataFrame(
            [(kind, np.trace(risk.profile), np.trace(risk.bayes)) for kind, risk in risks.items()],
            columns=["covariance", "profile", "bayes"],
        )
        traces["gain"] = 1 - traces["bayes"] / traces["profile"]
        mse = {
            (kind, estimator): pd.DataFrame(matrix, list(names), list(names))
            for kind, risk in risks.items()
            for estimator, matrix in (("profile", risk.profile), ("bayes", risk.bayes))
        }
        return cls(estimates, traces, mse, record.conflict)

    def headline(self) -> tuple[tuple[str, pd.DataFrame], ...]:
        return (
            ("Profile least squares and linear Bayes", self.estimates),
            ("Traces of the MSE matrices, and the share that the prior saves", self.traces),
        )

    def printout(self) -> Printout:
        matrices = [
            (f"MSE matrix: {estimator} estimator, {kind} covariance", matrix.reset_index(names=""))
            for (kind, estimator), matrix in self.mse.items()
        ]
        return Printout(
            "The linear Bayes estimator against profile least squares",
            (("Prior against data", f"p = {self.conflict_p_value:.3g}"),),
            (*self.headline(), *matrices),
            (
                "Wu's theorem takes the profile estimate's covariance to be sigma^2 G^-1. The estimated one allows "
                "for the smoothing and for the errors' own variances.",
                "The MSE is an average over the prior. Where the true coefficients lie far out in it, the Bayes "
                "estimator loses.",
            ),
        )


@dataclass(frozen=True, repr=False, eq=False)
class RestrictionTest(_Printed):
    """`table` has a row for each kind of covariance. `rss` is the residual sum of squares under the restrictions."""

    restrictions: str
    count: int
    rss: float
    table: pd.DataFrame

    @classmethod
    def of(cls, fit: MeanState) -> "RestrictionTest":
        fit.gaussian("The test of restrictions")
        record, restrictions = fit.test, fit.restrictions
        if record is None or restrictions is None:
            raise InputError('There is no restriction to test: fit with one, such as restrict="x1 + x2 = 3".')
        table = pd.DataFrame(
            {
                "covariance": COVARIANCE_KINDS,
                "wald": record.wald,
                "p_wald": record.chi_square_p,
                "f": record.wald / record.count,
                "p_f": record.f_p,
            }
        )
        return cls(restrictions, record.count, record.rss, table)

    @property
    def p_value(self) -> float:
        """Of the F test under the default covariance."""
        return float(self.table["p_f"].iloc[0])

    def headline(self) -> tuple[tuple[str, pd.DataFrame], ...]:
        return ((f"Test of {self.restrictions}", self.table),)

    def printout(self) -> Printout:
        facts = (("Restrictions", str(self.count)), ("Restricted RSS", f"{self.rss:.6g}"), ("p", f"{self.p_value:.3g}"))
        note = 'The rows "constant" and "paper" assume equal variances, and "paper" also ignores the smoothing.'
        return Printout("Test of linear restrictions", facts, self.headline(), (note,))
