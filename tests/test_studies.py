"""The study runner: its results, its seeds, what it does with failures, and resuming."""

import json
import os
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
import warnings
from concurrent.futures import Future
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import semibayes as sb
from semibayes.studies.execution import _drain
from semibayes.studies.fingerprint import fingerprint
from semibayes.studies.tasks import Outcome, Task


def draw(rng, n=20):
    return rng.standard_normal(n)


def squared(fit, data):
    return {"error": fit**2}


MEAN = {"mean": lambda data, seed: data.mean()}
study = partial(sb.run_study, workers=1)


def logged(path):
    """A method that leaves a mark each time it runs."""

    def fit(data, seed):
        with open(path, "a") as log:
            log.write(".")
        return data.mean()

    return {"mean": fit}


def test_means_and_standard_errors_match_the_closed_form():
    summary = study(draw, MEAN, squared, {"n": [10, 40]}, replicates=400).summary()
    # The squared mean is chi-square(1) / n.
    assert summary["n"].tolist() == [10, 40]
    assert (abs(summary["mean"] - 1 / summary["n"]) < 4 * summary["mcse"]).all()
    assert summary["mcse"].to_numpy() == pytest.approx(np.sqrt(2 / 400) / summary["n"], rel=0.35)


def test_a_task_depends_on_its_own_labels_alone():
    fits = {name: lambda data, seed: (data.mean(), seed) for name in "ab"}
    run = partial(study, draw, score=lambda fit, data: {"mean": fit[0], "given": fit[1]})
    whole = run(fits, settings={"n": [5, 9]}, replicates=4).scores
    part = run({"b": fits["b"]}, settings=[{"n": 9}], replicates=2).scores
    assert_frame_equal(part, whole.query("n == 9 and method == 'b' and replicate < 2").reset_index(drop=True))
    assert whole["mean"].nunique() == 8  # the methods share each data set
    assert whole["given"].nunique() == 16
    assert not set(run(fits, settings={"n": [5, 9]}, replicates=4, seed=1).scores["mean"]) & set(whole["mean"])


def test_global_generators_are_seeded_for_each_task_and_then_restored():
    law = stats.t(3)  # it holds NumPy's global generator

    def generate(rng):
        return {"scipy": law.rvs(), "numpy": np.random.normal(), "python": random.random()}

    run = partial(study, generate, {"none": lambda data, seed: data}, lambda fit, data: fit, replicates=5)
    np.random.seed(3)
    first, after = run().scores, np.random.normal()
    assert after == np.random.RandomState(3).normal()
    assert (first[["scipy", "numpy", "python"]].nunique() == 5).all()
    assert_frame_equal(first, run().scores)


def test_no_task_sees_what_another_left_behind():
    seen = []
    fits = {"count": lambda data, seed: seen.append(seed) or len(seen)}
    assert study(draw, fits, squared, replicates=3).scores["error"].tolist() == [1, 1, 1]


def test_tables_of_scores_are_summarised_by_their_labels():
    def score(fit, data, tau):
        return pd.DataFrame({"tau": tau, "term": ["a", "a", "b", "b"], "u": [0, 1, 0, 1], "mean": fit + np.arange(4)})

    result = study(draw, MEAN, score, {"tau": [0.1, 0.9]}, replicates=3)
    assert result.scores.columns.tolist() == ["tau", "replicate", "method", "term", "u", "mean"]
    own = result.scores.query("tau == 0.9 and term == 'b' and u == 1")["mean"]
    row = result.summary(by="u").iloc[-1]
    assert row.tolist() == [0.9, "mean", "b", 1, "mean", pytest.approx(own.mean()), pytest.approx(own.sem()), 3, 0]
    # Rows of one replicate move together, so they must not count as more replicates.
    assert result.summary().iloc[-1]["mcse"] == pytest.approx(own.sem())
    assert "Failed:        0" in repr(result)


def test_failures_and_warnings_are_reported_and_counted():
    def fussy(data, seed):
        warnings.warn("doubtful", stacklevel=1)
        return data.mean() if data[0] > 0 else 1 / 0

    fits = {"first": lambda data, seed: data[0], "fussy": fussy, "never": lambda data, seed: sys.exit(3)}
    with pytest.warns(sb.FitWarning) as told:
        result = study(draw, fits, lambda fit, data: {"value": fit}, replicates=12)
    negative = result.scores.query("method == 'first' and value <= 0")["replicate"].tolist()
    failed = result.failures.query("method == 'fussy'")
    assert 0 < len(negative) < 12
    assert failed["replicate"].tolist() == negative
    assert failed["message"].str.startswith("ZeroDivisionError").all()
    assert failed["traceback"].str.contains("in fussy").all()
    assert result.summary()["missing"].tolist() == [0, len(negative), 12]
    assert result.warnings["message"].tolist() == ["doubtful"] * 12
    assert f"{len(negative) + 12} of 36 fits failed" in str(told[0].message)
    assert "12 of 36 fits drew a warning" in str(told[1].message)


