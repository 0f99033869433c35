"""The default fit's time against qgam, through each interface; two cores against one; and ten million rows."""

import compileall
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from common import FORMULA, duration, heading, median_seconds, paper_data, r_seconds, row, run_r

import semibayes as sb

REPEATS = {200: 9, 2_000: 9, 20_000: 5, 200_000: 3}
MANY, MOST = np.arange(1, 20) / 20, np.arange(1, 100) / 100
WAGES = "log(wage) ~ ethnicity + smsa + parttime + s(experience) + s(experience, by=education)"
R_WAGES = f"""
    suppressMessages(library(qgam))
    d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
    fit <- mqgam({WAGES}, data = d, qu = c(0.1, 0.5, 0.9), discrete = TRUE)
    print(qdo(fit, c(0.1, 0.5, 0.9), summary))
"""


def our_seconds(data, tau, repeats, threads=1):
    sampling = sb.Sampling(threads=threads)
    return median_seconds(lambda _: sb.fit_quantile(FORMULA, data, tau, method="fast", sampling=sampling), repeats)


def estimator_seconds(data, tau, repeats):
    from semibayes.sklearn import QuantileRegressor

    model = QuantileRegressor(FORMULA.split("~")[1], tau=tau, method="fast", sampling=sb.Sampling(threads=1))
    features = data.drop(columns="y")
    return median_seconds(lambda seed: model.set_params(seed=seed).fit(features, data.y), repeats)


def against_qgam(path):
    heading("Rows", "τ", "qgam", "Default", "Through scikit-learn")
    for rows, repeats in REPEATS.items():
        data = paper_data(rows)
        data.to_csv(path, index=False)
        for tau in (0.5, 0.1):
            peer = r_seconds("qgam", f"qgam({FORMULA}, data = d, qu = {tau}, discrete = TRUE)", path, repeats // 2 | 1)
            ours = our_seconds(data, tau, repeats), estimator_seconds(data, tau, repeats)
            row(f"{rows:,}", tau, duration(peer), *(f"{duration(seconds)} ({peer / seconds:.1f}x)" for seconds in ours))


def many_quantiles(path):
    heading("Rows", "mqgam, 19 quantiles", "Default", "99 quantiles over three", "Two cores against one")
    for rows, repeats in REPEATS.items():
        data = paper_data(rows)
        data.to_csv(path, index=False)
        peer = r_seconds("qgam", f"mqgam({FORMULA}, data = d, qu = (1:19) / 20, discrete = TRUE)", path, 1)
        three, ours, most = (our_seconds(data, taus, repeats) for taus in ([0.1, 0.5, 0.9], MANY, MOST))
        gain = ours / our_seconds(data, MANY, repeats, 2)
        row(
            f"{rows:,}", duration(peer), f"{duration(ours)} ({peer / ours:.0f}x)", f"{most / three:.2f}", f"{gain:.2f}x"
        )


def command_line(path):
    sb.example("wages").to_csv(path, index=False)
    compileall.compile_dir(Path(sb.__file__).parent, quiet=1)  # as installing does
    command = [sys.executable, "-m", "semibayes", "quantile", str(path), WAGES, "--tau", "0.1,0.5,0.9"]
    ours = median_seconds(lambda _: subprocess.run(command, check=True, capture_output=True), 5)
    peer = median_seconds(lambda _: run_r(R_WAGES, path), 3)
    heading("The README's example", "Rscript and qgam", "`semibayes quantile`", "Ratio")
    row("From the shell, start to finish", duration(peer), duration(ours), f"{peer / ours:.1f}x")


def huge_fit(rows):
    """Seconds, and the whole process's peak memory in GB: Python, the libraries and the data included."""
    warnings.simplefilter("ignore")  # of the incomplete rows
    data = paper_data(rows)
    data.loc[::100, "x1"] = data.loc[1::100, "u"] = np.nan
    start = time.perf_counter()
    sb.fit_quantile(FORMULA, data, seed=1)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / 1e9 * (1 if sys.platform == "darwin" else 1024)


def huge():
    heading("Rows, 2% of them incomplete", "Default fit, two cores", "Peak memory")
    for rows in (1_000_000, 10_000_000):
        with ProcessPoolExecutor(1, get_context("forkserver")) as process:  # which does not inherit this one's peak
            seconds, gigabytes = process.submit(huge_fit, rows).result()
        row(f"{rows:,}", duration(seconds), f"{gigabytes:.2f} GB")


def main():
    warnings.simplefilter("ignore")
    estimator_seconds(paper_data(200), 0.5, 1)  # loads or compiles the kernels
    with tempfile.TemporaryDirectory() as folder:
        for table in (against_qgam, many_quantiles, command_line):
            table(Path(folder) / "data.csv")
    huge()


if __name__ == "__main__":
    main()
