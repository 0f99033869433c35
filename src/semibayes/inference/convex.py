"""The minimum of a convex function from its gradient alone, by preconditioned L-BFGS."""

from collections.abc import Callable

import numpy as np

Map = Callable[[np.ndarray], np.ndarray]

_FLAT_ENOUGH = 0.6  # a line search ends where the slope is this share of the first
_LONGEST_GROWTH = 4.0


def minimise(descent: Map, start: np.ndarray, guess: Map, tolerance: float, reach: float, calls: int) -> np.ndarray:
    """`descent` is minus the gradient, and `guess` like the Hessian's inverse. It ends where `descent` was last called.

    It stops after so many `calls`, or when a full step would gain less than `tolerance`. No first try goes beyond
    the squared distance `reach`: from a steep wall, a full step would land far out on the flat.
    """
    point, force, pairs = start, descent(start), list[tuple[np.ndarray, np.ndarray]]()
    while calls > 0:
        direction = _direction(force, pairs, guess)
        if (first := direction @ force) <= tolerance:
            break
        length, low, high = min(np.sqrt(reach / first), 1.0), (0.0, first), None
        while True:
            new_force, calls = descent(point + length * direction), calls - 1
            slope = direction @ new_force
            if abs(slope) <= _FLAT_ENOUGH * first or (calls <= 0 and slope > -first):
                break
            low, high = ((length, slope), high) if slope > 0 else (low, (length, slope))
            if high is None:
                length *= _LONGEST_GROWTH if slope >= first else min(first / (first - slope), _LONGEST_GROWTH)
            else:  # a secant, kept off the ends of its bracket
                length = low[0] + (high[0] - low[0]) * np.clip(low[1] / (low[1] - high[1]), 0.1, 0.9)
        if slope < first:
            pairs.append((length * direction, force - new_force))
        point, force = point + length * direction, new_force
    return point


def _direction(force: np.ndarray, pairs: list[tuple[np.ndarray, np.ndarray]], guess: Map) -> np.ndarray:
    shares = []
    for move, change in reversed(pairs):
        shares.append(move @ force / (move @ change))
        force = force - shares[-1] * change
    direction = guess(force)
    for (move, change), share in zip(pairs, reversed(shares), strict=True):
        direction += move * (share - change @ direction / (move @ change))
    return direction
