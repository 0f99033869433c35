"""A file or a frame to typed columns. Nothing here knows of models."""

from semibayes.tables.frames import as_frame, select
from semibayes.tables.table import Column, Factor, Numbers, Table, Times

__all__ = ["Column", "Factor", "Numbers", "Table", "Times", "as_frame", "select"]
