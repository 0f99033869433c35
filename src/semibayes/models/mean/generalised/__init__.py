"""The mean model with a family: its likelihood, its mode, and the sandwich around it."""
