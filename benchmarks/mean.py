"""The mean model's speed against mgcv::bam and gam::gam, and its memory at a million rows. Needs Rscript on PATH."""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import semibayes as sb

SIZES = (2_000, 20_000, 200_000)
MOST_ROWS_FOR_GAM = 20_000
REPEATS = 5
PEERS = {
    "s": ("mgcv::bam(discrete=TRUE)", "mgcv::bam(y ~ x1 + x2 + x3 + s(z1) + s(z2) + s(z3), data = d, discrete = TRUE)"),
    "local": ("gam::gam with lo()", "gam::gam(y ~ x1 + x2 + x3 + lo(z1) + lo(z2) + lo(z3), data = d)"),
}
R_TIMER = """
{setup}
d <- read.csv(commandArgs(TRUE)[1])
seconds <- replicate({repeats} + 1, system.time(suppressWarnings({call}))[["elapsed"]])
cat(median(seconds[-1]))
"""


def simulate(rows):
    rng = np.random.default_rng(1)
    x = {f"x{index}": rng.normal(size=rows) for index in (1, 2, 3)}
    z = {f"z{index}": rng.random(rows) for index in (1, 2, 3)}
    curves = np.sin(2 * np.pi * z["z1"]) + 4 * (z["z2"] - 0.5) ** 2 + np.exp(z["z3"])
    return pd.DataFrame({"y": x["x1"] + 2 * x["x2"] - x["x3"] / 2 + curves + rng.normal(size=rows), **x, **z})


def fit(smoother, data):
    return sb.fit_mean(f"y ~ x1 + x2 + x3 + {smoother}(z1) + {smoother}(z2) + {smoother}(z3)", data)


def our_seconds(smoother, data):
    """The median of a few fits, after one that loads or compiles the kernels."""
    seconds = []
    with threadpool_limits(1):
        for _ in range(REPEATS + 1):
            start = time.perf_counter()
            fit(smoother, data)
            seconds.append(time.perf_counter() - start)
    return float(np.median(seconds[1:]))


def peer_seconds(rscript, smoother, path):
    setup = "suppressMessages(library(gam))" if smoother == "local" else ""
    script = R_TIMER.format(setup=setup, repeats=REPEATS, call=PEERS[smoother][1])
    command = ["env", "OPENBLAS_NUM_THREADS=1", "OMP_NUM_THREADS=1", rscript, "-e", script.strip(), str(path)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)


def million_rows(smoother):
    """Seconds, and the whole process's peak memory in MB: Python, the libraries and the data included."""
    fit(smoother, simulate(500))
    data, start = simulate(1_000_000), time.perf_counter()
    with threadpool_limits(1):
        fit(smoother, data)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / 1e6 * (1 if sys.platform == "darwin" else 1024)


def main():
    rscript = shutil.which("Rscript")
    if rscript is None:
        sys.exit("Rscript is not on PATH. It needs the packages mgcv and gam.")
    print("| Smoother | Rows | semibayes (ms) | Peer | Peer (ms) | Ratio |\n| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for rows in SIZES:
            data, path = simulate(rows), Path(folder) / "data.csv"
            data.to_csv(path, index=False)
            for smoother, (peer, _) in PEERS.items():
                ours, comparison = our_seconds(smoother, data), "not run | "
                if smoother == "s" or rows <= MOST_ROWS_FOR_GAM:
                    theirs = peer_seconds(rscript, smoother, path)
                    comparison = f"{1000 * theirs:,.0f} | {theirs / ours:.1f}x"
                print(f"| `{smoother}()` | {rows:,} | {1000 * ours:,.1f} | {peer} | {comparison} |", flush=True)
    print("\n| Smoother | Rows | Seconds | Peak memory (MB) |\n| --- | --- | --- | --- |")
    for smoother in PEERS:
        # A child of a fresh server does not inherit this process's peak.
        with ProcessPoolExecutor(1, get_context("forkserver")) as process:
            seconds, megabytes = process.submit(million_rows, smoother).result()
        print(f"| `{smoother}()` | 1,000,000 | {seconds:.1f} | {megabytes:.0f} |")


if __name__ == "__main__":
    main()
