"""Saved fits: the same answers, no rows, no code, and clear errors."""

import io
import json
import re
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kinds import BLOOD, answers, further_answers, mixed_rows

import semibayes as sb
from semibayes.storage import FORMAT_VERSION

pytestmark = pytest.mark.filterwarnings("ignore::semibayes.FitWarning")

FIXTURES = Path(__file__).parent / "data" / "saved"
SMALL = FIXTURES / f"v{FORMAT_VERSION}" / "censored.fit"
ROWS = mixed_rows(401)
TERMS = (
    "x", "I(x^2)", "`blood type`", "C(nurse):收入", "offset(w / 10)", "s(u, k=6)", "s(v, by=收入, k=5)",
    "s(w, by=`blood type`, k=5)", "s(when, k=5)", 's(hour(when), bs="cc", domain=(0, 24), k=6)', "te(u, v, k=4)",
    "(1 | clinic)", 's(dose, monotone="increasing", k=6)',
)  # fmt: skip


def random_fit(seed):
    rng = np.random.default_rng(seed)
    terms = " + ".join(rng.choice(TERMS, rng.integers(1, 5), replace=False))
    rows = {"weights": rng.choice([None, "w"]), "cluster": rng.choice([None, None, "clinic"])}
    taus, brief = [0.5, [0.2, 0.7]][rng.integers(2)], sb.Sampling(chains=2, draws=20, warmup=20)
    return [
        lambda: sb.fit_mean(f"y ~ {terms}", ROWS, **rows),
        lambda: sb.fit_mean(f"log(y) ~ dose:x + local(time) + {terms}", ROWS, prior=sb.Prior(mean=0, sd=3), **rows),
        lambda: sb.fit_quantile(f"log(y) ~ {terms}", ROWS, taus, method="fast", **rows),
        lambda: sb.fit_quantile(f"y ~ {terms}", ROWS, taus, sampling=brief, seed=seed, **rows),
        lambda: sb.fit_quantile(f"y ~ {terms}", ROWS, taus, posterior="ald", sampling=brief, seed=seed),
        lambda: sb.fit_quantile(f"y ~ {terms}", ROWS, [0.3, 0.6], posterior="composite", method="fast"),
        lambda: sb.fit_quantile(
            f"Surv(time, seen) ~ {terms.replace('(1 | clinic)', 'dose')}", ROWS, 0.4, method="fast"
        ),
    ][seed % 7]()


@pytest.mark.parametrize("seed", range(21))
def test_a_loaded_fit_gives_the_same_answers(seed, tmp_path):
    fit, new = random_fit(seed), mixed_rows(30, seed=1).assign(clinic=["c1", "new"] * 15)
    fit.save(tmp_path / "first")
    loaded = sb.load(tmp_path / "first")
    assert type(loaded) is type(fit)
    assert answers(loaded, new) == answers(fit, new)
    assert repr(loaded.summary()) == repr(fit.summary())
    np.testing.assert_equal(loaded.draws(), fit.draws())
    loaded.save(tmp_path / "second")
    assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()


SAVED = pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("v*/*.fit")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)


@SAVED
def test_files_of_every_version_still_give_their_answers(path, monkeypatch):
    sb.load(path).predict(pd.read_parquet(path.with_name("rows.parquet")))  # Numba needs these names as it loads
    for decomposition in ("svd", "eigh", "qr", "cholesky", "lstsq"):
        monkeypatch.delattr(np.linalg, decomposition)
    found = answers(sb.load(path), pd.read_parquet(path.with_name("rows.parquet")))
    expected = json.loads(path.with_suffix(".json").read_text("utf-8"))
    assert found.keys() == expected.keys()
    for table, values in expected.items():
        np.testing.assert_allclose(found[table], values, rtol=1e-8, atol=1e-8, err_msg=table)


@SAVED
def test_they_answer_every_other_question_as_they_did_also_once_saved_again(path, tmp_path):
    sb.load(path).save(tmp_path / "again")
    expected = json.loads(path.with_name(f"{path.stem}-further.json").read_text("utf-8"))
    printed = expected.pop("summary")
    for fit in (sb.load(path), sb.load(tmp_path / "again")):
        found = further_answers(fit, pd.read_parquet(path.with_name("rows.parquet")))
        assert found.keys() == expected.keys()
        for question, values in expected.items():
            if (question, path.parent.name, path.stem) == ("tests", "v1", "mean"):  # their p-values are sharper now
                (statistics, now), (values, before) = (np.reshape(v, (-1, 2)).T for v in (found[question], values))
                assert np.array_equal(now < 0.05, before < 0.05)
                found[question] = statistics
            np.testing.assert_allclose(found[question], values, rtol=1e-5, atol=1e-6, err_msg=question)
        assert_same_content(repr(fit.summary()), printed, fit.taus or ())


