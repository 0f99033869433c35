"""The command that predicts from a saved fit."""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import semibayes as sb
from semibayes.cli.options import Data, Reading, data_path, given, option, with_groups
from semibayes.cli.saved import Csv, Saved, Scale, Taus, opened, taus_of, write
from semibayes.errors import suggestion

_wide = partial(option, "A line for each row")


@dataclass(frozen=True)
class Wide:
    wide: Annotated[bool, _wide("A column for each quantile. The options below imply it.", None, "--wide")] = False
    band: Annotated[float | None, _wide("The range that a new response falls in with this chance.", "LEVEL")] = None
    centile: Annotated[bool, _wide("Where each row's observed response lies, from 0 to 100.", None, "--centile")] = (
        False
    )
    exceed: Annotated[
        list[str] | None, _wide("The chance of a response above this number or column. Repeatable.", "VALUE")
    ] = None


@with_groups
def predict(
    fit: Saved,
    data: Data,
    *,
    tau: Taus = None,
    layout: Wide,
    output: Csv = None,
    level: Annotated[
        float | None,
        option("Output", "Of the estimates' own intervals: 0.95 by default, and none in a wide layout.", "P"),
    ] = None,
    scale: Scale = "formula",
    new_groups: Annotated[
        bool, option("Output", "For the population: the groups' columns are not needed.", None, "--new-groups")
    ] = False,
    keep: Annotated[list[str] | None, option("Output", "A column of DATA to copy over. Repeatable.", "COLUMN")] = None,
    reading: Reading,
) -> None:
    """Predict from a saved fit, as CSV with a line for each row of DATA and each quantile.

    There, lower and upper bound the quantile or mean itself. For the range of a new response, give --band.
    """
    from semibayes.cli.wide import WideTable

    taus = taus_of(tau)
    model, table = opened(fit, data, reading, output)
    for name in keep or ():
        if name not in table.columns:
            raise sb.InputError(f"--keep: the data have no column {name!r}. {suggestion(name, map(str, table))}")
    if taus and not model.taus:
        raise sb.InputError("--tau is for a quantile fit, and this one is of the mean. For a range, give --band.")
    if layout != Wide():
        wide = WideTable(model, table, level, scale, new_groups)
        predictions = wide.frame(taus, layout.band, layout.centile, layout.exceed or [])
    else:
        predictions = model.predict(
            table, 0.95 if level is None else level, scale=scale, new_groups=new_groups, tau=taus
        )
        if sys.stderr.isatty():
            print(
                f"Note: lower and upper bound the {model.state.estimand}, not a new response. For that, give --band.",
                file=sys.stderr,
            )
    predictions.insert(0, "row", predictions.index + 1)
    kept = _as_written(table[list(dict.fromkeys(keep or ()))], data_path(data), given(reading)).loc[predictions.index]
    for position, (key, column) in enumerate(kept.items(), 1):
        heading = f"{key} (data)" if key in predictions.columns else key
        predictions.insert(position, heading, column.array, allow_duplicates=True)
    write(predictions, output)


def _as_written(kept: Any, path: Path, options: dict[str, Any]) -> Any:
    """Identifiers such as 007 or 1.10, which were read as numbers, with their own text again."""
    numeric = [name for name, dtype in kept.dtypes.items() if dtype.kind in "fiu"]
    if not numeric or not kept.columns.is_unique:
        return kept
    options = options | {"text": numeric}
    written = sb.read_table(path, **options)
    for name in numeric:
        cells = written[name].where(kept[name].notna())
        if cells.dtype.kind == "O" and cells.dropna().str.fullmatch(r"[0-9]+(\.[0-9]+)?").all():
            kept = kept.assign(**{name: cells})
    return kept
