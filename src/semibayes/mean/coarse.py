"""Backfitting in miniature: each `local()` curve as straight pieces between knots a quarter of a half-width apart.

The estimates come from the exact smoothers. This small copy gives what would need an n by n matrix from them:
leverages, the curves' covariance, and whether the equations have one solution.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lu_factor, lu_solve

from semibayes.design.splines import Spline
from semibayes.errors import InputError, listing
from semibayes.mean.extension import blocks, extend, widen
from semibayes.mean.local import LocalTerm
from semibayes.mean.pilot import PilotCurve
from semibayes.mean.profile import curve_positions, penalised_inverse
from semibayes.mean.system import System

# The backfitting equations' smallest eigenvalue: about 1 less the largest correlation between two curves.
_SINGULAR = 1e-4
_NEARLY_SINGULAR = 0.01


@dataclass(frozen=True)
class Coarse:
    """The system's coordinates are the model's, each term's values at its knots, and any further columns."""

    system: System
    original_size: int
    terms: Sequence[LocalTerm]
    places: list[slice]

    @classmethod
    def build(cls, system: System, terms: Sequence[LocalTerm], columns: np.ndarray) -> "Coarse":
        size = system.model.size
        splines = [(term.covariate, Spline(term.knots, 1), np.eye(len(term.knots))) for term in terms]
        model = extend(system.model, splines, columns)
        ridge = widen(np.concatenate([system.ridge, system.group_ridge]), size, model.size - size)
        random = np.pad(system.random, (0, model.size - size))
        wider = System.build(model, system.rows, model.curvature(system.rows.weights), ridge, random)
        return cls(wider, size, terms, blocks(size, [len(term.knots) for term in terms]))

    def curves(self) -> np.ndarray:
        """`Maps.curves` for the backfitted smoothers."""
        kept = curve_positions(self.system, self.original_size)
        return np.linalg.solve(*self._equations(self.system.gram, kept))

    def bias_root(self, curves: np.ndarray, pilots: Sequence[PilotCurve]) -> np.ndarray:
        """A root of the smoothers' expected squared bias, if the truth is what the pilot knows of it."""
        system, parts = self.system, []
        for term, place, pilot in zip(self.terms, self.places, pilots, strict=True):
            truth = pilot.second_moment_root(term.knots, system.curvature.dense[place, place].sum(axis=0))
            parts.append(curves @ (system.gram[:, place] @ truth))
            parts[-1][place] -= truth
        return np.hstack(parts)

    def check_dependence(self, names: Sequence[str]) -> list[str]:
        """Find, by inverse iteration, the curves that could most nearly cancel one another. Returns any doubts."""
        # Random intercepts can mimic a curve of a group's covariate, but their shrinkage tells the two apart.
        kept, gram = curve_positions(self.system, self.original_size), self.system.curvature.dense
        equations, _ = self._equations(gram, kept[~self.system.random[kept]])
        factors = lu_factor(equations + 1e-9 * np.eye(len(gram)))
        sizes, shape, growth = np.sqrt(np.diag(gram)), np.random.default_rng(0).standard_normal(len(gram)), 1.0
        for _ in range(10):
            shape = lu_solve(factors, shape)
            growth = float(np.linalg.norm(shape * sizes))
            shape /= growth
        if growth < 1 / _NEARLY_SINGULAR:
            return []
        shares = dict.fromkeys([*(term.covariate.name for term in self.terms), *names], 0.0)
        owners = [*names, *(term.covariate.name for term in self.terms for _ in term.knots)]
        for name, share in list(zip(owners, (shape * sizes) ** 2, strict=True))[self.system.model.linear :]:
            shares[name] += share
        culprits = listing([name for name, share in shares.items() if share > 0.02 * max(shares.values())])
        remedy = "One covariate is (nearly) a function of the others: remove one of these terms, or use s() for all."
        if growth > 1 / _SINGULAR:
            raise InputError(
                f"The curves {culprits} are so dependent that backfitting has no unique solution. {remedy}"
            )
        return [f"The curves {culprits} are nearly dependent, so their sum is far better known than each. {remedy}"]

    def _equations(self, gram: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(M, F) such that the curves' coordinates solve M b = F totals; the other coordinates are zero."""
        smoothers, own = penalised_inverse(gram, self.system.ridge, kept), np.zeros_like(gram)
        own[np.ix_(kept, kept)] = gram[np.ix_(kept, kept)]
        for term, place in zip(self.terms, self.places, strict=True):
            own[place, place] = self.system.curvature.dense[place, place]
            smoothers[place, place] = _knot_smoother(term, own[place, place])
        others = np.zeros(len(gram), bool)
        others[kept] = others[self.places[0].start : self.places[-1].stop] = True
        return np.eye(len(gram)) + smoothers @ ((gram - own) * others), smoothers


def _knot_smoother(term: LocalTerm, gram: np.ndarray) -> np.ndarray:
    """From a response's linearly binned totals to its centred local linear fit at the knots. Lines stay exact."""
    offsets, mass = term.knots - term.knots[:, None], gram.sum(axis=0)
    # Binning and interpolating both blur, so the kernel is narrowed until its variance (a fifth of h²) is right.
    scatter = np.pad(np.diag(gram, 1) * np.diff(term.knots) ** 2, 1)
    blur = (scatter[:-1] + scatter[1:]) / mass
    offsets /= np.sqrt(term.bandwidth.at(term.covariate, term.knots) ** 2 - 5 * blur)[:, None]
    level = np.maximum(1 - offsets**2, 0)
    tilt, moments = level * offsets, offsets @ gram
    smoother = level * (tilt * moments).sum(axis=1)[:, None] - tilt * (level * moments).sum(axis=1)[:, None]
    smoother /= (smoother @ mass)[:, None]
    return smoother - mass @ smoother / mass.sum()