@pytest.mark.parametrize(
    ("scores", "cause"),
    [(0.5, "must return a dict"), ({}, "no scores"), ({"method": 1}, "already in use"), ({"a": 1j}, "not a complex")],
)
def test_unusable_scores_are_failures(scores, cause):
    with pytest.warns(sb.FitWarning, match=cause):
        result = study(draw, MEAN, lambda fit, data: scores, replicates=2)
    assert result.summary()["missing"].tolist() == [2]


def test_resuming_runs_only_what_is_missing(tmp_path):
    log, folder = tmp_path / "log", tmp_path / "new" / "study"
    run = partial(study, draw, logged(log), lambda fit, data: {"x": fit, "nan": np.nan, "yes": fit > 0, "text": "é"})
    run(replicates=3, output=folder)
    journal = folder / "tasks.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20])  # as after a power cut
    resumed = run(replicates=5, output=folder)
    assert len(log.read_text()) == 3 + 1 + 2
    assert_frame_equal(run(replicates=2, output=folder).scores, resumed.scores[:2], check_exact=True)
    assert len(log.read_text()) == 6
    assert_frame_equal(resumed.scores, run(replicates=5).scores, check_exact=True)
    assert json.loads(journal.read_text().splitlines()[-1])["value"]["x"] == [resumed.scores["x"].iloc[-1]]


def test_resuming_retries_failures(tmp_path):
    needed = tmp_path / "needed"
    run = partial(study, draw, {"a": lambda data, seed: len(needed.read_text())}, squared, output=tmp_path)
    with pytest.warns(sb.FitWarning, match="FileNotFoundError"):
        run(replicates=2)
    needed.write_text("abc")
    assert run(replicates=2).scores["error"].tolist() == [9, 9]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, r"seed \(was 0, now 1\)"),
        ({"settings": {"n": 21}}, "settings"),
        ({"fits": {"mean": lambda data, seed: data.max()}}, "fits"),
        ({"fits": {"other": MEAN["mean"]}}, "methods"),
        ({"score": lambda fit, data: {"error": abs(fit)}}, "score"),
        ({"generate": lambda rng, n: rng.uniform(size=n)}, "generate"),
    ],
)
def test_a_folder_of_other_results_is_refused_and_left_alone(tmp_path, change, cause):
    first = {"generate": draw, "fits": MEAN, "score": squared, "settings": {"n": 20}, "output": tmp_path}
    study(**first, replicates=1)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(sb.InputError, match=f"differs from this one in its {cause}"):
        study(**first | change, replicates=2)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_files_that_are_not_a_studys_are_not_overwritten(tmp_path):
    (tmp_path / "study.json").write_text('{"mine": 1}')
    for output, cause in ((tmp_path, "cannot be resumed"), (tmp_path / "study.json", "Cannot keep results")):
        with pytest.raises(sb.InputError, match=cause):
            study(draw, MEAN, squared, replicates=1, output=output)
    assert (tmp_path / "study.json").read_text() == '{"mine": 1}'


CELL = """
import numpy as np, pandas as pd
SD, NAMES, TABLE = 1.0, {"a", "b", "c"}, pd.DataFrame({"x": [1.5, 2], "g": ["p", "q"]})
class Scale:
    def times(self, x): return 2 * x
def helper(k): return helper(k - 1) if k else Scale().times(SD)
def generate(rng, shift=0): return [helper(3) + shift for _ in NAMES], TABLE, np.pi
"""


def fingerprint_of_cell(source, name="<cell>"):
    space = {"__name__": "__main__"}
    exec(compile(source, name, "exec"), space)
    return fingerprint(space["generate"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1.0", "1.1"),
        ('"c"', '"d"'),
        ("1.5", "1.6"),
        ('"q"', '"r"'),
        ("2 * x", "3 * x"),
        ("=0", "=1"),
        ("np.pi", "np.e"),
    ],
)
def test_the_fingerprint_follows_all_that_a_function_uses_and_nothing_else(old, new):
    original = fingerprint_of_cell(CELL)
    assert fingerprint_of_cell(f"# moved down\nUNUSED = 1\n{CELL}", "<another cell>") == original
    assert fingerprint_of_cell(CELL.replace(old, new)) != original


def test_a_notebooks_classes_still_see_its_variables_after_a_run():
    space = {"__name__": "__main__"}
    exec("SD = 1\nclass Model:\n    def draw(self, rng): return SD", space)
    run = partial(
        study, eval("lambda rng: Model().draw(rng)", space), {"a": lambda data, seed: data}, squared, replicates=1
    )
    assert run().scores["error"].tolist() == [1]
    space["SD"] = 3
    assert run().scores["error"].tolist() == [9]


