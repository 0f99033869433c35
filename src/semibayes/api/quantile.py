"""`fit_quantile`: joins the stages for the quantile model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from semibayes.api.doubts import constraints_of, dependent_curves
from semibayes.api.first_fit import FirstFit
from semibayes.api.fits import QuantileFit
from semibayes.api.priors import checked_prior, covers_splines, pools_of, steepened
from semibayes.api.refine import with_refit
from semibayes.api.selection import check_selection, selectable
from semibayes.api.units import Units
from semibayes.design import Sample, Spec, build, training_sample
from semibayes.design.sample import read_formula
from semibayes.errors import InputError, heard, warn
from semibayes.inference.mcmc.chains import LEAST_ESS, MOST_RHAT
from semibayes.inference.monotone import make_monotone
from semibayes.inference.posterior import Posterior
from semibayes.inference.process import QuantileProcess
from semibayes.linalg.blas import one_blas_thread
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.workers import Workers
from semibayes.models.quantile.ald.metropolis import Walk
from semibayes.models.quantile.ald.posterior import Chains, ald_posterior
from semibayes.models.quantile.joint.levels import FEWEST_BEYOND
from semibayes.models.quantile.joint.posterior import Pooling, check_feasible, joint_posterior
from semibayes.models.quantile.pilot import Pilot, fit_pilot
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.ties import Ties
from semibayes.results.state import Origin, QuantileState, marginals
from semibayes.settings import Prior, Sampling, check_choice, check_count, checked_taus
from semibayes.terms import Formula
from semibayes.terms.local import Local
from semibayes.terms.random import Random

_FEW_CLUSTERS = 15


def fit_quantile(
    formula: str,
    data: Any,
    tau: float | Iterable[float] = 0.5,
    *,
    posterior: str = "calibrated",
    method: str | None = None,
    prior: Prior | None = None,
    sampling: Sampling | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    seed: int | None = None,
    borrow: bool = True,
    select: bool = False,
) -> QuantileFit:
    """Fit one or several conditional quantiles.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x + s(u) + s(u, by=z)"``.
    data : table
        A pandas, polars or Arrow table, or a dict of columns.
    tau : float or sequence of float, default 0.5
        The quantiles to show.
    posterior : {"calibrated", "ald", "composite"}, default "calibrated"
        One model for all the quantiles; Yang & Huang's asymmetric Laplace posterior, exactly; or slopes and curves
        that are common to all the quantiles.
    method : {"fast", "mcmc"}, optional
        A deterministic approximation, or Markov chains. Left out, it is "mcmc" for "ald" or when `sampling` is given.
    prior : Prior, optional
    sampling : Sampling, optional
        How the chains run.
    weights : str, optional
        The column of sampling weights.
    cluster : str, optional
        A column whose groups of rows may be dependent.
    seed : int, optional
        Makes the chains repeatable.
    borrow : bool, default True
        Whether each term is pooled across quantiles, as far as the data support.
    select : bool, default False
        Whether a spike-and-slab prior sorts each term into absent, constant or varying. See `QuantileFit.selection`.

    Returns
    -------
    QuantileFit

    Raises
    ------
    InputError
        If the formula, the data or an argument cannot be used. The message names the cause.
    """
    terms, taus, prior = read_formula(formula, data, weights, cluster), checked_taus(tau), checked_prior(prior)
    if method is None:
        method = "mcmc" if posterior == "ald" or sampling is not None else "fast"
    settings = _checked_settings(terms, posterior, method, sampling, cluster, seed)
    _check_pooling(posterior, prior, borrow)
    check_selection(terms, prior, select)
    if select and (method == "mcmc" or posterior == "ald" or not borrow):
        raise InputError('select=True needs the pooled posterior and method="fast". Leave the other settings out.')
    with heard() as early:
        sample = training_sample(terms, data, weights, cluster)
    origin, chains = Origin.of(sample, weights, cluster), settings if method == "mcmc" else None
    with one_blas_thread(), Workers(settings.threads) as workers:
        if posterior == "ald":
            setup = _Setup.of(terms, sample, prior, exact=True)
            spec, process, selection = setup.spec, None, None
            result, doubts = _separate(setup, taus, prior, chains, seed, workers)
        else:
            # A pooled curve has no one delta for a user's smoothing prior to govern.
            learnt = borrow and prior.smoothing is None
            pooling: Pooling = "full" if posterior == "composite" else "learnt" if learnt else "none"
            setup, pilot = _piloted(terms, sample, prior, pooling, chains, select)
            spec, pools = setup.spec, pools_of(setup.spec, setup.problem.design, setup.problem.prior.choices)
            process, selection, doubts = joint_posterior(setup.problem, pilot, pooling, pools, chains, seed, workers)
            process = setup.restored(process)
            constraints, contradictions = constraints_of(spec, result := marginals(process, taus))
            if constraints:
                result = marginals(process := replace(process, constraints=constraints), taus)
            doubts += contradictions
            del pilot
    del setup  # before the rows are copied
    state = QuantileState(
        spec=spec, posterior=result, origin=origin, taus=taus, kind=posterior, process=process, selection=selection
    )
    doubts += [
        *dependent_curves(spec),
        *_thin_data(taus, sample),
        *state.unseen(),
        *_unconverged(state),
    ]
    for doubt in doubts:
        warn(doubt)
    return QuantileFit(replace(state, doubts=(*dict.fromkeys(early), *doubts), sample=sample.detached()))


@dataclass(frozen=True)
class _Setup:
    """What the engines are given, and the way back to the response's own units."""

    spec: Spec
    units: Units
    problem: Problem
    side: int  # -1 where the engine has minus the response, as left censoring is right censoring of that

    @classmethod
    def of(cls, formula: Formula, sample: Sample, prior: Prior, exact: bool = False, select: bool = False) -> "_Setup":
        """`exact` is the paper's model, with its own penalty and the response as it is."""
        spec, design = build(formula, sample, covers_splines(prior))
        if not exact and prior.smoothing is None:
            design = steepened(spec, design)
        observed = None if sample.observed is None or sample.observed.all() else sample.observed
        side = 1 if observed is None else formula.censoring
        response, target = (sample.response, sample.target) if side > 0 else (-sample.response, -sample.target)
        ties = Ties.none(len(sample)) if exact else Ties.of(response, observed)
        units = Units.of(ties.tamed(target), design.intercept)
        ties = replace(ties, half_widths=ties.half_widths / units.spread) if ties.half_widths.any() else ties
        design, shrinkage = units.shrinkage(prior, spec, design)
        if select:
            spec, design, shrinkage = selectable(spec, design, 1.0)
        shrinkage, target = replace(shrinkage, mean=side * shrinkage.mean), units.standardised(target)
        return cls(
            spec,
            units,
            Problem(design, target, shrinkage, ties, sample.weights, sample.clusters, observed),
            side,
        )

    def restored(self, process: QuantileProcess) -> QuantileProcess:
        process = replace(self.units.restored_process(process), bounds=self.problem.ties.bounds)
        return process if self.side > 0 else process.mirrored()


