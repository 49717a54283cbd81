"""The templates, and the files that travel as they are."""

import functools
import textwrap
from importlib import resources
from typing import TYPE_CHECKING

import yaml

if TYPE_CHECKING:
    import jinja2


def packaged(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _yaml_text(text: str, indent: int) -> str:
    """Returns a `|` block where YAML allows one, or else a quoted string. Both are ASCII and read back exactly."""
    plain = text.endswith("\n") and not text.endswith("\n\n") and not text[0].isspace()
    if plain and text.isascii() and text.replace("\n", "").isprintable():
        return "|\n" + textwrap.indent(text[:-1], " " * indent, lambda line: line != "\n")
    return yaml.safe_dump(text, default_style='"', width=2**30).strip()


@functools.cache
def _templates() -> "jinja2.Environment":
    """There is one environment, since it keeps the templates that it has compiled."""
    import jinja2  # slow to load, and `validate` seldom renders

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        comment_start_string="{##",
    )
    templates.filters["yaml_text"] = _yaml_text
    return templates


def render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(**values)
