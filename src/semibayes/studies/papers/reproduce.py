"""Running a paper's study into a folder, with an account of every fit that failed or drew a warning."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from semibayes.errors import InputError
from semibayes.studies.papers import wu, wu_results, yang_huang, yang_huang_results
from semibayes.studies.papers.write_up import Section, WriteUp
from semibayes.studies.scores import StudyResult
from semibayes.studies.simulation import Study
from semibayes.tables import check_output, write_csv

_ALWAYS = ("scores.csv", "failures.csv", "warnings.csv", "index.html", "comparison.md")
_MOST_MESSAGES = 20


@dataclass(frozen=True)
class Run:
    output: Path
    replicates: int | None = None
    seed: int = 0
    workers: int | None = None
    scheduler: Any = None

    @property
    def folder(self) -> Path:
        return self.output.expanduser()


def reproduce_yang_huang(run: Run, normal_u: bool = False, full_grid: bool = False) -> WriteUp:
    study = yang_huang.study(normal_u, full_grid)
    result = _scores(study, run, 100, yang_huang_results.FILES)
    shown = yang_huang.illustration(study).run(1, run.seed, None, 1, None, table="")
    write_up = yang_huang_results.write_up(result.scores, shown.scores)
    return _finish(write_up, replace(result, failures=_stacked([result.failures, shown.failures])), run)


def reproduce_wu(run: Run) -> WriteUp:
    result = _scores(wu.study(), run, 500, wu_results.FILES)
    return _finish(wu_results.write_up(result.scores), result, run)


def _scores(study: Study, run: Run, replicates: int, files: Iterable[str]) -> StudyResult:
    for path in (run.folder / name for name in (*files, *_ALWAYS) if os.path.lexists(run.folder / name)):
        if not (run.folder / "study.json").exists():
            raise InputError(f"The study would overwrite '{path}', which it did not write. Choose another folder.")
        check_output(path)
    count = replicates if run.replicates is None else run.replicates
    result = study.run(count, run.seed, run.folder, run.workers, run.scheduler, table="")
    if result.scores.empty:
        write_csv(result.failures, run.folder / "failures.csv")
        raise InputError(f"Every fit failed: see failures.csv. The first: {result.failures['message'].iloc[0]}")
    return result


def _stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)


def _finish(write_up: WriteUp, result: StudyResult, run: Run) -> WriteUp:
    counts = f"{len(result.tasks):,}, of which {len(result.failures):,} failed and {result.warned:,} drew a warning"
    facts = (
        ("Data sets", f"{result.tasks['replicate'].nunique():,} for each setting, from seed {run.seed}"),
        ("Fits", counts),
    )
    whole = replace(
        write_up,
        facts=(*write_up.facts, *facts),
        sections=[*write_up.sections, _problems(result)],
        tables={**write_up.tables, "scores": result.scores, "failures": result.failures, "warnings": result.warnings},
    )
    whole.write(run.folder)
    return whole


def _problems(result: StudyResult) -> Section:
    both = _stacked([result.failures.assign(kind="failure"), result.warnings.assign(kind="warning")])
    if both.empty:
        return Section("Failures and warnings", "No fit failed, and none drew a warning.")
    alike = both.groupby(["kind", "method", both["message"].str.replace(r"\d[\d,.e+-]*", "#", regex=True).str[:40]])
    table = alike["message"].agg(["size", "first"]).set_axis(["count", "message"], axis=1).droplevel(2).reset_index()
    text = (
        "Fits that drew a warning are in the results, and those that failed are not. Each kind is shown by its first "
        "message; failures.csv and warnings.csv have them all. Running the command again retries the failures."
    )
    return Section("Failures and warnings", text, table.head(_MOST_MESSAGES).astype(str))
