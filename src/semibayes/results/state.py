"""A fit's plain state: all that its tables, checks and pictures are made from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from semibayes.design import Sample, Spec, training_sample
from semibayes.errors import InputError, listing, warn
from semibayes.families import Family
from semibayes.inference.posterior import Posterior
from semibayes.inference.process import QuantileProcess
from semibayes.inference.records import BayesRecord, LeastSquares, LocalRecord, Noise, TestRecord
from semibayes.inference.selection import Selection
from semibayes.results.outcomes import coded, family_sample
from semibayes.settings import checked_taus

_FEW_UNSEEN = 0.05
_BEYOND = {1: "beyond the last event", -1: "below the least value that was seen"}


@dataclass(frozen=True)
class Origin:
    """The rows that a fit came from, in counts and column names."""

    rows: int
    incomplete: int
    censored: int
    weights: str | None
    cluster: str | None
    cluster_count: int
    response_mean: float  # with `rows`, it tells the training rows from others
    labels: tuple[str, ...] = ()  # a binomial response's failure and success, if it held labels
    trials: str | None = None

    @classmethod
    def of(cls, sample: Sample, weights: str | None, cluster: str | None) -> "Origin":
        censored = 0 if sample.observed is None else int((~sample.observed).sum())
        mean = float(sample.response.mean())
        return cls(len(sample), sample.incomplete, censored, weights, cluster, sample.cluster_count, mean)

    def describes(self, sample: Sample) -> bool:
        gap = abs(sample.response.mean() - self.response_mean)
        return len(sample) == self.rows and gap <= 1e-9 * sample.response.std() + 1e-14 * abs(self.response_mean)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FitState(ABC):
    """What both models have. The posterior's first axis runs over the *series*: each quantile, or the one mean."""

    estimand: ClassVar[str]
    spec: Spec
    posterior: Posterior
    origin: Origin
    family: Family | None = None  # if there is one, the posterior is on its link's scale
    selection: Selection | None = None
    doubts: tuple[str, ...] = ()  # the warnings that fitting drew
    sample: Sample | None = None  # the training rows, in memory only
    cache: dict[str, Any] = field(default_factory=dict, init=False)  # of what is worked out on first use

    @property
    def formula(self) -> str:
        return self.spec.layout.formula.text

    @property
    @abstractmethod
    def keys(self) -> dict[str, tuple[float, ...]]:
        """The columns that tell a table's series apart."""

    @abstractmethod
    def at(self, tau: Any) -> Self:
        """The same fit, showing these quantiles. None leaves it as it is."""

    def among(self, new_groups: bool) -> Self:
        """With `new_groups`, the same fit for rows whose groups were never seen."""
        if new_groups not in (True, False):
            raise InputError(f"new_groups must be True or False, not {new_groups!r}.")
        if not (new_groups and self.spec.layout.groupings):
            return self
        if "population" not in self.cache:
            layout = replace(self.spec.layout, new_groups=True)
            self.cache["population"] = replace(self, spec=replace(self.spec, layout=layout))
        return self.cache["population"]

    def rows(self, data: Any = None) -> Sample:
        """The complete rows of `data`, or else the training rows, which a loaded fit does not have."""
        formula, origin = self.spec.layout.formula, self.origin
        if data is not None and self.family is not None:
            data = coded(formula, data, origin.labels)
            return family_sample(formula, data, self.family, origin.weights, origin.cluster, origin.trials)
        if data is not None:
            return training_sample(formula, data, origin.weights, origin.cluster)
        if self.sample is None:
            raise InputError("A saved fit holds no training rows. Pass them as data=.")
        return self.sample


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class QuantileState(FitState):
    estimand = "quantiles"
    taus: tuple[float, ...]  # rising
    kind: str  # the `posterior` argument
    process: QuantileProcess | None = None  # without it, the quantiles are separate fits, and there are no others

    @property
    def keys(self) -> dict[str, tuple[float, ...]]:
        return {"tau": self.taus}

    def at(self, tau: Any) -> Self:
        if tau is None:
            return self
        if self.process is not None:
            taus = checked_taus(tau)
            shown = replace(self, taus=taus, posterior=marginals(self.process, taus))
            for doubt in shown.unseen():
                if doubt not in self.doubts:
                    warn(doubt)
            return shown
        chosen = [self.position(value) for value in checked_taus(tau)]
        return replace(self, taus=tuple(self.taus[index] for index in chosen), posterior=self.posterior.take(chosen))

    def unseen(self) -> list[str]:
        """Doubts about quantiles that censoring hides for some rows."""
        if self.process is None or (seen := self.process.follow_up) is None:
            return []
        shares = (self.process.weights(self.taus) @ seen.unseen).clip(0, 1)
        moves = self.posterior.blind
        blind = [False] * len(shares) if moves is None else [some.any() for some in moves]
        return [
            f"Because of censoring, the quantile tau={tau:g} cannot be estimated for {share:.0%} of the rows: it lies "
            f"{_BEYOND[seen.side]} among rows like them, and the fit is an extrapolation. "
            f"Use a {'lower' if seen.side > 0 else 'higher'} tau."
            for tau, share, hidden in zip(self.taus, shares, blind, strict=True)
            if share > _FEW_UNSEEN or hidden
        ]

    def position(self, tau: float) -> int:
        for index, fitted in enumerate(self.taus):
            if isinstance(tau, int | float | np.number) and abs(fitted - tau) < 1e-9:
                return index
        raise InputError(f"tau={tau!r} was not fitted. The quantiles are {listing(self.taus, 25)}.")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MeanState(FitState):
    """It has either a `family` or `least_squares`. `slope_dfs` leaves out the intercept."""

    estimand = "mean"
    slope_dfs: np.ndarray
    least_squares: LeastSquares | None = None
    locals: tuple[LocalRecord, ...] = ()
    bayes: BayesRecord | None = None
    liu: float | None = None
    restrictions: str | None = None
    test: TestRecord | None = None

    @property
    def keys(self) -> dict[str, tuple[float, ...]]:
        return {}

    @property
    def noise(self) -> Noise:
        return self.gaussian("An error SD").noise

    @property
    def gram(self) -> np.ndarray:
        return self.gaussian("Wu's G").gram

    @property
    def constant(self) -> np.ndarray:
        return self.gaussian("The covariance under equal variances").constant

    @property
    def paper(self) -> np.ndarray:
        return self.gaussian("Wu's covariance").paper

    def gaussian(self, wanted: str) -> LeastSquares:
        if self.least_squares is None:
            raise InputError(f"{wanted} belongs to least squares, and a fit with a family maximises a likelihood.")
        return self.least_squares

    @property
    def slope_names(self) -> list[str]:
        return list(self.spec.linear_names[self.spec.layout.formula.intercept :])

    def at(self, tau: Any) -> Self:
        if tau is not None:
            raise InputError(f"tau={tau!r} was not fitted. This is a mean fit.")
        return self


def marginals(process: QuantileProcess, taus: tuple[float, ...]) -> Posterior:
    if (seen := process.follow_up) and (hidden := [tau for tau in taus if seen.side * (tau - seen.limit) > 0]):
        raise InputError(
            f"The quantile tau={hidden[0]:g} cannot be estimated: with this much censoring it lies "
            f"{_BEYOND[seen.side]} for most rows. The data reach no further than about tau={seen.limit:.2f}."
        )
    return process.at(taus)
