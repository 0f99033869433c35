"""A family's law at given rows, with their trials and responses."""

from dataclasses import replace

import numpy as np

from semibayes.design.layout import NewRows
from semibayes.design.sample import response_of
from semibayes.families.mixture import Mixture
from semibayes.results.observed import Observed
from semibayes.results.outcomes import check_range, trials_of
from semibayes.results.prediction import predictions, unseen_variance
from semibayes.results.state import FitState
from semibayes.tables import Table

_MOST_LEVERAGE = 0.9


def trials_in(fit: FitState, table: Table) -> np.ndarray:
    return trials_of(table, fit.origin.trials) + np.zeros(len(table))


def response_in(fit: FitState, table: Table) -> np.ndarray:
    """Of complete rows."""
    assert fit.family is not None
    response = response_of(formula := fit.spec.layout.formula, table)
    check_range(formula, fit.family, table, response, trials_of(table, fit.origin.trials))
    return response


def family_law(fit: FitState, rows: NewRows, trials: np.ndarray) -> tuple[Mixture, np.ndarray]:
    """For the complete rows: the law whose mean `predict` gives, and the SD of the error in its predictor."""
    assert fit.family is not None
    predictor, error = predictions(fit, rows, None)[:2, rows.complete, 0]
    between = unseen_variance(fit.spec, fit.posterior, rows.values) + np.zeros(len(predictor))
    return Mixture(fit.family, predictor, np.sqrt(between), trials), error


def predictive_law(fit: FitState, table: Table, rows: NewRows) -> Mixture:
    """Of a new response at the table's complete rows."""
    return blurred(*family_law(fit, rows, trials_in(fit, table)[rows.complete]))


def blurred(law: Mixture, error: np.ndarray) -> Mixture:
    return replace(law, sd=np.hypot(law.sd, error))


def observed_laws(fit: FitState, observed: Observed) -> tuple[Mixture, Mixture]:
    """That whose mean the fit makes the residuals balance about, and that which each response should follow.

    The first averages over the doubt in a group's effect, as fitting does. In the second, a training row's own pull on
    the fit is taken out by a Newton step.
    """
    law, error = family_law(fit, observed.rows, trials_in(fit, observed.sample.table))
    fitted = law
    if (groups := fit.posterior.groups) is not None:
        own = fit.spec.layout.groups(observed.rows.values).row_variances(groups.blocks[0])
        fitted = blurred(law, np.minimum(error, np.sqrt(own)))
        fitted = fitted.balanced() if observed.training else fitted
    if observed.training:
        leverage = np.minimum(error**2 * fitted.slope**2 / fitted.within, _MOST_LEVERAGE)
        working = (observed.sample.response - fitted.mean) / np.maximum(fitted.slope, 1e-300)
        law = replace(law, predictor=law.predictor - working * leverage / (1 - leverage))
        error = error / np.sqrt(1 - leverage)
    return fitted, blurred(law, error)
