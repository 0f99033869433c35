"""Mean losses and their differences, with standard errors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from semibayes.results.given import mean_and_se
from semibayes.results.printout import Printout


@dataclass(frozen=True)
class Losses:
    names: tuple[str, ...]
    taus: tuple[float, ...] | None
    values: np.ndarray  # (model, tau, row)
    weights: np.ndarray
    batches: np.ndarray  # rows of different batches count as independent
    loss: str  # that the models are ranked by
    crps: np.ndarray | None = None  # (model, row), if that is it

    def table(self, values: np.ndarray) -> pd.DataFrame:
        """For (model, row) losses, best first. Differences from the best are paired, row by row."""
        loss, se = mean_and_se(values, self.weights, self.batches)
        difference, difference_se = mean_and_se(values - values[loss.argmin()], self.weights, self.batches)
        columns = {
            "model": self.names,
            "loss": loss,
            "se": se,
            "difference": difference,
            "difference_se": difference_se,
        }
        return pd.DataFrame(columns).sort_values("loss", kind="stable", ignore_index=True)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Comparison(Printout):
    """`table` averages the loss over the quantiles, and `by_tau` does not. `folds` has each row's fold.

    `predictions` has what each model said of each held-out row, under the data's index.
    """

    table: pd.DataFrame
    by_tau: pd.DataFrame
    folds: pd.Series
    predictions: pd.DataFrame

    @classmethod
    def of(
        cls,
        losses: Losses,
        predictions: pd.DataFrame,
        folds: pd.Series,
        facts: tuple[tuple[str, str], ...],
        doubts: list[str],
    ) -> "Comparison":
        table, taus = (
            losses.table(losses.values.mean(axis=1) if losses.crps is None else losses.crps),
            losses.taus or (),
        )
        each = [losses.table(losses.values[:, index]).assign(tau=tau) for index, tau in enumerate(taus)]
        by_tau = pd.concat(each, ignore_index=True)[["tau", *table.columns]] if each else pd.DataFrame()
        heading = f"Pinball loss at tau = {', '.join(f'{tau:g}' for tau in taus)}" if taus else "Squared loss"
        heading = "Mean deviance" if losses.loss == "deviance" else heading
        tables = [(f"{heading} (less is better)", table), *[("At each quantile", by_tau)] * (len(taus) > 1)]
        if losses.crps is not None:
            tables = [("CRPS (less is better)", table), *[("Pinball loss at each quantile", by_tau)] * bool(taus)]
        notes = (*_verdict(table, len(np.unique(losses.batches))), *doubts)
        return cls(
            "Cross-validated comparison",
            facts,
            tuple(tables),
            notes,
            table=table,
            by_tau=by_tau,
            folds=folds,
            predictions=predictions,
        )

    @property
    def best(self) -> str:
        return str(self.table["model"].iloc[0])


def _verdict(table: pd.DataFrame, batches: int) -> list[str]:
    if len(table) < 2:
        return []
    best, others = table["model"].iloc[0], table.iloc[1:]
    close = others["model"][~(others["difference"] > stdtrit(batches - 1, 0.975) * others["difference_se"])]
    if close.empty:
        return [f"{best!r} predicts best, by more than chance would explain."]
    return [f"{best!r} has the least loss, but its lead over {', '.join(map(repr, close))} could be chance."]
