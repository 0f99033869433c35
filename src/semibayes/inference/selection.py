"""A spike-and-slab prior on whole terms: each is absent, constant or varying."""

from dataclasses import dataclass, replace

import numpy as np

STATES = ("absent", "constant", "varying")


@dataclass(frozen=True)
class Selection:
    names: tuple[str, ...]
    probabilities: np.ndarray  # (term, STATES)


@dataclass(frozen=True)
class Choices:
    """Each entry is in the model when its term is in its `state` or a later one. With a term of -1, it always is."""

    names: tuple[str, ...]
    terms: np.ndarray
    states: np.ndarray  # positions in STATES

    def take(self, entries: np.ndarray) -> "Choices":
        """Any beyond the last, such as groups' effects, are always in."""
        terms = np.where(entries < len(self.terms), self.terms.take(entries, mode="clip"), -1)
        return replace(self, terms=terms, states=self.states.take(entries, mode="clip"))

    def posterior(self, evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From each entry's log Bayes factor against zero: (term, STATES), and each entry's chance of being in.

        In the prior a term is absent with probability a half, and its other states share the rest.
        """
        chosen, logs = self.terms >= 0, np.zeros((len(self.names), len(STATES)))
        np.add.at(logs, (self.terms[chosen], self.states[chosen]), evidence[chosen])
        prior = np.zeros_like(logs)
        prior[self.terms[chosen], self.states[chosen]] = 1
        prior[:, 0] = np.maximum(prior.sum(axis=1), 1)
        logs = np.where(prior > 0, logs.cumsum(axis=1), -np.inf)
        probabilities = prior * np.exp(logs - logs.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        at_least = probabilities[:, ::-1].cumsum(axis=1)[:, ::-1]
        return probabilities, np.where(chosen, np.minimum(at_least[self.terms, self.states], 1), 1)
