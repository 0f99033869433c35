"""Backfitting in miniature: each `local()` curve as straight pieces between knots a quarter of a half-width apart.

The estimates come from the exact smoothers. This small copy gives what would need an n by n matrix from them:
leverages, the curves' covariance, and whether the equations have one solution.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semibayes.errors import InputError, listing
from semibayes.models.mean.local.extension import blocks, extend
from semibayes.models.mean.local.pilot import PilotCurve
from semibayes.models.mean.local.smoother import LocalTerm
from semibayes.models.mean.penalised import widen
from semibayes.models.mean.profile import curve_positions, penalised_inverse
from semibayes.models.mean.system import System
from semibayes.terms.splines import Spline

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
        size = system.design.size
        splines = [(term.covariate, Spline(term.knots, 1)) for term in terms]
        design = extend(system.design, splines, columns)
        ridge = widen(np.concatenate([system.ridge, system.group_ridge]), size, design.size - size)
        random = np.append(system.random, np.zeros(design.size - size, bool))
        wider = System.build(design, system.rows, design.curvature(system.rows.weights), ridge, random)
        return cls(wider, size, terms, blocks(size, [len(term.knots) for term in terms]))

    def solve(self, names: Sequence[str]) -> tuple[np.ndarray, list[str]]:
        """`Maps.curves` for the backfitted smoothers, and any doubts. Dependent curves are refused."""
        system, kept = self.system, curve_positions(self.system, self.original_size)
        # Random intercepts can mimic a curve of a group's covariate, but their shrinkage tells the two apart.
        inverse, smoothers = self._invert(system.curvature.dense, kept[~system.random[kept]])
        doubts = self._check_dependence(inverse, names)
        if system.has_random:
            inverse, smoothers = self._invert(system.gram, kept)
        return inverse @ smoothers, doubts

    def bias_root(self, curves: np.ndarray, pilots: Sequence[PilotCurve]) -> np.ndarray:
        """A root of the smoothers' expected squared bias, if the truth is what the pilot knows of it."""
        system, parts = self.system, []
        for term, place, pilot in zip(self.terms, self.places, pilots, strict=True):
            truth = pilot.second_moment_root(term.knots, system.curvature.dense[place, place].sum(axis=0))
            parts.append(curves @ (system.gram[:, place] @ truth))
            parts[-1][place] -= truth
        return np.hstack(parts)

    def _check_dependence(self, inverse: np.ndarray, names: Sequence[str]) -> list[str]:
        """Find, by power iteration, the curves that could most nearly cancel one another."""
        sizes = np.sqrt(np.diag(self.system.curvature.dense))
        sizes[self.places[-1].stop :] = 0
        shape, growth = np.cos(np.arange(len(sizes)) ** 2), 1.0
        for _ in range(10):
            shape = inverse @ shape
            growth = float(np.linalg.norm(shape * sizes))
            shape /= growth
        if growth < 1 / _NEARLY_SINGULAR:
            return []
        shares = dict.fromkeys([*(term.covariate.name for term in self.terms), *names], 0.0)
        owners = [*names, *(term.covariate.name for term in self.terms for _ in term.knots)]
        for name, share in list(zip(owners, (shape * sizes) ** 2, strict=False))[self.system.design.linear :]:
            shares[name] += share
        culprits = listing([name for name, share in shares.items() if share > 0.02 * max(shares.values())])
        remedy = (
            "One covariate is nearly a function of the others, or one row lies far out in several. "
            "Remove one of these terms, or use s() for all."
        )
        if growth > 1 / _SINGULAR:
            raise InputError(
                f"The curves {culprits} are so dependent that backfitting has no unique solution. {remedy}"
            )
        return [f"The curves {culprits} are nearly dependent, so their sum is far better known than each. {remedy}"]

    def _invert(self, gram: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """M^-1 and F, where the curves' coordinates solve M b = F totals and the other coordinates are zero."""
        smoothers, own = penalised_inverse(gram, self.system.ridge, kept), np.zeros_like(gram)
        own[np.ix_(kept, kept)] = gram[np.ix_(kept, kept)]
        for term, place in zip(self.terms, self.places, strict=True):
            own[place, place] = self.system.curvature.dense[place, place]
            smoothers[place, place] = _knot_smoother(term, own[place, place])
        others = np.zeros(len(gram), bool)
        others[kept] = others[self.places[0].start : self.places[-1].stop] = True
        # A hair over the identity keeps singular equations invertible, so that their culprits can be named.
        return np.linalg.inv((1 + 1e-9) * np.eye(len(gram)) + smoothers @ ((gram - own) * others)), smoothers


def _knot_smoother(term: LocalTerm, gram: np.ndarray) -> np.ndarray:
    """From a response's linearly binned totals to its centred local linear fit at the knots. Lines stay exact."""
    offsets, mass = term.knots - term.knots[:, None], gram.sum(axis=0)
    # Binning and interpolating both blur, so the kernel is narrowed until its variance (a fifth of h²) is right.
    scatter = np.concatenate([[0], np.diag(gram, 1) * np.diff(term.knots) ** 2, [0]])
    blur = (scatter[:-1] + scatter[1:]) / mass
    offsets /= np.sqrt(term.bandwidth.at(term.covariate, term.knots) ** 2 - 5 * blur)[:, None]
    level = np.maximum(1 - offsets**2, 0)
    tilt, moments = level * offsets, offsets @ gram
    smoother = level * (tilt * moments).sum(axis=1)[:, None] - tilt * (level * moments).sum(axis=1)[:, None]
    smoother /= (smoother @ mass)[:, None]
    return smoother - mass @ smoother / mass.sum()
