"""From a formula and its training sample to the frozen specification and the engines' model."""

import numpy as np

from semibayes.design.arrangement import arrange, partner_of, values_of
from semibayes.design.blocks import CurveBlock, Values
from semibayes.design.coordinates import CurveSpace, check_independent, curve_space, independent_of, random_walks
from semibayes.design.layout import Layout
from semibayes.design.sample import Sample
from semibayes.design.spec import Curve, Spec
from semibayes.errors import InputError
from semibayes.formula import Formula, Smooth
from semibayes.numerics.model import Model

Entry = tuple[Smooth, CurveBlock, int, CurveSpace]  # a term, its block, a level of its `by`, and that curve's space


def build(formula: Formula, sample: Sample, splines_have_prior: bool = False) -> tuple[Spec, Model]:
    """`splines_have_prior` says that a proper prior covers the `fx=True` curves, so the data need not fix them."""
    layout, values = arrange(formula, sample), values_of(sample)
    names = ["Intercept"] * formula.intercept + [name for block in layout.linear for name in block.names]
    _check_rows(len(names), len(sample))
    rows = layout.rows(values, len(sample), with_locals=False)
    gram = rows.gram(np.ones(len(sample)))
    entries = _curve_spaces(layout, values, gram)
    builder = _Builder(layout, entries)
    builder.add_linear(names, gram)
    builder.choose_free_directions(gram)
    curves = [builder.add_curve(*entry) for entry in entries]
    curves += [Curve(block, 0, True, False, (0, 0), ()) for block in layout.locals]
    builder.add_random()
    basis, penalties = builder.basis(), builder.penalty_matrix()
    if not basis.shape[1] and not formula.locals:
        raise InputError("The formula has no terms to fit.")
    flat = penalties[:, : basis.shape[1]].sum(axis=0) == 0
    if splines_have_prior:
        flat[builder.unpenalised] = False
    _check_rows(int(flat.sum()), len(sample))
    if builder.unpenalised and not splines_have_prior:
        owners = [builder.owners[index] for index in np.flatnonzero(flat)]
        check_independent(basis[:, flat].T @ gram @ basis[:, flat], owners, "Lower its k, or drop fx=True.")
    spec = Spec(
        layout, tuple(names), builder.linear_map(), tuple(curves), tuple(builder.penalty_names),
        np.array(builder.units), np.array(builder.unpenalised, int),
    )  # fmt: skip
    grouping = layout.grouping
    groups = (None, 0) if grouping is None else (values[grouping.group], len(grouping.levels))
    return spec, Model(
        rows, basis, penalties, gram, np.array(builder.terms, int), len(names), formula.intercept, *groups
    )


def _check_rows(unpenalised: int, rows: int) -> None:
    if rows <= unpenalised:
        raise InputError(
            f"There are too few rows: {rows:,} complete ones for {unpenalised:,} unpenalised coefficients."
        )


def _curve_spaces(layout: Layout, values: Values, gram: np.ndarray) -> list[Entry]:
    entries: list[Entry] = []
    walks: dict = {}
    for term, block in zip(layout.formula.smooths, layout.curves, strict=True):
        numeric_by = block.by is not None and not block.levels
        totals = _function_totals(block, values, layout.width) if numeric_by else gram[0]
        for level in range(max(len(block.levels), 1)):
            columns = block.columns_at(level)
            count = totals[columns].sum()  # B-splines sum to one in each row
            space = curve_space(
                random_walks(block.splines, term.order, walks), columns, totals[columns] / count, gram, count
            )
            entries.append((term, block, level, space))
    return entries


def _function_totals(block: CurveBlock, values: Values, width: int) -> np.ndarray:
    totals, step = np.zeros(width), 16384
    for start in range(0, len(values[block.covariates[0]]), step):
        rows = block.shape_rows({label: values[label][start : start + step] for label in block.covariates}, width)
        totals += rows.transpose_times(np.ones(len(rows)))
    return totals


