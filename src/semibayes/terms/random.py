"""Random effects, as in `(1 + x | g)`. The precision eliminates the term with the most; any others have columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np
from scipy.special import betainc

from semibayes.errors import InputError
from semibayes.formula import Variable
from semibayes.formula.expansion import Product, expand
from semibayes.formula.syntax import Node
from semibayes.formula.variables import variable
from semibayes.linalg.groups import NO_GROUPS, Groups
from semibayes.linalg.rows import RowMatrix
from semibayes.terms.base import Block, Part, Term
from semibayes.terms.training import Levels, Training, Values

MOST_EFFECTS = 8  # in each group
_MOST_FACTORS = 4  # whose combinations make the groups
_DEPENDENT = 1e-7  # a column with less of its length to itself is made of the others


@dataclass(frozen=True, kw_only=True)
class RandomBlock(Block):
    """Each group has independent components, one for each penalty. Its effects are `loadings` times those.

    A group that was never seen has the code -1, and adds nothing.
    """

    kind = "random"
    factors: tuple[str, ...]
    cells: np.ndarray | None = None  # (group, factor): with several factors, the combinations that occur, in order
    intercept: bool = True
    slopes: tuple[str, ...] = ()
    loadings: np.ndarray = field(default_factory=lambda: np.eye(1))
    eliminated: bool
    known: Levels  # of all the factors

    @property
    def group(self) -> str:
        return ":".join(self.factors)

    @cached_property
    def levels(self) -> tuple[str, ...]:
        if self.cells is None:
            return self.known[self.group]
        labels = [np.array(self.known[f], object)[codes] for f, codes in zip(self.factors, self.cells.T, strict=True)]
        return tuple(map(":".join, zip(*labels, strict=True)))

    @property
    def effects(self) -> tuple[str, ...]:
        names = [label if code is None else f"{label}[{self.known[label][code]}]" for label, code in self._slopes]
        return ("Intercept",) * self.intercept + tuple(names)

    @property
    def penalty_names(self) -> tuple[str, ...]:
        count = len(self.loadings)
        return (self.name,) if count == 1 else tuple(f"{self.name}[{index + 1}]" for index in range(count))

    @property
    def size(self) -> int:
        return 0 if self.eliminated else len(self.levels) * len(self.loadings)

    @property
    def runs(self) -> int:
        return 0 if self.eliminated else -(-len(self.loadings) // 4)

    def codes(self, values: Values) -> np.ndarray:
        """Each row's group."""
        if self.cells is None:
            return values[self.group]
        shape, given = [len(self.known[label]) for label in self.factors], [values[label] for label in self.factors]
        known, keys = np.ravel_multi_index(self.cells.T, shape), np.ravel_multi_index(given, shape, mode="clip")
        codes = np.minimum(known.searchsorted(keys), len(known) - 1)
        return np.where((known[codes] == keys) & (np.min(given, axis=0) >= 0), codes, -1).astype(np.int32)

    def columns(self, values: Values) -> tuple[np.ndarray | float, ...]:
        """What each component is multiplied by."""
        if not self.slopes:
            return (1.0,)
        plain = [values[label] if code is None else values[label] == code for label, code in self._slopes]
        return tuple(self.loadings.T @ np.array([np.ones(len(plain[0]))] * self.intercept + plain))

    def components(self, values: Values) -> Groups:
        codes, columns = self.codes(values), self.columns(values)
        if (seen := codes >= 0).all():
            return Groups(codes, len(self.levels), columns)
        return Groups(np.maximum(codes, 0), len(self.levels), tuple(seen * column for column in columns))

    def groups(self, values: Values) -> Groups:
        return self.components(values) if self.eliminated else NO_GROUPS

    def fill(self, values: Values, out: RowMatrix, run: int) -> None:
        own = self.components(values)
        for index, column in enumerate(own.columns):
            out.starts[:, run + index // 4] = self.first + own.codes * len(own.columns) + index // 4 * 4
            out.values[:, run + index // 4, index % 4] = column

    def closed_factors(self) -> tuple[str, ...]:
        return tuple(label for label in self.slopes if label in self.known)

    def record(self) -> dict[str, Any]:
        return {
            key: getattr(self, key) for key in ("factors", "cells", "intercept", "slopes", "loadings", "eliminated")
        }

    @classmethod
    def restore(cls, record: dict[str, Any], levels: Levels) -> Self:
        block = cls(**record, known=levels)
        if block.loadings.shape != (len(block.effects),) * 2 or (block.cells is None) != (len(block.factors) == 1):
            raise ValueError(f"the loadings or the groups of {block.name} do not match its variables")
        return block

    @property
    def _slopes(self) -> list[tuple[str, int | None]]:
        """A number's label, or a factor's with each level but its baseline. With no intercept, the first has none."""
        found: list[tuple[str, int | None]] = []
        baseline = self.intercept
        for label in self.slopes:
            found += (
                [(label, c) for c in range(baseline, len(self.known[label]))]
                if label in self.known
                else [(label, None)]
            )
            baseline |= label in self.known
        return found


@dataclass(frozen=True)
class Random(Term):
    """The groups are the combinations of `factors`. If `nested`, the term brings one for each outer level with it."""

    written, stage, block_type = ("|",), 2, RandomBlock
    factors: tuple[Variable, ...]
    intercept: bool
    slopes: tuple[Variable, ...]
    left: str = field(compare=False)  # of the bar
    nested: bool = field(default=False, compare=False)
    #: Under which the components are independent. Without them, they are the effects' columns made orthonormal.
    loadings: np.ndarray | None = field(default=None, compare=False)
    name: str = field(default="", compare=False)

    @classmethod
    def read(cls, node: Node) -> "Random":
        effects, group = node.children
        found, intercept = expand(effects, lambda node: None)
        if not all(isinstance(one, Product) and len(one.variables) == 1 for one in found) or not (found or intercept):
            raise InputError(
                f"In {node.label}, the effects must be 1 or columns, as in (1 + x | g). For a product, write I(a * b)."
            )
        nested = group.kind == "product" and set(group.operators) == {"/"}
        parts = group.children if nested or group.kind == "interaction" else (group,)
        if len(parts) > _MOST_FACTORS or any(part.kind not in ("name", "quoted", "call") for part in parts):
            raise InputError(f"In {node.label}, the group must be a column, or up to {_MOST_FACTORS} as in a/b or a:b.")
        factors = tuple(replace(variable(part), as_factor=True) for part in parts)
        return cls(factors, intercept, tuple(one.variables[0] for one in found), effects.label, nested)._named()

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.factors + self.slopes

    def beside(self, terms: Sequence[Term]) -> Term:
        """In `year + (1 | year)` the column is a number in one term and a factor in the other, so needs two labels."""
        plain = {other.label for term in terms for other in term.variables if not other.as_factor}
        factors = (replace(one, label=f"factor({one.label})") if one.label in plain else one for one in self.factors)
        return replace(self, factors=tuple(factors))

    def implied(self, levels: Levels) -> tuple[Term, ...]:
        outer = range(1, len(self.factors)) if self.nested else ()
        return tuple(
            replace(self, factors=self.factors[:count], nested=False, loadings=None)._named() for count in outer
        )

    def block(self, training: Training, terms: Sequence[Term], earlier: Sequence[Block]) -> RandomBlock:
        block = self._block(training)
        if not 1 < len(block.levels) < training.rows:
            raise InputError(
                f"{self.name} needs several groups, and some with several rows, but it has {len(block.levels):,}."
            )
        if training.weights is not None:
            _check_weights(self.name, block.codes(training.values), training.weights)
        rivals = {term: term._block(training) for term in terms if isinstance(term, Random)}
        largest = max(rivals, key=lambda term: len(rivals[term].levels) * len(rivals[term].effects))
        loadings = _orthonormal(block, training.values) if self.loadings is None else self.loadings
        return replace(block, loadings=loadings, eliminated=largest is self)

    def parts(self, block: RandomBlock, training: Training, gram: np.ndarray) -> list[Part]:
        part = Part(
            name=self.name,
            columns=slice(block.first, block.first + block.size),
            free=np.empty((block.size, 0)),
            penalised=np.eye(block.size),
            penalties=np.tile(np.eye(len(block.loadings)), len(block.levels)),
            penalty_names=block.penalty_names,
            units=(1.0,) * len(block.loadings),
        )
        return [part]

    def _named(self) -> Self:
        return replace(self, name=f"({self.left} | {':'.join(factor.label for factor in self.factors)})")

    def _block(self, training: Training) -> RandomBlock:
        """With the effects themselves as its components."""
        if self not in training.cache:
            factors, slopes = (tuple(one.label for one in some) for some in (self.factors, self.slopes))
            cells, shape = None, [len(training.levels[label]) for label in factors]
            if prod(shape) >= 2**63:
                raise InputError(f"{self.name} has too many possible groups. Make one column that names each group.")
            if len(factors) > 1:
                keys = np.unique(np.ravel_multi_index([training.values[label] for label in factors], shape))
                cells = np.transpose(np.unravel_index(keys, shape))
            block = RandomBlock(
                name=self.name,
                factors=factors,
                cells=cells,
                intercept=self.intercept,
                slopes=slopes,
                eliminated=False,
                known=training.levels,
            )
            if len(block.effects) > MOST_EFFECTS:
                raise InputError(
                    f"{self.name} gives each group {len(block.effects):,} effects; the limit is {MOST_EFFECTS}."
                )
            training.cache[self] = replace(block, loadings=np.eye(len(block.effects)))
        return training.cache[self]


def _orthonormal(block: RandomBlock, values: Values) -> np.ndarray:
    """Loadings that make the columns so over the rows. No result then depends on a slope's origin or units."""
    if not block.slopes:
        return block.loadings
    columns = np.array(block.columns(values)).T
    upper = np.linalg.qr(columns, mode="r") / np.sqrt(len(columns))
    if (
        len(upper) < columns.shape[1]
        or (lost := np.abs(upper.diagonal()) <= _DEPENDENT * np.linalg.norm(upper, axis=0)).any()
    ):
        name = block.effects[lost.argmax() if len(upper) == columns.shape[1] else -1]
        raise InputError(f"In {block.name}, {name!r} is constant or a combination of the other effects. Remove it.")
    return np.linalg.inv(upper * np.sign(upper.diagonal())[:, None])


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
