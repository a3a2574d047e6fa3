"""Reads delimited text, plain or gzipped, in blocks of whole rows that are parsed on their own.

Arrow's streaming reader is not used: it parses on one thread, can't name the line of a cell, and
fails for good at the first untidy row. So the text is cut between rows here, and Arrow parses each
block. Only a block that Arrow can't take goes through Python's slower `csv`.
"""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from math import inf
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from logitlab.base import limits
from logitlab.base.arrays import Floats, Mask
from logitlab.base.cores import in_threads
from logitlab.base.errors import LogitlabError, Message, counted
from logitlab.base.settings import ReadSettings
from logitlab.data.arrow import text_array, to_flags, unchunked
from logitlab.data.names import name_columns
from logitlab.reader.cells import CellBlock, Cells, Loader, Part
from logitlab.reader.layout import Layout, TextRow, find_layout, split_rows
from logitlab.reader.values import (
    NUMBER_MISSING_MARKS,
    Decimal,
    matches,
    plain_numbers,
    read_numbers,
    split_units,
    without_missing,
)

BLOCK_BYTES = 4_000_000
_HEAD_BYTES = 4_000_000
_HEAD_LINES = 100
_GZIP = b"\x1f\x8b"  # the first bytes of such a file
# The encodings that spreadsheets save. Of all that Python knows, dozens would fit equally well.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1251", "gb18030", "big5", "cp932", "cp949"]
_TOTAL = re.compile(
    r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|итого|合计|总计|合計)\W*",
    re.IGNORECASE,
)
_OPEN_QUOTE = "a quote opens and is not closed. Close it, or get the file again if it was cut off."

Buffers = Callable[[int], Iterator[bytes]]


@dataclass(frozen=True)
class TextBlock:
    """Whole rows of a file, not yet parsed."""

    data: bytes  # UTF-8
    first_line: int
    layout: Layout
    where: str  # `customers.csv, line`

    def parse(self, plain: Mapping[int, Decimal]) -> list[pa.Array]:
        """Return the columns as text, but the `plain` ones as numbers if all their cells are."""
        data, separator = self.data, self.layout.separator
        quoted = b'"' in data
        if separator == " " and not quoted:
            data = b"\n".join(b" ".join(line.split()) for line in data.splitlines())
        if not (quoted and self._has_padded_quotes()):
            try:
                columns = self._parse(data, plain)
                if self._is_sound(columns, quoted):
                    return columns[: len(self.layout.header)]
            except pa.ArrowInvalid:
                if plain:  # perhaps only a cell is no number
                    return self.parse({})
        # Python tidies the rows or names the broken one, and Arrow parses the tidy text.
        fixed = io.StringIO()
        csv.writer(fixed, delimiter=separator).writerows(row.cells for row in self.rows())
        return self._parse(fixed.getvalue().encode(), {})[: len(self.layout.header)]

    @cached_property
    def lines(self) -> int:
        return _count_lines(self.data)

    def place(self, index: int) -> str:
        return self._at(list(islice(self.rows(), index + 1))[-1])

    def rows(self) -> Iterator[TextRow]:
        """Parse slowly, in Python, which knows line numbers and tells untidy rows from broken."""
        lines = [line.decode() for line in self.data.splitlines(keepends=True)]
        header, width = self.layout.header, self.layout.width
        named = max((index + 1 for index, name in enumerate(header) if name), default=width)
        for row in split_rows(lines, self.layout.separator):
            spanned = lines[row.start : row.end]
            if len(spanned) > 1 and not self._is_well_quoted("".join(spanned)):
                raise LogitlabError(f"{self._at(row)}: {_OPEN_QUOTE}")
            if len(row.cells) < named and (not row.filled or row.cells[0].startswith("# ")):
                continue
            if len(row.cells) < named or any(row.cells[len(header) :]):
                raise LogitlabError(
                    f"{self._at(row)} has {counted(len(row.cells), 'cell')}, but the table has "
                    f"{counted(len(header), 'column')}.",
                    "The file may be cut off, or a cell may need quotes. Fix the line, or set "
                    "{data.read.separator} or {data.read.header}.",
                )
            yield row._replace(cells=(row.cells + [""] * width)[:width])

    def _parse(self, data: bytes, plain: Mapping[int, Decimal]) -> list[pa.Array]:
        decimal = mode(plain.values()) if plain else "."
        types = {
            str(index): pa.float64() if plain.get(index) == decimal else pa.string()
            for index in range(self.layout.width)
        }
        reading = ReadOptions(use_threads=False, block_size=len(data) + 2, column_names=list(types))
        parsing = ParseOptions(delimiter=self.layout.separator, newlines_in_values=b'"' in data)
        nulls = ["", " ", *NUMBER_MISSING_MARKS]
        converting = ConvertOptions(column_types=types, null_values=nulls, decimal_point=decimal)
        table = read_csv(pa.BufferReader(data or b"\n"), reading, parsing, converting)
        return [unchunked(column) for column in table.columns]

    def _has_padded_quotes(self) -> bool:
        """Look for a quote after a space, which pyarrow takes for part of the cell."""
        padded = re.escape(self.layout.separator.encode()) + b' +"'
        return b' "' in self.data and re.search(padded, self.data) is not None

    def _is_sound(self, columns: list[pa.Array], quoted: bool) -> bool:
        """Return whether no cell lies beyond the header's, and every quote is closed."""
        rows, beyond = len(columns[0]), columns[len(self.layout.header) :]
        if any(without_missing(column, ()).null_count < rows for column in beyond):
            return False
        if not quoted or rows == self.lines:
            return True
        # A cell may span lines. Or a stray quote has swallowed rows, which pyarrow lets pass.
        return self._is_well_quoted(self.data.decode())

    def _is_well_quoted(self, text: str) -> bool:
        ends = rf"\x{ord(self.layout.separator):02x}\r\n"
        cell = rf' *"(?:[^"]|"")*" *|[^"{ends}][^{ends}]*'
        return bool(matches(text_array([text]), rf"^(?:(?:{cell})?(?:[{ends}]|$))*$")[0])

    def _at(self, row: TextRow) -> str:
        return f"{self.where} {self.first_line + row.start}"


