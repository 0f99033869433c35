"""Choose each term's columns from the training rows: contrasts, knots and centres."""

from dataclasses import replace
from itertools import product
from math import prod

import numpy as np
from scipy.special import betainc

from semibayes.design.blocks import Block, CurveBlock, LinearBlock, RandomBlock, Values
from semibayes.design.layout import Layout
from semibayes.design.sample import Sample
from semibayes.design.splines import Spline
from semibayes.design.variables import check_size, numbers
from semibayes.errors import InputError
from semibayes.formula import Formula, Linear, Smooth
from semibayes.tables import Factor, Times

MOST_COLUMNS = 3000
MOST_ENTRIES = 2**31  # of the stored design: 16 GB
_CURVE_FUNCTIONS = 20
_SURFACE_FUNCTIONS = 8
_NARROW = 4
_FARTHEST = 1e7  # interquartile ranges: beyond this, rounding swamps a curve's penalty


def values_of(sample: Sample) -> Values:
    return {label: c.codes if isinstance(c, Factor) else c.values for label, c in sample.variables.items()}


def arrange(formula: Formula, sample: Sample) -> Layout:
    levels = {label: column.levels for label, column in sample.variables.items() if isinstance(column, Factor)}
    covariates = _Covariates(sample)
    linear = _linear_blocks(formula, levels, values_of(sample), len(sample))
    position = 1 + sum(block.size for block in linear)
    curves, random, local = [], [], []
    for smooth in formula.smooths:
        curves.append(_curve_block(smooth, position, formula, covariates, levels))
        position += curves[-1].size
        _check_columns(smooth.name, position)
    largest = max(formula.random, key=lambda term: len(levels[term.group.label]), default=None)
    for term in formula.random:
        groups = levels[term.group.label]
        if not 1 < len(groups) < len(sample):
            raise InputError(
                f"{term.name} needs several groups, and some with several rows, but it has {len(groups):,}."
            )
        _check_group_weights(term.name, term.group.label, sample)
        random.append(RandomBlock(term.name, None if term is largest else position, term.group.label, groups))
        position += random[-1].size
        _check_columns(term.name, position)
    width = position = position + 3  # a run that starts in the last column stays inside
    for smoother in formula.locals:
        distinct = covariates.distinct(smoother.covariate.label, smoother.name)
        grid = Spline(distinct[[0, -1]], 1)  # until the bandwidth is known: see `Spec.with_local_grids`
        local.append(CurveBlock(smoother.name, position, (smoother.covariate.label,), (grid,)))
        position += grid.size + 2
    blocks: list[Block] = [*linear, *curves, *random]
    runs = sum(block.runs or block.size / 4 for block in blocks)
    if 4 * runs * len(sample) > MOST_ENTRIES:
        raise InputError(
            f"The design would store {4 * runs * len(sample):,.0f} numbers; the limit is {MOST_ENTRIES:,}."
        )
    zones = {name: column.zone for name, column in sample.table.columns.items() if isinstance(column, Times)}
    return Layout(formula, levels, zones, linear, tuple(curves), tuple(random), tuple(local), width, position)


def _check_group_weights(name: str, label: str, sample: Sample) -> None:
    """A group's effect would absorb its weight, so weights that differ between groups beyond chance are refused."""
    if sample.weights is None:
        return
    codes = values_of(sample)[label]
    counts = np.bincount(codes)
    means = np.bincount(codes, sample.weights) / counts
    between, within = counts @ (means - 1) ** 2, ((sample.weights - means[codes]) ** 2).sum()
    chance = betainc((len(codes) - len(counts)) / 2, (len(counts) - 1) / 2, within / (within + between + 1e-300))
    if between > 1e-4 * len(codes) and chance < 1e-6:  # an F test
        raise InputError(
            f"The weights differ between the groups of {name}, and random intercepts would all but ignore that. "
            "Leave the term out and name its column as the cluster, or scale the weights to a mean of 1 in each group."
        )


def _check_columns(name: str, count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"With {name} the model has {count:,} coefficients; the limit is {MOST_COLUMNS:,}. "
            "Lower k, or write a factor with many levels as a random intercept, (1 | g)."
        )


def _linear_blocks(
    formula: Formula, levels: dict[str, tuple[str, ...]], values: Values, rows: int
) -> tuple[LinearBlock, ...]:
    # A factor `by` brings its main effect with it.
    brought = [Linear((term.by,)) for term in formula.smooths if term.by is not None and term.by.label in levels]
    terms = sorted(dict.fromkeys([*formula.linear, *brought]), key=lambda term: len(term.variables))
    spanned: set[frozenset[str]] = {frozenset()} if formula.intercept else set()
    blocks, count = [], 1
    for term in terms:
        labels = [variable.label for variable in term.variables]
        for label in labels:
            _check_levels(label, levels.get(label), rows)
        _check_columns(term.name, count + prod(len(levels[label]) for label in labels if label in levels) - 1)
        blocks.append(_linear_block(labels, levels, spanned))
        if len(blocks[-1].numeric) > 1:
            with np.errstate(all="ignore"):
                check_size(term.name, blocks[-1].entries(values)[1])
        count += blocks[-1].size
        spanned |= {frozenset(labels), frozenset(blocks[-1].numeric)}
    position = 1
    for index in sorted(range(len(blocks)), key=lambda index: blocks[index].size > _NARROW):
        block = blocks[index]
        centres = None
        if block.size <= _NARROW:
            column, value = block.entries(values)
            centres = np.array([np.mean(value * (column == j) if block.factors else value) for j in range(block.size)])
        blocks[index] = replace(block, first=position, centres=centres)
        position += block.size
    return tuple(blocks)