def _piloted(
    formula: Formula, sample: Sample, prior: Prior, pooling: Pooling, chains: Sampling | None, select: bool
) -> tuple[_Setup, Pilot]:
    def fitted(formula: Formula) -> tuple[Spec, FirstFit, tuple[_Setup, Pilot]]:
        setup = _Setup.of(formula, sample, prior, select=select)
        check_feasible(setup.problem, pooling, chains)
        pilot = fit_pilot(setup.problem, one_scale=pooling == "full")
        return setup.spec, FirstFit(setup.problem.design, pilot.location.mean, pilot.location.residuals), (setup, pilot)

    return with_refit(formula, sample, prior, fitted)[1]


def _separate(
    setup: _Setup, taus: tuple[float, ...], prior: Prior, chains: Sampling | None, seed: int | None, workers: Workers
) -> tuple[Posterior, list[str]]:
    how = None
    if chains is not None:
        walks = _walks(setup.spec, setup.problem.design, setup.units) if chains.algorithm == "metropolis" else ()
        how = Chains(chains, np.random.SeedSequence(seed), walks)
    found, doubts = ald_posterior(setup.problem, taus, setup.units.sigma_prior(prior), how, workers)
    constraints, contradictions = constraints_of(setup.spec, found := setup.units.restored(found))
    return make_monotone(found, constraints), doubts + contradictions