class TextPart(Part):
    """A table in UTF-8 text, which `buffers(size)` yields in pieces of about that size."""

    def __init__(
        self, buffers: Buffers, title: str, line: str, expected: Sequence[str], read: ReadSettings
    ) -> None:
        self.title, self._where, self._buffers = title, f"{title}, {line}", buffers
        head = next(buffers(_HEAD_BYTES), b"")
        lines = head.splitlines(keepends=True)
        whole = len(lines) if len(head) < _HEAD_BYTES else max(len(lines) - 1, 1)
        # Splitting lines in Python is slow, so a wide table's layout is found from fewer.
        enough = min(_HEAD_LINES, max(10, 200_000 * len(lines) // (len(head) + 1)))
        lines = lines[: min(whole, enough + (read.header or 0))]
        with _decoding(title):
            self._layout = find_layout([line.decode() for line in lines], expected, read, title)
        self._head_bytes = sum(map(len, lines[: self._layout.skipped_lines]))
        self.header, self.notes = self._layout.header, list(self._layout.notes)
        self.separator = self._layout.separator
        self.names = name_columns(self.header, title)
        self._has_totals: bool | None = None

    def loaders(self, wanted: Collection[str], plain: Mapping[str, Decimal]) -> Iterator[Loader]:
        numbers = {index: plain[name] for index, name in enumerate(self.names) if name in plain}
        return (partial(self._load, block, numbers) for block in self._blocks())

    def _blocks(self, skips_last_row: bool = False) -> Iterator[TextBlock]:
        """Yield the rows between the header and any totals, about a block for each buffer."""
        layout, where, separator = self._layout, self._where, self._layout.separator.encode()
        # Each column of a block has a fixed cost, so wide tables get larger blocks.
        size = BLOCK_BYTES * min(1 + len(self.names) // 500, 8)
        buffers = self._buffers(max(size, 4 * (self._head_bytes + 1)))
        pending, line = next(buffers, b"")[self._head_bytes :], layout.skipped_lines + 1
        for buffer in buffers:
            if end := _last_row_start(pending, len(pending) - 1, separator):
                block, pending = TextBlock(pending[:end], line, layout, where), pending[end:]
                line += block.lines
                yield block
            elif len(pending) > limits.ROW_BYTES:
                raise LogitlabError(
                    f"{where} {line} starts a row of over {limits.ROW_BYTES:,} bytes, which is "
                    "the limit. Look for a quote that is not closed."
                )
            pending += buffer
        if (quote := _open_quote(pending, len(pending), separator)) is not None:
            raise LogitlabError(f"{where} {line + _count_lines(pending[:quote])}: {_OPEN_QUOTE}")
        data = self._without_trailer(pending, separator)
        last = _last_row_start(data, max(len(data) - 1, 0), separator)
        if self._has_totals is None and not skips_last_row:
            self._has_totals = self._is_totals(data[last:])
        if self._has_totals:
            self.notes.append(Message("the last row holds totals, and is skipped"))
        end = last if skips_last_row or self._has_totals else len(data)
        yield TextBlock(data[:end], line, layout, where)

    def _load(self, block: TextBlock, numbers: Mapping[int, Decimal]) -> CellBlock:
        with _decoding(self.title):
            columns = block.parse(numbers)
            blank = _rows_of(columns, [""] * len(columns))
            if numbers and blank.any():  # as numbers, NA looks blank too
                return self._load(block, {})
        cells = CellBlock(dict(zip(self.names, columns, strict=True)), block.place)
        # Files that were joined end to end repeat their header.
        repeated = _rows_of(columns, self.header) & ~blank & (len(columns) > 1)
        for what, rows in (("blank", blank), ("a repeat of the header", repeated)):
            Cells(cells, "").count(f"skipped as {what}", rows)
        return cells.only(~(blank | repeated))

    def _without_trailer(self, data: bytes, separator: bytes) -> bytes:
        """Drop what follows the table: rows of bare separators, and footnotes."""
        filled = len(data.rstrip(b" \t\r\n\x1a" + separator))
        rest = re.split(rb"[\r\n\x1a]", data[filled:], maxsplit=1)[0]
        data = data[:filled] + rest + b"\n" if filled else b""
        # Footnotes follow a blank line. Without one they may be a cut-off row.
        footnotes = re.compile(rb'(?<=\n)\r?\n[^"%s]*\Z' % re.escape(separator))
        found = footnotes.search(data, max(len(data) - 2000, 0))
        if found is None or len(self.names) == 1 or len(found[0].split()) < 2:
            return data
        self.notes.append(Message("the text below the table is skipped"))
        return data[: found.start()]

    def _is_totals(self, row: bytes) -> bool:
        """Return whether the row says `Total`, and half of its numbers sum their columns."""
        with _decoding(self.title):
            rows = split_rows([row.decode().replace("\r", "")], self._layout.separator)
        cells = [cell for each in rows for cell in each.cells]
        if not any(map(_TOTAL.fullmatch, cells)):
            return False
        stated = _by_either_mark(text_array(cells[: len(self.names)]))
        if not len(indices := np.flatnonzero(np.nan_to_num(stated).any(axis=0))[:6]):
            return False

        def sums(block: TextBlock) -> Floats:
            columns = list(self._load(block, {}).cells.values())
            return np.array([np.nansum(_by_either_mark(columns[at]), axis=1) for at in indices])

        found = sum(in_threads(sums, self._blocks(skips_last_row=True)))
        agree = np.isclose(stated.T[indices], found, rtol=1e-3, atol=0).any(axis=1)
        return bool(2 * agree.sum() >= len(indices))


def open_text(path: Path, title: str, expected: Sequence[str], read: ReadSettings) -> TextPart:
    encoding = codecs.lookup(read.encoding or _find_encoding(path, title)).name

    def buffers(size: int) -> Iterator[bytes]:
        stream = _unpacked(path, title, size)
        if encoding != "utf-8":
            stream = (text.encode() for text in codecs.iterdecode(stream, encoding))
        with _decoding(title):
            yield next(stream, b"").removeprefix(codecs.BOM_UTF8)
            yield from stream

    part = TextPart(buffers, title, "line", expected, read)
    if read.encoding is None and not encoding.startswith("utf"):
        remedy = "if letters look wrong, set {data.read.encoding}"
        part.notes.append(Message(f"read as {encoding};", remedy))
    return part


def _find_encoding(path: Path, title: str) -> str:
    head = next(_unpacked(path, title, _HEAD_BYTES), b"")
    if len(head) == _HEAD_BYTES:  # end on a whole character, in UTF-16 too
        end = max(head.rfind(b"\n"), head.rfind(b"\r"), 0)
        head = head[: end + end % 2]
    # The library ranks by likeness to prose, which tables lack, and no argument makes it put valid
    # UTF-8 first, which is never valid by chance.
    fits = from_bytes(head, cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False)
    return min((fit.encoding for fit in fits), key=lambda name: name != "utf_8", default="utf_8")


def _unpacked(path: Path, title: str, size: int) -> Iterator[bytes]:
    most = max(limits.UNPACKED_BYTES, limits.UNPACKED_RATIO * path.stat().st_size)
    with path.open("rb") as stored:
        is_packed = stored.peek().startswith(_GZIP)
        file = gzip.GzipFile(fileobj=stored) if is_packed else stored
        try:
            for buffer in iter(partial(file.read, size), b""):
                if (most := most - len(buffer)) < 0:
                    raise LogitlabError(
                        f"{title} unpacks to over {limits.UNPACKED_RATIO} times its size, which "
                        "is the limit. If that is right, unpack it first."
                    )
                yield buffer
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise LogitlabError(f"{title} is cut off or damaged ({error}). Get it again.") from None


@contextmanager
def _decoding(title: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        tried = getattr(error, "encoding", "a usual encoding")
        raise LogitlabError(
            f"{title} is not text in {tried}.",
            "Save it as UTF-8, or set {data.read.encoding}, such as cp1252.",
        ) from None


def _rows_of(columns: Sequence[pa.Array], cells: Sequence[str]) -> Mask:
    """Mark the rows that consist of exactly these cells."""
    found = np.ones(len(columns[0]), bool)
    for column, cell in zip(columns, cells, strict=True):
        if column.type == pa.string():
            # A file that was appended to another may bring its byte-order mark.
            spellings = text_array([cell, f"\ufeff{cell}", f'\ufeff"{cell}"'])
            found &= to_flags(pc.is_in(pc.utf8_trim_whitespace(column), spellings))
        else:
            found &= to_flags(column.is_null()) & (not cell)
        if not found.any():
            break
    return found


def _by_either_mark(text: pa.Array) -> Floats:
    """Read the cells as numbers twice: with a decimal point and with a decimal comma."""
    if len(text) > 1000 and (plain := plain_numbers(text, ".")) is not None:  # spares the regexes
        return np.array([plain, plain])
    bare, _ = split_units(pc.utf8_trim_whitespace(text))
    return np.array([read_numbers(bare, "."), read_numbers(bare, ",")])


def _count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    return int(np.count_nonzero(codes == ord("\n")) or np.count_nonzero(codes == ord("\r")))


def _last_row_start(data: bytes, end: int, separator: bytes) -> int:
    """Return where the row that holds `data[end]` starts."""
    while True:
        start = data.rfind(b"\n", 0, end) + 1 or data.rfind(b"\r", 0, max(end - 1, 0)) + 1
        if (quote := _open_quote(data, start, separator)) is None:
            return start
        end = quote


def _open_quote(data: bytes, end: int, separator: bytes) -> int | None:
    """Return the place of the quote that is still open at `end`, if one is.

    Quotes in pairs change nothing. A lone one at the start of a cell opens or closes, and after
    a lone one anywhere else no cell is open. So looking back to the last of those is enough.
    """
    toggles = []
    padding = b" ".replace(separator, b"")
    while (last := data.rfind(b'"', 0, end)) >= 0:
        end = last
        while end and data[end - 1] == ord('"'):
            end -= 1
        if (last - end) % 2 == 0:
            before = data[max(end - 64, 0) : end].rstrip(padding)[-1:]
            if before not in separator + b"\r\n":
                break
            toggles.append(end)
    return toggles[0] if len(toggles) % 2 else None
