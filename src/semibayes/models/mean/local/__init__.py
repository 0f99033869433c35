"""Backfitting with local linear smoothers, for `local()` terms."""
