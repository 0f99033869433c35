"""Run the benchmarks and print their tables in Markdown: `python benchmarks/run.py [NAME ...]`.

Let nothing else run meanwhile. docs/speed.md says how to install the peers.
"""

import os
import subprocess
import sys
from pathlib import Path

NAMES = (
    "sampler",
    "speed",
    "shapes",
    "mean",
    "populations",
    "accuracy",
    "mean_coverage",
    "family_coverage",
    "quantile_coverage",
    "random_slopes",
    "selection",
)
#: These hold OpenBLAS to older and slower kernels.
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def main(names):
    if set(names) - set(NAMES):
        sys.exit(f"The benchmarks are {', '.join(NAMES)}.")
    environment = {name: value for name, value in os.environ.items() if name not in HANDICAPS}
    for name in names or NAMES:
        print(f"\n## {name}", flush=True)
        script = Path(__file__).with_name(f"{name}.py")
        subprocess.run([sys.executable, script], check=True, env=environment | {"OPENBLAS_NUM_THREADS": "1"})


if __name__ == "__main__":
    main(sys.argv[1:])
