"""A curve's random-walk penalty, in directions that make it diagonal."""

import numpy as np

from semibayes.terms.base import Part
from semibayes.terms.splines import Spline


def curve_part(
    name: str, walks: list[tuple[np.ndarray, np.ndarray]], columns: slice, totals: np.ndarray, gram: np.ndarray
) -> Part:
    """Split a curve into free and penalised parts that are orthogonal over the rows, and give both unit size.

    `totals` has each function's sum over the curve's rows.
    """
    rows = totals.sum()  # B-splines sum to one in each row
    directions, sizes = walks[0][0], walks[0][1][None]
    if len(walks) == 2:
        (first, first_sizes), (second, second_sizes) = walks
        directions = np.kron(first, second)
        sizes = np.array([np.repeat(first_sizes, len(second_sizes)), np.tile(second_sizes, len(first_sizes))])
    gram = gram[columns, columns] / rows
    penalised = sizes.any(axis=0)
    free = _orthonormal(directions[:, ~penalised], gram)
    sizes, bent = sizes[:, penalised], directions[:, penalised]
    before = _lengths(bent, gram) @ (1 / sizes.sum(axis=0))
    bent = bent - free @ (free.T @ gram @ bent)
    typical = _lengths(bent, gram) @ (1 / sizes.sum(axis=0))
    # With very few distinct values, the free part already passes through them all.
    if typical <= 1e-12 * before and np.linalg.matrix_rank(gram, rtol=1e-12, hermitian=True) <= free.any(axis=0).sum():
        bent, sizes = bent[:, :0], np.empty((0, 0))
    elif len(sizes) == 1:  # a second penalty would forbid this rotation, which makes the data's precision diagonal too
        bent = bent / np.sqrt(sizes * typical)
        bent = bent @ np.linalg.eigh(bent.T @ gram @ bent)[1][:, ::-1]
        bent *= np.sign(np.cos(np.arange(len(bent))) @ bent)  # signs that rounding cannot flip
        sizes = np.ones_like(sizes)
    else:
        sizes = sizes[sizes.any(axis=1)] * typical
    units = tuple(1 / typical for _ in sizes)
    return Part(
        name=name, columns=columns, free=free, penalised=bent, penalties=sizes, units=units, means=totals / rows
    )


def random_walks(splines: tuple[Spline, ...], order: int, known: dict) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each spline's walk. `known` saves decomposing it again for another curve on the same knots."""
    keys = [
        (spline.breaks.tobytes(), np.asarray(spline.steps, float).tobytes(), spline.degree, spline.cyclic, order)
        for spline in splines
    ]
    for key, spline in zip(keys, splines, strict=True):
        if key not in known:
            known[key] = spline.random_walk(order)
    return [known[key] for key in keys]


def _lengths(directions: np.ndarray, gram: np.ndarray) -> np.ndarray:
    return (directions * (gram @ directions)).sum(axis=0)


def _orthonormal(directions: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Gram-Schmidt over the rows. A direction that they cannot tell from the earlier ones becomes zero."""
    out = np.zeros_like(directions)
    for index, direction in enumerate(directions.T):
        rest = direction - out @ (out.T @ (gram @ direction))
        length = rest @ gram @ rest
        if length > 1e-15 * (direction @ gram @ direction):
            out[:, index] = rest / np.sqrt(length)
    return out
