"""What the benchmarks share: simulated data, timers for us and for R, and Markdown tables."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd

CURVES = "s(u) + s(u, by=z1) + s(u, by=z2)"
FORMULA = f"y ~ x1 + x2 + {CURVES}"
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def paper_data(rows, seed=11):
    """Yang & Huang's design, with normal errors."""
    rng = np.random.default_rng(seed)
    x1, x2, z1, z2, error = (rng.standard_normal(rows) for _ in range(5))
    u = rng.random(rows)
    y = x1 + 2 * x2 + 2 * np.sin(2 * np.pi * u) * z1 + (1 - 2 * u) ** 2 * z2 + error
    return pd.DataFrame({"y": y, "x1": x1, "x2": x2, "z1": z1, "z2": z2, "u": u}, copy=False)


def median_seconds(work, repeats):
    """Of `work(repeat)`. Call it once beforehand if it may have to load or compile kernels."""
    seconds = []
    for repeat in range(repeats):
        start = time.perf_counter()
        work(repeat)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def run_r(script, *arguments):
    """What an R script prints, on one core."""
    rscript = shutil.which("Rscript")
    if rscript is None:
        sys.exit("Rscript is not on PATH. docs/validation/index.md says how to install the peers.")
    command = [rscript, "-e", script.strip(), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=os.environ | ONE_THREAD).stdout


def r_seconds(package, call, path, repeats):
    """The median time of an R call on the CSV file `d`, after a first call on a few rows that loads its code."""
    script = f"""
        suppressMessages(library({package}))
        timed <- function(d) {{ capture.output(t <- system.time(suppressWarnings({call}))); t[["elapsed"]] }}
        d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
        invisible(timed(head(d, 2000)))
        cat(median(replicate({repeats}, timed(d))))
    """
    return float(run_r(script, path))


def heading(*columns):
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def duration(seconds):
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