def assert_same_content(summary, earlier, taus):
    """The same facts and notes, and in each table the same figures up to their rounding, however they are laid out."""
    (facts, *parts), (old_facts, *old_parts) = summary.split("\n\n"), earlier.split("\n\n")
    changed = {tuple(line.split()) for line in facts.splitlines()} ^ {
        tuple(line.split()) for line in old_facts.splitlines()
    }
    assert {line[0] for line in changed} <= {"Posterior:", "Baselines:"}
    for new, old in zip(parts, old_parts, strict=True):
        if old.startswith("- "):
            assert new == old
            continue
        (values, slack), (old_values, old_slack) = figures(new, taus), figures(old, taus)
        close = np.abs(values[:, None] - old_values) <= slack[:, None] + old_slack
        assert close.any(axis=0).all() and close.any(axis=1).all(), f"{new}\n{old}"


def figures(table, taus):
    """Its numbers other than the quantiles, and how far each may have been rounded."""
    found = [text for text in re.findall(r"-?\d+(?:\.\d+)?", table) if text not in map(str, taus)]
    return np.array(found, float), np.array(
        [0.5 * 10.0 ** -len(text.partition(".")[2]) * ("." in text) for text in found]
    )


@SAVED
def test_any_shortened_array_is_refused(path, tmp_path):
    with zipfile.ZipFile(path) as archive:
        arrays = {name: np.load(io.BytesIO(archive.read(name))) for name in archive.namelist() if name.endswith("npy")}
    rows = pd.read_parquet(path.with_name("rows.parquet"))
    expected, refused = answers(sb.load(path), rows), 0
    for name, array in arrays.items():
        for axis in np.flatnonzero(array.shape):
            shorter = io.BytesIO()
            np.save(shorter, np.delete(array, -1, axis))
            try:
                fit = sb.load(rewritten(tmp_path, name, lambda _, shorter=shorter: shorter.getvalue(), path))
            except sb.InputError as error:
                refused += "damaged" in str(error)
            else:  # version 1 kept no shapes, and some of its arrays bear on none of these answers
                assert path.parent.name == "v1" and answers(fit, rows) == expected, name
    assert refused > len(arrays) / 2


def test_the_docs_name_every_entry_of_the_format():
    def keys(node):
        if isinstance(node, dict):
            return set(node).union(*map(keys, node.values()))
        return set().union(*map(keys, node)) if isinstance(node, list) else set()

    page = (Path(__file__).parent.parent / "docs" / "saving.md").read_text("utf-8")
    used = keys([contents(path)["fit.json"] for path in FIXTURES.glob(f"v{FORMAT_VERSION}/*.fit")])
    assert len(used) > 50
    assert {key for key in used if not re.search(rf"`{key}`", page)} <= {"array", "shape"}


def test_awkward_names_survive(tmp_path):
    sb.fit_mean("y ~ 0 + `blood type` + 收入", ROWS).save(tmp_path / "模型 1.fit")
    names = [*(f"blood type[{level}]" for level in BLOOD), "收入"]
    assert sb.load(tmp_path / "模型 1.fit").coef()["term"].tolist() == names


@pytest.mark.parametrize(
    "fit_model", [sb.fit_mean, lambda *given, **rows: sb.fit_quantile(*given, method="fast", **rows)]
)
def test_the_file_holds_no_rows(fit_model, tmp_path):
    sizes = []
    for rows in (ROWS, mixed_rows(4001)):
        rows = rows.assign(household=[f"secret{number // 2}" for number in range(len(rows))])
        fit_model("y ~ x + s(u) + (1 | clinic)", rows, cluster="household", weights="w").save(tmp_path / "fit")
        content = (tmp_path / "fit").read_bytes()
        sizes.append(len(content))
        assert b"secret" not in content
        found = {name: [value for value in rows[name].to_numpy() if value.tobytes() in content] for name in "yxuw"}
        assert found == {"y": [], "x": [], "w": [], "u": found["u"]}
        assert (
            {rows.u.min(), rows.u.max()}
            <= set(found["u"])
            <= set(sb.load(tmp_path / "fit").spec.curves[0].block.splines[0].breaks)
        )
    # Ten times the rows let a quantile fit see more departures, whose number has a limit.
    assert sizes[1] == pytest.approx(sizes[0], abs=100 if fit_model is sb.fit_mean else sizes[0])
    with pytest.raises(sb.InputError, match="data="):
        sb.load(tmp_path / "fit").check()


