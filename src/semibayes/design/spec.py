"""The frozen specification: a layout, and how to read named quantities from its raw coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from semibayes.design.layout import Layout
from semibayes.terms import Curve, CurveBlock


@dataclass(frozen=True)
class Spec:
    layout: Layout
    linear_names: tuple[str, ...]
    linear_map: np.ndarray  # (name, layout.width): from raw coefficients to the linear ones
    curves: tuple[Curve, ...]
    penalty_names: tuple[str, ...]
    penalty_units: np.ndarray  # the user's delta^2 for each unit of the engine's

    def extended(self, blocks: Sequence[CurveBlock]) -> "Spec":
        """With these in place of the blocks of the same names, which had no columns. Theirs come last."""
        width, placed = self.layout.width, {}
        for block in blocks:
            placed[block.name] = replace(block, first=width)
            width += block.size

        def widened(values: np.ndarray) -> np.ndarray:
            return np.concatenate([values, np.zeros((*values.shape[:-1], width - self.layout.width))], axis=-1)

        curves = [replace(curve, block=placed.get(curve.block.name, curve.block)) for curve in self.curves]
        curves = [c if c.constant is None else replace(c, constant=widened(c.constant)) for c in curves]
        layout = replace(self.layout, blocks=tuple(placed.get(b.name, b) for b in self.layout.blocks), width=width)
        return replace(self, layout=layout, linear_map=widened(self.linear_map), curves=tuple(curves))
