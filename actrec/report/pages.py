"""Self-contained HTML pages. Every value is escaped, and a page loads and runs nothing."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from actrec.files import publishing

_TEMPLATES = Environment(
    loader=PackageLoader("actrec.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters["percent"] = lambda share: f"{100 * share:.1f}"


def write_text(path: Path, text: str) -> None:
    with publishing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, _TEMPLATES.get_template(template).render(values))
