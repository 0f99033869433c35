"""What can be tested of each term, as combinations of the raw coefficients that would all be zero."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from semibayes.design import Spec
from semibayes.results.curves import find_curves, overlap, whole_effect
from semibayes.terms import Curve, CurveBlock, LinearBlock


@dataclass(frozen=True)
class Hypothesis:
    term: str
    name: str
    matrix: np.ndarray
    #: The curves that it is about, in sets. A set is one curve, or the two whose difference is meant.
    curves: tuple[tuple[Curve, ...], ...]
    linear: np.ndarray  # the design's coordinates of the linear coefficients that it is about

    @classmethod
    def of(cls, spec: Spec, term: str, name: str, matrix: np.ndarray, *curves: tuple[Curve, ...]) -> "Hypothesis":
        first = int(spec.layout.formula.intercept)
        return cls(term, name, matrix, curves, first + np.flatnonzero(spec.linear_map[first:] @ matrix.any(axis=0)))

    @property
    def blocks(self) -> list[CurveBlock]:
        return [curve.block for some in self.curves for curve in some]

    def shares(self, edf: np.ndarray, rank: int) -> np.ndarray:
        """The effective degrees of freedom of its `rank` directions. Any that it leaves free are the least shrunk."""
        found = [edf[self.linear]]
        for some in self.curves:
            own = [np.sort(edf[slice(*curve.coordinates)]) for curve in some]
            found.append(np.mean([values[: min(map(len, own))] for values in own], axis=0))
        return np.append(np.sort(np.concatenate(found)), np.ones(rank))[:rank]


def of_curve(spec: Spec, curve: Curve) -> Iterator[Hypothesis]:
    block, term, curves = curve.block, curve.name, [curve]
    effect = _on_grid(spec, curve)
    if block.levels:  # a factor's coefficient is a level's difference from the first
        if curve.level == 0:
            return
        baseline = find_curves(spec, block.name)[0]
        effect = _on_grid(spec, curve, baseline) - _on_grid(spec, baseline, curve)
        term, curves = f"{term} - [{block.levels[0]}]", [curve, baseline]
    yield Hypothesis.of(spec, term, "constant", _less(effect, effect.sum(axis=0) / max(len(effect), 1)), tuple(curves))
    if block.levels:
        yield Hypothesis.of(spec, term, "zero", effect, tuple(curves))
    elif block.by is not None:  # several curves of one `by` share its constant effect, and are zero only together
        others = [other for other in spec.curves if other.block.by == block.by]
        matrix = np.vstack([_on_grid(spec, other) for other in others])
        yield Hypothesis.of(spec, term, "zero", matrix, *((other,) for other in others))


def of_terms(spec: Spec) -> Iterator[Hypothesis]:
    """Each term's "zero" comes first. A plain curve's effect is zero if it is flat, and constant if it is straight."""
    for linear in spec.layout.of(LinearBlock):
        yield Hypothesis.of(spec, linear.name, "zero", np.eye(linear.size, spec.layout.width, linear.first))
    for block in spec.layout.of(CurveBlock):
        curves = find_curves(spec, block.name)
        found = [hypothesis for curve in curves for hypothesis in of_curve(spec, curve)]
        if block.by is None:
            (flat,), grid = found, overlap(curves)
            yield Hypothesis.of(spec, block.name, "zero", flat.matrix, *flat.curves)
            if not block.splines[0].cyclic:
                lines = np.linalg.qr(np.column_stack([values - values.mean() for values in grid.values()]))[0]
                bends = _less(flat.matrix, lines @ (lines.T @ flat.matrix))
                yield Hypothesis.of(spec, block.name, "constant", bends, *flat.curves)
            continue
        for name in ("zero", "constant"):
            if some := [hypothesis for hypothesis in found if hypothesis.name == name]:
                matrix = np.vstack([hypothesis.matrix for hypothesis in some])
                yield Hypothesis.of(
                    spec, block.name, name, matrix, *(c for hypothesis in some for c in hypothesis.curves)
                )


def _less(matrix: np.ndarray, part: np.ndarray) -> np.ndarray:
    """With exact zeros in the columns that are left with rounding error alone."""
    rest = matrix - part
    return rest * (np.abs(rest).max(axis=0, initial=0) > 1e-9 * np.abs(matrix).max(axis=0, initial=0))


def _on_grid(spec: Spec, curve: Curve, *others: Curve) -> np.ndarray:
    """Where it has rows, and the others do too."""
    return whole_effect(spec, curve, overlap((curve, *others)), constant=True)
