"""The quantile engines: arrays to a posterior. Nothing here knows of names, tables or files."""
