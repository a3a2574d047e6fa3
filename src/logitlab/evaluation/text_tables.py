"""Tables for the terminal and for Markdown, in which users' text stays text."""

import re
from collections.abc import Sequence
from unicodedata import east_asian_width

TextRows = Sequence[Sequence[str]]


def figure(value: float | None, sign: str = "") -> str:
    """Significant digits, so that a change from 3e-9 to 9e-9 shows."""
    return "-" if value is None else f"{value:{sign}.4g}"


def text_table(header: Sequence[str], rows: TextRows) -> str:
    cells = [[_one_line(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    padded = (
        (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)


def markdown_table(header: Sequence[str], rows: TextRows) -> str:
    lines = [list(map(markdown_text, row)) for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))
    # The empty comment keeps GitHub from making a mention, a reference, a link or an emoji.
    return re.sub(r"(?<=[@#:])(?=[\w/])|(?<=www)(?=\.)", "<!---->", escaped)


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _width(text: str) -> int:
    return sum(2 if east_asian_width(letter) in "WF" else 1 for letter in text)
