"""Checks of a fit against its rows. Each gives findings: what was measured, what was expected and what to do next."""

from typing import Any

import numpy as np

from semibayes.checks.basis import basis_sizes
from semibayes.checks.bins import covariate_bins
from semibayes.checks.calibration import OVERALL, calibration
from semibayes.checks.crossing import crossings
from semibayes.checks.dependence import dependence
from semibayes.checks.families import FamilyEvidence, distribution, trends
from semibayes.checks.findings import Check, Finding, judged
from semibayes.checks.groups import group_effects
from semibayes.checks.scores import Evidence
from semibayes.checks.serial import serial_correlation
from semibayes.errors import InputError
from semibayes.inference.mcmc.chains import LEAST_ESS, MOST_RHAT
from semibayes.results.observed import Observed, times_of
from semibayes.results.state import FitState, QuantileState
from semibayes.tables import select

__all__ = ["OVERALL", "Check", "check"]


def check(fit: FitState, data: Any = None, time: str | None = None) -> Check:
    observed = Observed.of(fit, data)
    times = _times(fit, observed, data, time)
    evidence = (Evidence if fit.family is None else FamilyEvidence)(fit, observed)
    covariates = covariate_bins(fit.spec.layout, observed.rows.values)
    misfits, binned = calibration(evidence, covariates)
    disagreements, crossed = crossings(evidence, covariates)
    findings = [
        *_convergence(fit),
        *misfits,
        *trends(evidence, covariates),
        *distribution(evidence),
        *disagreements,
        *basis_sizes(evidence),
        *dependence(evidence),
        *group_effects(evidence),
        *serial_correlation(evidence, times),
    ]
    rows = f"{len(observed):,} {'training' if observed.training else 'new'} rows"
    tables = {"shares": binned, "crossings": crossed} if isinstance(fit, QuantileState) else {"residuals": binned}
    return Check.of(findings, [("Formula", fit.formula), ("Checked on", rows)], **tables)


def _convergence(fit: FitState) -> list[Finding]:
    convergence = fit.posterior.convergence
    if convergence is None or not isinstance(fit, QuantileState):
        return []
    advice = (
        "The MCMC has not converged, so estimates may change with the seed. Refit with sampling=Sampling(draws=...)"
    )
    advice += " and more draws, or leave draws out to run until it has."
    slowest, furthest = convergence.ess.argmin(), convergence.rhat.argmax()
    return [
        judged(
            "convergence",
            f"tau={fit.taus[slowest]:g}",
            "least ESS",
            convergence.ess[slowest],
            (LEAST_ESS, np.inf),
            advice,
        ),
        judged(
            "convergence",
            f"tau={fit.taus[furthest]:g}",
            "largest R-hat",
            convergence.rhat[furthest],
            (-np.inf, MOST_RHAT),
            advice,
        ),
    ]


def _times(fit: FitState, observed: Observed, data: Any, time: str | None) -> dict[str, np.ndarray]:
    """The column that `time` names, or else the formula's columns of dates and times."""
    table, positions = observed.sample.table, observed.sample.positions
    if time is None:
        return {name: times_of(table, name) for name in fit.spec.layout.zones}
    if not isinstance(time, str):
        raise InputError(f"time must be the name of a column, not a {type(time).__name__}.")
    if time not in table.columns:
        if data is None:
            raise InputError(f"The fit keeps only its formula's columns, and not {time!r}. Pass the rows as data=.")
        table = select(data, [time]).take(slice(None) if positions is None else positions)
    return {time: times_of(table, time)}
