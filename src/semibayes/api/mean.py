"""`fit_mean`: the partially linear additive model for a conditional mean."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from semibayes.api.doubts import constraints_of, dependent_curves
from semibayes.api.families import coordinate_names, fit_family
from semibayes.api.first_fit import FirstFit
from semibayes.api.fits import MeanFit
from semibayes.api.priors import check_magnitude, checked_prior, covers_splines, linear_prior, smoothing_prior
from semibayes.api.refine import with_refit
from semibayes.api.selection import check_selection, selectable
from semibayes.design import Sample, Spec, build, training_sample
from semibayes.design.sample import read_formula
from semibayes.errors import InputError, heard, warn
from semibayes.families import FAMILIES, Family, family_named
from semibayes.formula.restrictions import Restrictions, parse_restrictions
from semibayes.inference.monotone import make_monotone
from semibayes.inference.records import Belief, LeastSquares, LocalRecord
from semibayes.linalg.blas import one_blas_thread
from semibayes.linalg.matrix import DesignMatrix
from semibayes.models.mean.engine import Estimate, Problem, estimate
from semibayes.models.mean.local.smoother import Covariate
from semibayes.models.mean.posterior import constant_covariance, to_posterior
from semibayes.models.mean.slopes import Choice, estimate_slopes
from semibayes.models.mean.system import Observations
from semibayes.results.mean_tables import BayesComparison
from semibayes.results.outcomes import labels_of
from semibayes.results.state import MeanState, Origin
from semibayes.settings import Prior, check_choice, check_number
from semibayes.terms import Formula, LocalBlock, RandomBlock
from semibayes.terms.local import Local
from semibayes.terms.splines import Spline
from semibayes.terms.values import numbers

_SURPRISING = 0.01  # a p-value
_FEW_CLUSTERS = 10
_BINARY = (
    'The response {!r} holds only 0 and 1, and a Gaussian mean can stray beyond them. Give family="binomial", or '
    'family="gaussian" if a linear probability model is meant.'
)
_GAUSSIAN_ONLY = {
    "sigma": "it is the SD of Gaussian errors, and a family's variance follows from its mean",
    "restrict": "restricted least squares is one of Wu's Gaussian estimators. Write it as a term, such as I(a + b)",
    "liu": "Liu's estimator shrinks least squares. Shrink with prior=Prior(sd=...) instead",
    "local()": "it is Wu's least squares smoother. Use s() instead",
}


def fit_mean(
    formula: str,
    data: Any,
    *,
    family: str | None = None,
    trials: str | None = None,
    prior: Prior | None = None,
    sigma: float | None = None,
    restrict: str | Sequence[str] | None = None,
    liu: float | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    select: bool = False,
) -> MeanFit:
    """Fit a conditional mean: by profile least squares, or with a prior by Wu's linear Bayes estimator.

    With a `family` it is a generalised additive model. Intervals allow for unequal variances and for overdispersion.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x + s(u) + s(u, by=z)"``.
    data : table
        A pandas, polars or Arrow table, or a dict of columns.
    family : {"gaussian", "binomial", "poisson", "negbin", "gamma", "tweedie"}, optional
        Left out, it is Gaussian. The binomial has the logit link, and the last four the log. `sigma`, `restrict`,
        `liu` and ``local()`` are for the Gaussian alone.
    trials : str, optional
        For the binomial, the column with the number of trials in which the response counts the successes.
    prior : Prior, optional
        With a family, it is on the link's scale.
    sigma : float, optional
        The errors' SD, if it is known.
    restrict : str or sequence of str, optional
        Linear restrictions on the coefficients, such as ``"x1 + x2 = 3"``.
    liu : float, optional
        The d of Liu's shrinkage estimator, from 0 to 1.
    weights : str, optional
        The column of sampling weights.
    cluster : str, optional
        A column whose groups of rows may be dependent.
    select : bool, default False
        Whether a spike-and-slab prior sorts each term into absent, constant or varying. See `MeanFit.selection`.

    Returns
    -------
    MeanFit

    Raises
    ------
    InputError
        If the formula, the data or an argument cannot be used. The message names the cause.
    """
    parsed, prior = read_formula(formula, data, weights, cluster, trials), checked_prior(prior)
    _check_arguments(parsed, prior, sigma, liu)
    law = _family(family, trials, parsed, {"sigma": sigma, "restrict": restrict, "liu": liu})
    check_selection(parsed, prior, select)
    if select and (sigma, restrict, liu) != (None, None, None):
        raise InputError("select=True is its own estimator, so it takes no sigma, restrict or liu.")
    with one_blas_thread(), heard() as early:
        if law is not None:
            fit = fit_family(parsed, data, law, prior, weights, cluster, trials, select)
        else:
            sample = _numeric_sample(parsed, data, weights, cluster)
            fit = _least_squares(
                parsed, sample, Origin.of(sample, weights, cluster), prior, sigma, restrict, liu, select
            )
            if family is None and ((sample.response == 0) | (sample.response == 1)).all():
                fit = replace(fit, doubts=(*fit.doubts, _BINARY.format(parsed.response.label)))
    fit = replace(fit, doubts=(*fit.doubts, *_doubts(fit)))
    for doubt in fit.doubts:
        warn(doubt)
    return MeanFit(replace(fit, doubts=(*dict.fromkeys(early), *fit.doubts)))


def _least_squares(
    formula: Formula,
    sample: Sample,
    origin: Origin,
    prior: Prior,
    sigma: float | None,
    restrict: str | Sequence[str] | None,
    liu: float | None,
    select: bool,
) -> MeanState:
    def fitted(formula: Formula) -> tuple[Spec, FirstFit, tuple[Estimate, Choice, Restrictions | None]]:
        spec, design = build(formula, sample, covers_splines(prior))
        slopes = spec.linear_names[formula.intercept :]
        restrictions = None if restrict is None else parse_restrictions(restrict, slopes)
        choice, problem = _choice(spec, sample, prior, liu, restrictions), _problem(spec, design, sample, prior, sigma)
        if select:  # the slopes are shrunk as the curves are, and so are not profiled
            spec, design, shrinkage = selectable(spec, design, float(sample.target.std()))
            problem = replace(problem, design=replace(design, linear=1), shrinkage=shrinkage)
        found = estimate(problem, _local_covariates(formula, sample, problem.rows.weights))
        return spec, FirstFit(design, found.coefficients, found.residuals), (found, choice, restrictions)

    spec, (found, choice, restrictions) = with_refit(formula, sample, prior, fitted)
    fit = _state(spec, sample, origin, choice, found)
    return replace(fit, restrictions=None if restrictions is None else restrictions.text)


def _state(spec: Spec, sample: Sample, origin: Origin, choice: Choice, found: Estimate) -> MeanState:
    problem, design, terms, profile = found.problem, found.problem.design, found.terms, found.profile()
    slopes = estimate_slopes(profile, choice)
    linear_rows = spec.linear_map @ design.basis
    pairs = zip(spec.layout.of(LocalBlock), terms, strict=True)
    spec = spec.extended([replace(block, splines=(Spline(term.grid, 1),)) for block, term in pairs])
    grids = [curve.columns for curve in spec.curves[len(spec.curves) - len(terms) :]]
    posterior = to_posterior(design, profile, slopes, grids, spec.layout.width)
    constraints, doubts = constraints_of(spec, posterior)
    constant, dfs = constant_covariance(profile, slopes, linear_rows), slopes.dfs
    gram, paper = profile.gram, slopes.estimator.mse(profile.paper_covariance, slopes.bias_root)
    if profile.selection is not None:
        paper, dfs = constant[1:, 1:], np.full(len(constant) - 1, profile.noise.t_df)
        gram = profile.noise.variance_used * np.linalg.pinv(paper, hermitian=True)
    return MeanState(
        spec=spec,
        posterior=make_monotone(posterior, constraints),
        origin=origin,
        sample=sample.detached(),
        selection=profile.selection,
        slope_dfs=dfs,
        least_squares=LeastSquares(profile.noise, gram, constant, paper),
        locals=tuple(
            LocalRecord(term.covariate.name, term.bandwidth.half_width, term.bandwidth.widens, float(edf))
            for term, edf in zip(terms, profile.edf[design.size :], strict=True)
        ),
        bayes=slopes.bayes,
        liu=choice.liu,
        doubts=(*problem.doubts, *doubts),
        test=slopes.test,
    )


def _check_arguments(formula: Formula, prior: Prior, sigma: float | None, liu: float | None) -> None:
    if formula.event is not None:
        tail = "upper" if formula.censoring > 0 else "lower"
        raise InputError(f"Censored values do not determine a mean, as their {tail} tail is unseen. Use fit_quantile.")
    if prior.scale is not None:
        raise InputError("fit_mean puts no prior on sigma. Leave out the prior's scale, or give a known sigma.")
    if sigma is not None:
        check_number("sigma", sigma, positive=True)
        check_magnitude("sigma", sigma)
    if liu is not None:
        check_number("liu", liu)
        if not 0 <= liu <= 1:
            raise InputError(f"liu must lie between 0 and 1, not {liu!r}.")
        if prior.sd is not None or prior.cov is not None:
            raise InputError("Give either a prior or liu, not both: each shrinks the same coefficients.")


def _family(name: str | None, trials: str | None, formula: Formula, gaussian: dict[str, Any]) -> Family | None:
    """None for the Gaussian. `gaussian` has the arguments that only it takes."""
    if name is not None:
        check_choice("family", name, ("gaussian", *(kind.name for kind in FAMILIES)))
    family = None if name is None or name == "gaussian" else family_named(name)
    if trials is not None and not (family and family.binary):
        raise InputError('trials needs family="binomial". For a count\'s exposure, write offset(log(exposure)).')
    for argument, value in (gaussian | {"local()": formula.of(Local) or None}).items():
        if family is not None and value is not None:
            raise InputError(f'{argument} cannot be used with family="{name}": {_GAUSSIAN_ONLY[argument]}.')
    return family


def _numeric_sample(formula: Formula, data: Any, weights: str | None, cluster: str | None) -> Sample:
    try:
        return training_sample(formula, data, weights, cluster)
    except InputError as error:
        if str(error).startswith("The response needs numbers") and len(labels_of(formula, data)) == 2:
            raise InputError(f'{error} For two labels, give family="binomial".') from None
        raise


def _choice(spec: Spec, sample: Sample, prior: Prior, liu: float | None, restrictions: Restrictions | None) -> Choice:
    first, linear = int(spec.layout.formula.intercept), linear_prior(prior, spec)
    if liu is not None and len(spec.linear_names) == first:
        raise InputError("liu shrinks the linear coefficients, but the formula has none besides the intercept.")
    if restrictions is not None and 0 < sample.cluster_count <= len(restrictions.rows):
        raise InputError(f"{sample.cluster_count} clusters are too few to test {len(restrictions.rows)} restrictions.")
    return Choice(
        Belief(linear.positions - first, linear.mean, linear.covariance) if len(linear.positions) else None,
        None if liu is None else float(liu),
        None if restrictions is None else (restrictions.rows, restrictions.values),
        sandwich=sample.weights is not None or sample.clusters is not None,
    )


def _problem(spec: Spec, design: DesignMatrix, sample: Sample, prior: Prior, sigma: float | None) -> Problem:
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    rows = Observations(sample.target, weights, sample.weights is not None, sample.clusters)
    names = coordinate_names(spec)
    random = np.arange(design.size) >= len(names)
    names += [block.name for block in spec.layout.of(RandomBlock) for _ in range(block.size)]
    return Problem(design, rows, smoothing_prior(prior, spec, design, float(rows.y.std())), names, random, sigma)


def _local_covariates(formula: Formula, sample: Sample, weights: np.ndarray) -> list[tuple[Covariate, float | None]]:
    covariates = []
    for term in formula.of(Local):
        values = numbers(sample.variables[term.covariate.label], term.covariate.label, term.name)
        covariates.append((Covariate.sort(term.name, values, weights), term.bandwidth))
    return covariates


def _doubts(fit: MeanState) -> list[str]:
    doubts = dependent_curves(fit.spec)
    if fit.bayes is not None and fit.bayes.conflict < _SURPRISING:
        worst = BayesComparison.of(fit).estimates.iloc[fit.bayes.worst]
        doubts.append(
            f"The data contradict the prior (p = {fit.bayes.conflict:.2g}). For {worst['term']!r} they say "
            f"{worst['profile']:.4g} (sd {worst['profile_sd']:.2g}), and the prior {worst['prior_mean']:.4g} "
            f"(sd {worst['prior_sd']:.2g}). The Bayes estimate may be worse than the profile one: check the prior's "
            "mean and units, or widen it."
        )
    if fit.test is not None and fit.test.f_p[0] < _SURPRISING:
        doubts.append(
            f"The data contradict the restriction {fit.restrictions!r} (p = {fit.test.f_p[0]:.2g}). "
            "The estimates and intervals assume that it holds."
        )
    if 0 < fit.origin.cluster_count < _FEW_CLUSTERS:
        doubts.append(
            f"There are only {fit.origin.cluster_count} clusters, so the standard errors are themselves noisy."
        )
    return doubts
