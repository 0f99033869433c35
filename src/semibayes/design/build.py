"""From a formula and its training sample to the frozen specification and the design matrix."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from semibayes.design.identifiability import check_independent, independent_of
from semibayes.design.layout import Layout
from semibayes.design.sample import Sample
from semibayes.design.spec import Spec
from semibayes.errors import InputError
from semibayes.linalg.matrix import DesignMatrix
from semibayes.tables import Durations, Times
from semibayes.tables.zones import clock_of
from semibayes.terms import Block, Formula, Term
from semibayes.terms.base import Part, Placement, check_columns
from semibayes.terms.training import Training

MOST_ENTRIES = 2**31  # of the stored design: 16 GB

_INTERCEPT = Part(
    name="Intercept",
    columns=slice(0, 1),
    free=np.eye(1),
    penalised=np.empty((1, 0)),
    penalties=np.empty((0, 0)),
    coefficients=("Intercept",),
)


def build(formula: Formula, sample: Sample, splines_have_prior: bool = False) -> tuple[Spec, DesignMatrix]:
    """`splines_have_prior` says that a proper prior covers the `fx=True` curves, so the data need not fix them."""
    training = Training(sample.variables, len(sample), sample.weights, formula.intercept)
    implied = [other for term in formula.terms for other in term.implied(training.levels)]
    terms = sorted(dict.fromkeys([*formula.terms, *implied]), key=lambda term: term.rank)
    layout = _arrange(formula, terms, training, sample)
    rows, groups = layout.rows(training.values, len(sample)), layout.groups(training.values)
    gram = rows.gram(np.ones(len(sample)))
    owned = [term.parts(block, training, gram) for term, block in zip(terms, layout.blocks, strict=True)]
    # The groups' effects have no columns, and their coordinates come last.
    parts = [_INTERCEPT] * formula.intercept + [part for some in owned for part in some]
    parts.sort(key=lambda part: not len(part.free))
    names = [name for part in parts for name in part.coefficients]
    _check_rows(len(names), len(sample))
    coordinates = _Coordinates(parts, formula.intercept, gram, groups.size)
    placed = {
        term: (block, [coordinates.placed[id(part)] for part in some])
        for term, block, some in zip(terms, layout.blocks, owned, strict=True)
    }
    spec = Spec(
        layout,
        tuple(names),
        coordinates.linear_map(),
        tuple(curve for term in terms for curve in term.curves(placed, layout.width)),
        tuple(name for part in parts for name in part.penalty_names),
        np.array([unit for part in parts for unit in part.units]),
    )
    basis, owners = coordinates.basis, coordinates.owners
    if not len(owners) and not spec.curves:
        raise InputError("The formula has no terms to fit.")
    unpenalised = np.flatnonzero(np.array([part.unpenalised for part in parts], bool)[owners])
    design = DesignMatrix(
        rows, basis, coordinates.penalties, gram, owners, len(names), formula.intercept, groups, unpenalised
    )
    flat = design.penalties[:, : design.size].sum(axis=0) == 0
    flat[unpenalised] = not splines_have_prior
    _check_rows(int(flat.sum()), len(sample))
    if len(unpenalised) and not splines_have_prior:
        labels = np.array(names + [parts[owner].name for owner in owners[len(names) :]], object)[flat].tolist()
        check_independent(basis[:, flat].T @ gram @ basis[:, flat], labels, "Lower its k, or drop fx=True.")
    return spec, design


def _check_rows(unpenalised: int, rows: int) -> None:
    if rows <= unpenalised:
        raise InputError(
            f"There are too few rows: {rows:,} complete ones for {unpenalised:,} unpenalised coefficients."
        )


def _arrange(formula: Formula, terms: Sequence[Term], training: Training, sample: Sample) -> Layout:
    blocks: list[Block] = []
    for term in terms:
        blocks.append(term.block(training, terms, blocks))
        check_columns(term.name, 1 + sum(block.size for block in blocks))
    width = 1
    for index in sorted(range(len(blocks)), key=lambda index: blocks[index].runs > 0):  # the head of each row first
        blocks[index] = replace(blocks[index], first=width)
        width += blocks[index].size
    entries = len(sample) * sum(4 * block.runs or block.size for block in blocks)
    if entries > MOST_ENTRIES:
        raise InputError(f"The design would store {entries:,} numbers; the limit is {MOST_ENTRIES:,}.")
    columns = sample.table.columns.items()
    zones = {name: clock_of(name, column) for name, column in columns if isinstance(column, Times)}
    durations = tuple(name for name, column in columns if isinstance(column, Durations))
    return Layout(formula, training.levels, zones, tuple(blocks), width, durations)


class _Coordinates:
    """The parts' directions side by side, less any free ones that the model would otherwise have twice."""

    def __init__(self, parts: list[Part], intercept: bool, gram: np.ndarray, effects: int) -> None:
        self._parts, self._intercept = parts, intercept
        self._removed = np.zeros(len(gram))
        for part in parts:
            self._removed[part.columns] = part.removed
        kept = self._kept(gram)
        directions = [self._embed(part.columns, part.directions(kept[id(part)])) for part in parts]
        self.basis = np.hstack([np.empty((len(gram), 0)), *directions])
        self.owners = np.repeat(np.arange(len(parts)), np.array([some.shape[1] for some in directions], int))
        self.penalties = np.zeros((sum(len(part.penalties) for part in parts), len(self.owners) + effects))
        self.placed: dict[int, Placement] = {}
        first = row = 0
        for part, some in zip(parts, directions, strict=True):
            (count, size), start = part.penalties.shape, first + int(kept[id(part)].sum())
            self.penalties[row : row + count, start : start + size] = part.penalties
            span, rows = (first, first + some.shape[1]), tuple(range(row, row + count))
            self.placed[id(part)] = Placement(part, kept[id(part)], span, rows)
            first, row = span[1], row + count

    def linear_map(self) -> np.ndarray:
        every = np.arange(len(self._removed))
        columns = [column for part in self._parts if part.coefficients for column in every[part.columns]]
        matrix = (np.array(columns, int)[:, None] == every).astype(float)
        if self._intercept:
            matrix[0] -= self._removed
        return matrix

    def _kept(self, gram: np.ndarray) -> dict[int, np.ndarray]:
        named = [part for part in self._parts if part.coefficients]
        others = sorted((part for part in self._parts if not part.coefficients), key=lambda part: part.priority)
        candidates = [np.empty((len(gram), 0))]
        for part in (*named, *others):
            free = part.free
            if part.centred and part.means is not None:
                free = free - part.means @ free
                free[:, 0] = 0
            candidates.append(self._embed(part.columns, free))
        joined, names = np.hstack(candidates), [name for part in named for name in part.coefficients]
        products = joined.T @ gram @ joined
        if names:
            check_independent(products[: len(names), : len(names)], names, "Remove one of them.")
        kept = np.append(np.ones(len(names), bool), independent_of(products, len(names)))
        ends = np.cumsum([some.shape[1] for some in candidates])
        return {id(part): kept[ends[index] : ends[index + 1]] for index, part in enumerate((*named, *others))}

    def _embed(self, columns: slice, directions: np.ndarray) -> np.ndarray:
        raw = np.zeros((len(self._removed), directions.shape[1]))
        raw[columns] = directions
        if not self._intercept:  # nothing else would make up for the centring
            raw[0] = self._removed @ raw
        return raw
