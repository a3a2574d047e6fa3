"""The merged cells of an OpenDocument sheet, which calamine doesn't give."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import iterparse

MergedCell = tuple[int, int, int]  # its first and last row, and its first column

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def merged_cells_of_ods(path: Path, sheet: str) -> Iterator[MergedCell]:
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as content:
        name, row = None, 0
        for event, element in iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{_TABLE}table":
                name, row = element.get(f"{_TABLE}name"), 0
            elif event == "end" and element.tag == f"{_TABLE}table-row":
                column = 0
                for cell in element if name == sheet else ():
                    if (spanned := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                        yield row, row + spanned - 1, column
                    column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                row += int(element.get(f"{_TABLE}number-rows-repeated", 1))
                element.clear()
