"""The plain state of a fit, and functions from it to tables."""
