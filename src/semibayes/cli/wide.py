"""Predictions with a line for each row, under headers that say what each figure is."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from semibayes.errors import InputError
from semibayes.formula import columns_of
from semibayes.results.prediction import SCALES
from semibayes.settings import check_choice, checked_taus

Columns = dict[str, Any]


@dataclass(frozen=True)
class WideTable:
    """With a `level`, each estimate has its own interval too. Only a band's headers speak of a new response."""

    fit: Any
    rows: pd.DataFrame
    level: float | None
    scale: str
    new_groups: bool

    def frame(self, taus: list[float] | None, band: float | None, centile: bool, exceed: list[str]) -> pd.DataFrame:
        check_choice("scale", self.scale, SCALES)
        if band is not None and not 0 < band < 1:
            raise InputError(f"--band takes a chance between 0 and 1, such as 0.9, not {band:g}.")
        extra = self._band(band) if band else {}
        extra |= self._centile() if centile else {}
        for threshold in exceed:
            extra |= self._exceedance(threshold)
        # A mean does not carry over to the original scale, though a band or a chance does.
        no_mean = extra and not self.fit.taus and self._response != self.fit.spec.layout.formula.response.label
        return pd.DataFrame(({} if no_mean else self._estimates(taus)) | extra, self.rows.index)

    @property
    def _response(self) -> str:
        response = self.fit.spec.layout.formula.response
        return str(next(columns_of(response.expression)) if self.scale == "original" else response.label)

    @property
    def _options(self) -> dict[str, Any]:
        return {"scale": self.scale, "new_groups": self.new_groups}

    @property
    def _with_level(self) -> dict[str, Any]:
        return self._options | ({} if self.level is None else {"level": self.level})

    def _estimate(self, name: str, table: pd.DataFrame) -> Columns:
        columns = {name: table["estimate"].to_numpy()}
        if self.level is not None:
            columns |= {f"{name}_ci{100 * self.level:g}_{end}": table[end].to_numpy() for end in ("lower", "upper")}
        return columns

    def _estimates(self, taus: list[float] | None) -> Columns:
        long = self.fit.predict(self.rows, tau=taus, **self._with_level)
        if not self.fit.taus:
            family = self.fit.state.family
            link = f"{family.link.name}_" if family and self.scale == "link" else ""
            return self._estimate(f"{self._response}_{link}mean", long)
        shown = checked_taus(taus or self.fit.taus)
        columns: Columns = {}
        for index, tau in enumerate(shown):
            columns |= self._estimate(f"{self._response}_q{tau:.12g}", long.iloc[index :: len(shown)])
        return columns

    def _band(self, level: float) -> Columns:
        band = self.fit.band(self.rows, level, **self._options)
        return {f"new_{self._response}_band{100 * level:g}_{end}": band[end].to_numpy() for end in ("lower", "upper")}

    def _centile(self) -> Columns:
        found = self.fit.centile(self.rows, **self._options).drop(columns="median")
        flags = {
            name: found[name].astype("boolean").mask(found["centile"].isna()) for name in found.select_dtypes(bool)
        }
        found = found.assign(**flags).rename(columns={"observed": f"{self._response}_observed"})
        return {name: column.array for name, column in found.items()}

    def _exceedance(self, text: str) -> Columns:
        try:
            threshold: float | str = float(text)
        except ValueError:
            if (threshold := text) not in self.rows.columns:
                raise InputError(f"--exceed takes a number or a column of the data, not {text!r}.") from None
        found = self.fit.exceedance(self.rows, threshold, **self._with_level)
        return self._estimate(f"prob_{self._response}_above_{text}", found)
