"""A real scheduler and worker processes on loopback, against local runs."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal

import semibayes as sb
from semibayes.cli import main
from semibayes.studies import pools


@pytest.fixture(scope="module")
def client():
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    place = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": quiet}
    with LocalCluster(n_workers=2, threads_per_worker=2, **place) as cluster, Client(cluster) as client:
        yield client


def test_a_cluster_gives_the_results_of_a_local_run(client):
    def generate(rng):
        u = rng.uniform(size=80)
        return pd.DataFrame({"u": u, "x": np.random.normal(size=80), "y": np.sin(4 * u) + rng.normal(size=80)})

    def short(data, seed):
        return sb.fit_quantile("y ~ x + s(u)", data, seed=seed, sampling=sb.Sampling(draws=20))

    arguments = generate, {"short": short, "broken": lambda data, seed: 1 / 0}, lambda fit, data: fit.coef()
    with pytest.warns(sb.FitWarning):
        local, remote = (sb.run_study(*arguments, replicates=6, **p) for p in ({"workers": 1}, {"scheduler": client}))
    assert len(local.scores) == 12
    assert len(local.warnings) == len(local.failures) == 6
    assert_frame_equal(remote.scores, local.scores, check_exact=True)
    assert_frame_equal(remote.warnings, local.warnings)
    assert_frame_equal(remote.failures.drop(columns="traceback"), local.failures.drop(columns="traceback"))


def test_groups_on_a_cluster(client):
    arguments = lambda rows, seed: sb.fit_quantile("weight ~ weeks", rows, seed=seed), sb.example("births"), "sex"
    remote, local = sb.fit_groups(*arguments, scheduler=client), sb.fit_groups(*arguments, workers=1)
    assert_frame_equal(remote.coef(), local.coef(), check_exact=True)


def test_the_command_takes_a_schedulers_address(client, tmp_path):
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    for name, *place in (("remote", "--scheduler", client.scheduler.address), ("local", "--workers", "1")):
        with pytest.raises(SystemExit) as stop:
            main(["study", "wu", "--replicates", "1", "--output", str(tmp_path / name), *place])
        assert not stop.value.code
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) >= before + 22
    for name in ("scores.csv", "matrices.csv", "index.html"):
        assert (tmp_path / "remote" / name).read_bytes() == (tmp_path / "local" / name).read_bytes()


def test_nothing_is_lost_when_a_worker_is_killed_midway(client, tmp_path):
    victim = tmp_path / "victim"

    def fit(data, seed, n):
        if n == 10 and not victim.exists():
            (tmp_path / "draft").write_text(str(os.getpid()))
            (tmp_path / "draft").rename(victim)
            time.sleep(120)
        return data.mean()

    arguments = lambda rng, n: rng.normal(size=n), {"mean": fit}, lambda fit, data: {"x": fit}, {"n": range(1, 21)}
    workers = client.run(os.getpid).values()
    with ThreadPoolExecutor(1) as background:
        running = background.submit(sb.run_study, *arguments, replicates=1, scheduler=client, output=tmp_path / "study")
        while not victim.exists() and not running.done():
            time.sleep(0.02)
        assert int(victim.read_text()) in workers
        os.kill(int(victim.read_text()), getattr(signal, "SIGKILL", signal.SIGTERM))
        result = running.result(60)
    assert result.failures.empty
    assert_frame_equal(result.scores, sb.run_study(*arguments, replicates=1, workers=1).scores, check_exact=True)
    assert len((tmp_path / "study" / "tasks.jsonl").read_text().strip().splitlines()) == 20


def test_a_scheduler_that_is_not_there(monkeypatch):
    monkeypatch.setattr(pools, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as closed, pytest.raises(sb.InputError, match="Cannot reach a Dask scheduler"):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        sb.run_study(lambda rng: 0, {"a": lambda data, seed: 0}, lambda fit, data: {"x": 0}, scheduler=address)
