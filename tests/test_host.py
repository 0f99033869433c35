"""What a fit leaves of the process that it runs in."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import ThreadpoolController

import semibayes as sb
from semibayes.linalg.blas import one_blas_thread
from semibayes.tables import atomic_write

posix = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and /dev/full")


def test_overlapping_fits_give_the_blas_threads_back():
    def threads():
        return {library["num_threads"] for library in ThreadpoolController().select(user_api="blas").info()}

    if (before := threads()) == {1}:
        pytest.skip("BLAS has one thread already")
    first, second = one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:  # both threads outlive their fits
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert threads() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert threads() == before
        with one_blas_thread():
            assert threads() == {1}


@posix
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_standard_output_gets_one_line(unbuffered):
    command = [sys.executable, "-m", "semibayes", "--version"]
    with open("/dev/full", "w") as full:
        environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=environment)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "No space left" in result.stderr


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_during_a_write_leaves_the_old_file_alone(tmp_path, name):
    (target := tmp_path / "out").write_text("old")
    script = f"""
import os, signal, sys, time
from semibayes.tables import atomic_write
signal.signal(signal.{name}, signal.SIG_DFL)
with atomic_write(sys.argv[1]) as draft:
    draft.write_text("half")
    os.kill(os.getpid(), signal.{name})
    time.sleep(30)
"""
    assert subprocess.run([sys.executable, "-c", script, target]).returncode == -getattr(signal, name)
    assert (os.listdir(tmp_path), target.read_text()) == (["out"], "old")


@pytest.mark.parametrize("handler", [signal.SIG_DFL, print])
def test_a_write_leaves_the_program_s_handler_in_place(tmp_path, handler):
    before = signal.signal(signal.SIGTERM, handler)
    with atomic_write(tmp_path / "out") as draft:
        draft.touch()
    assert signal.signal(signal.SIGTERM, before) is handler


@pytest.mark.parametrize("posterior", ["calibrated", "ald", "composite"])
def test_too_many_draws_are_refused_before_any_fitting(monkeypatch, posterior):
    monkeypatch.setattr("semibayes.linalg.precision.Precision.__init__", lambda *_: pytest.fail("it began to fit"))
    with pytest.raises(sb.InputError, match="draws would hold .* the limit"):
        sb.fit_quantile("Ozone ~ s(Temp)", sb.example("ozone"), posterior=posterior, sampling=sb.Sampling(64, 10**7))
