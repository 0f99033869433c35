"""A file or a frame to typed columns. Nothing here knows of models."""

from semibayes.tables.files import read_table
from semibayes.tables.frames import as_frame, select
from semibayes.tables.output import atomic_write, check_output, write_csv
from semibayes.tables.table import Column, Durations, Factor, Numbers, Table, Times

__all__ = [
    "Column",
    "Durations",
    "Factor",
    "Numbers",
    "Table",
    "Times",
    "as_frame",
    "atomic_write",
    "check_output",
    "read_table",
    "select",
    "write_csv",
]
