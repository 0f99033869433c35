"""The command that predicts from a saved fit."""

import io
import sys
from pathlib import Path
from typing import Annotated, Any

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
        str, option("Output", "formula; original, to undo a transform of the response; or a family's link.", "NAME")
    ] = "formula",
    keep: Annotated[list[str] | None, option("Output", "A column of DATA to copy over. Repeatable.", "COLUMN")] = None,
    reading: Reading,
) -> None:
    """Predict from a saved fit, as CSV with a line for each row of DATA and each quantile."""
    from semibayes.tables import write_csv
    from semibayes.tables.labels import respelled

    path = data_path(data)
    check_outputs([output], [fit, path])
    if output and output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".dta", ".sav", ".json", ".tsv"):
        raise sb.InputError(f"Predictions are written as CSV, so the name '{output}' would mislead: end it in .csv.")
    model = sb.load(fit)
    layout = model.spec.layout
    codes = [v.expression for v in layout.formula.predictors if respelled(layout.levels.get(v.label, ()))]
    options: dict[str, Any] = given(reading) | {
        "text": [*(reading.text or ()), *(name for name in codes if isinstance(name, str))]
    }
    table = sb.read_table(path, **options)
    for name in keep or ():
        if name not in table.columns:
            raise sb.InputError(f"--keep: the data have no column {name!r}. {suggestion(name, map(str, table))}")
    predictions = model.predict(table, level=level, scale=scale)
    predictions.insert(0, "row", predictions.index + 1)
    kept = _as_written(table[list(dict.fromkeys(keep or ()))], path, options).loc[predictions.index]
    for position, (key, column) in enumerate(kept.items(), 1):
        heading = f"{key} (data)" if key in predictions.columns else key
        predictions.insert(position, heading, column.array, allow_duplicates=True)
    if output is None and isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")  # whatever the locale
    write_csv(predictions, output or sys.stdout)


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
