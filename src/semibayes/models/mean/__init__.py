"""The partially linear additive mean model of Wu (2017), on arrays."""
