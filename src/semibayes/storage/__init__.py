"""Fits as files: a zip archive of JSON and NumPy arrays, with no pickle and no training rows."""

from semibayes.storage.archive import FORMAT_VERSION, load, save

__all__ = ["FORMAT_VERSION", "load", "save"]