def _check_pooling(posterior: str, prior: Prior, borrow: bool) -> None:
    if borrow not in (True, False):
        raise InputError(f"borrow must be True or False, not {borrow!r}.")
    if posterior == "composite" and not borrow:
        raise InputError(
            'posterior="composite" pools every term across the quantiles, and borrow=False none. Choose one.'
        )
    if posterior != "ald" and prior.scale is not None:
        raise InputError('Only posterior="ald" has a sigma. Leave out the prior\'s scale, or use that posterior.')


def _checked_settings(
    terms: Formula, posterior: str, method: str, sampling: Sampling | None, cluster: str | None, seed: int | None
) -> Sampling:
    check_choice("posterior", posterior, ("calibrated", "ald", "composite"))
    check_choice("method", method, ("mcmc", "fast"))
    if seed is not None:
        check_count("seed", seed, 0, 2**128)
    if sampling is not None and not isinstance(sampling, Sampling):
        raise InputError(f"sampling must be a semibayes.Sampling, not a {type(sampling).__name__}.")
    settings = sampling or Sampling()
    if method == "fast" and settings != Sampling(threads=settings.threads):
        raise InputError('method="fast" runs no chains, so of the sampling settings it takes only threads.')
    random = terms.of(Random)
    if local := terms.of(Local):
        raise InputError(f"{local[0].name} is a least squares smoother, for fit_mean. Use s() for quantiles.")
    if settings.algorithm == "metropolis" and (posterior != "ald" or random):
        raise InputError('algorithm="metropolis" is Yang & Huang\'s scheme: it needs posterior="ald" and no (1 | g).')
    if posterior == "ald" and (sloped := [term.name for term in random if term.slopes]):
        raise InputError(f'posterior="ald" has random intercepts only. Leave it out to fit {sloped[0]}.')
    if posterior == "ald" and cluster is not None:
        raise InputError('posterior="ald" assumes independent rows. Leave it out to use cluster.')
    if posterior != "calibrated" and terms.event is not None:
        raise InputError(f'Surv() needs posterior="calibrated"; posterior="{posterior}" would be biased by censoring.')
    if terms.event is not None and random:
        raise InputError(
            f"Surv() cannot be combined with {random[0].name}: a group whose times are all censored has no "
            f"estimable effect. Leave the term out and use cluster={random[0].factors[0].label!r}."
        )
    if posterior == "composite" and not terms.intercept:
        raise InputError('posterior="composite" gives each quantile an intercept, so the formula must keep it.')
    return settings


def _walks(spec: Spec, design: DesignMatrix, units: Units) -> tuple[Walk, ...]:
    """The paper proposes a step in each spline coefficient, in the data's units."""
    spans = [(curve.columns, slice(*curve.coordinates)) for curve in spec.curves]
    return tuple(
        Walk(span, np.linalg.pinv(design.basis[columns, span]) / units.spread)
        for columns, span in spans
        if span.stop > span.start
    )


def _thin_data(taus: tuple[float, ...], sample: Sample) -> list[str]:
    rows = len(sample) if sample.weights is None else sample.weights.sum() ** 2 / (sample.weights @ sample.weights)
    doubts = [
        f"Too few rows for tau={tau:g}: of {rows:,.0f}, only about {rows * min(tau, 1 - tau):.1f} lie beyond that "
        "quantile. Its estimates are extrapolated and its intervals unreliable. Use a less extreme tau, or more data."
        for tau in taus
        if rows * min(tau, 1 - tau) < FEWEST_BEYOND - 1e-9
    ]
    if 0 < sample.cluster_count < _FEW_CLUSTERS:
        doubts.append(f"With only {sample.cluster_count} clusters, the intervals are themselves uncertain.")
    return doubts


def _unconverged(fit: QuantileState) -> list[str]:
    if (convergence := fit.posterior.convergence) is None:
        return []
    subjects = [f" for tau={tau:g}" for tau in fit.taus] if fit.process is None else [""]
    return [
        f"The MCMC{subject} has not converged: the least effective sample size (ESS) is {ess:,.0f} and the "
        f"largest R-hat {rhat:.3f}, where {LEAST_ESS} or more and {MOST_RHAT} or less are wanted. Estimates may change "
        "from seed to seed. Ask for more draws with sampling=Sampling(draws=...)."
        for subject, ess, rhat in zip(subjects, convergence.ess, convergence.rhat, strict=False)
        if not (ess >= LEAST_ESS and rhat <= MOST_RHAT)
    ]
