"""The quantile and mean models: arrays in, a posterior out. Nothing here knows of tables or files."""
