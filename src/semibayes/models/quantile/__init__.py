"""Conditional quantiles."""
