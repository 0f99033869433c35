"""The one template that a fit's report and a study's page extend."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from semibayes import __version__
from semibayes.results.printout import formatted


def render(template: str, **values: Any) -> str:
    """`template` is a path within the package. All values are escaped."""
    pages = Environment(
        loader=PackageLoader("semibayes", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["formatted"] = formatted
    return pages.get_template(template).render(version=__version__, **values)
