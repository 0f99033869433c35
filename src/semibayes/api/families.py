"""`fit_mean` with a family: from its arguments to the model, and from the mode to a fit with its doubts."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtr

from semibayes.api.doubts import constraints_of
from semibayes.api.first_fit import FirstFit
from semibayes.api.priors import (
    covers_splines,
    linear_prior,
    smoothing_prior,
    steepened,
    with_linear_prior,
)
from semibayes.api.refine import with_refit
from semibayes.api.selection import selectable
from semibayes.design import Spec, build
from semibayes.errors import InputError, listing
from semibayes.families import Family, Rows
from semibayes.inference.monotone import make_monotone
from semibayes.inference.priors import Shrinkage
from semibayes.linalg.matrix import DesignMatrix
from semibayes.models.mean.generalised.likelihood import Model
from semibayes.models.mean.generalised.mode import WEAK_SD, Mode, find_mode
from semibayes.models.mean.generalised.uncertainty import assess
from semibayes.results.outcomes import coded, family_sample, trials_of, two_labels
from semibayes.results.state import MeanState, Origin
from semibayes.settings import Prior
from semibayes.terms import Formula

_SURPRISING = 0.01  # a p-value
_FEW_CERTAIN = 0.05
_CURVE_POWER = 0.75  # REML's 0 flattens weak curves, and the half-Cauchy's 1 bends straight ones


def fit_family(
    formula: Formula,
    data: Any,
    family: Family,
    prior: Prior,
    weights: str | None,
    cluster: str | None,
    trials: str | None,
    select: bool,
) -> MeanState:
    labels = two_labels(formula, data, trials) if family.binary else ()
    sample = family_sample(formula, coded(formula, data, labels), family, weights, cluster, trials)
    row_weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    rows = Rows(sample.response, trials_of(sample, trials), row_weights)
    if not rows.y.any() or (family.binary and (rows.y == rows.trials).all()):
        raise InputError(f"The response {formula.response.label!r} is at one end of its range in every row used.")

    def fitted(formula: Formula) -> tuple[Spec, FirstFit, Mode]:
        spec, design = build(formula, sample, covers_splines(prior))
        design, shrinkage = with_linear_prior(*_smoothing(prior, spec, design), linear_prior(prior, spec))
        if select:
            spec, design, shrinkage = selectable(spec, design, 1.0)
        mode = find_mode(Model(design, rows, sample.offset, family), shrinkage, sample.clusters)
        return spec, _working(mode), mode

    spec, mode = with_refit(formula, sample, prior, fitted)
    design, linear = mode.likelihood.model.design, linear_prior(prior, spec)
    names = coordinate_names(spec)
    slopes = (spec.linear_map @ design.basis)[formula.intercept :]
    found = assess(mode, sample.clusters, np.arange(design.size) >= len(names), slopes)
    constraints, doubts = constraints_of(spec, found.posterior)
    gaps = (mode.coefficients - mode.smoothing.mean)[linear.positions] / found.surprise[linear.positions]
    return MeanState(
        spec=spec,
        posterior=make_monotone(found.posterior, constraints),
        origin=replace(Origin.of(sample, weights, cluster), labels=labels, trials=trials),
        sample=sample.detached(),
        family=found.family,
        slope_dfs=found.slope_dfs,
        selection=None if mode.selected is None else mode.selected.selection,
        doubts=(*_mode_doubts(mode, names), *_conflict(gaps, [names[at] for at in linear.positions]), *doubts),
    )


def coordinate_names(spec: Spec) -> list[str]:
    """The term of each dense coordinate, up to those of the random intercepts."""
    return [*spec.linear_names, *(curve.name for curve in spec.curves for _ in range(*curve.coordinates))]


def _working(mode: Mode) -> FirstFit:
    """With the expected information, as the observed one would weigh each row by its own response."""
    likelihood, model = mode.likelihood, mode.likelihood.model
    family, rows = likelihood.family, model.rows
    mean, slope = (likelihood.average(function) for function in (family.link.inverse, family.link.derivative))
    slope = np.maximum(rows.trials * slope, 1e-50)
    information = slope**2 / np.maximum(family.variance(mean, rows.trials), 1e-50)
    return FirstFit(model.design, mode.coefficients, (rows.y - rows.trials * mean) / slope, information)


def _smoothing(prior: Prior, spec: Spec, design: DesignMatrix) -> tuple[DesignMatrix, Shrinkage]:
    """A link's scale has no units, so by default the half-Cauchy priors have the scale 1."""
    if prior.smoothing is not None:
        return design, smoothing_prior(prior, spec, design, 1.0)
    design = steepened(spec, design)
    shrinkage = smoothing_prior(prior, spec, design, 1.0)
    shrinkage.power[[index for curve in spec.curves for index in curve.penalties]] = _CURVE_POWER
    return design, shrinkage


def _mode_doubts(mode: Mode, names: list[str]) -> list[str]:
    doubts = []
    if mode.separating.any():
        terms = listing(list(dict.fromkeys(names[index] for index in np.flatnonzero(mode.separating))))
        doubts.append(
            f"There is separation: {terms} can predict the response perfectly in {mode.separated.sum():,} of the rows, "
            f"so the likelihood has no maximum. A weak normal prior (SD {WEAK_SD:g} on the link's scale) keeps the fit "
            "finite. The data give the direction of these effects, but not their size: merge levels, or give a prior."
        )
    elif mode.likelihood.family.discrete and mode.certain > _FEW_CERTAIN * len(mode.separated):
        doubts.append(
            f"There is separation, or nearly: the fit is all but certain of the response in {mode.certain:,} of the "
            "rows. The data say little of how large the effects are there, and any curve rests on its smoothness."
        )
    if not mode.settled:
        doubts.append(
            "The fit did not converge. Look for separation or extreme rows, simplify the formula, or lower k."
        )
    return doubts


def _conflict(gaps: np.ndarray, names: list[str]) -> list[str]:
    """`gaps` are the estimates' distances from the prior's mean, in the SDs that the prior leads one to expect."""
    if not len(gaps) or (chance := 2 * len(gaps) * ndtr(-np.abs(gaps).max())) >= _SURPRISING:
        return []
    return [
        f"The data contradict the prior (p = {chance:.2g}), above all for {names[np.abs(gaps).argmax()]!r}. "
        "Check that the prior's mean is on the link's scale, or widen it."
    ]
