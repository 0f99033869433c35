"""Smoothing parameters integrated out, by expectation propagation with a normal site for each coordinate."""

from dataclasses import dataclass, replace

import numpy as np

from semibayes.inference.newton import Likelihood, Solution, solve
from semibayes.inference.priors import Shrinkage
from semibayes.inference.selection import Selection
from semibayes.linalg.precision import Precision

_NODES = np.linspace(-1, 1, 31)[:, None]
_RANGE = 9.0  # the nodes reach this far in log delta, and crowd towards its posterior mean
_NARROWEST = 0.01
_LONGEST_STEP = 1.0  # in a site's log SD: all the sites move at once, each as if the others stood still
_SWING, _RECOVERY = 0.5, 1.25  # a site that turns back by that share of its move halves its stride, and regains it so
_SPIKE = 1e-5  # of the slab's scale: a delta that is as good as zero
_MOST_STEPS = 60
_RANK = 2  # a term's mean moves with its delta in hardly more directions than this


class IntegratedShrinkage:
    """A prior for the solver, whose parameters are the log SDs of the normal sites that stand in for `prior`.

    With its site taken out, the posterior says of each coordinate what the data and the other terms do. Each delta's
    posterior follows from that by quadrature, and the site is reset to give the coordinate its mean over delta.

    The deltas of the prior's `choices` are half-Cauchy or else zero.
    """

    def __init__(self, prior: Shrinkage, log_delta: np.ndarray) -> None:
        self._prior, self.mean = prior, prior.mean
        self._owners, self._used = np.nonzero(prior.penalties)  # an entry for each delta and each of its coordinates
        self._starts = np.flatnonzero(np.diff(self._owners, prepend=-1))
        self._penalties, self._sharing = prior.penalties[self._owners, self._used], np.count_nonzero(prior.penalties, 0)
        self._choices = prior.choices and prior.choices.take(self._used[self._starts])
        self.selection: Selection | None = None
        #: The posterior mean and SD of each log delta.
        self.centres, self.widths = log_delta, np.ones(len(log_delta))
        self._last, self._strides = np.zeros(len(prior.mean)), np.ones(len(prior.mean))
        self.start = -0.5 * np.log(np.where(self._sharing > 0, prior.precision(log_delta), 1))

    def precision(self, log_delta: np.ndarray) -> np.ndarray:
        return np.where(self._sharing > 0, np.exp(-2 * log_delta), self._prior.fixed)

    def update(self, log_delta: np.ndarray, coefficients: np.ndarray, posterior: Precision, search: bool) -> np.ndarray:
        owners, used, variances = self._owners, self._used, posterior.variances
        #: What the rest of the model says of each coordinate: a precision, and that times a mean.
        self.information = np.maximum(1 / variances - self.precision(log_delta), 0)
        self.pulls = (coefficients - self.mean) / variances
        information, pulls = self.information[used], self.pulls[used]
        angles = _NODES * np.arcsinh(_RANGE / self.widths)
        self._nodes, spacings = self.centres + self.widths * np.sinh(angles), self.widths * np.cosh(angles)
        spacings *= angles[1] - angles[0]
        # A surface's coordinates have two deltas. Each is integrated with the other at its mean.
        others = self._prior.precision(self.centres)[used] - self._penalties * np.exp(-2 * self.centres)[owners]
        shared = (self._sharing[used] > 1) | (self._prior.fixed[used] > 0)
        lam = np.maximum(others, 0) * shared + self._penalties * np.exp(-2 * self._nodes)[:, owners]
        given = 1 / (information + lam)
        evidence = np.add.reduceat(np.log(lam * given) + pulls**2 * given, self._starts, axis=1) / 2 if len(used) else 0
        logs = evidence + self._prior.log_density(self._nodes) + np.log(spacings)
        self._weights = np.exp(logs - logs.max(axis=0))
        self._weights /= (totals := self._weights.sum(axis=0))
        self.centres = (self._weights * self._nodes).sum(axis=0)
        spread = np.sqrt((self._weights * (self._nodes - self.centres) ** 2).sum(axis=0))
        self.widths = np.clip(spread, np.maximum(self.widths / 2, _NARROWEST), 1.0)
        if self._choices is not None:
            scales = self._prior.cauchy_scale
            shares, slab = self._choices.posterior(logs.max(axis=0) + np.log(totals / (np.pi / 2 * scales)))
            self.selection = Selection(self._choices.names, shares)
            spike = np.minimum(np.log(_SPIKE * scales), self._nodes[0])
            self._nodes, self._weights = np.vstack([spike, self._nodes]), np.vstack([1 - slab, slab * self._weights])
            lam = np.vstack([lam[0] + self._penalties * np.exp(-2 * spike)[owners], lam])
            given = 1 / (information + lam)
        weights = self._weights[:, owners]
        average = (weights * given).sum(axis=0)
        self._departures = np.sqrt(weights) * (given - average) * pulls / variances[used]
        sites = -0.5 * np.log((weights * given * lam).sum(axis=0) / average)
        wanted = np.bincount(used, sites, len(log_delta)) / np.maximum(self._sharing, 1)
        move = wanted - log_delta
        # Terms that can each explain one effect all take it up at once, and then all drop it.
        self._strides = np.where(
            move * self._last < -_SWING * self._last**2, self._strides / 2, np.minimum(self._strides * _RECOVERY, 1)
        )
        self._last = move
        return self._strides * np.clip(move, -_LONGEST_STEP, _LONGEST_STEP)

    def pushes(self, posterior: Precision) -> np.ndarray:
        """Solved for, they are a root of the covariance of the conditional mean, over the deltas' posterior."""
        pushes = np.zeros((len(self.mean), _RANK * len(self._starts)))
        for index, span in enumerate(np.split(np.arange(len(self._used)), self._starts[1:]) if len(self._used) else ()):
            departures = self._departures[:, span]
            sds = np.sqrt(posterior.variances[self._used[span]])
            leading = np.linalg.svd(departures * sds, full_matrices=False)[0][:, :_RANK]
            pushes[self._used[span], _RANK * index : _RANK * index + leading.shape[1]] = departures.T @ leading
        return pushes

    def log_delta_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """(delta, level)"""
        below = self._weights.cumsum(axis=0) - self._weights / 2
        found = [np.interp(levels, shares, nodes) for shares, nodes in zip(below.T, self._nodes.T, strict=True)]
        return np.reshape(found, (len(found), len(levels)))


@dataclass(frozen=True)
class Selected:
    selection: Selection
    uncertainty: np.ndarray  # (coordinate, any): a root of what not knowing the deltas adds to the covariance


def with_selection(likelihood: Likelihood, prior: Shrinkage, mode: Solution) -> tuple[Solution, Selected | None]:
    """On from the smoothing's mode, where the likelihood stands, to its average, if the prior has choices."""
    if prior.choices is None:
        return mode, None
    sites = IntegratedShrinkage(prior, mode.log_delta)
    found = solve(likelihood, sites, mode.mean, sites.start, _MOST_STEPS)
    assert sites.selection is not None
    selected = Selected(sites.selection, found.precision.solve(sites.pushes(found.precision)))
    return replace(found, log_delta=sites.log_delta_quantiles(np.array([0.5]))[:, 0]), selected
