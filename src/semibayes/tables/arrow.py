"""Arrow's columns as pandas ones. Polars tables and Parquet files come this way too, so that all give the same."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from semibayes.tables.labels import in_order, label_of


def read_parquet(file: Path) -> pd.DataFrame:
    import pyarrow.parquet

    return frame_of(pyarrow.parquet.read_table(file))


def series_of(values: pa.Array | pa.ChunkedArray) -> pd.Series:
    return frame_of(pa.table({"values": values}))["values"]


def unwrapped(frame: pd.DataFrame) -> pd.DataFrame:
    """With native columns in place of the Arrow types that pandas can hold but not work on."""
    wrapped = [p for p, dtype in enumerate(frame.dtypes) if _is_unworkable(dtype)]
    frame = frame.copy(deep=False) if wrapped else frame
    for position in wrapped:
        frame.isetitem(position, workable(frame.iloc[:, position]).array)
    return frame


def workable(series: pd.Series) -> pd.Series:
    """Likewise for one column."""
    return series_of(pa.array(series)).set_axis(series.index) if _is_unworkable(series.dtype) else series


def _is_unworkable(dtype: object) -> bool:
    kinds = (pa.types.is_dictionary, pa.types.is_string_view, pa.types.is_binary_view)
    return isinstance(dtype, pd.ArrowDtype) and any(kind(dtype.pyarrow_dtype) for kind in kinds)


def frame_of(table: pa.Table) -> pd.DataFrame:
    """A named index becomes a column."""
    frame = unwrapped(table.to_pandas(date_as_object=False))
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    from_pandas = (table.schema.pandas_metadata or {}).get("columns", ())
    categoricals = {column["field_name"] for column in from_pandas if column["pandas_type"] == "categorical"}
    for position, (key, series) in enumerate(list(frame.items())):
        if (field := table.schema.get_field_index(str(key))) < 0:
            continue
        column = table.column(field)
        if pa.types.is_integer(column.type) and series.dtype.kind == "f" and series.abs().max() >= 2**53:
            nullable = pd.Int64Dtype() if pa.types.is_signed_integer(column.type) else pd.UInt64Dtype()
            frame.isetitem(position, series := column.to_pandas(types_mapper={column.type: nullable}.get))
        if str(key) in categoricals:  # Parquet restores only those of text
            frame.isetitem(position, series.astype("category"))
        elif pa.types.is_dictionary(column.type) and not column.type.ordered:
            # These are listed as they were met, which would tie a fit to the rows' order.
            by_label = {label_of(value): value for value in series.cat.categories}
            frame.isetitem(
                position, series.cat.reorder_categories([by_label[label] for label in in_order(list(by_label))])
            )
    return frame
