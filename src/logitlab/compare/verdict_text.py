"""A comparison of two runs, for the terminal or a pull request."""

import json
from collections.abc import Iterator, Sequence

from logitlab.compare.comparison import Comparison
from logitlab.compare.text_tables import TextRows, figure, markdown_table, markdown_text, text_table
from logitlab.evaluation.paired import Change

Passage = str | tuple[Sequence[str], TextRows]  # a paragraph, or a table's header and rows

# GitHub refuses a comment of over 65,536 characters, and an older verdict would then stay up.
_MOST_MARKDOWN = 60_000
_MOST_CELL = 300  # characters; a list of a thousand features would crowd out the metrics
_MOST_ROWS = 40  # of a table, for the same reason


def as_text(found: Comparison) -> str:
    parts = (part if isinstance(part, str) else text_table(*part) for part in _parts(found))
    return "\n\n".join([f"{found.before} → {found.after}\nverdict: {found.verdict}", *parts])


def as_markdown(found: Comparison) -> str:
    parts = map(_as_short_markdown, _parts(found))
    runs = markdown_text(f"{found.before} → {found.after}")
    text = "\n\n".join([f"## Verdict: {found.verdict}", f"Compared: {runs}", *parts])
    if len(text.encode()) <= _MOST_MARKDOWN:
        return text
    whole_lines = text.encode()[:_MOST_MARKDOWN].rpartition(b"\n")[0].decode()
    return f"{whole_lines}\n\nCut short here. `logitlab compare` without `--md` prints it all."


def _as_short_markdown(passage: Passage) -> str:
    if isinstance(passage, str):
        return markdown_text(passage)
    header, rows = passage
    shown = [[_shortened(cell) for cell in row] for row in rows[:_MOST_ROWS]]
    rest = f"\n\nAnd {len(rows) - len(shown):,} more." if len(rows) > len(shown) else ""
    return markdown_table(header, shown) + rest


def _shortened(cell: str) -> str:
    return cell if len(cell) <= _MOST_CELL else f"{cell[:_MOST_CELL]}…"


def _parts(found: Comparison) -> Iterator[Passage]:
    simulated = " simulated" if found.simulated else ""
    if found.reason:
        yield f"Because {found.reason}." + (" The table is simulated." if simulated else "")
    else:
        yield (
            f"Judged by log-loss on the {found.rows:,}{simulated} rows that both runs held out. "
            f"Predictions that flipped: {found.flipped:,} ({found.now_right:,} now right, "
            f"{found.now_wrong:,} now wrong)."
        )
    if found.params:
        rows = [
            [key, *(json.dumps(value, ensure_ascii=False, default=str) for value in sides.values())]
            for key, sides in found.params.items()
        ]
        yield ["param", "before", "after"], rows
    if found.metrics:
        header = ["metric", "before", "after", "change", "95% interval"][: 3 if found.reason else 5]
        rows = [[name, *_cells(change)][: len(header)] for name, change in found.metrics.items()]
        yield header, rows
    if found.coefficients:
        rows = [[m.term, m.of_class, figure(m.before), figure(m.after)] for m in found.coefficients]
        yield ["moved most", "class", "before", "after"], rows
    for check in found.new_checks:
        yield f"Check {check.name} now fires: {check.detail}. {check.advice}"
    if found.polynomial:
        yield f"Polynomial: {found.polynomial.describe()}"


def _cells(change: Change) -> list[str]:
    interval = f"{figure(change.low, '+')} to {figure(change.high, '+')}"
    if not (change.low or change.high):
        return [figure(change.before), figure(change.after), figure(change.change), "-"]
    return [figure(change.before), figure(change.after), figure(change.change, "+"), interval]
