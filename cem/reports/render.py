"""Fills a template. Everything is escaped, so text from the data stays text."""

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cem.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["count"] = "{:,}".format
_TEMPLATES.filters["figure"] = lambda value, form=".3f": "none" if value is None else format(value, form)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
