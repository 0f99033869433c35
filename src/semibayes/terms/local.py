"""`local(z)`: a local linear smoother. It has no columns until it is fitted, and is then kept as values on a grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from semibayes.formula import Variable
from semibayes.formula.arguments import Arguments
from semibayes.formula.syntax import Node
from semibayes.terms.base import Block, Part, Placement, Term
from semibayes.terms.curves import Curve, CurveBlock
from semibayes.terms.training import Training


class LocalBlock(CurveBlock):
    """Straight pieces between the points of a grid. The grid follows the bandwidth, so at first there is none."""

    kind = "local"

    @property
    def size(self) -> int:
        return super().size if self.splines else 0

    @property
    def runs(self) -> int:
        return len(self.splines)


@dataclass(frozen=True)
class Local(Term):
    written, stage, block_type = ("local",), 3, LocalBlock
    name: str
    covariate: Variable
    bandwidth: float | None = None

    @classmethod
    def read(cls, node: Node) -> "Local":
        arguments = Arguments(node, ("bandwidth",))
        (covariate,) = arguments.covariates(1, "one covariate and a named setting, as in local(z, bandwidth=0.2)")
        bandwidth = arguments.numbers("bandwidth")
        if bandwidth is not None and (len(bandwidth) != 1 or not 0 < bandwidth[0] < math.inf):
            raise arguments.error("bandwidth must be a positive number.")
        return cls(f"local({covariate.label})", covariate, bandwidth[0] if bandwidth else None)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.covariate,)

    def block(self, training: Training, terms: Sequence[Term], earlier: Sequence[Block]) -> LocalBlock:
        training.distinct(self.covariate.label, self.name)  # refuses a covariate that no curve can be drawn along
        return LocalBlock(name=self.name, covariates=(self.covariate.label,), splines=())

    def parts(self, block: LocalBlock, training: Training, gram: np.ndarray) -> list[Part]:
        return []

    def curves(self, placed: dict[Term, tuple[Any, list[Placement]]], width: int) -> list[Curve]:
        return [Curve(placed[self][0], level=0, centred=True, detrended=False, coordinates=(0, 0), penalties=())]
