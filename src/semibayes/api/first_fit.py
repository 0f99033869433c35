"""A fit from which the terms themselves are learnt, before the real one."""

from dataclasses import dataclass

import numpy as np

from semibayes.linalg.matrix import DesignMatrix


@dataclass(frozen=True)
class FirstFit:
    design: DesignMatrix
    mean: np.ndarray  # of its coordinates, with the eliminated groups' last
    residuals: np.ndarray
    #: One over each residual's variance, if a family gives it. They are then working residuals, of any shape.
    information: np.ndarray | None = None

    @property
    def coefficients(self) -> np.ndarray:
        return self.design.basis @ self.mean[: self.design.size]

    @property
    def effects(self) -> np.ndarray:
        return self.mean[len(self.mean) - self.design.groups.size :]