def _check_levels(label: str, levels: tuple[str, ...] | None, rows: int) -> None:
    if levels is not None and len(levels) == 1:
        raise InputError(
            f"The factor {label!r} has only the level {levels[0]!r} in the rows used, so it has no effect."
        )
    if levels is not None and len(levels) == rows:
        raise InputError(f"The factor {label!r} has a level for each of the {rows:,} rows. Is it an identifier?")


def _linear_block(labels: list[str], levels: dict[str, tuple[str, ...]], spanned: set[frozenset[str]]) -> LinearBlock:
    """As in R, a factor loses its first level if the term without that factor is in the model."""
    factors = tuple(label for label in labels if label in levels)
    numeric = tuple(label for label in labels if label not in levels)
    baselines = [int(frozenset(labels) - {label} in spanned) for label in factors]
    kept = list(product(*(range(skip, len(levels[label])) for skip, label in zip(baselines, factors, strict=True))))
    if factors and not any(baselines) and frozenset(numeric) in spanned:
        kept = kept[1:]
    cells = np.full([len(levels[label]) for label in factors], -1)
    names = []
    for column, cell in enumerate(kept):
        cells[cell] = column
        shown = {label: f"{label}[{levels[label][code]}]" for label, code in zip(factors, cell, strict=True)}
        names.append(":".join(shown.get(label, label) for label in labels))
    return LinearBlock(tuple(names), 0, numeric, factors, cells, None)


class _Covariates:
    """Sorts each covariate once, however many curves it has."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._distinct: dict[str, np.ndarray] = {}

    def values(self, label: str, term: str) -> np.ndarray:
        return numbers(self._sample.variables[label], label, term)

    def distinct(self, label: str, term: str) -> np.ndarray:
        if label not in self._distinct:
            ordered = np.sort(self.values(label, term))
            # Values that differ by rounding alone, as 0.3 and 0.1 + 0.2 do, must not get a knot between them.
            apart = np.diff(ordered) > 4 * np.spacing(max(-ordered[0], ordered[-1]))
            self._distinct[label] = ordered if apart.all() else ordered[np.append(apart, True)]
            _check_far_points(self._distinct[label], label, term)
        if len(self._distinct[label]) < 2:
            raise InputError(f"{term} needs a covariate that varies, but {label!r} is constant in the rows used.")
        return self._distinct[label]


def _check_far_points(distinct: np.ndarray, label: str, term: str) -> None:
    low, high = distinct[[len(distinct) // 4, 3 * len(distinct) // 4]]
    if len(distinct) > 8 and distinct[-1] - distinct[0] > _FARTHEST * (high - low):
        far = distinct[-1] if distinct[-1] - high > low - distinct[0] else distinct[0]
        raise InputError(
            f"{term} cannot be computed: {label!r} reaches {far:g}, while half its values lie from {low:g} to "
            f"{high:g}. If that is a code for a missing value, remove it; if it is real, use the logarithm."
        )


def _curve_block(
    term: Smooth, first: int, formula: Formula, covariates: _Covariates, levels: dict[str, tuple[str, ...]]
) -> CurveBlock:
    labels = tuple(variable.label for variable in term.covariates)
    splines = tuple(_spline(term, axis, covariates.distinct(label, term.name)) for axis, label in enumerate(labels))
    if term.by is None:
        return CurveBlock(term.name, first, labels, splines)
    by = term.by.label
    if by in levels:
        return CurveBlock(term.name, first, labels, splines, by, levels[by])
    z, partner = covariates.values(by, term.name), partner_of(term, formula)
    if np.ptp(z) == 0 and (partner is not None or z[0] == 0):
        raise InputError(f"{term.name} cannot be estimated: {by!r} is constant in the rows used.")
    return CurveBlock(term.name, first, labels, splines, by, by_centre=0.0 if partner is None else float(z.mean()))


def partner_of(term: Smooth, formula: Formula) -> Smooth | None:
    """The plain curve beside a varying coefficient. It is penalised as it is at the mean of `by`."""
    for other in formula.smooths:
        if other.by is None and (other.covariates, other.cyclic) == (term.covariates, term.cyclic):
            return None if other.monotone else other
    return None


def _spline(term: Smooth, axis: int, distinct: np.ndarray) -> Spline:
    usual = _CURVE_FUNCTIONS if len(term.covariates) == 1 else _SURFACE_FUNCTIONS
    if term.domain is None:
        functions = term.k[axis] if term.k else min(usual, len(distinct))
        return Spline.following(distinct, functions, min(term.degree, functions - 1))
    low, high = term.domain
    if not term.cyclic and (distinct[0] < low or distinct[-1] > high):
        raise InputError(
            f"{term.name} has domain=({low:g}, {high:g}), but {term.covariates[axis].label!r} runs "
            f"from {distinct[0]:g} to {distinct[-1]:g}."
        )
    functions = term.k[axis] if term.k else min(usual, max(len(distinct), term.degree + 1, term.order + 1))
    return Spline.even(low, high, functions, term.degree, term.cyclic)
