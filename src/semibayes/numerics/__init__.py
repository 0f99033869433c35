"""Array code that both engines share. Nothing here knows of names, tables or quantiles."""
