"""Many rows as CSV text, quickly, with users' text kept from running as a formula."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitlab.base.files import FORMULA, NUMBER
from logitlab.data.arrow import decoded, is_flat, text_array, to_arrow, to_floats

_APOSTROPHE, _QUOTE, _NOTHING, _COMMA, _NEWLINE = text_array(["'", '"', "", ",", "\n"])
_NUMERALS = b"0123456789.-"


def csv_lines(columns: Iterable[pa.Array]) -> memoryview:
    *first, last = map(_cells, columns)
    ended = pc.binary_join_element_wise(last, _NOTHING, _NEWLINE, null_handling="replace")
    return _content(pc.binary_join_element_wise(*first, ended, _COMMA, null_handling="replace"))


def csv_header(names: Iterable[str]) -> memoryview:
    return csv_lines(text_array([name]) for name in names)


def _cells(column: pa.Array) -> pa.Array:
    column = decoded(column)
    if pa.types.is_floating(column.type):
        missing = to_arrow(np.isnan(to_floats(column.cast(pa.float64()))))
        return pc.if_else(missing, _NOTHING, column.cast(pa.string()))
    if not is_flat(column.type):
        column = text_array([None if cell is None else str(cell) for cell in column.to_pylist()])
    text = column.cast(pa.string())
    if not _content(text).tobytes().translate(None, _NUMERALS):  # spares most columns the regexes
        return text
    coded = pc.dictionary_encode(text)
    text = coded.dictionary
    runs = pc.and_not(
        pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, NUMBER)
    )
    text = pc.if_else(runs, pc.binary_join_element_wise(_APOSTROPHE, text, _NOTHING), text)
    inner = pc.replace_substring(text, '"', '""')
    enclosed = pc.binary_join_element_wise(_QUOTE, inner, _QUOTE, _NOTHING)
    return pc.if_else(pc.match_substring_regex(text, '[",\r\n]'), enclosed, text).take(
        coded.indices
    )


def _content(text: pa.Array) -> memoryview:
    """The bytes of all cells, one after another."""
    _, offsets, data = text.buffers()
    edges = np.frombuffer(offsets, np.int32)[[text.offset, text.offset + len(text)]]
    return memoryview(data or b"")[edges[0] : edges[1]]