def test_ctrl_c_keeps_tasks_that_finished_but_were_not_yet_collected():
    kept, tasks = [], [Task(name, 0, ()) for name in "abc"]

    def submit(task):
        if task.key == "c":
            raise KeyboardInterrupt
        future = Future()
        future.set_result(Outcome(task.key))
        return future

    with pytest.raises(KeyboardInterrupt):
        _drain(SimpleNamespace(submit=submit, check=lambda: None), tasks, 3, lambda task, one: kept.append(one.value))
    assert kept == ["a", "b"]


shared_rng, lock = np.random.default_rng(0), threading.Lock()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"generate": lambda rng: shared_rng.normal(size=3)}, "random generator made outside"),
        ({"generate": lambda rng: lock}, "cannot be sent to another process"),
        ({"generate": lambda rng, size: 0}, "generate is called with .*'size'"),
        ({"fits": {"a": lambda data: 0}}, "seed"),
        ({"fits": MEAN["mean"]}, "dict of functions"),
        ({"score": "error"}, "score must be a function"),
        ({"settings": {"size": [1, 2]}}, "No function has an argument for the setting 'size'"),
        ({"settings": {"n": []}}, "no values"),
        ({"settings": {"n": [3, 3]}}, "twice"),
        ({"settings": {"n": [draw]}}, "must be a number"),
        ({"settings": {"method": [1]}}, "cannot be named"),
        ({"settings": [{"n": 1}, {}]}, "same names"),
        ({"replicates": 0}, "replicates"),
        ({"replicates": 10**12}, "replicates"),
        ({"seed": -1}, "seed"),
        ({"workers": 0}, "workers"),
        ({"scheduler": "tcp://127.0.0.1:1"}, "not both"),
        ({"workers": None, "scheduler": 8786}, "must be an address"),
    ],
)
def test_bad_arguments(change, cause):
    with pytest.raises(sb.InputError, match=cause):
        study(**{"generate": draw, "fits": MEAN, "score": squared} | change)


def test_a_task_that_kills_its_process_fails_alone():
    def fit(data, seed, fatal):
        return os._exit(1) if fatal else data.mean()

    arguments = lambda rng, n: rng.normal(size=n), {"mean": fit}, lambda fit, data: {"x": fit}
    settings = [{"n": n, "fatal": n == 3} for n in range(1, 9)]
    with pytest.warns(sb.FitWarning, match="1 of 8 fits failed.*died"):
        result = sb.run_study(*arguments, settings, replicates=1, workers=2)
    assert result.failures["n"].tolist() == [3]
    expected = study(*arguments, settings[:2] + settings[3:], replicates=1)
    assert_frame_equal(result.scores, expected.scores, check_exact=True)


SCRIPT = """
    import os, sys, time
    import semibayes as sb

    NAMES = {"some", "words", "in", "a", "set"}

    def fit(data, seed):
        with open("started", "ab", buffering=0) as log:
            log.write(b".")
            place = log.tell()
        if place > 6 and os.path.exists("stall"):
            time.sleep(600)
        return data + len(NAMES)

    result = sb.run_study(
        lambda rng: rng.normal(), {"a": fit}, lambda fit, data: {"x": fit},
        replicates=10, output="study", workers=int(sys.argv[1]),
    )
    print(result.scores["x"].tolist())
"""


@pytest.mark.skipif(os.name != "posix", reason="sends Ctrl-C to a process group")
def test_ctrl_c_in_a_script_loses_no_finished_task(tmp_path):
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    stall, started = tmp_path / "stall", tmp_path / "started"
    stall.touch()

    def saved():
        journal = tmp_path / "study" / "tasks.jsonl"
        return journal.read_text().count("\n") if journal.exists() else 0

    # A suite that runs in the background inherits an ignored SIGINT, which the script would inherit in turn.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "script.py", "2"], start_new_session=True, preexec_fn=heed, **options
    ) as run:
        try:
            deadline = time.monotonic() + 60
            while saved() < 6 and run.poll() is None and time.monotonic() < deadline:
                time.sleep(0.05)
        finally:
            os.killpg(run.pid, signal.SIGINT)
        assert "KeyboardInterrupt" in run.communicate(timeout=60)[1]
    stall.unlink()
    started.write_text("")
    resumed = subprocess.run([sys.executable, "script.py", "1"], check=True, **options)
    assert len(started.read_text()) == 4
    expected = study(
        lambda rng: rng.normal(), {"a": lambda data, seed: data + 5}, lambda fit, data: {"x": fit}, replicates=10
    )
    assert json.loads(resumed.stdout) == expected.scores["x"].tolist()
