"""Run the benchmarks, and write their figures into docs/validation: `python benchmarks/run.py [NAME ...]`.

Each page names its commands in comments. Let nothing else run meanwhile. docs/validation/index.md has the peers.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGES = sorted((HERE.parent / "docs" / "validation").glob("*.md"))
FIGURES = re.compile(r"<!-- figures: ((\w+)\.py[^\n]*) -->\n.*?<!-- end -->", re.DOTALL)
#: These hold OpenBLAS to older and slower kernels.
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def figures(command):
    """What the command prints, as Markdown."""
    environment = {name: value for name, value in os.environ.items() if name not in HANDICAPS}
    script, *arguments = shlex.split(command)
    printed = subprocess.run(
        [sys.executable, HERE / script, *arguments],
        check=True,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        env=environment | {"OPENBLAS_NUM_THREADS": "1", "PYTHONUTF8": "1"},
    ).stdout.strip("\n")
    body = printed if "| --- |" in printed else f"```text\n{printed}\n```"
    return f"<!-- figures: {command} -->\nFrom `python benchmarks/{command}`:\n\n{body}\n\n<!-- end -->"


def main(names):
    found = [(page, match) for page in PAGES for match in FIGURES.finditer(page.read_text(encoding="utf-8"))]
    if set(names) - (known := {match[2] for _, match in found}):
        sys.exit(f"The benchmarks are {', '.join(sorted(known))}.")
    for page, match in found:
        if not names or match[2] in names:
            print(new := figures(match[1]), flush=True)
            page.write_text(page.read_text(encoding="utf-8").replace(match[0], new), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
