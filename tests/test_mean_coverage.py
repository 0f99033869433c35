"""Smaller runs of benchmarks/mean_coverage.py."""

import mean_coverage as study
import numpy as np
import pytest

SETS = 120


@pytest.mark.parametrize("name", study.SCENARIOS)
def test_intervals_cover(name):
    slopes, curves = study.coverage(study.SCENARIOS[name], SETS, seed=7)
    error = np.sqrt(0.95 * 0.05 / SETS)
    assert slopes.min() > 0.95 - 3 * error
    assert abs(slopes.mean() - 0.95) < 3 * error / np.sqrt(len(slopes))
    # A curve's share is a mean over 20 points, worth about four independent ones. The promise is 0.92.
    assert (curves > 0.92 - 2 * error / 2).all() and (curves < 0.995).all()
