"""Hamiltonian Monte Carlo. The normal approximation sets the geometry, and a Metropolis test keeps it exact."""

from dataclasses import replace

import numpy as np

from semibayes.inference.mcmc.chains import Segment
from semibayes.linalg.precision import Curvature, Precision
from semibayes.models.quantile.ald import leapfrog
from semibayes.models.quantile.ald.leapfrog import Banded, LossRows, Potential, Scratch
from semibayes.models.quantile.variational import Approximation, Target

_STEERING_MARGIN = 3.0  # in posterior SDs: a row farther than this from the fit seldom changes sign
_LINKED = 0.2  # the share of a flat coordinate's variance that a term explains
_LENIENCE = 9  # the radius allows each delta to be three times as large
_SAFE_MARGIN = 7  # beyond the usual radius, so that a draw hardly ever needs all the rows
_SMOOTHING_STRIDE = 1.3  # log delta's tails are longer than its curvature at the mode suggests


class HMCSampler:
    warmup, draws, may_stick = 60, 300, True

    def __init__(self, target: Target, fit: Approximation) -> None:
        self.target, self.fit = target, fit
        self.turn, turned, turned_fit = _diagonalised(target, fit)
        self.potential, self.centre = _potential(turned, turned_fit)
        potential = self.potential
        self.work = 8 * (potential.steering * potential.near.starts.shape[1] + potential.basis.values.size // 8) + len(
            potential.margins
        )

    def chain(self, seed: np.random.SeedSequence, warmup: int) -> "_Chain":
        return _Chain(self, seed, warmup)


class _Chain:
    def __init__(self, sampler: HMCSampler, seed: np.random.SeedSequence, warmup: int) -> None:
        self._sampler, potential = sampler, sampler.potential
        self._rng = np.random.default_rng(seed)
        count, size = potential.penalties.shape
        raw = len(potential.slope)
        self._scratch = Scratch(*(np.zeros(length) for length in (size, size, raw, raw, size, size, count)))
        self._state = np.zeros((7, size + count + 1))
        used = len(potential.root.spans)
        self._state[0, :used] = potential.root.values @ self._rng.standard_normal(size)
        self._state[0, size:-1] = sampler.centre * np.exp(
            0.2 * potential.smoothing[4] * self._rng.standard_normal(count)
        )
        self._tuning = np.array([np.log(1.1) - np.log(used + count) / 4, 0, warmup])

    def advance(self, iterations: int) -> Segment:
        potential, target = self._sampler.potential, self._sampler.target
        count, size = potential.penalties.shape
        used = len(potential.root.spans)
        normals = self._rng.standard_normal((iterations, size + count))
        normals[:, used:size] = 0
        out = np.empty((iterations, size + count + 1))
        leapfrog.run(
            potential, self._scratch, self._state, self._tuning, normals, self._rng.random((iterations, 2)), out
        )
        sigma = None
        if target.sigma_prior is not None:  # it was integrated out, so it follows exactly from each draw's loss
            sigma = (potential.sigma_scale + out[:, -1]) / self._rng.standard_gamma(potential.sigma_shape, iterations)
        return Segment(self._sampler.fit.mean + out[:, :used] @ self._sampler.turn.T, out[:, size:-1] ** 2, sigma)


def _diagonalised(target: Target, fit: Approximation) -> tuple[np.ndarray, Target, Approximation]:
    """New coordinates, `b = turn @ c`, in which a change in one term's smoothing disturbs the rest least.

    A term with one penalty gets a diagonal posterior, and coordinates with a flat prior follow the others.
    """
    prior, penalties, covariance = target.prior, target.prior.penalties.copy(), fit.precision.covariance
    owners = (penalties > 0).sum(axis=0) + (prior.fixed > 0)
    turn, flat = np.eye(len(fit.mean)), np.flatnonzero(owners == 0)
    follow = -np.linalg.solve(fit.curvature.dense[np.ix_(flat, flat)], fit.curvature.dense[flat])
    for penalty in penalties:
        used = np.flatnonzero(penalty)
        block, root, pulled = np.ix_(used, used), np.sqrt(penalty[used]), follow[:, used]
        if (owners[used] == 1).all():
            directions = np.linalg.eigh(covariance[block] * root * root[:, None])[1]
            directions *= np.where(np.cos(used) @ directions < 0, -1, 1)  # signs that rounding cannot flip
            turn[block], penalty[used] = directions / root[:, None], 1
        # Slight links are left out, to keep the matrix that every step multiplies by sparse.
        linked = ((pulled @ covariance[block]) * pulled).sum(axis=1) > _LINKED * covariance.diagonal()[flat]
        turn[np.ix_(flat[linked], used)] = pulled[linked] @ turn[block]
    prior_mean, mean = np.linalg.solve(turn, np.column_stack([prior.mean, fit.mean])).T
    prior = replace(prior, penalties=penalties, mean=prior_mean)
    curvature = Curvature.of(turn.T @ fit.curvature.dense @ turn)
    precision = Precision(curvature, prior.precision(fit.log_delta))
    turned = replace(target, design=replace(target.design, basis=target.design.basis @ turn), prior=prior)
    return turn, turned, replace(fit, mean=mean, curvature=curvature, precision=precision)


