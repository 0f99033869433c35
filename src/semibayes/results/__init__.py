"""A specification and a posterior to tables, checks and comparisons."""
