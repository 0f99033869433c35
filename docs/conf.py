"""The manual as a site: `sphinx-build -W docs build/site`."""

project = "semibayes"
copyright = "the semibayes developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
