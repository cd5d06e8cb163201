"""Fills a template of this package. Everything put into a page is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from evenhand.report.formats import plain


def render(template: str, **content: Any) -> str:
    environment = Environment(
        loader=PackageLoader("evenhand.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = plain
    return environment.get_template(template).render(content)
