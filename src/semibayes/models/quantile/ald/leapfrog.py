"""The compiled core of HMC: leapfrog trajectories in the coefficients and the smoothing together.

Coordinate k is `b = prior mean + pull / (information + lam) + position / sqrt(information + lam)`, where lam is its
prior precision. Were the likelihood normal and diagonal, the position would be standard normal whatever the smoothing.
Each delta is `resolution * |sinh(x)|`: linear in x near zero, where a half-Cauchy is flat, and logarithmic far from it.
"""

from typing import NamedTuple

import numpy as np

from semibayes.linalg.jit import inline, kernel
from semibayes.linalg.rows import add_row, row_dot
from semibayes.linalg.simd import load, madd, splat, store, total

_MOST_STEPS = 100  # in a trajectory, which bounds the work when the step size collapses
_ACCEPTANCE = 0.8  # the rate that warm-up tunes the step size to


class Banded(NamedTuple):
    """A matrix whose row r is zero outside the columns `spans[r]`, which are multiples of four."""

    values: np.ndarray
    spans: np.ndarray


class LossRows(NamedTuple):
    values: np.ndarray
    starts: np.ndarray
    residuals: np.ndarray  # at the reference point
    weights: np.ndarray


class Potential(NamedTuple):
    """The posterior about a reference point. The loss is `base - slope @ change` until a residual changes sign."""

    base: float
    slope: np.ndarray
    near: LossRows  # those that may change sign, the likeliest first
    margins: np.ndarray  # the radius at which each of them could
    steering: int  # how many of them the gradient uses; the energy is exact regardless
    steering_limit: float  # the squared distance beyond which the gradient needs them all
    safe_radius: float  # beyond it, rows that are not `near` may change sign too
    every: LossRows
    basis: Banded
    root: Banded  # of the positions' covariance
    radius: Banded  # takes a change of coordinates to a vector whose length is its radius
    sigma_shape: float  # 0 where sigma is 1
    sigma_scale: float
    offset: np.ndarray  # by coordinate from here: the prior mean less the reference point
    information: np.ndarray
    pull: np.ndarray
    fixed: np.ndarray
    penalties: np.ndarray
    smoothing: np.ndarray  # (5, penalty): power, rate and Cauchy scale of the prior; resolution; the SD of x


class Scratch(NamedTuple):
    lam: np.ndarray
    change: np.ndarray
    raw_change: np.ndarray
    raw_force: np.ndarray
    force: np.ndarray
    work: np.ndarray
    delta: np.ndarray


@inline
def _multiply(matrix: Banded, vector: np.ndarray, out: np.ndarray) -> None:
    values, spans = matrix
    for row in range(len(spans)):
        result = splat(0.0)
        for column in range(spans[row, 0], spans[row, 1], 4):
            result = madd(load(values, row * values.shape[1] + column), load(vector, column), result)
        out[row] = total(result)


@inline
def _multiply_transposed(matrix: Banded, vector: np.ndarray, out: np.ndarray) -> None:
    values, spans = matrix
    for column in range(values.shape[1]):
        out[column] = 0.0
    for row in range(len(spans)):
        factor = splat(vector[row])
        for column in range(spans[row, 0], spans[row, 1], 4):
            store(out, column, madd(load(values, row * values.shape[1] + column), factor, load(out, column)))


@kernel
def _crossings(rows: LossRows, count: int, raw_change: np.ndarray, raw_force: np.ndarray) -> float:
    """The loss beyond the linear part, from those of the first `count` rows that changed sign. Adds their force."""
    values, starts, residuals, weights = rows
    loss = 0.0
    for row in range(count):
        moved = residuals[row] - row_dot(values, starts, row, raw_change, 0)
        if (moved < 0) != (residuals[row] < 0):
            loss += weights[row] * abs(moved)
            add_row(values, starts, row, -weights[row] if moved < 0 else weights[row], raw_force, 0)
    return loss


@kernel
def _force(potential: Potential, position: np.ndarray, out: np.ndarray, scratch: Scratch) -> None:
    """Minus the energy's gradient, in the units in which momenta are standard normal. Leaves the point in `scratch`."""
    lam, change, raw_change, raw_force, force, work, delta = scratch
    information, pull, penalties, smoothing = (
        potential.information,
        potential.pull,
        potential.penalties,
        potential.smoothing,
    )
    offset, slope, fixed = potential.offset, potential.slope, potential.fixed
    count, size = penalties.shape
    for k in range(size):
        lam[k] = fixed[k]
    for j in range(count):
        delta[j] = smoothing[3, j] * np.sinh(position[size + j])
        inverse = 1 / (delta[j] * delta[j])
        for k in range(size):
            lam[k] += penalties[j, k] * inverse
    distance = 0.0
    for k in range(size):
        sd = 1 / np.sqrt(information[k] + lam[k])
        change[k] = offset[k] + sd * (sd * pull[k] + position[k])
        distance += information[k] * change[k] ** 2
    _multiply(potential.basis, change, raw_change)
    loss = potential.base
    for column in range(len(slope)):
        raw_force[column] = slope[column]
        loss -= slope[column] * raw_change[column]
    rows, used = potential.near, potential.steering if distance < potential.steering_limit else len(potential.margins)
    if distance > potential.safe_radius**2:
        rows, used = potential.every, len(potential.every.residuals)
    loss += _crossings(rows, used, raw_change, raw_force)
    _multiply_transposed(potential.basis, raw_force, force)
    sharpness = (
        potential.sigma_shape / (potential.sigma_scale + max(loss, 0.1 * potential.base))
        if potential.sigma_shape
        else 1.0
    )
    for k in range(size):
        variance = 1 / (information[k] + lam[k])
        sd = np.sqrt(variance)
        away = variance * pull[k] + sd * position[k]
        on_b = sharpness * force[k] - lam[k] * away
        force[k] = on_b * sd
        # Twice the energy's derivative in lam.
        work[k] = (
            on_b * variance * (away + variance * pull[k]) + away * away - information[k] * variance / (lam[k] + 1e-300)
        )
    _multiply_transposed(potential.root, force, out)
    for j in range(count):
        through_lam = 0.0
        for k in range(size):
            through_lam += penalties[j, k] * work[k]
        power, rate, cauchy_scale, resolution = smoothing[0, j], smoothing[1, j], smoothing[2, j], smoothing[3, j]
        d = delta[j]
        on_delta = (through_lam + 2 * rate) / d**3 + (power - 1) / d - 2 * d / (cauchy_scale * cauchy_scale + d * d)
        stretch = np.sqrt(resolution * resolution + d * d)
        out[size + j] = smoothing[4, j] * (on_delta * stretch + d / stretch)


