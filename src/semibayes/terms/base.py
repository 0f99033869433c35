"""The protocol that every kind of term follows.

A `Term` is what the formula says. From the training rows it learns a `Block` of columns, which is all that a saved fit
keeps of it, and the `Part`s from which the design makes coordinates and penalties.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from semibayes.errors import InputError
from semibayes.formula import Variable
from semibayes.formula.syntax import Node
from semibayes.linalg.groups import NO_GROUPS, Groups
from semibayes.linalg.rows import RowMatrix
from semibayes.terms.training import Levels, Training, Values

MOST_COLUMNS = 3000


@dataclass(frozen=True, kw_only=True)
class Block(ABC):
    """A term's columns, from `first` on. It takes `values` with nothing missing."""

    kind: ClassVar[str]  # its name in a saved fit
    name: str
    first: int = 0  # set by the layout

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of columns."""

    @property
    @abstractmethod
    def runs(self) -> int:
        """The runs of a `RowMatrix` that it fills. With none, its columns are stored whole at the head of each row."""

    @abstractmethod
    def fill(self, values: Values, out: RowMatrix, run: int) -> None:
        """Write its entries, into the runs from `run` on."""

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """What a saved fit keeps of it besides `kind`, `name`, `first` and `size`: plain values and arrays."""

    @classmethod
    @abstractmethod
    def restore(cls, record: dict[str, Any], levels: Levels) -> Self:
        """Undo `record`. Kernels check no index, so anything that could lead outside the block is a ValueError."""

    def ranges(self) -> dict[str, tuple[float, float]]:
        """For each covariate, the range beyond which the term is extrapolated."""
        return {}

    def unsupported(self, values: Values) -> np.ndarray | bool:
        """Which rows lie far from all the training rows that bear on them, though within those ranges."""
        return False

    def closed_factors(self) -> tuple[str, ...]:
        """The factors whose new levels it cannot predict."""
        return ()

    def groups(self, values: Values) -> Groups:
        """Its effects that have no columns, and that the precision eliminates. One block at most may have any."""
        return NO_GROUPS


@dataclass(frozen=True, kw_only=True)
class Part:
    """Directions within some of a block's columns, in which its penalties are diagonal."""

    name: str
    columns: slice
    free: np.ndarray  # (column, m), with a flat prior
    penalised: np.ndarray  # (column, r)
    penalties: np.ndarray  # (count, r); for a part with no columns, (count, effect)
    penalty_names: tuple[str, ...] = ()
    units: tuple[float, ...] = ()  # the user's delta^2 for each unit of the engine's
    #: Named free directions are linear coefficients, and must be independent. Others go if the model has them already.
    coefficients: tuple[str, ...] = ()
    priority: tuple[int, ...] = ()  # of parts that share a free direction, the lowest keeps it
    #: Of each column over the part's rows. If given, `free` starts with the constant, without which it sums to zero.
    means: np.ndarray | None = None
    centred: bool = False  # it gives up its constant even to a model with no intercept
    removed: np.ndarray | float = 0.0  # the constant that each column lost when it was centred
    unpenalised: bool = False  # `penalised` has no penalty after all, as with fx=True

    def directions(self, kept: np.ndarray) -> np.ndarray:
        """The free directions that were `kept`, and then the penalised ones."""
        both = np.hstack([self.free[:, kept], self.penalised])
        if self.means is not None and not kept[0]:
            both = both - self.means @ both
        return np.linalg.qr(both)[0] if self.unpenalised else both


@dataclass(frozen=True)
class Placement:
    """Where a part went in the design."""

    part: Part
    kept: np.ndarray  # of its free directions
    coordinates: tuple[int, int]
    penalties: tuple[int, ...]


class Term(ABC):
    """A frozen dataclass with a `name`. Equal terms are one term."""

    written: ClassVar[tuple[str, ...]] = ()  # the functions that a formula writes it with; "|" is the bar
    stage: ClassVar[int]  # terms take their columns and coordinates in this order
    block_type: ClassVar[type[Block]]
    name: str

    @classmethod
    def read(cls, node: Node) -> "Term":
        """From one of the calls in `written`."""
        raise NotImplementedError

    @property
    @abstractmethod
    def variables(self) -> tuple[Variable, ...]: ...

    @abstractmethod
    def block(self, training: Training, terms: Sequence["Term"], earlier: Sequence[Block]) -> Block:
        """`terms` are all of the model's, and `earlier` the blocks of those before this one."""

    @abstractmethod
    def parts(self, block: Any, training: Training, gram: np.ndarray) -> list[Part]:
        """`gram` is that of all the design's columns."""

    @property
    def rank(self) -> tuple[int, ...]:
        return (self.stage,)

    def beside(self, terms: Sequence["Term"]) -> "Term":
        """Itself, as it must be written among these."""
        return self

    def implied(self, levels: Levels) -> tuple["Term", ...]:
        """The terms that it brings with it."""
        return ()

    def curves(self, placed: dict["Term", tuple[Any, list[Placement]]], width: int) -> list[Any]:
        """Its `Curve`s, given each term's block and the placements of its parts."""
        return []


def check_columns(name: str, count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"With {name} the model has {count:,} coefficients; the limit is {MOST_COLUMNS:,}. "
            "Lower k, or write a factor with many levels as a random intercept, (1 | g)."
        )
