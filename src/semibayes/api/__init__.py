"""The fit functions, which join the stages, and the classes that they return."""
