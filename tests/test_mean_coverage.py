"""Smaller runs of benchmarks/mean_coverage.py."""

import runpy
from pathlib import Path

import numpy as np
import pytest

STUDY = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "mean_coverage.py"))
SETS = 120


@pytest.mark.parametrize("name", STUDY["SCENARIOS"])
def test_intervals_cover(name):
    slopes, curves = STUDY["coverage"](STUDY["SCENARIOS"][name], SETS, seed=7)
    error = np.sqrt(0.95 * 0.05 / SETS)
    assert slopes.min() > 0.95 - 3 * error
    assert abs(slopes.mean() - 0.95) < 3 * error / np.sqrt(len(slopes))
    # A curve's share is a mean over 20 points, worth about four independent ones. The promise is 0.92.
    assert (curves > 0.92 - 2 * error / 2).all() and (curves < 0.995).all()