class _Builder:
    """Collects the model's coordinates, term by term."""

    def __init__(self, layout: Layout, entries: list[Entry]) -> None:
        self.layout, self.entries = layout, entries
        self.parts: list[np.ndarray] = []
        self.terms: list[int] = []
        self.owners: list[str] = []
        self.penalties: list[tuple[int, np.ndarray]] = []
        self.penalty_names: list[str] = []
        self.units: list[float] = []
        self.unpenalised: list[int] = []
        self.linear_columns = [0] * layout.formula.intercept
        # The constant that each raw column lost when it was centred.
        self.lost = np.zeros(layout.width)
        for linear in layout.linear:
            self.linear_columns += range(linear.first, linear.first + linear.size)
            self.lost[linear.first : linear.first + linear.size] = 0 if linear.centres is None else linear.centres
        for _, block, _, space in entries:
            self.lost[space.columns] = block.by_centre * space.means

    def add_linear(self, names: list[str], gram: np.ndarray) -> None:
        self.parts.append(self._embed(self.linear_columns, np.eye(len(names))))
        sizes = [1] * self.layout.formula.intercept + [block.size for block in self.layout.linear]
        self.terms += [term for term, size in enumerate(sizes) for _ in range(size)]
        self.owners += names
        if names:
            check_independent(self.parts[0].T @ gram @ self.parts[0], names, "Remove one of them.")

    def choose_free_directions(self, gram: np.ndarray) -> None:
        """Drop the unpenalised directions that the model already has: a plain curve's constant, always."""
        # Plain curves choose first, and a factor's first level last, as it is the baseline of linear terms too.
        ordered = sorted(self.entries, key=lambda entry: (entry[1].by is not None, len(entry[1].splines), -entry[2]))
        candidates = [self.parts[0]]
        for _, block, _, space in ordered:
            free = space.free
            if block.by is None:
                free = free - space.means @ free
                free[:, 0] = 0
            candidates.append(self._embed(space.columns, free))
        joined = np.hstack(candidates)
        kept = independent_of(joined.T @ gram @ joined, self.parts[0].shape[1])
        for *_, space in ordered:
            space.kept, kept = kept[: space.free.shape[1]], kept[space.free.shape[1] :]

    def add_curve(self, term: Smooth, block: CurveBlock, level: int, space: CurveSpace) -> Curve:
        directions, first, first_penalty = space.directions(), len(self.terms), len(self.penalties)
        detrended = bool((~space.kept & space.free.any(axis=0))[1:].any())
        if term.monotone and detrended:
            raise InputError(
                f"{term.name} cannot be monotone, as another term holds its straight-line part. Remove that term."
            )
        name = block.name_at(level)
        if term.unpenalised:
            directions = np.linalg.qr(directions)[0]
            self.unpenalised += range(first, first + directions.shape[1])
        else:
            for axis, (penalty, unit) in enumerate(zip(space.penalties, space.units, strict=True)):
                along = f"[{block.covariates[axis]}]" if len(space.penalties) == 2 else ""
                self._add_penalty(name + along, first + int(space.kept.sum()), penalty, unit)
        self._add(name, space.columns, directions)
        companions = [
            entry for entry in self.entries if entry[1].by_centre and partner_of(entry[0], self.layout.formula) is term
        ]
        constant = None
        if companions:
            constant = np.zeros(self.layout.full_width)
            for *_, other in companions:
                constant[other.columns] = self.lost[other.columns]
        return Curve(
            block, level, not space.kept[0], detrended, (first, len(self.terms)),
            tuple(range(first_penalty, len(self.penalties))), tuple(entry[1] for entry in companions), constant,
        )  # fmt: skip

    def add_random(self) -> None:
        for block in sorted(self.layout.random, key=lambda block: block.first is None):
            self._add_penalty(block.name, len(self.terms), np.ones(len(block.levels)), 1.0)
            if block.first is not None:
                self._add(block.name, slice(block.first, block.first + block.size), np.eye(block.size))

    def basis(self) -> np.ndarray:
        return np.hstack(self.parts)

    def penalty_matrix(self) -> np.ndarray:
        grouping = self.layout.grouping
        matrix = np.zeros((len(self.penalties), len(self.terms) + (len(grouping.levels) if grouping else 0)))
        for row, (first, penalty) in zip(matrix, self.penalties, strict=True):
            row[first : first + len(penalty)] = penalty
        return matrix

    def linear_map(self) -> np.ndarray:
        matrix = np.zeros((len(self.linear_columns), self.layout.full_width))
        matrix[np.arange(len(matrix)), self.linear_columns] = 1
        if self.layout.formula.intercept:
            matrix[0, : self.layout.width] -= self.lost
        return matrix

    def _embed(self, columns: slice | list[int], directions: np.ndarray) -> np.ndarray:
        raw = np.zeros((self.layout.width, directions.shape[1]))
        raw[columns] = directions
        if not self.layout.formula.intercept:  # nothing else would make up for the centring
            raw[0] = self.lost @ raw
        return raw

    def _add(self, name: str, columns: slice, directions: np.ndarray) -> None:
        self.parts.append(self._embed(columns, directions))
        self.terms += [self.terms[-1] + 1 if self.terms else 0] * directions.shape[1]
        self.owners += [name] * directions.shape[1]

    def _add_penalty(self, name: str, first: int, penalty: np.ndarray, unit: float) -> None:
        self.penalties.append((first, penalty))
        self.penalty_names.append(name)
        self.units.append(unit)
