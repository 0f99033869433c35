"""Three quantiles of wide models, against the first release, which fitted each apart. Needs the git history."""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from common import duration, heading, median_seconds, row
from shapes import HUNDRED_COLUMNS, SIZES, TEN_CURVES, wide_data

import semibayes as sb

RELEASE = "b89bcd7"
MODELS = {
    "10 curves": TEN_CURVES,
    "100 linear columns": HUNDRED_COLUMNS,
    "A factor `by`, 20 levels": "y ~ s(u, by=level)",
}
CASES = [(name, formula, rows) for name, formula in MODELS.items() for rows in SIZES]


def seconds(formula, rows):
    data = wide_data(rows)

    def fit(formula):
        sb.fit_quantile(formula, data, [0.1, 0.5, 0.9], method="fast", sampling=sb.Sampling(threads=1))

    fit("y ~ x1 + s(u)")  # loads or compiles the kernels
    return median_seconds(lambda _: fit(formula), 3)


def main():
    root = Path(__file__).parent.parent
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=root, check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        heading("Model", "Rows", RELEASE, "Now", "Ratio")
        for index, (name, _, rows) in enumerate(CASES):
            command = [sys.executable, __file__, str(index)]
            old, new = (
                float(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(Path(place) / "src")}))
                for place in (folder, root)
            )
            row(name, f"{rows:,}", duration(old), duration(new), f"{old / new:.1f}x")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:]:
        print(seconds(*CASES[int(sys.argv[1])][1:]))
    else:
        main()
