"""The links between a linear predictor and a mean."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, logit

_LARGEST = 300.0  # the mean's square must be a number too
_SCORES = np.linspace(-6, 6, 49)


class Link(ABC):
    name: str

    @abstractmethod
    def of(self, mean: np.ndarray) -> np.ndarray:
        """The predictor."""

    @abstractmethod
    def inverse(self, predictor: np.ndarray) -> np.ndarray:
        """The mean."""

    @abstractmethod
    def derivative(self, predictor: np.ndarray) -> np.ndarray:
        """Of the mean with respect to the predictor."""

    @abstractmethod
    def average(self, predictor: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The mean over groups whose effects are normal with this variance."""


class Log(Link):
    name = "log"

    def of(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def inverse(self, predictor: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(predictor, -_LARGEST, _LARGEST))

    def derivative(self, predictor: np.ndarray) -> np.ndarray:
        return self.inverse(predictor)

    def average(self, predictor: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return self.inverse(predictor + variance / 2)


class Logit(Link):
    name = "logit"

    def of(self, mean: np.ndarray) -> np.ndarray:
        return logit(mean)

    def inverse(self, predictor: np.ndarray) -> np.ndarray:
        return expit(predictor)

    def derivative(self, predictor: np.ndarray) -> np.ndarray:
        return expit(predictor) * expit(-predictor)

    def average(self, predictor: np.ndarray, variance: np.ndarray) -> np.ndarray:
        sd, masses = np.sqrt(variance), np.exp(-(_SCORES**2) / 2)
        total = np.zeros(np.broadcast(predictor, sd).shape)
        for score, mass in zip(_SCORES, masses / masses.sum(), strict=True):
            total += mass * expit(predictor + score * sd)
        return total
