"""Sparse rows, precisions, matrix roots and threads. Nothing here knows of statistics."""
