"""The command that predicts from a saved fit."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import semibayes as sb
from semibayes.cli.options import Data, Level, Reading, check_outputs, data_path, given, option, with_groups
from semibayes.errors import suggestion


@with_groups
def predict(
    fit: Annotated[Path, typer.Argument(metavar="FIT", help="A file written by --save.")],
    data: Data,
    *,
    output: Annotated[Path | None, option("Output", "Write the CSV here, not to standard output.", "FILE")] = None,
    level: Level = 0.95,
    scale: Annotated[
        str, option("Output", "formula, or original to undo a transform of the response.", "NAME")
    ] = "formula",
    keep: Annotated[list[str] | None, option("Output", "A column of DATA to copy over. Repeatable.", "COLUMN")] = None,
    reading: Reading,
) -> None:
    """Predict from a saved fit, as CSV with a line for each row of DATA and each quantile."""
    from semibayes.tables import write_csv

    path = data_path(data)
    check_outputs([output], [fit, path])
    if output and output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".dta", ".sav", ".json", ".tsv"):
        raise sb.InputError(f"Predictions are written as CSV, so the name '{output}' would mislead: end it in .csv.")
    model = sb.load(fit)
    table = sb.read_table(path, **given(reading))
    for name in keep or ():
        if name not in table.columns:
            raise sb.InputError(f"--keep: the data have no column {name!r}. {suggestion(name, map(str, table))}")
    predictions = model.predict(table, level=level, scale=scale)
    predictions.insert(0, "row", predictions.index + 1)
    kept = table[list(dict.fromkeys(keep or ()))].loc[predictions.index]
    for position, (key, column) in enumerate(kept.items(), 1):
        heading = f"{key} (data)" if key in predictions.columns else key
        predictions.insert(position, heading, column.array, allow_duplicates=True)
    write_csv(predictions, output or sys.stdout)
