"""One quasi-posterior for the whole quantile function. docs/methods.md sets out its equations."""
