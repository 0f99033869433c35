"""The public fit functions, which join the stages."""
