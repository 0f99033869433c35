"""Many fits at once: simulation studies, one fit for each group of a table, and the two papers' experiments."""
