"""Tied responses: heaps, as from rounding or counting, and point masses at the least or the greatest value."""

from dataclasses import dataclass

import numpy as np

from semibayes.inference.robust import centre_and_spread, thinned

_DUST = 1e-9  # of the response's spread: values this close differ by floating point's rounding alone
_FAR = 20.0  # ranges of the other rows
_STRAYS = 0.1  # the rows beside a heap are its neighbour once they are this share of it, and until then strays
_LEAST_MASS, _FEWEST_ROWS = 0.01, 3  # fewer rows at an extreme are no sign of a bound


@dataclass(frozen=True)
class Ties:
    """A row in a heap stands for its value plus or minus `half_widths`. A mass at a bound stays a point."""

    half_widths: np.ndarray
    sides: np.ndarray  # -1 for a row at the lower bound, 1 at the upper, and else 0
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def tamed(self, response: np.ndarray) -> np.ndarray:
        """With a mass that lies far from all the other rows, as a code of 9,999,999 does, brought in beside them."""
        rest = response[self.sides == 0] if self.sides.any() else ()
        if not len(rest):
            return response
        margin = _FAR * np.ptp(rest)
        low, high = np.min(rest), np.max(rest)
        far = (response < low - margin) | (response > high + margin)
        return np.where(far, np.clip(response, 2 * low - high, 2 * high - low), response) if margin else response

    @classmethod
    def none(cls, rows: int) -> "Ties":
        return cls(np.broadcast_to(0.0, rows), np.broadcast_to(np.int8(0), rows))

    @classmethod
    def of(cls, response: np.ndarray, observed: np.ndarray | None) -> "Ties":
        dust = _DUST * centre_and_spread(response)[1]
        if (np.diff(np.sort(response[thinned(len(response), 2000)])) > dust).all():
            return cls.none(len(response))
        ordered = np.sort(response)
        starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > dust)
        values, counts = ordered[starts], np.diff(starts, append=len(ordered))
        strays = (_STRAYS * counts).astype(int)
        below = values - ordered[np.maximum(starts - 1 - strays, 0)]
        above = ordered[np.minimum(starts + counts + strays, len(ordered) - 1)] - values
        codes, sides = values.searchsorted(response, side="right") - 1, np.zeros(len(values), np.int8)
        bounds = [-np.inf, np.inf]
        for end, side in ((0, -1), (-1, 1)):
            seen = counts[end] if observed is None else observed[codes == end % len(values)].sum()
            # A time that was censored at the greatest value lies beyond it.
            if seen >= max(_FEWEST_ROWS, _LEAST_MASS * len(response)) and (side < 0 or seen == counts[end]):
                sides[end], bounds[end] = side, float(values[end])
        half_widths = np.minimum(below, above) / 2 * (counts > 1)
        return cls(half_widths[codes], sides[codes], (bounds[0], bounds[1]))