def _potential(target: Target, fit: Approximation) -> tuple[Potential, np.ndarray]:
    """The potential energy about the approximation's mean, and where each smoothing parameter's x starts."""
    design, loss, prior = target.design, target.loss, target.prior
    size = -(-design.size // 4) * 4
    lam, variances = prior.precision(fit.log_delta), fit.precision.variances
    information = np.maximum(1 / variances - lam, 1e-9 / variances)
    # The delta at which the data begin to see the term. Inverse gamma priors keep away from zero by themselves.
    visible = information / np.where(prior.penalties > 0, prior.penalties, np.inf)
    delta = np.exp(fit.log_delta)
    resolution = np.where(prior.rate > 0, delta / 20, np.minimum((visible**2).sum(axis=1) ** -0.25, 2 * delta))
    centre = np.arcsinh(delta / resolution)
    spread = np.sqrt(prior.log_delta_variances(fit.log_delta, fit.precision)) * _SMOOTHING_STRIDE

    # A radius that is lenient with the rough directions stays small when the smoothing wanders.
    lenient = Precision(fit.curvature, lam / _LENIENCE)
    margins = np.abs(fit.residuals) / np.sqrt(design.predictor_variances(lenient) + 1e-300)
    safe_radius = np.sqrt(design.size - (1 - 1 / _LENIENCE) * lam @ variances) + _SAFE_MARGIN
    near = np.flatnonzero(margins < safe_radius)
    near = near[margins[near].argsort()]
    steering = np.count_nonzero(fit.residuals[near] ** 2 < _STEERING_MARGIN**2 * fit.variances[near])
    rows, scores = design.rows.take(near), loss.scores(fit.residuals)
    shape, scale = (0.0, 0.0) if target.sigma_prior is None else target.sigma_given(0.0)
    potential = Potential(
        base=float(scores @ fit.residuals),
        slope=design.rows.padded(design.rows.transpose_times(scores)),
        near=LossRows(rows.values, rows.starts, fit.residuals[near], loss.weights[near]),
        margins=margins[near],
        steering=int(steering),
        steering_limit=float(3 * information @ variances + 15),
        safe_radius=float(safe_radius),
        every=LossRows(design.rows.values, design.rows.starts, fit.residuals, loss.weights),
        basis=_banded(design.basis, size),
        root=_banded(fit.precision.root * np.sqrt(information + lam)[:, None], size),
        radius=_banded(lenient.inverse_root, size),
        sigma_shape=float(shape),
        sigma_scale=float(scale),
        offset=_padded(prior.mean - fit.mean, size),
        information=_padded(information, size, 1.0),
        pull=_padded((fit.mean - prior.mean) * (information + lam), size),
        fixed=_padded(prior.fixed, size),
        penalties=_padded(prior.penalties, size),
        smoothing=np.array([prior.power, prior.rate, prior.cauchy_scale, resolution, spread]),
    )
    return potential, centre


def _padded(values: np.ndarray, size: int, filler: float = 0.0) -> np.ndarray:
    out = np.full((*values.shape[:-1], size), filler)
    out[..., : values.shape[-1]] = values
    return out


def _banded(matrix: np.ndarray, size: int) -> Banded:
    values = _padded(matrix, size)
    used = (values != 0).reshape(len(values), -1, 4).any(axis=2)
    first, last = used.argmax(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1)
    return Banded(values, 4 * np.column_stack([first, np.where(used.any(axis=1), last, first)]))
