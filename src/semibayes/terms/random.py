"""Random intercepts, `(1 | g)`. The precision eliminates the one with the most groups; any others have columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import betainc

from semibayes.errors import InputError
from semibayes.formula import Variable
from semibayes.formula.syntax import Node
from semibayes.formula.variables import variable
from semibayes.linalg.groups import NO_GROUPS, Groups
from semibayes.linalg.rows import RowMatrix
from semibayes.terms.base import Block, Part, Term
from semibayes.terms.training import Levels, Training, Values


@dataclass(frozen=True, kw_only=True)
class RandomBlock(Block):
    """An intercept for each level. A group that was never seen has the code -1, and adds nothing."""

    kind = "random"
    group: str
    levels: tuple[str, ...]
    eliminated: bool

    @property
    def size(self) -> int:
        return 0 if self.eliminated else len(self.levels)

    @property
    def runs(self) -> int:
        return int(not self.eliminated)

    def fill(self, values: Values, out: RowMatrix, run: int) -> None:
        codes = values[self.group]
        out.starts[:, run] = self.first + np.maximum(codes, 0)
        out.values[:, run, 0] = codes >= 0

    def groups(self, values: Values) -> Groups:
        if not self.eliminated:
            return NO_GROUPS
        codes = values[self.group]
        if (seen := codes >= 0).all():
            return Groups(codes, len(self.levels), (1.0,))
        return Groups(np.maximum(codes, 0), len(self.levels), (seen.astype(float),))

    def record(self) -> dict[str, Any]:
        return {"group": self.group, "eliminated": self.eliminated}

    @classmethod
    def restore(cls, record: dict[str, Any], levels: Levels) -> Self:
        return cls(**record, levels=levels[record["group"]])


@dataclass(frozen=True)
class RandomIntercept(Term):
    written, stage, block_type = ("|",), 2, RandomBlock
    name: str
    group: Variable

    @classmethod
    def read(cls, node: Node) -> "RandomIntercept":
        effect, group = node.children
        if (effect.kind, effect.value) != ("number", "1"):
            raise InputError(f"In {node.label}, only an intercept can be random: write (1 | {group.label}).")
        if group.kind not in ("name", "quoted", "call"):
            raise InputError(
                f"In {node.label}, the group must be one column. For nested groups, make a column of the pairs."
            )
        return cls(node.label, replace(variable(group), as_factor=True))

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.group,)

    def beside(self, terms: Sequence[Term]) -> Term:
        """In `year + (1 | year)` the column is a number in one term and a factor in the other, so needs two labels."""
        plain = {other.label for term in terms for other in term.variables if not other.as_factor}
        if self.group.label not in plain:
            return self
        return replace(self, group=replace(self.group, label=f"factor({self.group.label})"))

    def block(self, training: Training, terms: Sequence[Term], earlier: Sequence[Block]) -> RandomBlock:
        levels = training.levels[self.group.label]
        if not 1 < len(levels) < training.rows:
            raise InputError(
                f"{self.name} needs several groups, and some with several rows, but it has {len(levels):,}."
            )
        if training.weights is not None:
            _check_weights(self.name, training.values[self.group.label], training.weights)
        rivals = (term for term in terms if isinstance(term, RandomIntercept))
        largest = max(rivals, key=lambda term: len(training.levels[term.group.label]))
        return RandomBlock(name=self.name, group=self.group.label, levels=levels, eliminated=largest is self)

    def parts(self, block: RandomBlock, training: Training, gram: np.ndarray) -> list[Part]:
        part = Part(
            name=self.name,
            columns=slice(block.first, block.first + block.size),
            free=np.empty((block.size, 0)),
            penalised=np.eye(block.size),
            penalties=np.ones((1, len(block.levels))),
            penalty_names=(self.name,),
            units=(1.0,),
        )
        return [part]


def _check_weights(name: str, codes: np.ndarray, weights: np.ndarray) -> None:
    """A group's effect would absorb its weight, so weights that differ between groups beyond chance are refused."""
    counts = np.bincount(codes)
    means = np.bincount(codes, weights) / counts
    between, within = counts @ (means - 1) ** 2, ((weights - means[codes]) ** 2).sum()
    chance = betainc((len(codes) - len(counts)) / 2, (len(counts) - 1) / 2, within / (within + between + 1e-300))
    if between > 1e-4 * len(codes) and chance < 1e-6:  # an F test
        raise InputError(
            f"The weights differ between the groups of {name}, and random intercepts would all but ignore that. "
            "Leave the term out and name its column as the cluster, or scale the weights to a mean of 1 in each group."
        )
