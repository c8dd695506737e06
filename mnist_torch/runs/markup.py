"""Rendering paragraphs and tables as plain text, Markdown, LaTeX or HTML, in which every cell stays literal text."""

import html
import re
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tabulate import tabulate

from mnist_torch.errors import escape_control_characters
from mnist_torch.utils.console import escape_unencodable

# An underscore between two alphanumeric characters is literal in Markdown.
MARKDOWN_SPECIAL_PATTERN = r"[\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(:\[])|^[#+-](?=[# ])"
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
)


class Table(NamedTuple):
    """A table of text.

    Attributes:
        caption: The line above the table, or "".
        wrap_width: In plain text, the number of characters at which a cell is wrapped.
    """

    caption: str
    header: list[str]
    rows: list[list[str]]
    wrap_width: int


Block = str | Table  # a string is a paragraph


def render_blocks(blocks: Sequence[Block], format: str) -> str:
    """Return the blocks as one document. `format` is text, markdown, latex or html."""
    render_paragraph, render_table = _RENDERERS[format]
    sections = [render_table(block) if isinstance(block, Table) else render_paragraph(block) for block in blocks]
    return "\n\n".join(sections)


def wrap_text(text: str, width: int) -> str:
    """Escape the control characters of `text`, and wrap it at spaces."""
    return textwrap.fill(escape_control_characters(text), width, break_long_words=False, break_on_hyphens=False)


def _tabulate_escaped(table: Table, table_format: str, escape: Callable[[str], str]) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in (table.header, *table.rows))
    return tabulate(rows, header, table_format, disable_numparse=True)


def _render_text_table(table: Table) -> str:
    plus_minus = "±" if escape_unencodable("±", sys.stdout) == "±" else "+/-"
    body = _tabulate_escaped(table, "simple", lambda cell: wrap_text(cell.replace("±", plus_minus), table.wrap_width))
    return f"{escape_control_characters(table.caption)}\n{body}" if table.caption else body


def _escape_markdown(text: str) -> str:
    return re.sub(MARKDOWN_SPECIAL_PATTERN, r"\\\g<0>", escape_control_characters(text))


def _render_markdown_table(table: Table) -> str:
    body = _tabulate_escaped(table, "pipe", _escape_markdown)
    return f"{_escape_markdown(table.caption)}\n\n{body}" if table.caption else body


def _escape_latex(text: str) -> str:
    escaped = escape_control_characters(text).translate(LATEX_ESCAPES)
    escaped = re.sub(r"(?<![^ \[])-(?=\d)", "$-$", escaped).replace("--", "-{}-")  # a minus sign, and no dash ligature
    return f"{{}}{escaped}" if escaped.startswith(("[", "*")) else escaped  # a preceding \\ would consume either


def _render_latex_comment(text: str) -> str:
    return f"% {escape_control_characters(text)}"


def _render_latex_table(table: Table) -> str:
    body = _tabulate_escaped(table, "latex_raw", _escape_latex)
    return f"{_render_latex_comment(table.caption)}\n{body}" if table.caption else body


def _escape_html(text: str) -> str:
    """Jupyter would typeset the text between two dollar signs, unless they are in different elements."""
    return html.escape(escape_control_characters(text)).replace("$", "<span>$</span>")


def _render_html_paragraph(text: str) -> str:
    return f"<p>{_escape_html(text)}</p>"


def _render_html_table(table: Table) -> str:
    body = _tabulate_escaped(table, "unsafehtml", _escape_html)
    return f"{_render_html_paragraph(table.caption)}\n{body}" if table.caption else body


_RENDERERS: dict[str, tuple[Callable[[str], str], Callable[[Table], str]]] = {
    "text": (escape_control_characters, _render_text_table),
    "markdown": (_escape_markdown, _render_markdown_table),
    "latex": (_render_latex_comment, _render_latex_table),
    "html": (_render_html_paragraph, _render_html_table),
}
