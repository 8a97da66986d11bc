"""Rendering of the Jinja templates for reports and generated code."""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from lagsieve.errors import Message
from lagsieve.formatting import escape_unprintable, format_count, format_number

_TEMPLATE_DIRECTORIES = [
    Path(__file__).with_name(name) / "templates" for name in ("export", "report")
]


def render_template(template: str, /, **context: Any) -> str:
    """Render `template` with `context`. Only HTML is autoescaped: code templates quote names."""
    return _build_environment().get_template(template).render(context)


def _escape_value(value: Any) -> Any:
    """Escape non-printable characters in a string. Markup, such as macro output, is unchanged."""
    return escape_unprintable(value) if type(value) in (str, Message) else value


@cache
def _build_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE_DIRECTORIES),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        finalize=_escape_value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"number": format_number, "format_count": format_count}
    environment.globals |= {"version": version("lagsieve"), "repr": repr}
    return environment
