"""A comparison of two runs, for the terminal or a pull request."""

import json
from collections.abc import Iterator, Sequence

from logitlab.compare.comparison import Comparison
from logitlab.compare.text_tables import TextRows, figure, markdown_table, markdown_text, text_table
from logitlab.evaluation.paired import Change

Passage = str | tuple[Sequence[str], TextRows]  # a paragraph, or a table's header and rows


def as_text(found: Comparison) -> str:
    parts = (part if isinstance(part, str) else text_table(*part) for part in _parts(found))
    return "\n\n".join([f"{found.before} → {found.after}\nverdict: {found.verdict}", *parts])


def as_markdown(found: Comparison) -> str:
    parts = (markdown_text(p) if isinstance(p, str) else markdown_table(*p) for p in _parts(found))
    runs = markdown_text(f"{found.before} → {found.after}")
    return "\n\n".join([f"## Verdict: {found.verdict}", f"Compared: {runs}", *parts])


def _parts(found: Comparison) -> Iterator[Passage]:
    simulated = " simulated" * found.simulated
    if found.reason:
        yield f"Because {found.reason}." + " The table is simulated." * found.simulated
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
