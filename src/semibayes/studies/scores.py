"""A study's scores: as each task gives them, as one long table, and averaged with Monte Carlo standard errors."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from semibayes.errors import InputError, suggestion
from semibayes.results.printout import Printout
from semibayes.studies.execution import joined
from semibayes.studies.tasks import Outcome
from semibayes.tables import as_frame


def plain_value(what: str, value: Any) -> Any:
    """The value as JSON holds it, so that a task read from disk equals one just run."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if value is None or value is pd.NA:
        return None
    if not isinstance(value, int | float | str):
        raise InputError(f"{what} must be a number, text, True, False or None, not a {type(value).__name__}.")
    return value


def plain_scores(scores: Any, labels: Collection[str]) -> dict[str, list[Any]]:
    """What a score function returned, as columns."""
    if isinstance(scores, pd.Series):
        scores = scores.to_dict()
    if scores is None or np.isscalar(scores):
        raise InputError(f'score must return a dict, such as {{"error": 0.1}}, or a table, not {scores!r}.')
    if isinstance(scores, Mapping) and all(map(pd.api.types.is_scalar, scores.values())):
        columns = [(str(name), [value]) for name, value in scores.items()]
    else:
        table = as_frame(scores)
        table = table.reset_index() if any(table.index.names) else table
        columns = [(str(name), column.tolist()) for name, column in table.items()]
    if not columns or not columns[0][1]:
        raise InputError("score returned no scores.")
    names = [*labels, *(name for name, _ in columns)]
    for name, _ in columns:
        if names.count(name) > 1 and (name in ("replicate", "method") or name not in labels):
            raise InputError(f"score returned a column {name!r}, a name that is already in use.")
    return {name: [plain_value(f"The score {name!r}", value) for value in values] for name, values in columns}


def score_table(labels: pd.DataFrame, outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """A score that is named like a setting, as `tau` may be, is kept beside it only if they differ."""
    values = [outcome.value or {} for outcome in outcomes]
    lengths = [len(next(iter(value.values()), ())) for value in values]
    table = labels.iloc[np.repeat(np.arange(len(labels)), lengths)].reset_index(drop=True)
    for name in dict.fromkeys(name for value in values for name in value):
        cells = [
            cell for value, length in zip(values, lengths, strict=True) for cell in value.get(name, [None] * length)
        ]
        if name not in labels or cells != table[name].tolist():
            table[f"{name}_" if name in labels else name] = pd.Series(cells)
    return table


@dataclass(frozen=True, repr=False, eq=False)
class StudyResult:
    """Each table starts with the settings, `replicate` and `method`. `tasks` lists every fit, failed or not."""

    scores: pd.DataFrame
    failures: pd.DataFrame
    warnings: pd.DataFrame
    tasks: pd.DataFrame

    @property
    def warned(self) -> int:
        """How many fits drew a warning."""
        return len(self.warnings.iloc[:, :-1].drop_duplicates())

    def summary(self, by: str | Sequence[str] = ()) -> pd.DataFrame:
        """Each score's mean over the replicates and its Monte Carlo standard error, with the replicates that it lacks.

        Parameters
        ----------
        by : str or sequence of str, optional
            Scores to treat as labels, as the text ones and `tau` are.

        Returns
        -------
        pandas.DataFrame
            A row for each setting, method, score and value of those labels.
        """
        scores, named = self.scores, [by] if isinstance(by, str) else list(by)
        for name in named:
            if name not in scores or name == "replicate":
                raise InputError(
                    f"by: there is no score {name!r}. {suggestion(name, scores.columns.drop('replicate'))}"
                )
        cell = self.tasks.columns.drop("replicate").tolist()
        own = scores.columns.drop(self.tasks.columns)
        text = [name for name in own if pd.api.types.infer_dtype(scores[name]) in ("string", "mixed", "mixed-integer")]
        keys = list(dict.fromkeys([*cell, *(name for name in own if name in (*text, "tau", *named))]))
        values = scores[[name for name in own if name not in keys]].astype(float)
        # A replicate's rows are not independent, so they are averaged first.
        each = values.groupby([scores[key] for key in (*keys, "replicate")], sort=False, dropna=False).mean()
        groups = each.groupby(level=keys, sort=False, dropna=False)
        # Cells in which every fit failed keep their rows.
        found = groups.size().index.to_frame(index=False).astype(self.tasks.dtypes[cell])
        rows = self.tasks[cell].drop_duplicates().merge(found.assign(replicate=found.index), "left", cell)
        places, names = rows.pop("replicate"), values.columns.tolist() or [""]

        def long(part: pd.DataFrame) -> np.ndarray:
            return part.reset_index(drop=True).reindex(index=places, columns=names).to_numpy(float).ravel()

        counts = np.nan_to_num(long(groups.count())).astype(int)
        table = pd.DataFrame({"score": names * len(rows), "mean": long(groups.mean()), "mcse": long(groups.sem())})
        table = table.assign(replicates=counts, missing=self.tasks["replicate"].nunique() - counts)
        return joined(rows.iloc[np.repeat(np.arange(len(rows)), len(names))], table)

    def printout(self) -> Printout:
        facts = (
            ("Fits", f"{len(self.tasks):,}"),
            ("Failed", f"{len(self.failures):,}"),
            ("With warnings", f"{self.warned:,}"),
        )
        return Printout("Simulation study", facts, (("Scores", self.summary()),))

    def __repr__(self) -> str:
        return repr(self.printout())

    def _repr_html_(self) -> str:
        return self.printout()._repr_html_()
