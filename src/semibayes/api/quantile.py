"""`fit_quantile`: joins the stages for the quantile model."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from semibayes.api.doubts import dependent_curves
from semibayes.api.fits import QuantileFit
from semibayes.api.priors import checked_prior, covers_splines, steepened
from semibayes.api.units import Units
from semibayes.design import Sample, Spec, build, training_sample
from semibayes.errors import InputError, warn
from semibayes.inference.mcmc.chains import LEAST_ESS, MOST_RHAT
from semibayes.inference.monotone import make_monotone
from semibayes.inference.posterior import Posterior
from semibayes.linalg.blas import one_blas_thread
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.workers import Workers
from semibayes.models.quantile.ald.metropolis import Walk
from semibayes.models.quantile.ald.posterior import ald_posterior
from semibayes.models.quantile.ald.sampling import Inference
from semibayes.models.quantile.calibrated import calibrated_posterior
from semibayes.models.quantile.censored import censored_posterior
from semibayes.models.quantile.composite import composite_posterior
from semibayes.models.quantile.heaps import spread_heaps
from semibayes.models.quantile.problem import Problem
from semibayes.results.state import Origin, QuantileState
from semibayes.settings import Prior, Sampling, check_choice, check_count, checked_taus
from semibayes.terms import Formula, parse
from semibayes.terms.local import Local
from semibayes.terms.random import RandomIntercept

_FEW_BEYOND = 5
_FEW_CLUSTERS = 15


def fit_quantile(
    formula: str,
    data: Any,
    tau: float | Iterable[float] = 0.5,
    *,
    posterior: str = "calibrated",
    method: str = "mcmc",
    prior: Prior | None = None,
    sampling: Sampling | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    seed: int | None = None,
    borrow: bool = True,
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

    Returns
    -------
    QuantileFit

    Raises
    ------
    InputError
        If the formula, the data or an argument cannot be used. The message names the cause.
    """
    terms, taus, prior = parse(formula), checked_taus(tau), checked_prior(prior)
    settings = _checked_settings(terms, posterior, method, sampling, cluster, seed)
    if borrow not in (True, False):
        raise InputError(f"borrow must be True or False, not {borrow!r}.")
    sample = training_sample(terms, data, weights, cluster)
    with one_blas_thread(), Workers(settings.threads) as workers:
        spec, design = build(terms, sample, covers_splines(prior))
        if posterior != "ald" and prior.smoothing is None:
            design = steepened(spec, design)
        units = Units.of(sample.target, design.intercept)
        design, shrinkage = units.shrinkage(prior, spec, design)
        response = sample.response if posterior == "ald" else spread_heaps(sample.response, sample.observed)
        problem = Problem(
            design, units.standardised(response - sample.offset), taus, shrinkage, units.sigma_prior(prior),
            sample.weights, sample.clusters, sample.observed,
        )  # fmt: skip
        walks = _walks(spec, design, units) if settings.algorithm == "metropolis" else ()
        inference = Inference(settings if method == "mcmc" else None, np.random.SeedSequence(seed), workers, walks)
        # A borrowed curve has no one delta for a user's smoothing prior to govern.
        result, doubts = _posterior(posterior, problem, inference, bool(borrow) and prior.smoothing is None)
        result = make_monotone(units.restored(result), spec.monotone, design.gram)
    doubts += (*dependent_curves(spec), *_thin_data(taus, sample), *_unconverged(taus, result))
    for doubt in doubts:
        warn(doubt)
    origin = Origin.of(sample, weights, cluster)
    state = QuantileState(
        spec=spec, posterior=result, origin=origin, taus=taus, doubts=doubts, sample=sample.detached(), kind=posterior
    )
    return QuantileFit(state)


def _posterior(kind: str, problem: Problem, inference: Inference, borrow: bool) -> tuple[Posterior, tuple[str, ...]]:
    if kind == "ald":
        return ald_posterior(problem, inference), ()
    if kind == "composite":
        return composite_posterior(problem, inference), ()
    if problem.observed is not None and not problem.observed.all():
        return censored_posterior(problem, inference)
    return calibrated_posterior(problem, inference, borrow), ()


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
    random = terms.of(RandomIntercept)
    if local := terms.of(Local):
        raise InputError(f"{local[0].name} is a least squares smoother, for fit_mean. Use s() for quantiles.")
    if settings.algorithm == "metropolis" and (posterior != "ald" or random):
        raise InputError('algorithm="metropolis" is Yang & Huang\'s scheme: it needs posterior="ald" and no (1 | g).')
    if posterior == "ald" and cluster is not None:
        raise InputError('posterior="ald" assumes independent rows. Leave it out to use cluster.')
    if posterior != "calibrated" and terms.event is not None:
        raise InputError(f'Surv() needs posterior="calibrated"; posterior="{posterior}" would be biased by censoring.')
    if terms.event is not None and random:
        raise InputError(
            f"Surv() cannot be combined with {random[0].name}: a group whose times are all censored has no "
            f"estimable effect. Leave the term out and use cluster={random[0].group.label!r}."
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
        if rows * min(tau, 1 - tau) < _FEW_BEYOND - 1e-9
    ]
    if 0 < sample.cluster_count < _FEW_CLUSTERS:
        doubts.append(f"With only {sample.cluster_count} clusters, the intervals are themselves uncertain.")
    return doubts


def _unconverged(taus: tuple[float, ...], posterior: Posterior) -> list[str]:
    if posterior.convergence is None:
        return []
    return [
        f"The MCMC for tau={tau:g} has not converged: the least effective sample size (ESS) is {ess:,.0f} and the "
        f"largest R-hat {rhat:.3f}, where {LEAST_ESS} or more and {MOST_RHAT} or less are wanted. Estimates may change "
        "from seed to seed. Ask for more draws with sampling=Sampling(draws=...)."
        for tau, ess, rhat in zip(taus, posterior.convergence.ess, posterior.convergence.rhat, strict=True)
        if not (ess >= LEAST_ESS and rhat <= MOST_RHAT)
    ]
