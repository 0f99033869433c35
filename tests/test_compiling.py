"""The first run after installing, and those that follow it."""

import os
import subprocess
import sys

FITS = """
import semibayes as sb
for posterior in ("calibrated", "ald"):
    fit = sb.fit_quantile("weight ~ sex + s(weeks)", sb.example("births"), 0.3, posterior=posterior, seed=1)
    print(fit.coef().estimate.tolist())
"""


def test_only_the_first_run_compiles_and_it_gives_the_same_draws(tmp_path):
    settings = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "capture_output": True, "text": True}
    first, second = (subprocess.run([sys.executable, "-c", FITS], check=True, **settings) for _ in range(2))
    assert (first.stderr.count("compiling"), second.stderr.count("compiling")) == (1, 0)
    assert first.stdout == second.stdout != ""
