"""HTML from template strings, in which every value is escaped, and the assets that the pages embed."""

from html import escape
from pathlib import Path
from string.templatelib import Template

type Content = Template | list[Template] | str | int | float | None


def read_asset(name: str) -> str:
    """Return the text of a file in the directory static."""
    return (Path(__file__).with_name("static") / name).read_text(encoding="utf-8")


def render_html(content: Content, format_spec: str = "") -> str:
    """Render a template string. Nested templates and lists of them are markup, None is empty, and all else is text."""
    match content:
        case Template():
            parts = (part if isinstance(part, str) else render_html(part.value, part.format_spec) for part in content)
            return "".join(parts)
        case list():
            return "".join(map(render_html, content))
        case None:
            return ""
    return escape(format(content, format_spec))
