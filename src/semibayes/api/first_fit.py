"""A fit from which the terms themselves are learnt, before the real one."""

from dataclasses import dataclass

import numpy as np

from semibayes.linalg.matrix import DesignMatrix


@dataclass(frozen=True)
class FirstFit:
    coefficients: np.ndarray  # raw
    effects: np.ndarray  # of the eliminated groups
    residuals: np.ndarray
    #: One over each residual's variance, if a family gives it. They are then working residuals, of any shape.
    information: np.ndarray | None = None

    @classmethod
    def of(
        cls, design: DesignMatrix, mean: np.ndarray, residuals: np.ndarray, information: np.ndarray | None = None
    ) -> "FirstFit":
        effects = mean[len(mean) - design.groups.size :]
        return cls(design.basis @ mean[: design.size], effects, residuals, information)