def test_loading_imports_no_sampler_or_plotting():
    script = f"import sys, semibayes; semibayes.load({str(SMALL)!r}); print(*sys.modules)"
    imported = set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.decode().split()
    )
    assert "semibayes.storage" in imported
    assert not imported & {"semibayes.models", "matplotlib", "scipy.stats", "xarray", "sklearn"}


def test_a_changed_byte_is_an_error_or_harmless(tmp_path):
    content, path, refused = SMALL.read_bytes(), tmp_path / "fit", 0
    rng = np.random.default_rng(0)
    for position in [*rng.integers(len(content), size=80), *rng.integers(-1000, 0, size=80)]:
        changed = bytearray(content)
        changed[position] ^= 1 << rng.integers(8)
        path.write_bytes(changed)
        try:
            sb.load(path).save(path)
        except sb.InputError as error:
            refused += "damaged" in str(error)
        else:  # a date or an attribute in the archive's directory
            assert contents(path) == contents(SMALL)
    assert refused > 80


def contents(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return members | {"fit.json": json.loads(members["fit.json"])["fit"]}


def rewritten(folder, name, change, path=SMALL):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(folder / "fit", "w") as target:
        for member in source.namelist():
            target.writestr(member, change(source.read(member)) if member == name else source.read(member))
    return folder / "fit"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version": 2', b'"version": 3', "format version 3, from a newer semibayes.*upgrade"),
        (b'"version": 2', b'"version": "two"', "damaged"),
        (b'"semibayes fit"', b'"other"', "not a fit"),
        (b'"kind": "smooth"', b'"kind": "Path"', "damaged.*Path"),
        (b'"rows": 300', b'"rows": "many"', "origin.rows cannot be 'many'"),
        (b'"first": ', b'"first": 9', "lie outside the design"),
        (b'"width": ', b'"width": 9', "column axis needs 9"),
    ],
)
def test_an_edited_index_is_refused(old, new, message, tmp_path):
    with pytest.raises(sb.InputError, match=message):
        sb.load(rewritten(tmp_path, "fit.json", lambda text: text.replace(old, new)))


def test_a_pickled_array_is_refused(tmp_path):
    objects = io.BytesIO()
    np.save(objects, np.array([{}], object))
    with pytest.raises(sb.InputError, match="damaged.*pickle"):
        sb.load(rewritten(tmp_path, "0.npy", lambda _: objects.getvalue()))


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "arrays.npz", np.ones(3))
    ROWS.to_pickle(tmp_path / "pickle")
    ROWS.to_csv(tmp_path / "rows.csv")
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(SMALL.read_bytes()[:-100])
    for path in tmp_path.iterdir():
        with pytest.raises(sb.InputError, match=f"{path.name}' is damaged, or is not a fit"):
            sb.load(path)
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(sb.InputError, match="no such file"):
            sb.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    fit = sb.load(SMALL)
    (tmp_path / "fit").write_text("old")
    for path in (tmp_path, tmp_path / "absent" / "fit"):
        with pytest.raises(sb.InputError, match="Cannot write"):
            fit.save(path)

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(sb.InputError, match="No space left"):
        fit.save(tmp_path / "fit")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("posterior", ["calibrated", "ald"])
def test_the_memory_of_predict_does_not_grow_with_the_draws(posterior):
    new, peaks = mixed_rows(10_000, seed=2), []
    for draws in (250, 2500):
        sampling = sb.Sampling(chains=2, draws=draws, warmup=50)
        fit = sb.fit_quantile("y ~ x + s(u, k=6)", ROWS, posterior=posterior, sampling=sampling, seed=1)
        fit.predict(new.head())  # compiles
        tracemalloc.start()
        fit.predict(new)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Rows times draws would take 400 MB.
    assert peaks[1] < 1.1 * peaks[0] < 30e6
