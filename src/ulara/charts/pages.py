"""Templates that escape whatever they are given, and the style that charts and pages share."""

import re
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape


@cache
def environment(package: str) -> Environment:
    """Return the templates in a package's `templates` folder."""
    templates = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["prose"] = _prose
    return templates


def _prose(text: str) -> Markup:
    """Return a message for a page, with what it has between backticks set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def stylesheet() -> Markup:
    """CSS for text, tables and charts, light or dark as the reader prefers."""
    return Markup(files("ulara.charts").joinpath("style.css").read_text("utf-8"))


def render(chart: str, **values: Any) -> Markup:
    """Return one of this package's templates, ready to be put in a page."""
    return Markup(environment("ulara.charts").get_template(f"{chart}.html").render(values))
