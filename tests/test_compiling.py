"""The first run after installing, and those that follow it."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import semibayes
from semibayes.linalg.cache import kernel_sources

PACKAGE = Path(semibayes.__file__).parent
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs file modes and limits on file size")

FITS = """
import semibayes as sb
for posterior in ("calibrated", "ald"):
    fit = sb.fit_quantile("weight ~ sex + s(weeks)", sb.example("births"), 0.3, posterior=posterior, seed=1)
    print(fit.coef().estimate.tolist())
"""
# This kernel's own file does not change in the upgrade.
KERNEL = """
import numpy as np
from semibayes.linalg.rows import RowMatrix
print(RowMatrix(np.ones((1, 1, 4)), np.zeros((1, 1), np.int32), 4).times(np.array([1.0, 2, 4, 8]))[0])
"""
FULL_DISK = (
    "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))"  # room for an index, not for code
)


class Install:
    """A copy of the package, with a home of its own."""

    def __init__(self, folder):
        self.folder, self.package = folder, folder / "semibayes"
        shutil.copytree(PACKAGE, self.package, ignore=shutil.ignore_patterns("__pycache__", "*.csv"))

    def upgrade(self):
        simd = self.package / "linalg" / "simd.py"
        simd.write_text(simd.read_text().replace("builder.fadd(b, d)", "builder.fsub(b, d)"))

    def run(self, first="", prefix=()):
        """The kernel's answer, whether it was compiled, and whether that was lost."""
        environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        environment |= {"PYTHONPATH": str(self.folder), "XDG_CACHE_HOME": str(self.folder / "home")}
        command = [*prefix, sys.executable, "-B", "-c", first + KERNEL]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return float(result.stdout), "compiling" in result.stderr, "NUMBA_CACHE_DIR" in result.stderr


def test_only_the_first_run_compiles_and_it_gives_the_same_draws(tmp_path):
    settings = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "capture_output": True, "text": True}
    first, second = (subprocess.run([sys.executable, "-c", FITS], check=True, **settings) for _ in range(2))
    assert (first.stderr.count("compiling"), second.stderr.count("compiling")) == (1, 0)
    assert first.stdout == second.stdout != ""


@linux
def test_an_upgrade_replaces_old_kernels_even_on_a_full_disk(tmp_path):
    install = Install(tmp_path)
    assert install.run() == (15, True, False)
    install.upgrade()
    assert install.run(FULL_DISK) == (-1, True, True)
    assert install.run() == (-1, True, False)
    (code,) = tmp_path.rglob("*.nbc")
    code.write_bytes(code.read_bytes()[:100])
    assert install.run() == (-1, True, False)


@linux
def test_a_read_only_install_uses_the_kernels_that_it_was_built_with(tmp_path):
    install = Install(tmp_path)
    install.run()
    # Root ignores file modes, unless it gives up that power.
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
    subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    try:
        assert install.run(prefix=prefix) == (15, False, False)
    finally:
        subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)


def test_the_cache_s_key_covers_all_that_kernels_use():
    sources = kernel_sources()
    keyed = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in sources}
    used = set()
    for nodes in (list(ast.walk(ast.parse(text))) for text in sources.values()):
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("semibayes")]
        homes = {alias.asname or alias.name: node.module for node in imports for alias in node.names}
        for node in nodes:
            if {"kernel", "inline"} & set(map(ast.unparse, getattr(node, "decorator_list", ()))):
                names = (part.id for line in node.body for part in ast.walk(line) if isinstance(part, ast.Name))
                used |= {homes[name] for name in names if name in homes}
    assert "semibayes.linalg.simd" in used
    assert used <= keyed
