"""`fit_quantile`: joins the stages for the quantile model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from semibayes.api.doubts import constraints_of, dependent_curves
from semibayes.api.fits import QuantileFit
from semibayes.api.priors import checked_prior, covers_splines, pools_of, steepened
from semibayes.api.units import Units
from semibayes.design import Sample, Spec, build, training_sample
from semibayes.errors import InputError, warn
from semibayes.inference.mcmc.chains import LEAST_ESS, MOST_RHAT
from semibayes.inference.monotone import make_monotone
from semibayes.linalg.blas import one_blas_thread
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.workers import Workers
from semibayes.models.quantile.ald.metropolis import Walk
from semibayes.models.quantile.ald.posterior import Chains, ald_posterior
from semibayes.models.quantile.joint.levels import FEWEST_BEYOND
from semibayes.models.quantile.joint.posterior import Pooling, joint_posterior
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.ties import Ties
from semibayes.results.state import Origin, QuantileState, marginals
from semibayes.settings import Prior, Sampling, check_choice, check_count, checked_taus
from semibayes.terms import Formula, parse
from semibayes.terms.local import Local
from semibayes.terms.random import RandomIntercept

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
    if method is None:
        method = "mcmc" if posterior == "ald" or sampling is not None else "fast"
    settings = _checked_settings(terms, posterior, method, sampling, cluster, seed)
    _check_pooling(posterior, prior, borrow)
    sample = training_sample(terms, data, weights, cluster)
    origin, chains = Origin.of(sample, weights, cluster), settings if method == "mcmc" else None
    with one_blas_thread(), Workers(settings.threads) as workers:
        spec, design = build(terms, sample, covers_splines(prior))
        if posterior != "ald" and prior.smoothing is None:
            design = steepened(spec, design)
        observed = sample.observed if origin.censored else None
        # Left censoring is right censoring of minus the response.
        side = terms.censoring if origin.censored else 1
        response, target = (sample.response, sample.target) if side > 0 else (-sample.response, -sample.target)
        ties = Ties.none(len(sample)) if posterior == "ald" else Ties.of(response, observed)
        units = Units.of(ties.tamed(target), design.intercept)
        ties = replace(ties, half_widths=ties.half_widths / units.spread) if ties.half_widths.any() else ties
        design, shrinkage = units.shrinkage(prior, spec, design)
        shrinkage = replace(shrinkage, mean=side * shrinkage.mean)
        problem = Problem(
            design, units.standardised(target), shrinkage, ties, sample.weights, sample.clusters, observed
        )
        if posterior == "ald":
            walks = _walks(spec, design, units) if settings.algorithm == "metropolis" else ()
            how = None if chains is None else Chains(chains, np.random.SeedSequence(seed), walks)
            result, doubts = ald_posterior(problem, taus, units.sigma_prior(prior), how, workers)
            constraints, contradictions = constraints_of(spec, result := units.restored(result))
            result, process = make_monotone(result, constraints), None
        else:
            # A pooled curve has no one delta for a user's smoothing prior to govern.
            learnt = borrow and prior.smoothing is None
            pooling: Pooling = "full" if posterior == "composite" else "learnt" if learnt else "none"
            process, doubts = joint_posterior(problem, pooling, pools_of(spec, design), chains, seed, workers)
            process = replace(units.restored_process(process), bounds=ties.bounds)
            process = process if side > 0 else process.mirrored()
            constraints, contradictions = constraints_of(spec, result := marginals(process, taus))
            if constraints:
                result = marginals(process := replace(process, constraints=constraints), taus)
    del problem, design, response, target  # before the rows are copied
    state = QuantileState(spec=spec, posterior=result, origin=origin, taus=taus, kind=posterior, process=process)
    doubts += [
        *contradictions,
        *dependent_curves(spec),
        *_thin_data(taus, sample),
        *state.unseen(),
        *_unconverged(state),
    ]
    for doubt in doubts:
        warn(doubt)
    return QuantileFit(replace(state, doubts=tuple(doubts), sample=sample.detached()))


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
