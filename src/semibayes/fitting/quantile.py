"""`fit_quantile`: joins the stages for the quantile model."""

from collections.abc import Iterable, Iterator, Set
from numbers import Real
from typing import Any

import numpy as np

from semibayes.design import Sample, Spec, build, training_sample
from semibayes.errors import InputError, warn
from semibayes.fitting.doubts import dependent_curves
from semibayes.fitting.priors import checked_prior, covers_splines, steepened
from semibayes.fitting.units import Units
from semibayes.formula import Formula, parse
from semibayes.numerics.blas import one_blas_thread
from semibayes.numerics.model import Model
from semibayes.numerics.monotone import make_monotone
from semibayes.numerics.posterior import Posterior
from semibayes.numerics.workers import Workers
from semibayes.quantile.ald import ald_posterior
from semibayes.quantile.calibrated import calibrated_posterior
from semibayes.quantile.censored import censored_posterior
from semibayes.quantile.chains import LEAST_ESS, MOST_RHAT
from semibayes.quantile.composite import composite_posterior
from semibayes.quantile.heaps import spread_heaps
from semibayes.quantile.inference import Inference
from semibayes.quantile.metropolis import Walk
from semibayes.quantile.problem import Problem
from semibayes.results.fit import Origin
from semibayes.results.quantile import QuantileFit
from semibayes.settings import Prior, Sampling, check_choice, check_count

MOST_QUANTILES = 999
THINNEST_TAIL = 1e-6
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

    posterior: "calibrated" has intervals that cover; "ald" is Yang & Huang's asymmetric Laplace posterior, exactly;
        "composite" has slopes and curves common to all of `tau`, and an intercept for each.
    method: "mcmc", or "fast" for a deterministic normal approximation.
    weights, cluster: the names of a column of sampling weights, and of one whose groups of rows may be dependent.
    borrow: whether the calibrated posterior may take the shapes of its curves from the whole sample.
    """
    terms, taus, prior = parse(formula), _checked_taus(tau), checked_prior(prior)
    settings = _checked_settings(terms, posterior, method, sampling, cluster, seed)
    if borrow not in (True, False):
        raise InputError(f"borrow must be True or False, not {borrow!r}.")
    sample = training_sample(terms, data, weights, cluster)
    with one_blas_thread(), Workers(settings.threads) as workers:
        spec, model = build(terms, sample, covers_splines(prior))
        if posterior != "ald" and prior.smoothing is None:
            model = steepened(spec, model)
        units = Units.of(sample.target, model.intercept)
        model, shrinkage = units.shrinkage(prior, spec, model)
        response = sample.response if posterior == "ald" else spread_heaps(sample.response, sample.observed)
        problem = Problem(
            model, units.standardised(response - sample.offset), taus, shrinkage, units.sigma_prior(prior),
            sample.weights, sample.clusters, sample.observed,
        )  # fmt: skip
        walks = _walks(spec, model, units) if settings.algorithm == "metropolis" else ()
        inference = Inference(settings if method == "mcmc" else None, np.random.SeedSequence(seed), workers, walks)
        # A borrowed curve has no one delta for a user's smoothing prior to govern.
        result, doubts = _posterior(posterior, problem, inference, bool(borrow) and prior.smoothing is None)
        result = make_monotone(units.restored(result), spec.monotone, model.gram)
    doubts += (*dependent_curves(spec), *_thin_data(taus, sample), *_unconverged(taus, result))
    for doubt in doubts:
        warn(doubt)
    origin = Origin.of(sample, weights, cluster)
    return QuantileFit(
        spec=spec, posterior=result, origin=origin, taus=taus, doubts=doubts, sample=sample.detached(), kind=posterior
    )


def _posterior(kind: str, problem: Problem, inference: Inference, borrow: bool) -> tuple[Posterior, tuple[str, ...]]:
    if kind == "ald":
        return ald_posterior(problem, inference), ()
    if kind == "composite":
        return composite_posterior(problem, inference), ()
    if problem.observed is not None and not problem.observed.all():
        return censored_posterior(problem, inference)
    return calibrated_posterior(problem, inference, borrow), ()


def _checked_taus(tau: Any) -> tuple[float, ...]:
    values = np.ravel(np.array(list(tau) if isinstance(tau, Set | Iterator) else tau, object)).tolist()
    if not 1 <= len(values) <= MOST_QUANTILES:
        raise InputError(f"tau must hold from 1 to {MOST_QUANTILES} quantiles, not {len(values):,}.")
    for value in values:
        if not isinstance(value, Real) or not 0 < float(value) < 1:
            percent = isinstance(value, Real) and 1 < float(value) < 100
            hint = f" For that percentile, write {float(value) / 100:g}." if percent else ""
            raise InputError(f"tau must lie strictly between 0 and 1, not {value!r}.{hint}")
        if not THINNEST_TAIL <= float(value) <= 1 - THINNEST_TAIL:
            raise InputError(f"tau must be at least {THINNEST_TAIL:g} away from 0 and 1, and {value!r} is not.")
    if len(set(values)) < len(values):
        raise InputError(f"tau holds the same quantile twice: {values}.")
    return tuple(sorted(map(float, values)))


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
    if terms.locals:
        raise InputError(f"{terms.locals[0].name} is a least squares smoother, for fit_mean. Use s() for quantiles.")
    if settings.algorithm == "metropolis" and (posterior != "ald" or terms.random):
        raise InputError('algorithm="metropolis" is Yang & Huang\'s scheme: it needs posterior="ald" and no (1 | g).')
    if posterior == "ald" and cluster is not None:
        raise InputError('posterior="ald" assumes independent rows. Leave it out to use cluster.')
    if posterior != "calibrated" and terms.event is not None:
        raise InputError(f'Surv() needs posterior="calibrated"; posterior="{posterior}" would be biased by censoring.')
    if terms.event is not None and terms.random:
        raise InputError(
            f"Surv() cannot be combined with {terms.random[0].name}: a group whose times are all censored has no "
            f"estimable effect. Leave the term out and use cluster={terms.random[0].group.label!r}."
        )
    if posterior == "composite" and not terms.intercept:
        raise InputError('posterior="composite" gives each quantile an intercept, so the formula must keep it.')
    return settings


def _walks(spec: Spec, model: Model, units: Units) -> tuple[Walk, ...]:
    """The paper proposes a step in each spline coefficient, in the data's units."""
    spans = [(curve.columns, slice(*curve.coordinates)) for curve in spec.curves]
    return tuple(
        Walk(span, np.linalg.pinv(model.basis[columns, span]) / units.spread)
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
