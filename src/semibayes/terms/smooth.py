"""P-spline terms: `s(x)` and `te(x, z)`, alone or as the varying coefficient of a `by`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from semibayes.errors import InputError
from semibayes.formula import Variable
from semibayes.formula.arguments import Arguments
from semibayes.formula.syntax import Node
from semibayes.formula.variables import variable
from semibayes.terms.base import Block, Part, Placement, Term
from semibayes.terms.curves import Curve, CurveBlock
from semibayes.terms.linear import Linear
from semibayes.terms.penalties import curve_part, random_walks
from semibayes.terms.splines import Spline
from semibayes.terms.support import Support
from semibayes.terms.training import Levels, Training, Values

MAX_K = 500
MAX_SURFACE_K = 1600
MAX_DEGREE = 5
MAX_ORDER = 4

_CURVE_FUNCTIONS = 20
_SURFACE_FUNCTIONS = 8  # along each covariate
_ROWS_AT_ONCE = 16384
_DIRECTIONS = {"increasing": 1, "decreasing": -1}
_CYCLIC = {"ps": False, "cc": True}


class SmoothBlock(CurveBlock):
    kind = "smooth"


@dataclass(frozen=True)
class Smooth(Term):
    """`k` has an entry for each covariate, or is left to the data. `monotone` is 1 for rising and -1 for falling."""

    written, stage, block_type = ("s", "te"), 1, SmoothBlock
    name: str
    covariates: tuple[Variable, ...]
    by: Variable | None = None
    k: tuple[int, ...] | None = None
    degree: int = 3
    order: int = 2
    domain: tuple[float, float] | None = None
    unpenalised: bool = False
    cyclic: bool = False
    monotone: int = 0
    spline: Spline | None = field(default=None, compare=False)  # one that follows how fast the curve bends

    @classmethod
    def read(cls, node: Node) -> "Smooth":
        return _curve(node) if node.value == "s" else _surface(node)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.covariates if self.by is None else (*self.covariates, self.by)

    def implied(self, levels: Levels) -> tuple[Term, ...]:
        """A factor `by` brings its main effect with it."""
        return (Linear.of((self.by,)),) if self.by is not None and self.by.label in levels else ()

    def adapts(self, block: CurveBlock) -> bool:
        """Whether all is left to the data, and they have enough distinct values to choose knots among."""
        chosen = (self.k, self.degree, self.order, self.domain, self.unpenalised) != (None, 3, 2, None, False)
        return not chosen and len(block.splines) == 1 and block.splines[0].size >= _CURVE_FUNCTIONS

    def block(self, training: Training, terms: Sequence[Term], earlier: Sequence[Block]) -> SmoothBlock:
        labels = tuple(covariate.label for covariate in self.covariates)
        splines = tuple(self._spline(axis, training.distinct(label, self.name)) for axis, label in enumerate(labels))
        block = SmoothBlock(name=self.name, covariates=labels, splines=splines, monotone=self.monotone)
        block = block if self.by is None else self._with_by(block, self.by.label, training, terms)
        if self.by is None and self.domain is None and len(splines) == 1:
            return block
        points, by = [training.values[label] for label in labels], training.values.get(block.by or "")
        return replace(block, support=Support.of(splines, points, by, len(block.levels)))

    def _with_by(self, block: SmoothBlock, by: str, training: Training, terms: Sequence[Term]) -> SmoothBlock:
        if by in training.levels:
            return replace(block, by=by, levels=training.levels[by])
        z, partner = training.numbers(by, self.name), self._partner(terms)
        if np.ptp(z) == 0 and (partner is not None or z[0] == 0):
            raise InputError(f"{self.name} cannot be estimated: {by!r} is constant in the rows used.")
        return replace(block, by=by, by_centre=0.0 if partner is None else float(z.mean()))

    def parts(self, block: SmoothBlock, training: Training, gram: np.ndarray) -> list[Part]:
        numeric_by = block.by is not None and not block.levels
        totals = _function_totals(block, training.values, len(gram)) if numeric_by else gram[0]
        walks, parts = random_walks(block.splines, self.order, training.cache), []
        for level in range(max(len(block.levels), 1)):
            name, columns = block.name_at(level), block.columns_at(level)
            part = curve_part(name, walks, columns, totals[columns], gram)
            names = [f"{name}[{label}]" for label in block.covariates] if len(part.units) == 2 else [name]
            part = replace(
                part,
                penalty_names=tuple(names[: len(part.units)]),
                # Plain curves choose first, and a factor's first level last, as it is the baseline of linear terms too.
                priority=(block.by is not None, len(block.splines), -level),
                centred=block.by is None,
                removed=block.by_centre * totals[columns] / totals[columns].sum(),
            )
            if self.unpenalised:
                part = replace(part, unpenalised=True, penalties=part.penalties[:0], penalty_names=(), units=())
            parts.append(part)
        return parts

    def curves(self, placed: dict[Term, tuple[Any, list[Placement]]], width: int) -> list[Curve]:
        companions, constant = [], np.zeros(width)
        for term, (other, places) in placed.items():
            if isinstance(term, Smooth) and other.by_centre and term._partner(list(placed)) is self:
                companions.append(other)
                constant[places[0].part.columns] = places[0].part.removed
        (block, places), curves = placed[self], []
        for level, place in enumerate(places):
            detrended = bool((~place.kept & place.part.free.any(axis=0))[1:].any())
            if self.monotone and detrended:
                raise InputError(
                    f"{self.name} cannot be monotone, as another term holds its straight-line part. Remove that term."
                )
            curve = Curve(block, level, not place.kept[0], detrended, place.coordinates, place.penalties)
            curve = replace(curve, means=place.part.means)
            curves.append(replace(curve, companions=tuple(companions), constant=constant) if companions else curve)
        return curves

    def _partner(self, terms: Sequence[Term]) -> "Smooth | None":
        """The plain curve beside a varying coefficient. It is penalised as it is at the mean of `by`."""
        for other in terms:
            if isinstance(other, Smooth) and (other.by, other.covariates, other.cyclic) == (
                None,
                self.covariates,
                self.cyclic,
            ):
                return None if other.monotone else other
        return None

    def _spline(self, axis: int, distinct: np.ndarray) -> Spline:
        if self.spline is not None:
            return self.spline
        usual = _CURVE_FUNCTIONS if len(self.covariates) == 1 else _SURFACE_FUNCTIONS
        if self.domain is None:
            functions = self.k[axis] if self.k else min(usual, len(distinct))
            return Spline.following(distinct, functions, min(self.degree, functions - 1))
        low, high = self.domain
        if not self.cyclic and (distinct[0] < low or distinct[-1] > high):
            raise InputError(
                f"{self.name} has domain=({low:g}, {high:g}), but {self.covariates[axis].label!r} runs "
                f"from {distinct[0]:g} to {distinct[-1]:g}."
            )
        functions = self.k[axis] if self.k else min(usual, max(len(distinct), self.degree + 1, self.order + 1))
        return Spline.even(low, high, functions, self.degree, self.cyclic)


def _function_totals(block: CurveBlock, values: Values, width: int) -> np.ndarray:
    totals, step = np.zeros(width), _ROWS_AT_ONCE
    for start in range(0, len(values[block.covariates[0]]), step):
        rows = block.shape_rows({label: values[label][start : start + step] for label in block.covariates}, width)
        totals += rows.transpose_times(np.ones(len(rows)))
    return totals


def _curve(call: Node) -> Smooth:
    arguments = Arguments(call, ("by", "k", "degree", "order", "domain", "fx", "bs", "monotone"))
    if "bs" in arguments.settings and arguments.settings["bs"].value == "re":
        raise arguments.error("a random intercept is written (1 | g).")
    covariates = arguments.covariates(1, "one covariate and named settings, as in s(x, k=10); a surface is te(x, z)")
    smooth = replace(
        _term(arguments, covariates),
        domain=_domain(arguments),
        unpenalised=arguments.flag("fx"),
        cyclic=bool(arguments.choice("bs", _CYCLIC)),
        monotone=arguments.choice("monotone", _DIRECTIONS) or 0,
    )
    if smooth.cyclic and smooth.domain is None:
        raise arguments.error("a cyclic curve needs its period, as in domain=(0, 24).")
    if smooth.cyclic and smooth.monotone:
        raise arguments.error("a cyclic curve cannot be monotone.")
    return smooth


def _surface(call: Node) -> Smooth:
    arguments = Arguments(call, ("by", "k"))
    first, second = arguments.covariates(2, "two covariates and named settings, as in te(x, z, k=5)")
    if first.expression == second.expression:
        raise arguments.error("the two covariates must differ.")
    smooth = _term(arguments, (first, second))
    if smooth.k and math.prod(smooth.k) > MAX_SURFACE_K:
        raise arguments.error(f"k gives {math.prod(smooth.k):,} basis functions; the limit is {MAX_SURFACE_K:,}.")
    return smooth


def _term(arguments: Arguments, covariates: tuple[Variable, ...]) -> Smooth:
    by = variable(arguments.settings["by"]) if "by" in arguments.settings else None
    k = arguments.whole_numbers("k", 3, MAX_K, len(covariates))
    fewest = min(k or [MAX_K])
    # k=3, which is common in mgcv, is too few for a cubic.
    (degree,) = arguments.whole_numbers("degree", 1, MAX_DEGREE) or [min(Smooth.degree, fewest - 1)]
    (order,) = arguments.whole_numbers("order", 1, MAX_ORDER) or [Smooth.order]
    if fewest <= max(degree, order):
        raise arguments.error(f"k must exceed both the degree ({degree}) and the order ({order}).")
    if order > degree + 1:
        raise arguments.error(f"the order can be at most {degree + 1}, one more than the degree.")
    parts = [covariate.label for covariate in covariates] + ([f"by={by.label}"] if by else [])
    return Smooth(f"{arguments.call.value}({', '.join(parts)})", covariates, by, k, degree, order)


def _domain(arguments: Arguments) -> tuple[float, float] | None:
    if (ends := arguments.numbers("domain")) is None:
        return None
    if len(ends) != 2 or not 0 < ends[1] - ends[0] < math.inf:
        raise arguments.error("domain must be two numbers, the lower first, as in domain=(0, 1).")
    return ends[0], ends[1]