@kernel
def _energy(potential: Potential, position: np.ndarray, scratch: Scratch) -> tuple[float, float]:
    """The exact energy and loss at the point that `_force` last saw."""
    lam, change, raw_change, raw_force, _, work, delta = scratch
    information, pull, smoothing, slope, margins = (
        potential.information,
        potential.pull,
        potential.smoothing,
        potential.slope,
        potential.margins,
    )
    _multiply(potential.radius, change, work)
    radius = energy = 0.0
    for k in range(len(potential.radius.spans)):
        radius += work[k] * work[k]
        variance = 1 / (information[k] + lam[k])
        if lam[k] > 0:
            away = variance * pull[k] + np.sqrt(variance) * position[k]
            energy += (lam[k] * away * away - np.log(lam[k] * variance)) / 2
    radius = np.sqrt(radius)
    for j in range(len(delta)):
        d2 = delta[j] * delta[j]
        energy += (1 - smoothing[0, j]) * np.log(d2) / 2 + smoothing[1, j] / d2 + np.log1p(d2 / smoothing[2, j] ** 2)
        energy -= np.log(smoothing[3, j] ** 2 + d2) / 2
    loss = potential.base
    for column in range(len(slope)):
        loss -= slope[column] * raw_change[column]
    low, high = 0, len(margins)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if margins[middle] <= radius else (low, middle)
    rows, count = (
        (potential.near, low) if radius < potential.safe_radius else (potential.every, len(potential.every.residuals))
    )
    loss += _crossings(rows, count, raw_change, raw_force)
    return energy + (
        potential.sigma_shape * np.log(potential.sigma_scale + loss) if potential.sigma_shape else loss
    ), loss


@kernel
def run(
    potential: Potential,
    scratch: Scratch,
    state: np.ndarray,
    tuning: np.ndarray,
    normals: np.ndarray,
    uniforms: np.ndarray,
    out: np.ndarray,
) -> None:
    """One transition for each row of `normals`. `out` gets the change of coordinates, the deltas and the loss.

    `state` has the rows: position, force, record, and four of scratch. `tuning` is the log step size, the number of
    warm-up transitions made and the number to make.
    """
    position, force, record, proposed, new_force, momentum, velocity = (
        state[0], state[1], state[2], state[3], state[4], state[5], state[6]
    )  # fmt: skip
    count, size = potential.penalties.shape
    width, change, delta, smoothing = size + count, scratch.change, scratch.delta, potential.smoothing
    energy = np.inf
    for iteration in range(-1, len(normals)):  # the first round only evaluates the starting point
        step = np.exp(tuning[0])
        steps = 0 if iteration < 0 else min(int((1.0 + 0.9 * uniforms[iteration, 0]) / step + 1), _MOST_STEPS)
        kinetic = 0.0
        for k in range(width):
            proposed[k] = position[k]
        if steps:
            for k in range(width):
                kinetic += normals[iteration, k] ** 2
                momentum[k] = normals[iteration, k] + step / 2 * force[k]
        for substep in range(max(steps, 1)):
            if steps:
                _multiply(potential.root, momentum, velocity)
                for j in range(count):
                    velocity[size + j] = smoothing[4, j] * momentum[size + j]
                for k in range(width):
                    proposed[k] += step * velocity[k]
            _force(potential, proposed, new_force, scratch)
            kick = step if substep < steps - 1 else step / 2
            for k in range(width):
                momentum[k] += kick * new_force[k]
        for k in range(width):
            kinetic -= momentum[k] ** 2
        new_energy, loss = _energy(potential, proposed, scratch)
        gain = energy - new_energy + kinetic / 2
        chance = np.exp(min(gain, 0.0)) if gain > -700 else 0.0  # so NaN is a rejection
        if iteration < 0 or uniforms[iteration, 1] < chance:
            energy = new_energy
            for k in range(width):
                position[k], force[k] = proposed[k], new_force[k]
                record[k] = change[k] if k < size else delta[k - size]
            record[width] = loss
        if iteration >= 0:
            for k in range(width + 1):
                out[iteration, k] = record[k]
            if tuning[1] < tuning[2]:
                tuning[1] += 1
                tuning[0] = min(tuning[0] + (chance - _ACCEPTANCE) * 2.5 / (tuning[1] + 4) ** 0.8, 0.3)
